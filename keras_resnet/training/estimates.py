"""A run's estimate for new images, where cross-validation can tell more than the few held-out images."""

from typing import Any

import numpy as np

from keras_resnet.inference import intervals
from keras_resnet.inference.metrics import ClassEvaluation


def sharpened(held_out: ClassEvaluation, heads: ClassEvaluation, own_rows: np.ndarray) -> dict[str, Any]:
    """The figures of a fine-tuned model, corrected for how easy its held-out images happen to be.

    Cross-validated `heads` were scored on all images, of which those at `own_rows` are the held-out ones. They err
    on much the same images as the model. So as far as they do better there than on all, the model probably does too.
    This is a regression estimate: the luck of the draw goes out, and no bias comes in.
    """
    right, theirs = held_out.right, heads.right[own_rows]
    # The slope is fixed beforehand, since one that is fitted to these few images would add their noise again.
    slope = 0.6
    top1 = float(np.clip(right.mean() + slope * (heads.top1 - theirs.mean()), 0, 1))
    # Where the correction is large the draw was unusual, so the interval reaches as far as either figure's would.
    low, high = intervals.of_share(top1, intervals.effective_count(right, held_out.groups), held_out.choices)
    balanced = held_out.balanced + slope * (heads.balanced - heads.subset(own_rows).balanced)
    return {
        "top1": top1,
        "top5": max(held_out.top5, top1),
        "balanced": float(np.clip(balanced, 0, 1)),
        "baseline": heads.baseline,
        "interval": [min(low, held_out.interval[0]), max(high, held_out.interval[1])],
        "held_out_top1": held_out.top1,
        "method": f"{held_out.count:,} held-out images, corrected by cross-validation on all {heads.count:,}",
    }
