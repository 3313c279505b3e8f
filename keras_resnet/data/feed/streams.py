"""Makes batches on all cores, ahead of the steps that need them.

Images that stay in memory are cropped in threads. Others are decoded in processes, which hand the pixels over in a
shared file, so that Python's lock is left to the training step however many cores work.
"""

import math
import mmap
import os
import queue
import shutil
import signal
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_resnet.data.feed.batches import TrainingBatches
from keras_resnet.data.feed.pieces import Copies, Download, Downloads
from keras_resnet.data.split import Split
from keras_resnet.support.parallel import chunks, ordered_map, threads

Batch = tuple[np.ndarray, np.ndarray]
Stream = Generator[Batch, None, None]
_TASK_IMAGES = 256  # for a process, so that handing them over costs little for each
_TASK_BYTES = 48 << 20
_REQUESTS = 32  # for pieces, at a time


class Place(NamedTuple):
    """The arguments of `TrainingBatches.batch`."""

    step: int
    part: int
    parts: int


Maker = Callable[[list[Place], Copies], list[Batch]]


class _Buffers:
    """Memory for images that is used again once nothing refers to it, since freeing it would hold the lock.

    It is aligned, so TensorFlow and JAX take it without a copy.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self._free = shape, list[mmap.mmap]()

    def take(self) -> np.ndarray:
        try:
            memory = self._free.pop()
        except IndexError:
            memory = mmap.mmap(-1, math.prod(self.shape))
        array = np.frombuffer(memory, np.uint8)
        weakref.finalize(array, self._free.append, memory)
        return array.reshape(self.shape)


def stream(batches: TrainingBatches, steps: range, own: Sequence[int] = (0,), parts: int = 1) -> Stream:
    """For each step, the `own` ones of the `parts` of its batch."""
    size = batches.batch_size // parts
    per_task = 1 if batches.in_memory else max(min(_TASK_IMAGES, _TASK_BYTES // (3 * batches.crop.area)) // size, 1)
    places = (Place(step, part, parts) for step in steps for part in own)
    with tempfile.TemporaryDirectory(prefix="keras-resnet-", ignore_cleanup_errors=True) as name, ExitStack() as stack:
        folder = Path(name)
        requests = ThreadPoolExecutor(_REQUESTS)
        stack.callback(requests.shutdown, cancel_futures=True)
        downloads = batches.pieces and Downloads(batches.pieces, batches.own_rows, folder, requests)
        buffers = _Buffers((size, *batches.crop.shape, 3))
        maker = _threads(batches, buffers) if batches.in_memory else _processes(batches, buffers, per_task, folder)
        make = stack.enter_context(maker)

        def with_pieces(task: list[Place]) -> tuple[list[Place], dict[int, Download]]:
            return task, downloads.of(range(task[0].step, task[-1].step + 1), steps.stop) if downloads else {}

        def made(job: tuple[list[Place], dict[int, Download]]) -> list[Batch]:
            task, pieces = job
            return make(task, {number: piece.copy() for number, piece in pieces.items()})

        for some in stack.enter_context(closing(ordered_map(made, map(with_pieces, chunks(places, per_task))))):
            yield from some


@contextmanager
def _threads(batches: TrainingBatches, buffers: _Buffers) -> Iterator[Maker]:
    yield lambda task, copies: [batches.batch(*place, copies, buffers.take()) for place in task]


@contextmanager
def _processes(batches: TrainingBatches, buffers: _Buffers, per_task: int, folder: Path) -> Iterator[Maker]:
    """Each thread that asks has a slot in the shared file, for the images of one task."""
    import loky

    split, shape = batches.split, (threads(), per_task, *buffers.shape)
    np.save(folder / "index.npy", split.index)
    slots = np.asarray(np.lib.format.open_memmap(folder / "slots.npy", "w+", np.uint8, shape))
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(threads()):
        free.put(slot)
    bare = replace(split, index=split.index[:0], name_array=split.name_array[:0])
    arguments = batches.maker(), bare, folder, os.getpid()
    pool = loky.ProcessPoolExecutor(threads(), initializer=_start, initargs=arguments, env={"OMP_NUM_THREADS": "1"})

    def make(task: list[Place], copies: Copies) -> list[Batch]:
        slot, made = free.get(), []
        try:
            for filled, sparse in zip(slots[slot], pool.submit(_fill, slot, task, copies).result(), strict=False):
                images = buffers.take()[: sparse.images]
                images[:] = filled[: sparse.images]
                made.append((images, sparse.targets(split.classes)))
        finally:
            free.put(slot)
        return made

    try:
        yield make
    finally:
        pool.shutdown()


class _Sparse(NamedTuple):
    """Targets without their zeros."""

    images: int
    places: np.ndarray
    values: np.ndarray

    def targets(self, classes: int) -> np.ndarray:
        targets = np.zeros((self.images, classes), np.float32)
        targets.ravel()[self.places] = self.values
        return targets


_worker: dict[str, Any] = {}


def _start(maker: Callable[[Split], TrainingBatches], bare: Split, folder: Path, parent: int) -> None:
    def end_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM):  # the parent finishes its step, and saves
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    _worker["batches"] = maker(replace(bare, index=np.asarray(np.load(folder / "index.npy", "r"))))
    _worker["batches"].in_memory = False
    _worker["slots"] = np.asarray(np.load(folder / "slots.npy", "r+"))


def _fill(slot: int, task: list[Place], copies: Copies) -> list[_Sparse]:
    made = (
        _worker["batches"].batch(*place, copies, out) for place, out in zip(task, _worker["slots"][slot], strict=False)
    )
    return [_Sparse(len(targets), np.flatnonzero(targets), targets[targets != 0]) for _, targets in made]
