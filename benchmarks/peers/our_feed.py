"""Takes batches as `train` does on this backend, and keeps printing what that costs: our_feed.py SOURCE RECIPE SECONDS.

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
while True:
    count, start, spent, own = 0, time.perf_counter(), spent_so_far(), time.process_time()
    while time.perf_counter() - start < float(seconds):
        count += len(next(stream)[0])
    costs = {
        "images_per_second": count / (time.perf_counter() - start),
        "core_us": 1e6 * (spent_so_far() - spent) / count,
        "training_process_us": 1e6 * (time.process_time() - own) / count,
    }
    print(json.dumps(costs), flush=True)
