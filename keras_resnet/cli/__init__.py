"""The command line: parse, call one function, print. Nothing else knows about flags."""

import errno
import os
import signal
import sys
from typing import Any, NoReturn

from keras_resnet.cli import commands
from keras_resnet.cli.flags import parse
from keras_resnet.support import console
from keras_resnet.support.errors import Interrupted, UserError, WorkerLost


def main() -> NoReturn:
    options = vars(parse(sys.argv[1:]))
    if not options.pop("verbose"):
        console.quieten()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _terminate)
    os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND") or "tensorflow"  # whatever keras.json prefers
    status, message = 1, None
    try:
        status = getattr(commands, options.pop("command"))(**options) or 0
        sys.stdout.flush()
    except WorkerLost:
        # TensorFlow cannot rejoin a cluster in the same process, so this one starts again and waits for the other.
        console.say("Another worker has gone; waiting for it to be started again")
        with console.stderr_restored():
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    except UserError as error:
        message = f"error: {error}"
    except BrokenPipeError:  # such as `| head`
        status = 0
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        place = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes) else ""
        advice = "; free some space and run the same command again" if error.errno == errno.ENOSPC else ""
        message = f"error: {error.strerror or error}{place}{advice}"
    except KeyboardInterrupt as error:
        status, message = 128 + getattr(error, "signal", signal.SIGINT), str(error) or "stopped"
    if message:
        console.say(f"keras-resnet: {message}")
    sys.exit(status)


def _terminate(number: int, _: Any) -> NoReturn:
    raise Interrupted("stopped", number)
