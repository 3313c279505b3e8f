"""The error for mistakes that a user can fix."""

import errno
import os
from collections.abc import Collection
from itertools import islice
from numbers import Integral, Real
from signal import SIGINT
from typing import Any


class UserError(ValueError):
    """Bad input. The message names the cause, and the command line prints it without a traceback."""


class Diverged(UserError):
    """Training turned NaN."""


class DeviceFailed(UserError):
    """The GPU or its libraries failed. They say why in the native log."""


class OutOfMemory(UserError):
    """A device cannot hold what it was given."""


class DiskFull(OSError):
    """For libraries that report a full disk in their own terms."""

    def __init__(self, place: object) -> None:
        super().__init__(errno.ENOSPC, os.strerror(errno.ENOSPC), str(place))


class Unsupported(UserError):
    """A format cannot hold this model, or cannot be written here. It is left out unless it was asked for."""


class ExportFailed(UserError):
    """An artifact failed its verification. The others were published, as `report` says."""

    def __init__(self, message: str, report: dict[str, Any]) -> None:
        super().__init__(message)
        self.report = report


class WorkerLost(UserError):
    """Another worker of the cluster has gone."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work."""

    def __init__(self, message: str, signal: int = SIGINT) -> None:
        super().__init__(message)
        self.signal = signal


def check_choice(name: str, value: object, accepted: Collection[object]) -> None:
    if not any(value == choice for choice in accepted):
        raise UserError(f"{name} must be one of {', '.join(map(repr, accepted))}; received {value!r}")


def check_range(name: str, value: object, low: float, high: float, whole: bool = False) -> None:
    kind = Integral if whole else Real
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= float(value) <= high:
        noun = "a whole number" if whole else "a number"
        raise UserError(f"{name} must be {noun} from {low:,} to {high:,}; received {value!r}")


def first_line(error: BaseException) -> str:
    """Of a library's message, which may go on for pages."""
    return str(error).strip().partition("\n")[0][:300]


def some(items: Collection[object], limit: int = 5) -> str:
    """The first few items, for a message."""
    shown = ", ".join(repr(item) for item in islice(items, limit))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
