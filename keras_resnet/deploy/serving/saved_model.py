"""Writes the SavedModel that TF Serving loads."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf
from PIL import Image

from keras_resnet.deploy.serving import graph_images
from keras_resnet.images.crop import Size, synthetic_images
from keras_resnet.inference.folded import Folded
from keras_resnet.inference.network import Network
from keras_resnet.inference.runtimes.saved_model import write_digest
from keras_resnet.support.errors import DiskFull, UserError
from keras_resnet.support.protobuf import field, record
from keras_resnet.tasks import MULTI_LABEL

# A server either lacks these or would not answer the same twice.
_FORBIDDEN = ("Random", "TruncatedNormal", "PyFunc", "Xla")


def write_saved_model(classifier: Network, folder: Path, dtype: str = "float32") -> None:
    crop, names, description = classifier.crop, classifier.class_names, classifier.description
    folded = Folded(classifier.model, dtype)
    pixel_spec = tf.TensorSpec((None, *crop.shape, 3), tf.uint8, "images")
    bytes_spec = tf.TensorSpec((None,), tf.string, "image_bytes")

    def function(spec: tf.TensorSpec) -> Callable[[Any], Any]:
        return partial(tf.function, input_signature=[spec], autograph=False)

    # All signatures call these two functions, so the weights and the decoder are stored once.
    @function(pixel_spec)
    def run(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(("probabilities", "features"), folded.with_features(images), strict=True))

    @function(bytes_spec)
    def decode(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        one = tf.TensorSpec(pixel_spec.shape[1:], tf.uint8)
        return {"images": tf.map_fn(lambda data: graph_images.pixels(data, crop), image_bytes, fn_output_signature=one)}

    def classify(images: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = run(images)["probabilities"]
        scores, best = tf.math.top_k(probabilities, min(5, len(names)))
        outputs = {"labels": tf.gather(names, best), "scores": scores, "probabilities": probabilities}
        if description.task == MULTI_LABEL:
            outputs["chosen"] = probabilities >= (description.thresholds or 0.5)
        return outputs

    signatures = {
        "serving_default": function(bytes_spec)(lambda image_bytes: classify(decode(image_bytes)["images"])),
        "pixels": function(pixel_spec)(classify),
        "features": function(pixel_spec)(lambda images: run(images)),
        "crops": function(bytes_spec)(lambda image_bytes: decode(image_bytes)),
    }
    network = run.get_concrete_function()
    _refuse_unservable(network.graph)
    module = tf.Module()
    used = set(map(id, network.captured_inputs))  # `variables` also lists those that were only read to be folded
    module.unfolded = [variable for variable in network.variables if id(variable.handle) in used]
    try:
        tf.saved_model.save(
            module, str(folder), signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
    except tf.errors.ResourceExhaustedError:  # TensorFlow's name for a full disk
        raise DiskFull(folder) from None

    extra = folder / "assets.extra"
    extra.mkdir()
    for name, content in (description.members() | {"tf_serving_warmup_requests": _warm_up(crop.size)}).items():
        (extra / name).write_bytes(content)
    write_digest(folder)


def _refuse_unservable(graph: tf.Graph) -> None:
    for operation in graph.get_operations():
        must_compile = "_XlaMustCompile" in operation.node_def.attr if "Call" in operation.type else False
        if must_compile or any(word in operation.type for word in _FORBIDDEN):
            raise UserError(
                f"{operation.name} needs randomness, Python or XLA at inference, which an export cannot have"
            )


def _warm_up(size: Size) -> bytes:
    """A `PredictionLog` for each signature that classifies, so that the first real request is not the slow one."""
    images, jpeg = synthetic_images(1, size), io.BytesIO()
    Image.fromarray(images[0]).save(jpeg, "JPEG")
    logs = b""
    for signature, name, value in (("serving_default", "image_bytes", [jpeg.getvalue()]), ("pixels", "images", images)):
        spec = field(1, field(3, signature.encode()))
        inputs = field(2, field(1, name.encode()), field(2, tf.make_tensor_proto(value).SerializeToString()))
        logs += record(field(6, field(1, spec, inputs)))
    return logs
