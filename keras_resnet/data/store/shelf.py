"""The checked images of one source, kept so that only what has changed is checked again.

Sketches and copies lie in packs, which are never changed. `shelf.npz` has an entry for each image and the links between
near-copies. Whatever is missing or damaged counts as never made.
"""

import os
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from keras_resnet.data.blobs import Blob, short_hash
from keras_resnet.data.buckets import PIECE_BYTES, is_url
from keras_resnet.data.store import near_copies
from keras_resnet.data.store.checking import FACTS, Order, check_all
from keras_resnet.support import files
from keras_resnet.support.console import progress
from keras_resnet.support.parallel import chunks, ordered_map

ENTRY = np.dtype(
    [
        ("stamp", "<u8"),
        ("side", "<u2"),
        ("fine", "?"),
        ("pack", "<u4"),
        ("offset", "<u8"),  # of the sketch, which the copy follows
        ("size", "<u4"),  # of the copy; 0 where the original serves
        *FACTS.descr,
    ]
)
_LINK = np.dtype([("a", "<u8"), ("b", "<u8"), ("score", "<f4")])  # between identities
_MANY = 3000  # images, from which worker processes repay their start
_STALE_SECONDS = 7 * 24 * 3600  # a run may still be reading the copies of images that have since gone
DAMAGED = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, NotImplementedError)


def state_of(path: Path) -> str:
    """Changes when a file is written to, cut or removed."""
    stat = path.stat() if path.exists() else None
    return f"{stat.st_size}/{stat.st_mtime_ns}" if stat else "missing"


def positions(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where in `keys` each of `wanted` is, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


class Shelf:
    """With `keep_originals`, files that need no change are copied too, so that a run does not depend on them."""

    def __init__(self, folder: Path, keep_originals: bool) -> None:
        self.folder, self.keep_originals = folder, keep_originals
        self.entries, self.packs = np.zeros(0, ENTRY), list[str]()
        self._links, self._compared = np.zeros(0, _LINK), np.zeros(0, np.uint64)
        self._changed = False
        try:
            with np.load(folder / "shelf.npz") as stored:
                entries, packs, states = stored["entries"].astype(ENTRY, copy=False), stored["packs"], stored["states"]
                self._links, self._compared = stored["links"], stored["compared"]
        except DAMAGED:
            return
        whole = np.array([state_of(folder / pack) == state for pack, state in zip(packs, states, strict=True)], bool)
        self.entries, self.packs = entries if whole.all() else entries[whole[entries["pack"]]], packs.tolist()

    def _find(self, field: str, wanted: np.ndarray, side: int | None, fine: np.ndarray) -> np.ndarray:
        """For each image, the number of an entry that serves, or -1. Without `side` any does."""
        entries, found = self.entries, np.full(len(wanted), -1)
        for is_fine in (False, True):
            serves = np.ones(len(entries), bool)
            if side is not None:
                made_so = (entries["side"] == side) & (entries["fine"] == is_fine)
                shorter = np.minimum(entries["height"], entries["width"])
                whole = (entries["side"] > 0) & ~entries["reduced"] & (shorter <= side * (1 + is_fine))
                serves = made_so | whole
            numbers = np.append(np.flatnonzero(serves), -1)
            found[fine == is_fine] = numbers[positions(entries[field][serves], wanted[fine == is_fine])]
        return found

    def check(
        self, stamps: np.ndarray, sizes: np.ndarray, blob_of: Callable[[int], Blob], side: int | None, fine: np.ndarray
    ) -> tuple[np.ndarray, dict[int, str]]:
        """The number of each image's entry, and why those that have -1 are unreadable.

        `side` is that of `Order`, or None where only what does not depend on it is wanted.
        """
        found = self._find("stamp", stamps, side, fine)
        unknown = np.flatnonzero(found < 0)
        # A file that was only renamed, touched or packed anew has another stamp, and the same bytes.
        new_stamps = unknown[~np.isin(stamps[unknown], self.entries["stamp"])] if len(self.entries) else unknown[:0]
        remote = bool(len(stamps)) and is_url(blob_of(0).path)  # where reading each twice would cost more than it saves
        if len(new_stamps) and not remote:
            contents = np.fromiter(ordered_map(_content, map(blob_of, new_stamps)), np.uint64)
            twins = self._find("content", contents, side, fine[new_stamps])
            again = self.entries[twins[twins >= 0]]
            again["stamp"] = stamps[new_stamps[twins >= 0]]
            found[new_stamps[twins >= 0]] = self._append(again)
        missing, problems = np.flatnonzero(found < 0), dict[int, str]()
        if len(missing):
            orders = (Order(blob_of(int(i)), side or 0, bool(fine[i]), self.keep_originals) for i in missing)
            task_bytes, most = (PIECE_BYTES, 4096) if remote else (500_000, 256)
            per_task = int(np.clip(task_bytes / (sizes[missing].mean() + 1), 1, most))
            made, reasons = self._make(orders, len(missing), per_task)
            made["stamp"], made["side"], made["fine"] = stamps[missing], side or 0, fine[missing]
            problems = {int(missing[i]): reason for i, reason in reasons.items()}
            if reasons:
                made, missing = np.delete(made, list(reasons)), np.delete(missing, list(reasons))
            found[missing] = self._append(made)
        return found, problems

    def _append(self, entries: np.ndarray) -> np.ndarray:
        first, self._changed = len(self.entries), self._changed or bool(len(entries))
        self.entries = np.concatenate([self.entries, entries]) if first else entries
        return np.arange(first, len(self.entries))

    def _make(self, orders: Iterator[Order], count: int, per_task: int) -> tuple[np.ndarray, dict[int, str]]:
        made, problems, done = np.zeros(count, ENTRY), dict[int, str](), 0
        made["pack"], path = len(self.packs), self.folder / f"{uuid.uuid4().hex[:16]}.pack"
        with ExitStack() as stack:
            pack = stack.enter_context(stack.enter_context(files.staged(path)).open("wb"))
            bar = stack.enter_context(progress("Preparing", count))
            for checked in ordered_map(check_all, chunks(orders, per_task), count > _MANY):
                part = made[done : done + len(checked.facts)]
                part[list(FACTS.names or ())] = checked.facts
                pieces = [sketch + copy for sketch, copy in zip(checked.sketches, checked.copies, strict=True)]
                part["offset"] = pack.tell() + np.cumsum([0, *map(len, pieces[:-1])])
                part["size"] = list(map(len, checked.copies))
                pack.writelines(pieces)
                problems |= {done + i: problem for i, problem in enumerate(checked.problems) if problem}
                done += len(part)
                bar.update(len(part))
        self.packs.append(path.name)
        return made, problems

    @property
    def pack_paths(self) -> list[bytes]:
        return [os.fsencode(self.folder / pack) for pack in self.packs]

    def sketches(self, numbers: np.ndarray) -> near_copies.Reader:
        """Reads those of these entries, by their positions."""
        paths = self.pack_paths

        def read(rows: np.ndarray) -> np.ndarray:
            places = self.entries[["pack", "offset"]][numbers[rows]].tolist()
            found = b"".join(Blob(paths[pack], offset, near_copies.SKETCH_BYTES).read() for pack, offset in places)
            return np.frombuffer(found, np.uint8).reshape(len(rows), -1)

        return read

    def links(self, numbers: np.ndarray) -> np.ndarray:
        """The `near_copies.LINK`s among these entries, which are of different images, by their positions."""
        identities = self.entries["identity"][numbers]
        if (is_new := ~np.isin(identities, self._compared)).any():
            found = near_copies.find_links(self.entries["outline"][numbers], is_new, self.sketches(numbers))
            named = np.rec.fromarrays([identities[found["a"]], identities[found["b"]], found["score"]], dtype=_LINK)
            kept = np.isin(self._links["a"], identities) & np.isin(self._links["b"], identities)
            self._links, self._compared, self._changed = np.concatenate([self._links[kept], named]), identities, True
        a, b = (positions(identities, self._links[end]) for end in "ab")
        links = np.rec.fromarrays([a, b, self._links["score"]], dtype=near_copies.LINK)
        return np.asarray(links[(a >= 0) & (b >= 0)])

    def save(self, live_stamps: np.ndarray | None) -> None:
        """Packs that hold none of the source's images any more go a week later. None stands for all."""
        if not self._changed:
            return
        entries, used = self.entries, np.unique(self.entries["pack"])
        if live_stamps is not None:
            live = np.isin(entries["stamp"], live_stamps)
            used = np.unique(entries["pack"][live])
            superseded = ~live & np.isin(entries["content"], entries["content"][live])
            entries = entries[np.isin(entries["pack"], used) & ~superseded]
        packs = [self.packs[i] for i in used]
        entries = entries.copy() if entries is self.entries else entries
        entries["pack"] = np.searchsorted(used, entries["pack"])
        for path in (path for path in self.folder.glob("*.pack") if path.name not in packs):
            if path.name in self.packs:
                path.touch()  # which starts its week
            elif time.time() - path.stat().st_mtime > _STALE_SECONDS:
                path.unlink()
        states = [state_of(self.folder / pack) for pack in packs]
        with files.staged(self.folder / "shelf.npz") as draft:
            np.savez(draft, entries=entries, packs=packs, states=states, links=self._links, compared=self._compared)


def _content(blob: Blob) -> int:
    try:
        return short_hash(blob.read())
    except (OSError, ValueError):  # the check proper will say why
        return 0
