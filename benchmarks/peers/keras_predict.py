"""The usual Keras script; it prints each image's class number: keras_predict.py MODEL.keras FOLDER."""

import sys

import keras

images = keras.utils.image_dataset_from_directory(
    sys.argv[2], image_size=(224, 224), crop_to_aspect_ratio=True, shuffle=False, verbose=False
)
print(*keras.saving.load_model(sys.argv[1]).predict(images, verbose=0).argmax(1))
