"""Takes batches as `train` does on this backend, and prints twice what that cost: our_feed.py SOURCE RECIPE SECONDS.

No image stays in memory, as none of ImageNet's would. The time is that of all its processes.
"""

import json
import sys
import time

import psutil

import keras_resnet
from keras_resnet.data.feed import batches
from keras_resnet.training import recipes
from keras_resnet.training.replicas.finding import find_replicas


def spent_so_far() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


source, name, seconds = sys.argv[1:]
batches.MEMORY_BYTES = 0
recipe = keras_resnet.Recipe(**recipes.PHOTOS[name])
split = keras_resnet.open_dataset(source, side=recipe.sides(224)[0], validation_fraction=0).split("train")
stream = iter(find_replicas().feed(batches.TrainingBatches(split, 32, keras_resnet.Crop(), recipe, 0), 0, 10**9, 1))
for _ in range(40):
    next(stream)
print("started", flush=True)
for _ in range(2):
    count, start, spent = 0, time.perf_counter(), spent_so_far()
    while time.perf_counter() - start < float(seconds):
        count += len(next(stream)[0])
    rate, cost = count / (time.perf_counter() - start), 1e6 * (spent_so_far() - spent) / count
    print(json.dumps({"images_per_second": rate, "core_us": cost}), flush=True)
