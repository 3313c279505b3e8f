"""Jobs that run from the repository's root. Each has its process to itself, as the `train` command does."""

from keras_resnet.support import hardware

hardware.prefer_onednn()
