"""What a network without pretrained weights starts from, beyond its random draw."""

import itertools
from dataclasses import replace

import keras
import numpy as np

from keras_resnet.data.feed.batches import EvaluationCrops
from keras_resnet.data.split import Split
from keras_resnet.images.crop import THUMBNAIL
from keras_resnet.models import provenance
from keras_resnet.training.plan import Plan

_PATCHES = 50_000
_FAINTEST = 1e-6  # of the strongest component's variance. Below it lies rounding, such as the colour of grey images


def start_from_scratch(network: keras.Model, plan: Plan, train: Split) -> None:
    _scale_branches(network, plan.recipe.branch_scale)
    # The split is stored in a random order, so its first images are a fair sample.
    rows = np.arange(min(len(train), 1024 if max(plan.crop.shape) <= THUMBNAIL else 128))
    sample = EvaluationCrops(train, replace(plan.crop, size=32), keep=False)[rows]
    mean, deviation = sample.mean((0, 1, 2)), np.maximum(sample.std((0, 1, 2)), 1)
    provenance.set_normalization(network, mean, deviation)
    if plan.recipe.structured_init:
        first, *later = (layer for layer in network.layers if isinstance(layer, keras.layers.Conv2D))
        patches = _patches(EvaluationCrops(train, plan.crop, keep=False), rows, first.kernel_size)
        first.kernel.assign(whitening_kernel(first.kernel.numpy(), (patches - mean) / deviation))
        for layer in later:
            if layer.kernel_size == (3, 3) and (kernel := layer.kernel.numpy()).any():  # zero_init's stay zero
                layer.kernel.assign(copying_kernel(kernel, layer.input.shape[-1]))


def _scale_branches(network: keras.Model, scale: float) -> None:
    """Scales the last BatchNorm of each residual branch. Pre-activation branches end without one."""
    names = {layer.name: layer for layer in network.layers}
    for block in (name.removesuffix("_add") for name in names if name.endswith("_add")):
        if f"{block}_out" in names:
            last = next(names[f"{block}_bn{i}"] for i in itertools.count(1) if f"{block}_bn{i + 1}" not in names)
            last.gamma.assign(last.gamma * scale)


def _patches(crops: EvaluationCrops, rows: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    random, found = np.random.default_rng(0), []
    for (image,) in crops.batches(rows, 1):
        windows = np.lib.stride_tricks.sliding_window_view(image, (*shape, 3))
        down, across = random.integers(0, windows.shape[:2], (_PATCHES // len(rows), 2)).T
        found.append(windows[down, across, 0])
    return np.concatenate(found)


def whitening_kernel(kernel: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """`kernel` with the principal components of the `patches` for its first filters, each with both signs.

    Random filters all answer to brightness, which drowns the edges. These give answers that are uncorrelated, and that
    BatchNorm makes equally strong (arXiv 2404.00498). The two signs let ReLU pass all of each.
    """
    variances, components = np.linalg.eigh(np.cov(patches.reshape(len(patches), -1), rowvar=False))
    components = components[:, variances > _FAINTEST * variances[-1]][:, ::-1][:, : kernel.shape[-1] // 2]
    components *= np.sign(np.exp(np.linspace(0, 1, len(components))) @ components)  # the same on every worker
    filters = kernel.reshape(-1, kernel.shape[-1]).copy()
    filters[:, : 2 * components.shape[1]] = np.hstack([components, -components])
    return filters.reshape(kernel.shape)


def copying_kernel(kernel: np.ndarray, channels: int) -> np.ndarray:
    """A random 3x3 `kernel` with a filter for each of the `channels` that mostly passes it on.

    So what the first layer finds reaches the last from the start. The filters keep about their length.
    """
    kernel, copiers = kernel.copy(), np.arange(min(channels, kernel.shape[-1]))
    kernel[..., copiers] *= 0.3
    kernel[1, 1, copiers % kernel.shape[2], copiers] += 1.4  # with groups, a filter counts its own group's channels
    return kernel
