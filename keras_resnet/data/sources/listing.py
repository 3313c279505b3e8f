"""Finds the files of a folder, and of the archives in it that belong to ImageNet's download."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import translate
from pathlib import Path

from keras_resnet.data.blobs import Blob
from keras_resnet.data.buckets import Url
from keras_resnet.data.remarks import Remarks
from keras_resnet.data.sources import archives
from keras_resnet.data.sources.catalog import Catalog, File, clean
from keras_resnet.images import decoding
from keras_resnet.support import files

HEAT_MAP_MARK = "keras-resnet heat map"  # stands near the start of each PNG file that is one

_CLUTTER = frozenset({"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "lost+found"})
# The file that marks each kind of output. People do put those inside their data folder.
_OUR_OUTPUTS = {"run.json": "run", "search.json": "search", "dataset.json": "dataset", "report.json": "export"}
# The archives of ImageNet's download, and the class archives inside the first.
_NESTED = re.compile(r"(ILSVRC2012_(?:img_(?P<split>train|val)|devkit_t12)|n\d{8})\.tar(\.gz)?")
_HAS_SUFFIX = re.compile(r"\.[A-Za-z]\w{0,7}$|-of-\d+$")


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name was left by an operating system or a tool."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def excluder(patterns: Sequence[str]) -> Callable[[str], object]:
    """Says whether a pattern matches a path, its end, or a folder on the way."""
    if not patterns:
        return lambda _: False
    tidy = (clean(pattern).replace("\\", "/").removeprefix("./").removeprefix("**/").strip("/") for pattern in patterns)
    return re.compile("|".join(f"(?s:.*/)?{translate(p + end)}" for p in tidy for end in ("", "/*"))).match


def _is_our_output(folder: str, names: set[str]) -> bool:
    marked = any(files.is_ours(_OUR_OUTPUTS[name], Path(folder, name)) for name in names & _OUR_OUTPUTS.keys())
    return marked or names == {"audit.csv", "audit.html"}


def walk(
    folder: Path, remarks: Remarks, exclude: Sequence[str] = (), prefix: str = "", parents: tuple[str, ...] = ()
) -> Iterator[tuple[str, Blob]]:
    """The relative name and the place of each file, without clutter. Links are followed, but not in circles."""
    real, excluded = os.path.realpath(folder), excluder(exclude)
    if real in parents:
        return
    marks = {name for name in (*_OUR_OUTPUTS, "audit.html") if (folder / name).exists()}
    if parents and marks and _is_our_output(real, set(os.listdir(folder))):  # noqa: PTH208 - names are wanted
        remarks.add("ours", prefix)
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name
            if is_clutter(entry.name):
                continue
            broken = entry.is_symlink() and not os.path.exists(entry.path)  # noqa: PTH110 - Path raises on a loop
            if exclude and excluded(clean(name)):
                remarks.add("excluded", name)
            elif not broken and entry.is_file():
                yield name, Blob.of_file(entry.path, entry.stat())
            elif not broken and entry.is_dir():
                yield from walk(Path(entry.path), remarks, exclude, f"{name}/", (*parents, real))
            else:
                kind = "unreadable" if decoding.has_image_suffix(name) else "ignored"
                remarks.add(kind, f"{name}: a broken link, or not a regular file")


def _walk_bucket(folder: Url, remarks: Remarks, exclude: Sequence[str]) -> Iterator[tuple[str, Blob]]:
    excluded = excluder(exclude)
    for name, found in folder.objects().items():
        if any(map(is_clutter, name.split("/"))):
            continue
        if excluded(clean(name)):
            remarks.add("excluded", name)
        else:
            yield name, Blob.of_object(folder / name, found)


def _contents(folder: Path | Url, remarks: Remarks, exclude: Sequence[str]) -> Iterator[tuple[str, Blob]]:
    return _walk_bucket(folder, remarks, exclude) if isinstance(folder, Url) else walk(folder, remarks, exclude)


def _whole(file: Path | Url) -> Blob:
    return Blob.of_object(file, file.stat()) if isinstance(file, Url) else Blob.of_file(file)


def is_image(name: str, blob: Blob) -> bool:
    """By its suffix or, where it has none, by its content."""
    if decoding.has_image_suffix(name):
        return True
    if _HAS_SUFFIX.search(name):
        return False
    try:
        decoding.open_image(blob.read())
    except decoding.UnreadableImage:
        return False
    return True


def is_heat_map(name: str, blob: Blob) -> bool:
    return name.endswith(".png") and HEAT_MAP_MARK.encode() in blob.start(100)


def fingerprint(source: Path | Url, exclude: Sequence[str]) -> int:
    """Changes whenever a file of the source is changed, added or removed."""
    if not source.is_dir():
        return _whole(source).stamp
    return sum(blob.stamp for _, blob in _contents(source, Remarks(), exclude))


def list_files(catalog: Catalog, source: Path | Url) -> None:
    """Of a folder or an archive."""
    if source.is_dir():
        found = _contents(source, catalog.remarks, catalog.options.exclude)
        catalog.add_files(_files(catalog, found, lambda name: (source / name).is_dir()))
    else:
        _list_archive(catalog, source.name, _whole(source), "")
    for folder, first in catalog.image_folders().items():
        if is_heat_map(first, catalog.blob_of(first)):
            catalog.pass_over((n for n in catalog.image_names(folder) if is_heat_map(n, catalog.blob_of(n))), "ours")


def _files(catalog: Catalog, found: Iterator[tuple[str, Blob]], is_folder: Callable[[str], bool]) -> Iterator[File]:
    for name, blob in found:
        if not (name.endswith((".tar", ".tar.gz")) and (nested := _NESTED.fullmatch(name.rpartition("/")[2]))):
            yield File(name, blob, is_image(name, blob))
            continue
        inside = name.removesuffix(".gz").removesuffix(".tar")
        # torchvision unpacks into `train` and `val`, others into a folder of the archive's name; both keep the archive.
        beside = name.removesuffix(nested[0]) + (nested["split"] or nested[1])
        if is_folder(beside) or is_folder(inside):
            catalog.remarks.add("ignored", f"{name}: its images lie unpacked beside it")
        elif name.count("/") < 64:  # an archive can hold itself
            _list_archive(catalog, name, blob, f"{inside}/")


def _list_archive(catalog: Catalog, title: str, archive: Blob, prefix: str) -> None:
    excluded = excluder(catalog.options.exclude)

    def wanted() -> Iterator[tuple[str, Blob]]:
        for name, blob in archives.members(title, archive, catalog.scratch, catalog.remarks):
            if any(map(is_clutter, name.split("/"))):
                continue
            if excluded(clean(prefix + name)):
                catalog.remarks.add("excluded", prefix + name)
            elif isinstance(blob, Blob):
                yield prefix + name, blob
            else:
                links.append((prefix + name, clean(prefix + blob)))

    links: list[tuple[str, str]] = []
    catalog.add_files(_files(catalog, wanted(), lambda _: False))
    catalog.add_files([file._replace(name=name) for name, first in links if (file := catalog.file(first))])
