"""The features of a split's images."""

from collections.abc import Callable

import numpy as np

from keras_resnet.data.feed.batches import EvaluationCrops
from keras_resnet.data.split import Split
from keras_resnet.images.crop import Crop
from keras_resnet.inference.answers import Scorer
from keras_resnet.inference.predictors import batch_size_for
from keras_resnet.support.console import progress


def features_of(
    scorer: Scorer, split: Split, crop: Crop, changed: Callable[[np.ndarray], np.ndarray] = lambda pixels: pixels
) -> np.ndarray:
    """float32 `[count, width]`, of each batch of crops as it is `changed`."""
    features, done = np.zeros((len(split), 0), np.float32), 0
    with progress("Computing features", len(split)) as bar:
        for pixels in EvaluationCrops(split, crop, keep=False).batches(np.arange(len(split)), batch_size_for(crop)):
            found = scorer(changed(pixels)).features
            features = features if done else np.empty((len(split), found.shape[1]), np.float32)
            features[done : done + len(found)] = found
            done += len(found)
            bar.update(len(found))
    return features
