"""A user's own `fit` on one batch: keras_fit.py MODEL POLICY BATCH STEPS_PER_TURN [SIZE [CLASSES]].

MODEL is one of ours, "applications" for keras.applications.ResNet50, "stock20" for a stock CIFAR ResNet-20, or one of
ours after "stock:" for the same graph of stock layers.
"""

import itertools
import sys
from typing import Any

import keras
import numpy as np
from keras import layers
from turns import end_turn


def stock_cifar(depth: int) -> keras.Model:
    def conv(x: Any, width: int, stride: int = 1) -> Any:
        return layers.BatchNormalization()(layers.Conv2D(width, 3, stride, "same")(x))

    images = keras.Input((32, 32, 3))
    x = layers.ReLU()(conv(images, 16))
    for width in np.repeat([16, 32, 64], depth // 6).tolist():
        stride = width // x.shape[-1]
        y = conv(layers.ReLU()(conv(x, width, stride)), width)
        if stride > 1:
            x = keras.ops.pad(layers.MaxPooling2D(1, 2)(x), ((0, 0), (0, 0), (0, 0), (0, width // 2)))
        x = layers.ReLU()(x + y)
    return keras.Model(images, layers.Dense(10, activation="softmax")(layers.GlobalAveragePooling2D()(x)))


name, policy = sys.argv[1:3]
batch, steps, size, classes = map(int, [*sys.argv[3:], *("224", "1000")[len(sys.argv) - 5 :]])
keras.config.set_dtype_policy(policy)
if name == "applications":
    model = keras.applications.ResNet50(weights=None, input_shape=(size, size, 3), classes=classes)
elif name.removeprefix("stock").isdigit():
    model = stock_cifar(int(name.removeprefix("stock")))
else:
    import keras_resnet

    model = keras_resnet.create_model(name.split(":")[-1], weights=None, input_shape=(size, size, 3), classes=classes)
    if name.startswith("stock:"):
        model = keras.Model.from_config(model.get_config())
random = np.random.default_rng(0)
data = random.random((batch, size, size, 3), np.float32), random.integers(0, classes, batch)
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    batches = tf.data.Dataset.from_tensors(data).repeat()
else:
    batches = itertools.repeat(tuple(map(keras.ops.convert_to_tensor, data)))  # already on the device


class Turns(keras.callbacks.Callback):
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        end_turn(batch * steps, logs["loss"])


model.compile(keras.optimizers.SGD(0.002, momentum=0.9), "sparse_categorical_crossentropy")
end_turn(batch, model.fit(batches, steps_per_epoch=1, verbose=0, shuffle=False).history["loss"][0])
model.fit(batches, epochs=1000, steps_per_epoch=steps, callbacks=[Turns()], verbose=0, shuffle=False)
