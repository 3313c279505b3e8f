"""The figures against scikit-learn's, and the intervals against simulated truth."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import special
from sklearn import linear_model, metrics

from keras_resnet import Crop
from keras_resnet.inference.description import Description
from keras_resnet.inference.head import Problem
from keras_resnet.inference.metrics import evaluation_of
from keras_resnet.insight import thresholds, verdicts
from keras_resnet.tasks import MULTI_LABEL, SINGLE_LABEL
from keras_resnet.training import estimates
from keras_resnet.training.calibration import calibration_for, thresholds_for


def scored(targets, probabilities, task=SINGLE_LABEL, groups=None):
    rows, classes = np.arange(len(targets)), targets.shape[1]
    description = Description(classes, tuple(map(str, range(classes))), Crop(), task)
    facts = {"rows": rows, "groups": rows if groups is None else groups, "near_training": rows < 0}
    return evaluation_of(description, zip(targets, probabilities, strict=True), split="test", **facts)


def with_these_right(right, groups=None):
    return scored(np.eye(2)[np.zeros(len(right), int)], np.eye(2)[1 - right] * 0.8 + 0.1, groups=groups)


@given(st.integers(0, 999))
def test_one_label(seed):
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(12), random.integers(0, 5, 288)])
    probabilities = special.softmax(random.normal(size=(300, 12)) + np.eye(12)[labels], 1)
    found, answers = scored(np.eye(12)[labels], probabilities).summary(), probabilities.argmax(1)
    expected = {
        "top1": metrics.accuracy_score(labels, answers),
        "top5": metrics.top_k_accuracy_score(labels, probabilities, k=5),
        "balanced": metrics.balanced_accuracy_score(labels, answers),
        "loss": metrics.log_loss(labels, probabilities),
        "baseline": np.bincount(labels).max() / 300,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected) and found["top1"] < found["top5"] < 1
    table = [list(found["classes"][str(i)].values()) for i in range(12)]
    np.testing.assert_allclose(np.transpose(table), metrics.precision_recall_fscore_support(labels, answers))


@given(st.integers(0, 999))
def test_tags(seed):
    random = np.random.default_rng(seed)
    targets = np.vstack([np.ones(4), random.random((80, 4)) < (0.5, 0.3, 0.1, 0.05)])
    probabilities = special.expit(random.normal(size=targets.shape) + 2 * targets - 1).round(1)  # with ties
    found = scored(targets, probabilities, MULTI_LABEL)
    assert found.mean_average_precision == pytest.approx(metrics.average_precision_score(targets, probabilities))
    assert found.f1 == pytest.approx(metrics.f1_score(targets, probabilities >= 0.5, average="macro"))


@pytest.mark.parametrize(("groups", "size", "truth"), [(80, 1, 0.8), (20, 5, 0.7), (16, 5, 0.95)])
def test_intervals_hold_the_truth_even_for_bursts(groups, size, truth):
    random, held, widths = np.random.default_rng(0), [], []
    for _ in range(300):
        right = np.repeat(random.random(groups) < truth, size).astype(int)
        low, high = with_these_right(right, np.repeat(np.arange(groups), size)).interval
        held.append(low <= truth <= high)
        widths.append(high - low)
    assert np.mean(held) >= 0.93 and np.mean(widths) < 6 * (truth * (1 - truth) / groups) ** 0.5


def test_cross_validation_brings_the_estimate_nearer_the_truth():
    random, plain, corrected = np.random.default_rng(0), [], []
    for _ in range(200):
        hardness = random.random(800)
        heads, model = (hardness < 0.8).astype(int), (hardness < 0.87).astype(int)
        held_out = with_these_right(model[:80])
        plain.append(held_out.top1 - 0.87)
        corrected.append(estimates.sharpened(held_out, with_these_right(heads), np.arange(80))["top1"] - 0.87)
    assert abs(np.mean(corrected)) < 0.005 and np.std(corrected) < 0.8 * np.std(plain)


@pytest.mark.parametrize("task", [SINGLE_LABEL, MULTI_LABEL])
def test_calibration_finds_the_true_scale(task):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (3000, 4))
    truth = task.probabilities(logits)
    targets = random.multinomial(1, truth) if task == SINGLE_LABEL else random.random(truth.shape) < truth
    calibration = calibration_for(task, 3 * logits, targets, np.ones(3000), 1.0)
    assert np.abs(task.probabilities(calibration(3 * logits)) - truth).mean() < 0.015


def test_a_tags_threshold_gives_nearly_the_best_f1():
    random = np.random.default_rng(0)
    probabilities = special.expit(random.normal((0, -3), 1.5, (4000, 2)))
    targets = random.random(probabilities.shape) < probabilities
    for tag, threshold in enumerate(thresholds_for(probabilities, targets)):
        precision, recall, _ = metrics.precision_recall_curve(targets[:, tag], probabilities[:, tag])
        best = np.max(2 * precision * recall / (precision + recall + 1e-9))
        assert metrics.f1_score(targets[:, tag], probabilities[:, tag] >= threshold) > best - 0.015


def test_the_head_is_scikit_learns_whatever_the_features_scale():
    random, labels = np.random.default_rng(0), np.arange(150) % 3
    features = 1000 * (random.normal(size=(3, 20))[labels] + random.normal(5, 3, (150, 20))).astype(np.float32)
    problem = Problem.of(features.copy(), np.eye(3, dtype=np.float32)[labels].__getitem__, SINGLE_LABEL)
    expected = linear_model.LogisticRegression(C=10, tol=1e-8).fit(problem.x, labels).predict_proba(problem.x)
    found = special.softmax(problem.for_raw_features(problem.fit(0.1)).logits(features), 1)
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_rare_class_gets_a_table_of_alarms_and_a_word_on_balance():
    labels = np.array([0] * 90 + [1] * 10)
    of_rare = np.concatenate([np.full(81, 0.01), np.full(9, 0.25), np.full(6, 0.25), np.full(4, 0.8)])
    found = scored(np.eye(2)[labels], np.stack([1 - of_rare, of_rare], 1))
    table = {row.threshold: row[1:] for row in thresholds.alarms(found, ["fine", "crack"])["crack"]}
    assert table[0.2] == pytest.approx((1, 0.1, 10 / 19)) and table[0.5] == pytest.approx((0.4, 0, 1))
    assert "'1' is found 40% of the time. --balance" in verdicts.neglect(found.summary(), False)
    assert "top-5" not in "".join(verdicts.lines(found.summary(), 2))
