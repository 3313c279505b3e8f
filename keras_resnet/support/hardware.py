"""Which precision this machine computes fastest in."""

import os
from pathlib import Path

PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")


def best_precision() -> tuple[str, str]:
    """A Keras dtype policy, and the reason for it."""
    import keras

    if capability := _gpu_capability():
        precision = "mixed_bfloat16" if capability >= 8 else "mixed_float16" if capability >= 7 else "float32"
        return precision, f"the GPU has compute capability {capability}"
    info = Path("/proc/cpuinfo")
    features = {"amx_bf16", "avx512_bf16"} & set(info.read_text().split() if info.exists() else ())
    if not features:
        return "float32", "the CPU has no bfloat16 instructions"
    if keras.backend.backend() != "tensorflow" or os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return "float32", "bfloat16 on a CPU needs TensorFlow's oneDNN kernels"
    return "mixed_bfloat16", f"the CPU has {min(features)}"


def _gpu_capability() -> float | None:
    """That of the oldest GPU; 1 for a GPU that states none."""
    import keras

    if keras.backend.backend() == "jax":
        import jax

        found = [float(getattr(d, "compute_capability", 1)) for d in jax.devices() if d.platform == "gpu"]
    else:
        import tensorflow as tf

        details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        found = [float("{}.{}".format(*d.get("compute_capability", (1, 0)))) for d in details]
    return min(found, default=None)
