"""A Keras model together with what it takes to use it rightly: its classes and its crop."""

import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from keras_resnet.images.decoding import Crop
from keras_resnet.inference import locations
from keras_resnet.inference.wrapping import as_classifier
from keras_resnet.models import provenance
from keras_resnet.models.applications import create_model
from keras_resnet.models.tuned.layers import all_layers, allow_depth, restore_tuned_path
from keras_resnet.support import files, imagenet
from keras_resnet.support.errors import UserError, some


@dataclass(frozen=True)
class Classifier:
    """`model` turns RGB images in 0-255, cut out by `crop`, into the probabilities of `class_ids`.

    `class_ids` is None for a model that does not know its classes.
    """

    model: keras.Model
    class_ids: tuple[str, ...] | None
    crop: Crop
    held_out: Sequence[str] = ()  # which images of its training source it has not seen (`Dataset.held_out`)

    @property
    def class_names(self) -> list[str]:
        return locations.class_names(self.class_ids, self.model.output_shape[-1])

    @property
    def takes_any_size(self) -> bool:
        """Whether the layers work on any image size, whatever the model's input states."""
        fixed = keras.layers.Flatten | keras.layers.Reshape
        return keras.backend.backend() == "tensorflow" and not any(isinstance(x, fixed) for x in all_layers(self.model))

    @classmethod
    def from_model(
        cls,
        model: keras.Model,
        class_ids: Sequence[str] | None = None,
        crop: Crop | None = None,
        pixel_max: float | None = None,
    ) -> "Classifier":
        """Wraps a model of the user's own, which may put out probabilities, logits or one sigmoid.

        Args:
            class_ids: the name of each output, in order. For a dataset, these are its `class_ids`.
            crop: by default that of the model's pretrained weights, else `Crop.default` at its input size.
            pixel_max: the value of white in training, 255 or 1.
        """
        if len(getattr(model, "inputs", ())) != 1 or len(model.outputs) != 1 or len(model.inputs[0].shape) != 4:
            raise UserError("the model must be functional or sequential, with one image input and one output")
        _, height, width, _ = model.inputs[0].shape
        if height != width:
            raise UserError(f"the model's input must be square; it is {height} by {width}")
        if crop is None:
            recorded = provenance.recorded_crop(model)
            crop = replace(recorded, size=height or recorded.size) if recorded else Crop.default(height or 224)
        if height not in (None, crop.size):
            raise UserError(f"the model takes images of size {height}; received a crop of size {crop.size}")
        if class_ids is None and provenance.has_imagenet_head(model):
            class_ids = tuple(imagenet.classes())
        classifier = cls(as_classifier(model, crop.size, pixel_max), None, crop)
        return classifier if class_ids is None else classifier.with_classes(class_ids)

    def with_classes(self, class_ids: Sequence[str]) -> "Classifier":
        ids, outputs = tuple(map(str, class_ids)), self.model.output_shape[-1]
        if not len(set(ids)) == len(ids) == outputs:
            raise UserError(f"the model needs {outputs} different class names; received {len(ids)}: {some(ids)}")
        return replace(self, class_ids=ids)

    @classmethod
    def load(cls, source: files.PathLike, pixel_max: float | None = None) -> "Classifier":
        """Opens a run folder, a `.keras` file or a pretrained name."""
        kind, path = locations.find_model(source)
        model = load(source, compile=False)
        described = locations.read_description(path) if kind == "keras" else None
        if described is None:
            return cls.from_model(model, pixel_max=pixel_max)
        return cls(model, *described, locations.read_held_out(path))

    def save(self, path: files.PathLike) -> None:
        """Writes a new `.keras` file. Plain Keras opens it, and passes over the classes and the crop."""
        path = Path(path)
        if path.suffix != ".keras":
            raise UserError(f"the file name must end in .keras; received {path.name!r}")
        files.require_new(path)
        with files.staged(path) as draft:
            self.model.save(draft)
            with zipfile.ZipFile(draft, "a") as archive:
                archive.writestr(locations.DESCRIPTION, locations.describe(self.class_ids, self.crop))

    def scorer(self, dtype: str = "float32") -> Callable[[np.ndarray], np.ndarray]:
        """A function from uint8 crops to probabilities."""
        return forward_function(self.model, dtype)


def forward_function(model: keras.Model, dtype: str = "float32") -> Callable[[np.ndarray], np.ndarray]:
    if keras.backend.backend() != "tensorflow":
        return lambda images: model.predict_on_batch(images)
    from keras_resnet.inference import folded as inference

    return inference.compiled(model, dtype)


def load(source: files.PathLike, compile: bool = True) -> keras.Model:
    """The Keras model of a run folder, a `.keras` file or a pretrained name, with the tuned layers restored."""
    kind, path = locations.find_model(source)
    if kind == "pretrained":
        return create_model(str(source))
    if kind != "keras":
        raise UserError(f"{source} is an export; this needs a run folder, a .keras file or a pretrained name")
    try:
        allow_depth((locations.read_member(path, "config.json") or b"").count(b'"inbound_nodes"'))
        model = keras.saving.load_model(path, compile=compile)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise UserError(f"Keras cannot open {path}: {reason}") from None
    restore_tuned_path(model)
    return model
