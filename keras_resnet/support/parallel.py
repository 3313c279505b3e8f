"""Work on all cores, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


@cache
def cores() -> int:
    import loky

    return int(loky.cpu_count())


def threads() -> int:
    """More would only wait for Python's lock."""
    return min(cores(), 32)


def ordered_map(function: Callable[[T], R], items: Iterable[T], processes: bool = False) -> Generator[R, None, None]:
    """Like `map`, a few items ahead. Processes suit many small items, where threads would wait for the GIL."""
    iterator = iter(items)
    if len(first := list(islice(iterator, 2))) < 2:
        yield from map(function, first)
        return
    import loky  # unlike multiprocessing, safe beside TensorFlow's threads and in unguarded scripts

    workers = cores() if processes else threads()
    pool = loky.ProcessPoolExecutor(workers, timeout=10) if processes else ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    with pool:
        try:
            for item in chain(first, iterator):
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
