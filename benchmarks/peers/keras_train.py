"""The usual Keras script for training on a folder, an epoch a turn: keras_train.py FOLDER."""

import sys

import keras
from turns import end_turn

train, validation = (
    keras.utils.image_dataset_from_directory(f"{sys.argv[1]}/{split}", image_size=(224, 224))
    for split in ("train", "val")
)
network = keras.applications.ResNet50(weights=None, classes=len(train.class_names))
model = keras.Sequential([keras.layers.RandomFlip("horizontal"), keras.layers.Rescaling(1 / 255), network])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
turns = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: end_turn(len(train.file_paths), logs["loss"]))
model.fit(train, validation_data=validation, epochs=1000, callbacks=[turns], verbose=0)
