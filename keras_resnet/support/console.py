"""Progress for people. It goes to standard error, which leaves standard output to results."""

import os
import sys
import unicodedata
from contextlib import suppress
from typing import Any

from tqdm import tqdm

_LINE_BREAKING = ("Cc", "Cs", "Zl", "Zp")
_REORDERING = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def one_line(text: str) -> str:
    """`text` with control characters escaped. Joiners and the like, which Persian and emoji need, stay."""
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _LINE_BREAKING else c for c in text)


def printable(text: str) -> str:
    """`text` such that a file name in it cannot break a line, drive a terminal or turn the line round."""
    return "".join(ascii(c)[1:-1] if c in _REORDERING else c for c in one_line(text))


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def discard(stream: Any) -> None:
    """Sends whatever is written to `stream` from now on nowhere, since its reader has gone."""
    with suppress(OSError, ValueError, AttributeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _on_terminal() -> bool:
    return sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()


def say(line: str) -> None:
    """The work goes on if nobody listens any more."""
    try:
        if _on_terminal():
            tqdm.write(printable(line), file=sys.stderr)
        elif sys.stderr is not None:
            print(printable(line), file=sys.stderr, flush=True)
    except (OSError, ValueError):
        discard(sys.stderr)


class _Lines(tqdm):
    """For a log file, where a line cannot be drawn over."""

    @staticmethod
    def status_printer(file: Any) -> None:
        """tqdm's own flushes both standard streams, which may be closed."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            say(str(self))
        return False


def progress(description: str, total: int | None, unit: str = "images", **options: Any) -> tqdm:
    """A bar with speed and time left. Short jobs show none, and a log file gets a line now and then."""
    if _on_terminal():
        kind, pace = tqdm, {"delay": 0.5, "dynamic_ncols": True}
    else:
        kind, pace = _Lines, {"delay": 1, "mininterval": 10, "maxinterval": 60}
    return kind(desc=description, total=total, unit=f" {unit}", file=sys.stderr, leave=False, **pace, **options)
