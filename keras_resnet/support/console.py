"""Progress for people. It goes to standard error, which leaves standard output to results."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

_quiet = False


def quieten() -> None:
    """Leaves standard error to our own lines. TensorFlow's native code logs there whatever it is told."""
    global _quiet
    _quiet = True
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    sys.stderr.flush()
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)


@contextmanager
def stderr_restored() -> Iterator[bool]:
    """Lets a child process that starts inside inherit the real standard error. Yields whether it was silenced."""
    if not _quiet:
        yield False
        return
    nowhere = os.dup(2)
    os.dup2(sys.stderr.fileno(), 2)
    try:
        yield True
    finally:
        os.dup2(nowhere, 2)
        os.close(nowhere)


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a file name cannot break a line or drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str) -> None:
    if sys.stderr.isatty():
        tqdm.write(printable(line), file=sys.stderr)
    else:
        print(printable(line), file=sys.stderr, flush=True)


class _Lines(tqdm):
    """For a log file, where a line cannot be drawn over."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            say(str(self))
        return False


def progress(description: str, total: int | None, unit: str = "images", **options: Any) -> tqdm:
    """A bar with speed and time left. Short jobs show none, and a log file gets a line now and then."""
    if sys.stderr.isatty():
        kind, pace = tqdm, {"delay": 0.5, "dynamic_ncols": True}
    else:
        kind, pace = _Lines, {"delay": 1, "mininterval": 10, "maxinterval": 60}
    return kind(desc=description, total=total, unit=f" {unit}", file=sys.stderr, leave=False, **pace, **options)
