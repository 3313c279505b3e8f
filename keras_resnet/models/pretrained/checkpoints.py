"""Pretrained checkpoints: what is known of each, and how its file is fetched."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from keras_resnet.images.crop import Crop
from keras_resnet.models.spec import parse
from keras_resnet.support import imagenet
from keras_resnet.support.errors import UserError


@dataclass(frozen=True)
class Checkpoint:
    """`top1` and `top5` are timm's published ImageNet accuracies with `crop`, in percent."""

    name: str  # "architecture.tag" under timm on the Hugging Face hub, or "owner/repository"
    crop: Crop = field(default_factory=Crop)
    top1: float | None = None
    top5: float | None = None
    revision: str | None = None
    license: str | None = "Apache-2.0"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    architecture: str | None = None
    file: Path | None = None
    test_crop: Crop | None = None  # where its makers score it at another size than they trained it at
    label_names: tuple[str, ...] | None = field(default=None, repr=False)


_A1, _RA = Crop(224, 0.95, "bicubic"), Crop(224, 0.875, "bicubic")
_BSD = "BSD-3-Clause"
_CONVERT = "Only safetensors are read, which timm writes with `save_for_hf(model, folder, safe_serialization=True)`"

# The first checkpoint of an architecture is the one that weights="imagenet" means.
CHECKPOINTS = (
    Checkpoint("resnet18.a1_in1k", _A1, 71.504, 90.086, "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    Checkpoint("resnet18.tv_in1k", Crop(), 69.758, 89.078, "bbd144b3e5565108aad885f145491d11bc6ce807", _BSD),
    Checkpoint("resnet34.a1_in1k", _A1, 76.420, 92.896, "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf"),
    Checkpoint("resnet34.tv_in1k", Crop(), 73.314, 91.420, "1b7b21cca82ff974d341713f777bf740c2db38c4", _BSD),
    Checkpoint("resnet50.a1_in1k", _A1, 80.382, 94.598, "767268603ca0cb0bfe326fa87277f19c419566ef"),
    Checkpoint("resnet50.tv_in1k", Crop(), 76.156, 92.866, "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa", _BSD),
    Checkpoint("resnet50.tv2_in1k", Crop(224, 0.965), 80.846, 95.430, None, _BSD),
    Checkpoint("resnet50d.ra2_in1k", _RA, 80.546, 95.160, "ea1a9b5ed97c7ca1b1401a81bbf9a19c9044797b"),
    Checkpoint("resnet101.a1h_in1k", _A1, 81.950, 95.760),
    Checkpoint("resnet152.a1h_in1k", _A1, 82.818, 96.124),
    Checkpoint("resnext50_32x4d.a1h_in1k", _A1, 81.10, 95.33, "cc736cb0940158d05966023116d90fca4c38dae3"),
    Checkpoint("wide_resnet50_2.racm_in1k", _RA, 81.45, 95.53, "30f73aceaaa1911830a9795b83ab1908dba18719"),
)
# Where another than the first transfers better to new data, and so is what `train` starts from.
FOR_TRANSFER = {"resnet18": "resnet18.tv_in1k", "resnet34": "resnet34.tv_in1k"}


def checkpoints_of(model: str) -> list[Checkpoint]:
    return [checkpoint for checkpoint in CHECKPOINTS if checkpoint.name.partition(".")[0] == model]


def names_a_checkpoint(name: str) -> bool:
    """Whether this is a hub name or a path, and not an architecture or a tag alone."""
    return "." in name or "/" in name


def find_weights(model: str, weights: str) -> tuple[str, Checkpoint]:
    """The architecture's name and the checkpoint, where either argument may name the checkpoint."""
    if names_a_checkpoint(model):
        if weights not in ("imagenet", model):
            raise UserError(f"{model} already names its weights; received weights={weights!r} as well")
        checkpoint = fetch(model)
        if not checkpoint.architecture:
            raise UserError(f"no config.json lies beside {model}; name the model, and give this file as its weights")
        return checkpoint.architecture, checkpoint
    if weights == "imagenet":
        parse(model)  # a misspelt name is reported as such
        if not (known := checkpoints_of(model)):
            raise UserError(f"{model} has no ImageNet weights; accepted are weights=None, a hub name or a file")
        weights = known[0].name
    elif not names_a_checkpoint(weights):
        if "_" not in weights:
            raise UserError(
                "weights must be None, 'imagenet', a timm tag such as 'tv_in1k', a hub name, or the path of a "
                f".safetensors, .weights.h5 or .keras file; received {weights!r}"
            )
        weights = f"{model}.{weights}"
    checkpoint = fetch(weights)
    # Some architectures, such as the anti-aliased ones, have the same tensors and compute something else.
    if checkpoint.architecture and parse(checkpoint.architecture, imagenet=True).name != model:
        raise UserError(f"{checkpoint.name} holds weights for {checkpoint.architecture}, not for {model}")
    return model, checkpoint


def fetch(name: str) -> Checkpoint:
    """The checkpoint with this hub name or safetensors path, with its `file` on this machine."""
    if name.endswith(".safetensors"):
        file = Path(name).expanduser()
        if not file.is_file():
            raise UserError(f"the weights file {name} does not exist")
        config = file.with_name("config.json")
        return replace(_described(name, config) if config.is_file() else Checkpoint(name, license=None), file=file)
    if name.endswith((".bin", ".pth", ".pt")):
        raise UserError(f"{name} is a file of PyTorch's own. {_CONVERT}")
    name = name.removeprefix("hf-hub:").removeprefix("timm/")
    checkpoint = next((known for known in CHECKPOINTS if known.name == name), None)
    if checkpoint:
        checkpoint = replace(checkpoint, architecture=name.partition(".")[0])
    else:
        checkpoint = _described(name, _download(name, "config.json", None))
    return replace(checkpoint, file=_download(name, "model.safetensors", checkpoint.revision))


def _described(name: str, config_file: Path) -> Checkpoint:
    try:
        config = json.loads(config_file.read_bytes())
        settings = config["pretrained_cfg"]
        crop = Crop(settings["input_size"][-1], settings["crop_pct"], settings["interpolation"])
        mean, std, architecture = tuple(settings["mean"]), tuple(settings["std"]), config["architecture"]
        test_size = (settings.get("test_input_size") or settings["input_size"])[-1]
        test_crop = replace(crop, size=test_size, fraction=settings.get("test_crop_pct") or crop.fraction)
        names = _label_names(config.get("label_names") or settings.get("label_names"))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"the config.json of {name} is not one of timm's ({error!r})") from None
    if config.get("model_args") or config.get("global_pool", "avg") != "avg":
        raise UserError(f"{name} changes its architecture through model_args or global_pool, which is not supported")
    described = Checkpoint(name, crop, license=settings.get("license"), mean=mean, std=std, architecture=architecture)
    return replace(described, test_crop=None if test_crop == crop else test_crop, label_names=names)


def _label_names(given: list[str] | dict[str, str] | None) -> tuple[str, ...] | None:
    """They stand in a list, or under their numbers."""
    names = [given[str(i)] for i in range(len(given))] if isinstance(given, dict) else given
    return tuple(imagenet.distinct(dict(enumerate(map(str, names)))).values()) if names else None


def _download(name: str, filename: str, revision: str | None) -> Path:
    import huggingface_hub.errors

    repository = name if "/" in name else f"timm/{name}"
    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        advice = _CONVERT if filename.endswith(".safetensors") else "It has to be one of timm's"
        raise UserError(f"the repository {repository} has no {filename}. {advice}") from None
    except Exception as error:  # the hub's client passes on those of whichever HTTP library it uses
        raise UserError(
            f"the weights {name} are not cached and could not be downloaded ({type(error).__name__}); check the name "
            f"and the network, or copy model.safetensors and config.json from https://huggingface.co/{repository} "
            "and pass the path of the first as the weights"
        ) from None
