"""`keras_resnet.train`, an epoch a turn: our_train.py DATA OUT SETTINGS_AS_JSON."""

import json
import sys

from turns import end_turn

import keras_resnet

data, out, settings = sys.argv[1:]
keras_resnet.train(
    data,
    out,
    on_epoch=lambda row: end_turn(keras_resnet.read_run(out)["data"]["sizes"]["train"], row["loss"]),
    **json.loads(settings),
)
