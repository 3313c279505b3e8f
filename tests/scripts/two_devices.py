"""Trains on two logical CPU devices, which must be set up before TensorFlow starts."""

import json
import sys

import numpy as np
import tensorflow as tf

import keras_resnet
from keras_resnet.training.replicas import on_tensorflow

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
photos, out, settings = *sys.argv[1:3], json.loads(sys.argv[3])
keras_resnet.train(photos, f"{out}/two", **settings)
tuning = {"weights": sys.argv[4], "steps": 3, "batch_size": 16, "precision": "float32", "unfreeze": "all"}
keras_resnet.train(photos, f"{out}/tuned", **tuning)
keras_resnet.train(sys.argv[5], f"{out}/tags", **settings)
settings |= {"sync_batch_norm": False, "accumulate": 2}
keras_resnet.train(photos, f"{out}/plain", **settings)
keras_resnet.train(photos, f"{out}/float16", **settings | {"precision": "mixed_float16", "recipe": "fast"})
on_tensorflow.wants_xla = lambda _: True  # as on GPUs
keras_resnet.train(photos, f"{out}/xla", **settings)

# A user's own fit, whose last batch leaves one replica empty.
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    model = keras_resnet.create_model("resnet10d", weights=None, input_shape=(8, 8, 3))
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(
    np.random.default_rng(0).random((33, 8, 8, 3)), np.arange(33) % 10, batch_size=16, epochs=2, verbose=0
)
assert np.isfinite(history.history["loss"]).all() and all(np.isfinite(weight).all() for weight in model.get_weights())
