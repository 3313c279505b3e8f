"""fastai's `fine_tune(4)` as its tutorials have it: TRAIN_FOLDER MODEL_FILE [TEST_FOLDER].

It trains on class folders and saves the learner. With a test folder it loads that file and prints its top-1 as JSON.
"""

import json
import sys
from pathlib import Path

from fastai.vision.all import (
    ImageDataLoaders,
    Resize,
    accuracy,
    aug_transforms,
    get_image_files,
    load_learner,
    set_seed,
    vision_learner,
)

train, file, *test = map(Path, sys.argv[1:])
set_seed(0)
if test:
    learner = load_learner(file)
    batches = learner.dls.test_dl(get_image_files(test[0]), with_labels=True)
    with learner.no_bar():
        print(json.dumps({"top1": float(accuracy(*learner.get_preds(dl=batches)))}))
else:
    data = ImageDataLoaders.from_folder(
        train, valid_pct=0.1, seed=0, item_tfms=Resize(224), batch_tfms=aug_transforms(), bs=32
    )
    learner = vision_learner(data, "resnet18.tv_in1k", metrics=accuracy)
    with learner.no_bar():
        learner.fine_tune(4)
    learner.export(file.absolute())
