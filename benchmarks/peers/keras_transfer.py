"""The procedure of Keras's transfer-learning guide, until it first scores 96%: keras_transfer.py BODY.keras FOLDER.

A frozen body under random flips and rotations, dropout and a new head with Adam; then all of it at 1e-5.
"""

import json
import sys

import keras
from keras import layers

train, validation = (
    keras.utils.image_dataset_from_directory(
        f"{sys.argv[2]}/{split}", label_mode="binary", image_size=(224, 224), batch_size=64, verbose=False
    ).cache()
    for split in ("train", "val")
)
body = keras.saving.load_model(sys.argv[1])
body.trainable = False
images = keras.Input((224, 224, 3))
features = body(layers.RandomRotation(0.1)(layers.RandomFlip("horizontal")(images)), training=False)
model = keras.Model(images, layers.Dense(1)(layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(features))))
scores: list[float] = []


def stop_at_target(_: int, logs: dict[str, float]) -> None:
    scores.append(logs["val_binary_accuracy"])
    model.stop_training = scores[-1] >= 0.96


for rate, epochs in ((1e-3, 20), (1e-5, 10)):
    model.compile(
        keras.optimizers.Adam(rate),
        keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[keras.metrics.BinaryAccuracy(threshold=0)],
    )
    model.fit(
        train,
        validation_data=validation,
        epochs=epochs,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=stop_at_target)],
        verbose=0,
    )
    if scores[-1] >= 0.96:
        break
    body.trainable = True
print(json.dumps({"top1": scores[-1], "epochs": len(scores)}))
