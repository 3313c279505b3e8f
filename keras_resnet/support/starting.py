"""A quicker start, for processes that are ours alone."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

from keras_resnet.support import native_log


def quicken() -> None:
    sys.meta_path.insert(0, _Unneeded())
    gc.set_threshold(100_000)  # or a quarter of TensorFlow's import goes into looking for garbage


def start_helper(log: Path | None) -> None:
    """For a process that works for another, whose native `log` it shares."""
    quicken()
    if log:
        native_log.join(log)


class _Unneeded:
    """Keras and TensorFlow import these wherever they are installed, which slows each command's start."""

    def find_spec(self, name: str, *_: Any) -> None:
        may_be_on_jax = os.environ.get("KERAS_BACKEND", "jax") == "jax"
        if name in ("sklearn", "matplotlib.pyplot", "scipy.signal") or (name == "jax" and not may_be_on_jax):
            raise ModuleNotFoundError(f"the command does without {name}", name=name)
