"""Copies the tensors of a timm checkpoint into one of our models, strictly."""

import re
from pathlib import Path

import keras
import numpy as np
import safetensors
import safetensors.numpy

from keras_resnet.models import provenance
from keras_resnet.models.pretrained.checkpoints import Checkpoint
from keras_resnet.support import imagenet
from keras_resnet.support.errors import UserError, some

Tensors = dict[str, np.ndarray]
_HEADS = ("fc.", "head.fc.")
# Maillots, sunglasses, missiles, laptops, monitors, tubs and huskies.
_TWINS = ((638, 639), (836, 837), (657, 744), (620, 681), (664, 782), (435, 876), (250, 248))
_WEIGHTS = {
    "kernel": "weight",
    "gamma": "weight",
    "bias": "bias",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def read_tensors(file: Path) -> Tensors:
    try:
        tensors = safetensors.numpy.load_file(file)
    except (safetensors.SafetensorError, TypeError) as error:
        raise UserError(f"{file} is not a readable safetensors file ({error})") from None
    return {key: value for key, value in tensors.items() if not key.endswith("num_batches_tracked")}


def _head(tensors: Tensors) -> np.ndarray | None:
    """`[classes, features]`."""
    found = next((tensors[head + "weight"] for head in _HEADS if head + "weight" in tensors), None)
    return None if found is None else found.reshape(len(found), -1)


def head_classes(tensors: Tensors) -> int | None:
    return None if (head := _head(tensors)) is None else len(head)


def class_ids(checkpoint: Checkpoint, tensors: Tensors) -> tuple[str, ...] | None:
    """Those that the checkpoint names, else ImageNet's if its head is ImageNet's.

    No configuration says that: a fine-tuned model keeps the tag that it started with. But ImageNet has classes that
    are nearly the same, and a head that was trained on it has nearly the same weights for them.
    """
    head = _head(tensors)
    if head is None or checkpoint.label_names:
        return checkpoint.label_names if len(checkpoint.label_names or ()) == head_classes(tensors) else None
    if len(head) != 1000:
        return None
    centred = head.astype(np.float32) - head.mean(0, np.float32)
    directions = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12)
    close = [twin in np.argsort(directions @ -directions[one])[:20] for one, twin in _TWINS]
    return tuple(imagenet.classes()) if sum(close) > len(close) / 2 else None


def import_weights(model: keras.Model, checkpoint: Checkpoint, tensors: Tensors, with_head: bool) -> None:
    """Sets the weights from the normalisation onwards; layers that feed `input_tensor` are left alone."""
    ours = model.layers[model.layers.index(provenance.normalization_layer(model)) + 1 :]
    names = {layer.name for layer in ours}
    wanted = {
        f"{_timm_name(layer.name, names)}.{_WEIGHTS.get(weight.name, weight.name)}": weight
        for layer in ours
        for weight in layer.weights
    }
    if not with_head:
        wanted = {key: weight for key, weight in wanted.items() if not key.startswith(_HEADS)}
        tensors = {key: value for key, value in tensors.items() if not key.startswith(_HEADS)}
    problems = [
        f"{problem} {some(sorted(keys))}"
        for problem, keys in [("lacks", wanted.keys() - tensors.keys()), ("has spare", tensors.keys() - wanted.keys())]
        if keys
    ]
    if problems:
        raise UserError(f"{checkpoint.name} does not fit {model.name}: it {' and '.join(problems)}")

    first = model.get_layer("stem_conv1").kernel
    channels = first.shape[2]
    for key, weight in wanted.items():
        value = tensors[key].astype(np.float32, copy=False)
        value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
        if key == "head.fc.weight" and value.shape[:2] == (1, 1):
            value = value[0, 0]
        if weight is first and value.ndim == 4 and value.shape[2] == 3 != channels:
            value = _adapt_channels(value, channels, np.array(checkpoint.std))
        if value.shape != tuple(weight.shape):
            raise UserError(
                f"{checkpoint.name} does not fit {model.name}: {key!r} has the shape {tensors[key].shape}, which "
                f"does not give Keras's {tuple(weight.shape)}"
            )
        weight.assign(value)
    mean, std = 255 * np.array(checkpoint.mean), 255 * np.array(checkpoint.std)
    if channels == 1 < len(mean) and "stem_bn1" in names:  # what one mean for all three colours adds to the stem
        kernel = tensors[f"{_timm_name('stem_conv1', names)}.weight"].astype(np.float32)
        moving_mean = model.get_layer("stem_bn1").moving_mean
        moving_mean.assign(moving_mean.numpy() + kernel.sum((2, 3)) @ ((mean - mean.mean()) / std))
    if channels != len(mean):
        mean, std = (np.full(channels, v.mean()) if channels == 1 else np.resize(v, channels) for v in (mean, std))
    provenance.set_normalization(model, mean, std)


def _adapt_channels(kernel: np.ndarray, channels: int, std: np.ndarray) -> np.ndarray:
    """An RGB kernel for another number of channels, with about the same response to a grey image."""
    if channels == 1:
        return np.asarray((kernel * (std.mean() / std)[:, None]).sum(2, keepdims=True))
    colours = np.arange(channels) % 3
    return np.asarray(kernel[:, :, colours] / np.bincount(colours)[colours, None] * max(1, 3 / channels))


def _timm_name(layer: str, all_names: set[str]) -> str:
    v2, deep_stem = "final_bn" in all_names, "stem_conv3" in all_names
    if match := re.fullmatch(r"stage(\d+)_block(\d+)_(.+)", layer):
        stage, block, part = int(match[1]), int(match[2]) - 1, match[3].replace("se_", "se.")
        if v2:
            return f"stages.{stage - 1}.blocks.{block}." + part.replace("bn", "norm").replace(
                "shortcut_", "downsample."
            )
        first = int(any(name.endswith("_shortcut_pool") for name in all_names))  # index 0 is ResNet-D's pooling
        part = {"shortcut_conv": f"downsample.{first}", "shortcut_bn": f"downsample.{first + 1}"}.get(part, part)
        return f"layer{stage}.{block}.{part}"
    if match := re.fullmatch(r"stem_(conv|bn)(\d)", layer):
        kind, index = match[1], int(match[2])
        if v2:
            return f"stem.{kind.replace('bn', 'norm')}{index if deep_stem else ''}"
        if not deep_stem or (kind, index) == ("bn", 3):
            return f"{kind}1"
        return f"conv1.{3 * (index - 1) + (kind == 'bn')}"
    if layer.endswith(provenance.LOGITS):
        return "head.fc" if v2 else "fc"
    return "norm" if layer == "final_bn" else layer
