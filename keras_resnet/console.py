"""Progress for people. It goes to standard error, which leaves standard output to results."""

import sys
from typing import Any

from tqdm import tqdm


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a file name cannot break a line or drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str) -> None:
    tqdm.write(printable(line), file=sys.stderr)


def progress(description: str, total: int | None, unit: str = "images", **options: Any) -> tqdm:
    """A bar with speed and time left. Short jobs show none, and a log file gets a line now and then."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        file=sys.stderr,
        mininterval=interval,
        maxinterval=60,
        delay=1,
        leave=False,
        dynamic_ncols=True,
        **options,
    )
