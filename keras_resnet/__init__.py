"""ResNets for Keras, from a folder of photos to TF Serving and a phone.

Names load on first use, so that `--help` and TFLite prediction never import TensorFlow.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "1.4.4"

# Both backends would take nearly all of a GPU's memory at once, and leave none to the processes of `tune`.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_PUBLIC = {
    "inference.classifier": "Classifier",
    "inference.network": "load",
    "insight.auditing": "audit",
    "data.dataset": "Dataset",
    "data.opening": "open_dataset prepare",
    "deploy.release": "export",
    "support.errors": "UserError",
    "inference.evaluation": "evaluate",
    "support.imagenet": "decode_predictions preprocess_input",
    "images.crop": "Crop",
    "models.applications": "create_model ResNet18 ResNet34 ResNet50 ResNet101 ResNet152 ResNet200 "
    "ResNet50V2 ResNet101V2 ResNet152V2 ResNet20 ResNet32 ResNet44 ResNet56 ResNet110 ResNet1202",
    "models.architectures": "architecture",
    "models.blocks": "basic_block bottleneck_block",
    "models.builder": "Architecture Stage build stage_outputs",
    "models.pretrained.checkpoints": "CHECKPOINTS",
    "models.cost": "cost",
    "models.tuned.layers": "freeze_batch_norm",
    "models.stems": "cifar_stem imagenet_stem",
    "inference.prediction": "embed predict",
    "training.recipes": "Recipe",
    "training.runs": "read_run",
    "training.trainer": "train",
    "training.tuning": "tune",
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names.split()}
__all__ = sorted(_MODULES)

if TYPE_CHECKING:
    from keras_resnet.data.dataset import Dataset as Dataset
    from keras_resnet.data.opening import open_dataset as open_dataset, prepare as prepare
    from keras_resnet.deploy.release import export as export
    from keras_resnet.images.crop import Crop as Crop
    from keras_resnet.inference.classifier import Classifier as Classifier
    from keras_resnet.inference.evaluation import evaluate as evaluate
    from keras_resnet.inference.network import load as load
    from keras_resnet.inference.prediction import embed as embed, predict as predict
    from keras_resnet.insight.auditing import audit as audit
    from keras_resnet.models.applications import (
        ResNet18 as ResNet18,
        ResNet20 as ResNet20,
        ResNet32 as ResNet32,
        ResNet34 as ResNet34,
        ResNet44 as ResNet44,
        ResNet50 as ResNet50,
        ResNet50V2 as ResNet50V2,
        ResNet56 as ResNet56,
        ResNet101 as ResNet101,
        ResNet101V2 as ResNet101V2,
        ResNet110 as ResNet110,
        ResNet152 as ResNet152,
        ResNet152V2 as ResNet152V2,
        ResNet200 as ResNet200,
        ResNet1202 as ResNet1202,
        create_model as create_model,
    )
    from keras_resnet.models.architectures import architecture as architecture
    from keras_resnet.models.blocks import basic_block as basic_block, bottleneck_block as bottleneck_block
    from keras_resnet.models.builder import (
        Architecture as Architecture,
        Stage as Stage,
        build as build,
        stage_outputs as stage_outputs,
    )
    from keras_resnet.models.cost import cost as cost
    from keras_resnet.models.pretrained.checkpoints import CHECKPOINTS as CHECKPOINTS
    from keras_resnet.models.stems import cifar_stem as cifar_stem, imagenet_stem as imagenet_stem
    from keras_resnet.models.tuned.layers import freeze_batch_norm as freeze_batch_norm
    from keras_resnet.support.errors import UserError as UserError
    from keras_resnet.support.imagenet import (
        decode_predictions as decode_predictions,
        preprocess_input as preprocess_input,
    )
    from keras_resnet.training.recipes import Recipe as Recipe
    from keras_resnet.training.runs import read_run as read_run
    from keras_resnet.training.trainer import train as train
    from keras_resnet.training.tuning import tune as tune
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
