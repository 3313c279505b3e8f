"""The command line: parse, call one function, print. Nothing else knows about flags."""

import errno
import os
import signal
import sys
from contextlib import nullcontext
from typing import Any, NoReturn

from keras_resnet.cli import commands
from keras_resnet.cli.flags import parse
from keras_resnet.support import console, hardware, native_log, starting
from keras_resnet.support.errors import DeviceFailed, Interrupted, UserError, WorkerLost


def main() -> NoReturn:
    _open_closed_streams()
    options = vars(parse(sys.argv[1:]))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _terminate)
    os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND") or "tensorflow"  # whatever keras.json prefers
    starting.quicken()
    if options["command"] in ("train", "tune", "demo"):
        hardware.prefer_onednn()
    try:
        status = _run(options)
    except WorkerLost:
        # TensorFlow cannot rejoin a cluster in the same process, so this one starts again and waits for the other.
        console.say("Another worker has gone; waiting for it to be started again")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    sys.exit(status)


def _open_closed_streams() -> None:
    """Otherwise the next file that is opened would take the place of one, and get its text."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))


def _run(options: dict[str, Any]) -> int:
    """The exit status. A failure gets one line, which names the native log if that may hold the reason."""
    status, message = 1, None
    with nullcontext() if options.pop("verbose") else native_log.diverted() as log:
        try:
            status = getattr(commands, options.pop("command"))(**options) or 0
            sys.stdout.flush()
        except WorkerLost:
            raise
        except UserError as error:
            message = f"error: {error}" + (f"; {log.kept()}" if log and isinstance(error, DeviceFailed) else "")
        except BrokenPipeError:  # such as `| head`
            status = 0
            console.discard(sys.stdout)
        except OSError as error:
            place = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes) else ""
            advice = "; free some space and run the same command again" if error.errno == errno.ENOSPC else ""
            message = f"error: {error.strerror or error}{place}{advice}"
            console.discard(sys.stdout)  # which may be what is full
        except KeyboardInterrupt as error:
            status, message = 128 + getattr(error, "signal", signal.SIGINT), str(error) or "stopped"
        except Exception as error:
            if log:
                error.add_note(f"keras-resnet: {log.kept()}")
            raise
        if message:
            console.say(f"keras-resnet: {message}")
    return status


def _terminate(number: int, _: Any) -> NoReturn:
    raise Interrupted("stopped", number)
