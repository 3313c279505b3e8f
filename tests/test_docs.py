"""Runs the samples in the manual: the `python` blocks, and the `keras-resnet` lines of the `sh` ones."""

import re
import shlex
import shutil

import pytest

from keras_resnet.cli import commands, flags
from tests.helpers import ROOT

PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if re.search("```(python|sh)", page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page, photos, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos, "photos")
    shutil.copy(min(photos.glob("*/*")), "new.jpg")
    if page.name in ("deployment.md", "evaluation.md"):
        shutil.copytree(run, "run")
    names, ran = {}, 0
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
            ran += 1
        for line in re.findall(r"^keras-resnet (.*)", code, re.MULTILINE):
            options = vars(flags.parse(shlex.split(line)))
            del options["verbose"]
            assert not getattr(commands, options.pop("command"))(**options)
            ran += 1
    assert ran


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!https)(.*?)\)", page.read_text())
        ):
            assert (page.parent / target).exists(), (page, target)
            headings = (page.parent / (target or page.name)).read_text().lower().replace("'", "") if anchor else ""
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in headings
