"""A shuffle for shards that lie far away, which reads them in large pieces and each piece once in an epoch.

The pieces are put in a random order and dealt out to the workers. Each worker mixes the images of a few hundred of its
pieces at a time, so a batch has many classes even if each piece has one (Xu et al., arXiv 2206.05830).
"""

import math
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from keras_resnet.data.blobs import Blob
from keras_resnet.data.buckets import PIECE_BYTES
from keras_resnet.data.split import Split

MIXED_PIECES = 256
_REQUESTS = 32  # at a time
_STRIDES = 8  # how often the pieces that are held change while one mixture is used up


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


class PieceReader:
    """Fetches pieces ahead of the steps that need them, and lets them go afterwards. It holds two mixtures at most.

    `rows_at` gives the `per_step` rows that this worker reads at a step.
    """

    def __init__(self, pieces: Pieces, rows_at: Callable[[int], np.ndarray], per_step: int) -> None:
        self.pieces, self._rows_at = pieces, rows_at
        self._stride = max(min(pieces.mixed_images, len(pieces.split)) // per_step // _STRIDES, 1)
        self._held: dict[int, tuple[int, Future[bytes]]] = {}  # of each piece, its offset and its bytes
        self._step: int | None = None
        self._lock, self._pool = threading.Lock(), ThreadPoolExecutor(_REQUESTS)
        weakref.finalize(self, self._pool.shutdown, wait=False, cancel_futures=True)

    def _held_at(self, step: int) -> dict[int, tuple[int, Future[bytes]]]:
        with self._lock:
            if self._step is None or step >= self._step + self._stride:
                first = step if self._step is None else step - self._stride  # other threads may be a little behind
                steps = range(first, step + (_STRIDES - 2) * self._stride)
                wanted = self.pieces.number_of[np.concatenate(list(map(self._rows_at, steps)))]
                in_turn = wanted[np.sort(np.unique(wanted, return_index=True)[1])].tolist()
                self._held = {number: self._held.get(number) or self._fetched(number) for number in in_turn}
                self._step = step
            return self._held

    def _fetched(self, number: int) -> tuple[int, Future[bytes]]:
        blob = self.pieces.blob(number)
        return blob.offset, self._pool.submit(blob.read)

    def read(self, step: int, rows: np.ndarray) -> list[bytes]:
        held, split = self._held_at(step), self.pieces.split

        def image(row: int, number: int, offset: int, size: int) -> bytes:
            if number not in held:  # asked for out of turn
                return split.read(row)
            start, data = held[number]
            return data.result()[offset - start : offset - start + size]

        places = rows, self.pieces.number_of[rows], split.index["offset"][rows], split.index["size"][rows]
        return list(map(image, *(column.tolist() for column in places)))
