import gc
import os
import random
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from keras_resnet.support import hardware
from tests import helpers

hardware.prefer_onednn()  # as the command does, whose runs are compared with those of this process
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
gc.set_threshold(100_000)
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, on the core of the other test process
os.environ |= {"NO_GCE_CHECK": "true", "ORT_DISABLE_TELEMETRY": "1"}
settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["KERAS_RESNET_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tfds"))


@pytest.fixture(autouse=True)
def seeded():
    """Keras draws the seed of each initializer from Python's generator."""
    random.seed(0)
    np.random.seed(0)
    if "keras" in sys.modules:
        sys.modules["keras"].utils.set_random_seed(0)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Class folders without splits: 30 images each of three colours."""
    return helpers.write_classes(tmp_path_factory.mktemp("photos"), 30)


@pytest.fixture(scope="session")
def run(photos, tmp_path_factory):
    import keras_resnet

    folder = tmp_path_factory.mktemp("runs") / "run"
    keras_resnet.train(photos, folder, model="resnet8", image_size=24, epochs=5)
    return folder


@pytest.fixture(scope="session")
def exported(run, photos, tmp_path_factory):
    import keras_resnet

    folder = tmp_path_factory.mktemp("exports") / "export"
    keras_resnet.export(run, folder, photos)
    return folder


@pytest.fixture(scope="session")
def held_out(run):
    """How many of the photos the run was not trained on."""
    import keras_resnet

    return keras_resnet.read_run(run)["data"]["sizes"]["validation"]
