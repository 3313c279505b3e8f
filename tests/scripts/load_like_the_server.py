"""Prints a SavedModel's probabilities for one image file, with TensorFlow alone."""

import json
import sys
from pathlib import Path

import tensorflow as tf

with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def["serving_default"]
    feed = {signature.inputs["image_bytes"].name: [Path(sys.argv[2]).read_bytes()]}
    print(json.dumps([tf.__version__, session.run(signature.outputs["probabilities"].name, feed)[0].tolist()]))
