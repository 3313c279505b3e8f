"""Finds the image that a table's cell means."""

import os
import posixpath
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from keras_resnet.data.blobs import Blob
from keras_resnet.data.sources import listing, splits
from keras_resnet.data.sources.catalog import Catalog, File

_CANDIDATES = 16  # more than any tie could be broken among, so the time for a cell does not grow with the table


def file_at(cell: str, base: Path) -> Path | None:
    """The image file at exactly this path, which may be absolute."""
    path = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111 - Path raises for an unknown user
    found = os.path.normpath(base / path) if "\0" not in cell else ""
    is_file = os.path.isfile(found)  # noqa: PTH113 - Path raises for a name that is too long
    return Path(found) if is_file and listing.is_image(found, Blob.of_file(found)) else None


class Matcher:
    """`root` is the folder that the catalog's names are relative to; an archive has none. It may not be `listed`."""

    def __init__(self, catalog: Catalog, root: Path | None, listed: bool = True) -> None:
        self.catalog, self.root, self.listed = catalog, root, listed
        self.excluded = listing.excluder(catalog.options.exclude)
        self._outside: dict[str, Path] = {}

    def matches(self, cell: str, table: str) -> Sequence[str]:
        """The images at exactly that path, else those whose path shares the longest ending with it."""
        folder, path = table.rpartition("/")[0], cell.replace("\\", "/")
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if not parts or len(cell) > 4096:
            return []
        for name in (posixpath.normpath(posixpath.join(folder, path)), "/".join(parts)):
            if (file := self.catalog.file(name)) and file.is_image:
                return [name]
        leaves = not self.listed or parts[0] in ("..", "~") or Path(cell).is_absolute()
        if self.root and leaves and (found := file_at(cell, self.root / folder)):
            return [self._named(found, self.root)]
        return self._by_ending(parts, table) if self.listed else []

    def _named(self, path: Path, root: Path) -> str:
        inside = (p for p in (path, path.parent.resolve() / path.name) if p.is_relative_to(root))
        name = next((p.relative_to(root) for p in inside), path).as_posix()
        self._outside[name] = path
        return name

    def take(self, name: str) -> None:
        """Adds a match to the catalog if the listing did not."""
        if name in self._outside and not self.catalog.file(name):
            self.catalog.add_files([File(name, Blob.of_file(self._outside[name]), True)])
            self.catalog.reaches_outside = True
        self._outside.pop(name, None)

    @cached_property
    def _folder_names(self) -> set[str]:
        return {part.casefold() for folder in self.catalog.image_folders() for part in folder.split("/")}

    def _by_ending(self, parts: list[str], table: str) -> list[str]:
        found: list[str] = []
        shared = 0
        while shared < len(parts) and (longer := self.catalog.images_ending_in(parts[-shared - 1 :], _CANDIDATES)):
            found, shared = longer, shared + 1
        # "C:\photos\1.jpg" may have moved, but "cats/1.jpg" must not be taken for "dogs/1.jpg" when it is missing.
        moved = shared < len(parts) and any(name.count("/") >= shared for name in found)
        if moved and (parts[-shared - 1].casefold() in self._folder_names or len(found) == _CANDIDATES):
            return []
        if len(found) < 2 or len(found) == _CANDIDATES:
            return found
        folder, _, table_file = table.rpartition("/")
        split = splits.mentioned(table_file)

        def closeness(name: str) -> tuple[bool, ...]:
            *folders, last = name.split("/")
            in_split = split is not None and split in map(splits.mentioned, folders)
            return last == parts[-1], in_split, name.startswith(folder + "/")

        best = max(map(closeness, found))
        return [name for name in found if closeness(name) == best]
