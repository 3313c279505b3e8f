"""A shuffle for shards that lie far away, which reads them in large pieces and each piece once in an epoch.

The pieces are put in a random order and dealt out to the workers. Each worker mixes the images of a few hundred of its
pieces at a time, so a batch has many classes even if each piece has one (Xu et al., arXiv 2206.05830).
"""

import math
import os
import uuid
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_resnet.data.blobs import Blob
from keras_resnet.data.buckets import PIECE_BYTES
from keras_resnet.data.split import Split

MIXED_PIECES = 256
_STRIDES = 8  # how often the pieces that are held change while one mixture is used up


class Copy(NamedTuple):
    """A local file with what a shard has from the offset `start` on."""

    path: bytes
    start: int


Copies = dict[int, Copy]  # by the number of the piece


class Pieces:
    """Runs of images that follow each other in a shard."""

    def __init__(self, split: Split) -> None:
        self.split, rows = split, split.stored_order()
        shards, offsets, sizes = (split.index[field][rows] for field in ("shard", "offset", "size"))
        is_first = np.ones(len(split), bool)
        is_first[1:] = (shards[1:] != shards[:-1]) | (offsets[1:] // PIECE_BYTES != offsets[:-1] // PIECE_BYTES)
        firsts = np.flatnonzero(is_first)
        self._members = np.split(rows, firsts[1:])
        self._starts, self._ends = offsets[firsts], np.maximum.reduceat(offsets + sizes, firsts)
        self.number_of = np.empty(len(split), np.int64)
        self.number_of[rows] = np.cumsum(is_first) - 1
        stored = int((self._ends - self._starts).sum())
        self.mixed_images = math.ceil(MIXED_PIECES * PIECE_BYTES * len(split) / stored)

    def shuffled(self, random: np.random.Generator, workers: int, length: int) -> np.ndarray:
        """`[workers, length]`: the rows that each reads in an epoch. Past the last image, the first come again."""
        rows = np.concatenate([self._members[i] for i in random.permutation(len(self._members))])
        shares = np.resize(rows, (workers, length))
        for share in shares:
            for mixture in np.array_split(share, math.ceil(length / self.mixed_images)):
                random.shuffle(mixture)
        return shares

    def blob(self, number: int) -> Blob:
        shard, start = self.split.index["shard"][self._members[number][0]], int(self._starts[number])
        return Blob(self.split.shards[shard], start, int(self._ends[number]) - start)

    def read(self, copies: Copies, rows: np.ndarray) -> list[bytes]:
        columns = self.number_of[rows], self.split.index["offset"][rows], self.split.index["size"][rows]
        places = zip(*(column.tolist() for column in columns), strict=True)
        return [Blob(copies[n].path, offset - copies[n].start, size).read() for n, offset, size in places]


class Download:
    """A piece on its way into a file, which goes once nothing refers to this."""

    def __init__(self, blob: Blob, path: Path, pool: Executor) -> None:
        self._path, self._start = path, blob.offset
        self._done = pool.submit(lambda: path.write_bytes(blob.read()))

    def copy(self) -> Copy:
        self._done.result()
        return Copy(os.fsencode(self._path), self._start)

    def __del__(self) -> None:
        self._done.cancel()
        self._path.unlink(missing_ok=True)


class Downloads:
    """Fetches pieces ahead of the steps that need them, two mixtures at most.

    `rows_at` gives the rows that this worker reads at a step. The steps are asked for in order.
    """

    def __init__(self, pieces: Pieces, rows_at: Callable[[int], np.ndarray], folder: Path, pool: Executor) -> None:
        self.pieces, self._rows_at, self._folder, self._pool = pieces, rows_at, folder, pool
        self._held: dict[int, Download] = {}
        self._renewed_at = 0

    def _needed(self, steps: range) -> list[int]:
        numbers = self.pieces.number_of[np.concatenate(list(map(self._rows_at, steps)))]
        return list(numbers[np.sort(np.unique(numbers, return_index=True)[1])].tolist())

    def of(self, steps: range, stop: int) -> dict[int, Download]:
        """Those of these steps. Nothing is fetched for the steps from `stop` on."""
        if steps.stop > self._renewed_at:
            mixed = min(self.pieces.mixed_images, len(self.pieces.split))
            stride = max(mixed // len(self._rows_at(0)) // _STRIDES, 1)
            ahead = self._needed(range(steps.start, min(steps.stop + (_STRIDES - 2) * stride, stop)))
            self._held = {number: self._held.get(number) or self._started(number) for number in ahead}
            self._renewed_at = steps.stop + stride
        return {number: self._held[number] for number in self._needed(steps)}

    def _started(self, number: int) -> Download:
        return Download(self.pieces.blob(number), self._folder / uuid.uuid4().hex, self._pool)
