"""A Keras model with its description: how it is opened, saved and run."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_resnet.images.crop import Crop, as_size
from keras_resnet.inference import locations, wrapping
from keras_resnet.inference.answers import Answers, Scorer, without_features
from keras_resnet.inference.description import Description, damaged, read_description, read_member
from keras_resnet.models import provenance
from keras_resnet.models.applications import create_model
from keras_resnet.models.pretrained import checkpoints
from keras_resnet.models.tuned.layers import all_layers, allow_depth, restore_tuned_path
from keras_resnet.support import files
from keras_resnet.support.errors import UserError, first_line
from keras_resnet.tasks import Task


class _Attached:
    """What we keep on a Keras model, for as long as it lives. Keras neither looks into this class nor saves it."""

    def __init__(self) -> None:
        self.description: Description | None = None  # that of the file or run that it came from
        self.networks: dict[object, Network] = {}
        self.live_scorer: Scorer | None = None

    @classmethod
    def to(cls, model: keras.Model) -> "_Attached":
        attached: _Attached = vars(model).setdefault("_keras_resnet", cls())
        return attached


@dataclass(frozen=True)
class Network:
    """`model` turns RGB images in 0-255, cut out by the description's crop, into the probabilities of its classes."""

    model: keras.Model
    description: Description
    fixed: bool = False  # whether no one else has the model, so that its weights cannot change

    def __post_init__(self) -> None:
        _Attached.to(self.model).description = self.description

    @classmethod
    def from_model(
        cls,
        model: keras.Model,
        class_ids: Sequence[str] | None = None,
        crop: Crop | None = None,
        pixel_max: float | None = None,
        multi_label: bool | None = None,
        fit: str | None = None,
    ) -> Self:
        """Wraps a model of the user's own, which may put out probabilities, logits or sigmoids.

        Args:
            class_ids: the name of each output, in order. For a dataset, these are its `class_ids`.
            crop: by default that of the model's pretrained weights, else `Crop.default` at its input size.
            pixel_max: the value of white in training, 255 or 1.
            multi_label: whether logits are those of independent tags. By default the loss that the model was
                compiled with tells.
            fit: in place of that of the crop: "stretch" for a model from `image_dataset_from_directory`.
        """
        if len(getattr(model, "inputs", ())) != 1 or len(model.outputs) != 1 or len(model.inputs[0].shape) != 4:
            raise UserError("the model must be functional or sequential, with one image input and one output")
        known, pretrained = _known(model), provenance.recorded_classes(model)
        is_a_guess = not (crop or fit or pretrained or (known and _Attached.to(model).description))
        crop = _crop_for(model, crop, known.crop if known else provenance.recorded_crop(model))
        crop = replace(crop, fit=fit or crop.fit)
        wrapped, task = wrapping.as_classifier(model, crop.size, pixel_max, multi_label)
        description = Description(wrapped.output_shape[-1], None, crop, task, crop_is_a_guess=is_a_guess)
        if known and _Attached.to(model).description:
            description = replace(known, crop=crop)
        elif known:  # a new head on a body that we trained
            description = replace(description, seen=known.seen)
        elif pretrained:
            description = description.with_classes(pretrained)
        return cls(wrapped, description if class_ids is None else description.with_classes(class_ids))

    @classmethod
    def of_model(cls, model: Any, **conventions: Any) -> "Network":
        """`from_model`, once for each model."""
        if not isinstance(model, keras.Model):
            raise UserError(f"the model must be a path, a name, a Keras model or a Classifier; received {model!r:.80}")
        networks, key = _Attached.to(model).networks, (*conventions.items(), id(getattr(model, "loss", None)))
        if key not in networks:
            networks[key] = cls.from_model(model, **conventions)
        return networks[key]

    @classmethod
    def load(
        cls,
        source: files.PathLike,
        pixel_max: float | None = None,
        multi_label: bool | None = None,
        fit: str | None = None,
    ) -> Self:
        """Opens a run folder, a `.keras` file or a pretrained name. The options are those of `from_model`."""
        kind, path = locations.find_model(source)
        if kind == "pretrained" and (crop := checkpoints.find_weights(str(source), "imagenet")[1].test_crop):
            model = create_model(str(source), input_shape=(*crop.shape, 3))
            return cls.from_model(model, crop=crop, pixel_max=pixel_max, multi_label=multi_label, fit=fit)
        model = load(source, compile=False)
        if described := _Attached.to(model).description:
            return cls(model, described).with_fit(fit)
        if kind == "keras" and multi_label is None:
            multi_label = wrapping.saved_with_binary_loss(read_member(path, "config.json") or b"{}")
        return cls.from_model(model, pixel_max=pixel_max, multi_label=multi_label, fit=fit)

    def save(self, path: files.PathLike) -> None:
        """Writes a new `.keras` file. Plain Keras opens it, and passes over the description."""
        path = Path(path)
        if path.suffix != ".keras":
            raise UserError(f"the file name must end in .keras; received {path.name!r}")
        files.require_new(path)
        with files.staged(path) as draft:
            self.model.save(draft)
            with zipfile.ZipFile(draft, "a") as archive:
                for name, content in self.description.members().items():
                    archive.writestr(name, content)

    @property
    def class_ids(self) -> tuple[str, ...] | None:
        return self.description.class_ids

    @property
    def class_names(self) -> list[str]:
        return self.description.class_names

    @property
    def crop(self) -> Crop:
        return self.description.crop

    @property
    def task(self) -> Task:
        return self.description.task

    @property
    def takes_any_size(self) -> bool:
        """Whether the layers work on any image size, whatever the model's input states."""
        fixed = keras.layers.Flatten | keras.layers.Reshape
        return _on_tensorflow() and not any(isinstance(layer, fixed) for layer in all_layers(self.model))

    def described(self, **changes: Any) -> Self:
        return replace(self, description=replace(self.description, **changes))

    def with_fit(self, fit: str | None) -> Self:
        if fit and fit != self.crop.fit and not self.description.crop_is_a_guess:
            raise UserError(f"the model was trained with the fit {self.crop.fit!r}; received {fit!r}")
        return self.described(crop=replace(self.crop, fit=fit), crop_is_a_guess=False) if fit else self

    def folded_scorer(self, dtype: str = "float32") -> Scorer:
        """The fastest for many images. It keeps the weights of the moment when it is first called."""
        if not _on_tensorflow():
            return _keras_scorer(self.model)
        from keras_resnet.inference import folded

        return folded.compiled(self.model, dtype)

    def live_scorer(self) -> Scorer:
        """It is made once, and follows the weights."""
        attached = _Attached.to(self.model)
        if attached.live_scorer is None and _on_tensorflow():
            from keras_resnet.inference import folded

            attached.live_scorer = folded.compiled(self.model, "float32", fold=False)
        attached.live_scorer = attached.live_scorer or _keras_scorer(self.model)
        return attached.live_scorer


def _on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def _keras_scorer(model: keras.Model) -> Scorer:
    heads = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense) and layer.input.shape[-1] > 1]
    if not heads:
        return lambda images: without_features(model.predict_on_batch(images))
    both = keras.Model(model.inputs[0], [model.outputs[0], heads[-1].input])
    return lambda images: Answers(*map(np.array, both.predict_on_batch(images)))


def _known(model: keras.Model) -> Description | None:
    """The description that the model, or one inside it, came with."""
    models = [model, *(layer for layer in all_layers(model) if isinstance(layer, keras.Model))]
    found = (_Attached.to(inner).description for inner in models)
    return next((description for description in found if description and not description.is_foreign), None)


def _crop_for(model: keras.Model, given: Crop | None, recorded: Crop | None) -> Crop:
    shape = tuple(model.inputs[0].shape[1:3])
    if None in shape:
        return given or recorded or Crop.default(max(shape, key=bool) or 224)
    if given and given.shape != shape:
        raise UserError(f"the model takes images of size {as_size(shape)}; received a crop of size {given.size}")
    return given or (replace(recorded, size=as_size(shape)) if recorded else Crop.default(as_size(shape)))


def load(source: files.PathLike, compile: bool = True) -> keras.Model:
    """The Keras model of a run folder, a `.keras` file or a pretrained name, with the tuned layers restored."""
    kind, path = locations.find_model(source)
    if kind == "pretrained":
        return create_model(str(source))
    if kind != "keras":
        raise UserError(f"{source} is an export; this needs a run folder, a .keras file or a pretrained name")
    if not zipfile.is_zipfile(path):
        raise UserError(f"Keras cannot open {path}: it is damaged or cut short, or no .keras file")
    with zipfile.ZipFile(path) as archive:  # Keras reads the weights in place, past their checksum
        try:
            if archive.testzip():
                raise damaged(path)
        except (zipfile.BadZipFile, EOFError, NotImplementedError):
            raise damaged(path) from None
    try:
        allow_depth((read_member(path, "config.json") or b"").count(b'"inbound_nodes"'))
        model = keras.saving.load_model(path, compile=compile)
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise UserError(f"Keras cannot open {path}: {first_line(error)}") from None
    restore_tuned_path(model)
    if description := read_description(path):
        _Attached.to(model).description = replace(description, classes=model.output_shape[-1])
    return model
