"""Keeps what native libraries write to standard error in a file, which a failure names.

TensorFlow and CUDA write there whatever they are told, so file descriptor 2 itself is pointed at the file.
"""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

# A process that native code aborts has no last word, so another says it, unless it is told that all ended in order.
_WATCHER = "import os, sys; os.read(0, 1) or print(sys.argv[1], file=sys.stderr)"


@dataclass
class _State:
    path: Path | None = None


_state = _State()


def current() -> Path | None:
    return _state.path


def join(path: Path) -> None:
    """Sends this process's native output to `path`, and leaves `sys.stderr` to our own lines."""
    _state.path = path
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "1"  # warnings and errors
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    with path.open("a") as log:
        os.dup2(log.fileno(), 2)


@dataclass
class Log:
    path: Path
    keep: bool = False

    def kept(self) -> str:
        """Keeps the file, and says where it is."""
        self.keep = True
        return f"native libraries logged to {self.path}"


@contextmanager
def diverted() -> Iterator[Log]:
    """Starts a log, which is removed afterwards unless the process crashes or it is `kept`."""
    descriptor, name = tempfile.mkstemp(".log", "keras-resnet-")
    os.close(descriptor)
    log = Log(Path(name))
    last_word = f"keras-resnet: error: the process crashed or was killed; {Log(log.path).kept()}"
    command = [sys.executable, "-I", "-S", "-c", _WATCHER, last_word]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True) as watcher:
        join(log.path)
        try:
            yield log
        finally:
            watcher.communicate(b".")
            os.dup2(sys.stderr.fileno(), 2)
            if not log.keep:
                with suppress(OSError):
                    log.path.unlink()


@contextmanager
def lifted() -> Iterator[None]:
    """A child process that starts inside inherits the real standard error."""
    if _state.path is None:
        yield
        return
    log = os.dup(2)
    os.dup2(sys.stderr.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(log, 2)
        os.close(log)
