"""How a job ends early."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import keras_resnet


@contextmanager
def without_traceback() -> Iterator[None]:
    """A user's mistake, or a signal to stop, ends the process with one line."""
    try:
        yield
    except (keras_resnet.UserError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt as stop:
        print(str(stop) or "stopped", file=sys.stderr)
        raise SystemExit(128 + getattr(stop, "signal", signal.SIGINT)) from None
