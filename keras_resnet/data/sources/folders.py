"""Labels images by the folders that they lie in."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from keras_resnet.data.sources import splits
from keras_resnet.support.errors import some

Folder = tuple[str, ...]
# Folders of these names hold images of any class, so they are hardly a class themselves.
_ANY_IMAGES = frozenset({"images", "image", "imgs", "img", "jpegimages"})
_NO_LABELS = frozenset({"test", "testing", "val", "validation", "unlabeled", "unlabelled"})


@dataclass(frozen=True)
class FolderReading:
    """`labels` has the (split, class) of each folder whose images have a class. `doubt` says why it may be wrong."""

    labels: dict[str, tuple[str, str]] = field(default_factory=dict)
    lines: tuple[str, ...] = ()
    doubt: str | None = None

    @property
    def classes(self) -> set[str]:
        return {label for _, label in self.labels.values()}


def read_folders(names: Iterable[str]) -> FolderReading:
    """From the folders that hold images."""
    folders = [tuple(name.split("/")) if name else () for name in names]
    depth = _below_wrappers(folders, 0)
    tops = _by_name(folders, depth)
    split_of = splits.among(tops)
    # A folder of vehicles may have a class "train", so a split folder must hold folders itself.
    nested = {top: split for top, split in split_of.items() if _by_name(tops[top], depth + 1)}
    if nested:
        return _classes_in_splits(tops, depth, nested, others=[top for top in tops if top not in split_of])
    if len(split_of) == len(tops):
        return FolderReading()
    return _classes_on_top(tops, depth)


def _by_name(folders: list[Folder], depth: int) -> dict[str, list[Folder]]:
    found: dict[str, list[Folder]] = {}
    for folder in sorted(folders):
        if len(folder) > depth:
            found.setdefault(folder[depth], []).append(folder)
    return found


def _below_wrappers(folders: list[Folder], depth: int, classes: Collection[str] = ()) -> int:
    """The depth below those folders that only wrap others, as the top folder of an archive does."""
    while True:
        names = _by_name(folders, depth)  # a stray image beside a wrapper is no class
        if len(names) != 1 or names.keys() & classes or not _by_name(folders, depth + 1):
            return depth
        depth += 1


def _place(folder: Folder, depth: int) -> str:
    return f"in {'/'.join(folder[:depth])}/" if depth else "at the top"


def _classes_on_top(tops: dict[str, list[Folder]], depth: int) -> FolderReading:
    """The splits, if there are any, lie inside the classes."""
    labels = {}
    for top, folders in tops.items():
        for folder in folders:
            inner = splits.named(folder[depth + 1]) if len(folder) > depth + 1 else None
            labels["/".join(folder)] = (inner or "train", top)
    lines = [f"Classes: the folders {_place(next(iter(tops.values()))[0], depth)} ({some(tops)})"]
    if any(split != "train" for split, _ in labels.values()):
        lines.append("Splits: the folders inside each class")
    return FolderReading(labels, tuple(lines), _doubt(tops) or _doubt_of_batches(tops, depth))


def _doubt(classes: Collection[str]) -> str | None:
    for name in classes:
        others = [other for other in classes if other != name]
        if name.lower() in _ANY_IMAGES and others:
            return (
                f"either {name!r} is a class like {some(others)}, or it holds the images and those are something "
                f"else, such as masks. Leave them out with --exclude {others[0]!r}, or rename the class"
            )
        kept_apart = splits.named(name) in ("test", "validation") or name.lower() in _NO_LABELS
        if kept_apart and (name.lower() != "valid" or not any("valid" in other.lower() for other in others)):
            return (
                f"either {name!r} is a class like {some(others)}, or it holds images without labels. "
                f"Leave it out with --exclude {name!r}, or rename the class"
            )
    return None


def _doubt_of_batches(tops: dict[str, list[Folder]], depth: int) -> str | None:
    """Numbered folders that each hold the same named ones, as day1/good and day2/good do, may be no classes."""
    words = {re.sub(r"\d+", "0", top) for top in tops}
    inside = [{name for f in own for name in f[depth + 1 :] if not splits.named(name)} for own in tops.values()]
    shared = sorted(name for name in set.intersection(*inside) if not re.search(r"\d", name))
    if len(tops) < 2 or len(words) > 1 or len(shared) < 2 or not re.search(r"\D", words.pop()):
        return None
    return (
        f"the classes could be {some(tops, 3)}, or the folders inside each ({some(shared, 3)}). Keep one of the outer "
        "ones with --exclude, put each class's images into one folder, or add a table of files and labels"
    )


def _classes_in_splits(
    tops: dict[str, list[Folder]], depth: int, nested: dict[str, str], others: list[str]
) -> FolderReading:
    labels: dict[str, tuple[str, str]] = {}
    known: set[str] = set()
    places = []
    for top in sorted(nested, key=lambda top: nested[top] != "train"):
        inner = _below_wrappers(tops[top], depth + 1, known)
        classes = _by_name(tops[top], inner)
        only = next(iter(classes)).lower() if len(classes) == 1 and not classes.keys() & known else ""
        if splits.named(only) or only in _ANY_IMAGES | _NO_LABELS | {"unknown"}:  # as in test/test/ and val/images/
            continue
        labels |= {"/".join(f): (nested[top], name) for name, folders in classes.items() for f in folders}
        known |= classes.keys()
        places.append(f"{'/'.join(next(iter(classes.values()))[0][:inner])}/ is {nested[top]}")
    doubt = _doubt(sorted(known))
    alike = [other for other in others if _by_name(tops[other], depth + 1)]
    if len(nested) == 1 and (len(others) > 1 or alike):
        doubt = (
            f"either {some(nested)} is a split, with the classes {some(sorted(known))}, or it is a class like "
            f"{some(others)}. Leave the others out with --exclude {others[0]!r}, move them into a split folder, "
            "or rename the class"
        )
    lines = (f"Classes: the folders in each split ({some(sorted(known))})", f"Splits: {', '.join(places)}")
    return FolderReading(labels, lines, doubt)


def split_folders(names: Iterable[str]) -> dict[str, str]:
    """The split of each folder that lies in a split's folder, for images that a table labels."""
    folders = [tuple(name.split("/")) for name in names]
    children: dict[Folder, set[str]] = {}
    for folder in folders:
        for depth, name in enumerate(folder):
            children.setdefault(folder[:depth], set()).add(name)
    split_of = {parent: splits.among(names) for parent, names in children.items()}
    found = {}
    for folder in folders:
        for depth, name in enumerate(folder):
            if name in split_of[folder[:depth]]:
                found["/".join(folder)] = split_of[folder[:depth]][name]
    return found
