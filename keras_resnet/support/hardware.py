"""Which devices this machine has, and which precision they compute fastest in."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


class _Gpu(NamedTuple):
    name: str
    capability: float  # 1 where it states none


@cache
def cpu_features() -> frozenset[str]:
    info = Path("/proc/cpuinfo")
    return frozenset(info.read_text().split() if info.exists() else ())


def prefer_onednn() -> None:
    """TensorFlow leaves it off on older x86 CPUs, where it trains up to twice as fast too. Call this before its import.

    It is for processes that are ours alone, since other code does not know of `one_image_is_slow`.
    """
    if "avx2" in cpu_features():
        os.environ.setdefault(_ONEDNN, "1")


def one_image_is_slow() -> bool:
    """Without AVX-512, oneDNN convolves a batch of one in its reference code: 20 seconds for ResNet-18."""
    features = cpu_features()
    is_on = os.environ.get(_ONEDNN, "1" if "avx_vnni" in features else "0") not in ("0", "false")
    return is_on and "avx2" in features and "avx512f" not in features


def best_precision() -> tuple[str, str]:
    """A Keras dtype policy, and the reason for it."""
    import keras

    if capability := min((gpu.capability for gpu in _gpus()), default=None):
        precision = "mixed_bfloat16" if capability >= 8 else "mixed_float16" if capability >= 7 else "float32"
        return precision, f"the GPU has compute capability {capability}"
    features = {"amx_bf16", "avx512_bf16"} & cpu_features()
    if not features:
        return "float32", "the CPU has no bfloat16 instructions"
    if keras.backend.backend() != "tensorflow" or os.environ.get(_ONEDNN) == "0":
        return "float32", "bfloat16 on a CPU needs TensorFlow's oneDNN kernels"
    return "mixed_bfloat16", f"the CPU has {min(features)}"


def has_accelerator() -> bool:
    import keras

    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    return bool(_gpus())


def _gpus() -> list[_Gpu]:
    """Those that Keras's backend can use."""
    import keras

    if keras.backend.backend() == "jax":
        import jax

        devices = (device for device in jax.local_devices() if device.platform == "gpu")
        return [_Gpu(device.device_kind, float(getattr(device, "compute_capability", 1))) for device in devices]
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [
        _Gpu(d.get("device_name", "GPU"), float("{}.{}".format(*d.get("compute_capability", (1, 0))))) for d in details
    ]


def devices_name(count: int) -> str:
    """For `count` devices that train together."""
    if names := ", ".join(dict.fromkeys(gpu.name for gpu in _gpus())):
        return f"{count} GPU{'s' * (count > 1)} ({names})"
    return "the CPU" if count == 1 else f"{count} CPU devices"


def unused_card() -> str | None:
    """What to install, if there is an NVIDIA card that the backend cannot use and that no one has hidden from it."""
    import keras

    on_jax = keras.backend.backend() == "jax"
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or (on_jax and "JAX_PLATFORMS" in os.environ)
    if hidden or not (tool := shutil.which("nvidia-smi")) or _gpus():
        return None
    if not on_jax and sys.modules["tensorflow"].config.list_physical_devices("GPU"):
        return None
    found = subprocess.run([tool, "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    if found.returncode or not found.stdout.strip():
        return "This runs on the CPU, since NVIDIA's driver finds no card; `nvidia-smi` says why"
    remedy = f"pip install '{'jax[cuda12]' if on_jax else 'tensorflow[and-cuda]'}'"
    remedy = f"run {remedy}" + (" under WSL2" if sys.platform == "win32" else "")
    card = found.stdout.strip().splitlines()[0]
    return f"This runs on the CPU, since the {card} cannot be used. For CUDA's libraries, {remedy}"
