"""Writes the SavedModel that TF Serving loads."""

import io
from pathlib import Path

import tensorflow as tf
from PIL import Image

from keras_resnet.deploy.serving import graph_images
from keras_resnet.images.decoding import synthetic_images
from keras_resnet.inference import locations
from keras_resnet.inference.classifier import Classifier
from keras_resnet.inference.folded import Folded
from keras_resnet.support.errors import UserError
from keras_resnet.support.protobuf import field, record

# A server either lacks these or would not answer the same twice.
_FORBIDDEN = ("Random", "TruncatedNormal", "PyFunc", "Xla")


def write_saved_model(classifier: Classifier, folder: Path, dtype: str = "float32") -> None:
    crop, names = classifier.crop, classifier.class_names
    folded = Folded(classifier.model, dtype)
    pixel_spec = tf.TensorSpec((None, crop.size, crop.size, 3), tf.uint8, "images")

    # Both signatures call this one function, so the weights are stored once.
    @tf.function(input_signature=[pixel_spec], autograph=False)
    def classify(images: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = folded(images)
        scores, best = tf.math.top_k(probabilities, min(5, len(names)))
        return {"labels": tf.gather(names, best), "scores": scores, "probabilities": probabilities}

    @tf.function(input_signature=[pixel_spec], autograph=False)
    def from_pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return classify(images)

    @tf.function(input_signature=[tf.TensorSpec((None,), tf.string, "image_bytes")], autograph=False)
    def from_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        one = tf.TensorSpec(pixel_spec.shape[1:], tf.uint8)
        return classify(tf.map_fn(lambda data: graph_images.pixels(data, crop), image_bytes, fn_output_signature=one))

    network = classify.get_concrete_function()
    _refuse_unservable(network.graph)
    module = tf.Module()
    used = set(map(id, network.captured_inputs))  # `variables` also lists those that were only read to be folded
    module.unfolded = [variable for variable in network.variables if id(variable.handle) in used]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), {"serving_default": from_bytes, "pixels": from_pixels}, options)

    extra = folder / "assets.extra"
    extra.mkdir()
    (extra / locations.DESCRIPTION).write_text(locations.describe(classifier.class_ids, crop))
    (extra / "tf_serving_warmup_requests").write_bytes(_warm_up(crop.size))


def _refuse_unservable(graph: tf.Graph) -> None:
    for operation in graph.get_operations():
        must_compile = "_XlaMustCompile" in operation.node_def.attr if "Call" in operation.type else False
        if must_compile or any(word in operation.type for word in _FORBIDDEN):
            raise UserError(
                f"{operation.name} needs randomness, Python or XLA at inference, which an export cannot have"
            )


def _warm_up(size: int) -> bytes:
    """A `PredictionLog` for each signature, so that the first real request is not the slow one."""
    images, jpeg = synthetic_images(1, size), io.BytesIO()
    Image.fromarray(images[0]).save(jpeg, "JPEG")
    logs = b""
    for signature, name, value in (("serving_default", "image_bytes", [jpeg.getvalue()]), ("pixels", "images", images)):
        spec = field(1, field(3, signature.encode()))
        inputs = field(2, field(1, name.encode()), field(2, tf.make_tensor_proto(value).SerializeToString()))
        logs += record(field(6, field(1, spec, inputs)))
    return logs
