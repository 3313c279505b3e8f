"""Labels images by the folders that they lie in."""

import re

from keras_resnet.data.sources.catalog import Catalog
from keras_resnet.support.errors import UserError, some

Folder = tuple[str, ...]
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_named(name: str) -> str | None:
    """The split that "Val", "seg_train" or "test_set" means."""
    found = {_SPLIT_WORDS[word] for word in re.findall(r"[a-z]+", name.lower()) if word in _SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


def class_folders(catalog: Catalog) -> dict[str, tuple[str, str]]:
    """The (split, class) of each folder whose images have a class."""
    rows = catalog.db.execute("SELECT DISTINCT folder FROM files WHERE is_image")
    folders = [tuple(folder.split("/")) if folder else () for (folder,) in rows]
    depth = _wrappers(folders, 0)
    tops: dict[str, list[Folder]] = {}
    for folder in folders:
        if len(folder) > depth:
            tops.setdefault(folder[depth], []).append(folder)

    # A folder of vehicles may have a class "train", so a split folder must hold folders itself.
    splits = {top: split for top in tops if (split := split_named(top))}
    nested = {top for top in splits if any(len(folder) > depth + 1 for folder in tops[top])}
    if not nested:
        if tops and all(top.lower() in _SPLIT_WORDS for top in tops):
            return {}
        return {"/".join(folder): ("train", top) for top in tops for folder in tops[top]}
    others = [top for top in tops if top not in splits]
    if len(nested) == 1 and len(others) > 1:
        raise UserError(
            f"{catalog.source} has the split folder {some(nested)} beside {some(others)}; move those into a split "
            "folder, or rename it if it is a class"
        )
    labelled: dict[str, tuple[str, str]] = {}
    for top in sorted(nested, key=lambda top: splits[top] != "train"):
        known = frozenset(class_id for _, class_id in labelled.values())
        inner = _wrappers(tops[top], depth + 1, known)
        labelled |= {"/".join(folder): (splits[top], folder[inner]) for folder in tops[top] if len(folder) > inner}
    return labelled


def _wrappers(folders: list[Folder], depth: int, classes: frozenset[str] = frozenset()) -> int:
    """The depth below those folders that only wrap others, as the top folder of an archive does."""
    while True:
        below = [folder for folder in folders if len(folder) > depth]  # a stray image beside a wrapper is no class
        names = {folder[depth] for folder in below}
        if len(names) != 1 or names & classes or all(len(folder) == depth + 1 for folder in below):
            return depth
        depth += 1


def label_by_folders(catalog: Catalog, folders: dict[str, tuple[str, str]]) -> None:
    for name, folder, blob in catalog.image_files():
        if folder in folders:
            catalog.add_image(name, *folders[folder], blob)
        else:
            catalog.remarks.add("unlabelled", name)
