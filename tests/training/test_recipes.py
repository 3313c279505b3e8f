from dataclasses import replace

import keras
import numpy as np
import pytest
from hypothesis import given, strategies as st

from keras_resnet import Recipe, UserError, create_model
from keras_resnet.data.summary import Summary
from keras_resnet.training import recipes
from keras_resnet.training.optimizer import RecipeOptimizer, Schedule, orthogonalized
from keras_resnet.training.origins import find_origin
from keras_resnet.training.plan import Hardware, make_plan, with_images


def resolve(images=50_000, replicas=1, side=32, aspect=1.0, classes=("a", "b"), **settings):
    data, hardware = Summary(images, True, classes, side, aspect), Hardware(replicas, "", "float32", "")
    settings = {"model": "resnet20", "weights": "none", "image_size": 32, **settings}
    settings = {name: value for name, value in settings.items() if value is not None}
    return make_plan(settings, find_origin(settings, data), data, hardware).recipe


def test_the_papers_cifar_recipe():
    recipe = resolve(recipe="paper", steps=64_000)
    assert (recipe.batch_size, recipe.momentum, recipe.weight_decay, recipe.shift) == (128, 0.9, 1e-4, 4)
    rates = [float(Schedule(recipe)(np.array(step))) for step in (0, 31_999, 32_000, 47_999, 48_000, 63_999)]
    np.testing.assert_allclose(rates, [0.1, 0.1, 0.01, 0.01, 0.001, 0.001], rtol=1e-5)
    warm_ups = {"resnet20": 0, "resnet56": 400, "resnet110": 400, "plain56": 0, "plain110": 400}
    warm_ups |= {"resnet34": 0, "resnet50": 0, "resnet50v2": 0, "resnet152": 0, "cifar_resnet50": 400}
    warm_ups |= {"seresnet56": 400, "resnet56v1": 400}
    assert {name: resolve(recipe="paper", model=name, steps=64_000).warmup * 64_000 for name in warm_ups} == warm_ups


def test_the_papers_imagenet_recipe():
    recipe = resolve(1_281_167, 8, recipe="paper", model="resnet50", image_size=224)
    assert (recipe.batch_size, recipe.accumulate, recipe.learning_rate, recipe.crop, recipe.warmup) == (
        256,
        1,
        0.1,
        "jitter",
        0,
    )
    assert recipe.steps == pytest.approx(600_000, rel=0.01)


def test_defaults_follow_the_data_and_the_batch():
    assert [resolve(model="resnet18", weights="imagenet").recipe, resolve().recipe, resolve(1_000_000).recipe] == [
        "finetune",
        "fast",
        "modern",
    ]
    assert resolve(recipe="paper", batch_size=512).learning_rate == pytest.approx(0.4)
    assert resolve(recipe="paper", batch_size=512, learning_rate=0.3).learning_rate == 0.3


def test_defaults_follow_the_images():
    free = {"model": None, "weights": None, "image_size": None}
    thumbnails, photos = resolve(800, **free), resolve(800, side=400, **free)
    assert [(r.weights, r.image_size) for r in (thumbnails, photos)] == [("resnet50d.ra2_in1k", n) for n in (128, 224)]
    assert thumbnails.epochs > photos.epochs > resolve(100_000, side=400, **free).epochs
    assert (resolve().fit, resolve(aspect=3.0).fit) == ("centre", "stretch")
    assert resolve(classes=("turn left", "turn right")).flip == "none"


def test_fast_follows_the_length_of_a_run():
    photos = {"model": "resnet18d", "image_size": 128, "side": 224}
    short, long = (resolve(9000, epochs=epochs, **photos) for epochs in (5, 30))
    assert short.min_area > long.min_area and short.grow > 0
    assert resolve(9000, epochs=5, min_area=0.2, grow=0, **photos) == replace(short, min_area=0.2, grow=0)
    assert {resolve(9000, epochs=epochs, aspect=3.0, **photos).min_area for epochs in (5, 30)} == {0.8}
    whole = resolve(200, **photos), resolve(), resolve(**photos | {"model": "vgg16"}), resolve(recipe="paper", **photos)
    assert [recipe.grow for recipe in whole] == [0] * 4


def test_modern_only_crops_and_flips_in_a_short_run():
    imagenet = {"images": 1_281_167, "model": "resnet50", "image_size": 224}
    lengths = [{}, {"epochs": 90}, {"steps": 500_000}, {"epochs": 20}, {"steps": 100_000}]
    planned = [resolve(**imagenet, **length) for length in lengths]
    assert {recipe.recipe for recipe in planned} == {"modern"}
    assert [recipe.goes_beyond_cropping for recipe in planned] == [True, True, True, False, False]
    assert resolve(**imagenet, epochs=20, mixup=0.4) == replace(planned[3], mixup=0.4)


@given(
    st.sampled_from(["paper", "modern", "fast"]),
    st.sampled_from([32, 224]),
    st.integers(2100, 9000),
    st.integers(1, 70),
    st.sampled_from([1.0, 3.0]),
)
def test_an_estimate_of_the_images_leaves_no_trace_in_the_plan(name, size, images, epochs, aspect):
    settings = {"model": "resnet18", "weights": "none", "recipe": name, "image_size": size, "batch_size": 512}
    settings["steps"] = epochs * (images // 512)

    def planned(estimate):
        data = Summary(estimate, True, ("a", "b"), size, aspect)
        return make_plan(settings, find_origin(settings, data), data, Hardware(1, "", "float32", ""))

    for estimate in (images // 3, images * 3):
        assert with_images(planned(estimate), settings, images) == planned(images)


def test_the_trapezoid_rises_stays_and_falls():
    schedule = Schedule(Recipe(schedule="trapezoid", steps=1100, warmup=0.0909, learning_rate=1))
    rates = [float(schedule(np.array(step))) for step in (50, 100, 500, 800, 1100)]
    np.testing.assert_allclose(rates, [0.5, 1, 1, 0.5, 0], atol=0.01)


@given(
    st.integers(2, 10**6),
    st.integers(1, 9),
    st.sampled_from(["paper", "modern", "fast"]),
    st.sampled_from([32, 224, 512]),
)
def test_any_default_batch_divides_among_the_devices(images, replicas, name, size):
    recipe = resolve(images, replicas, recipe=name, image_size=size)
    assert recipe.batch_size % (replicas * recipe.accumulate) == 0


@pytest.mark.parametrize(
    "settings", [{"epochs": 0}, {"learning_rate": float("nan")}, {"recipe": "best"}, {"rate": 1}, {"batch_size": 1.5}]
)
def test_mistakes(settings):
    with pytest.raises(UserError, match="received"):
        recipes.check_settings(settings)


def trained(optimizer_for, batch_size=8, l2=None):
    random = np.random.default_rng(0)
    layer = keras.layers.Dense(
        3, use_bias=False, kernel_initializer=keras.initializers.HeNormal(0), kernel_regularizer=l2
    )
    model = keras.Sequential([keras.Input((4,)), layer])
    model.compile(optimizer_for(model), "mse")
    model.fit(random.random((48, 4)), random.random((48, 3)), batch_size, shuffle=False, verbose=0)
    return model


def ours(**settings):
    return lambda model: RecipeOptimizer(Recipe(steps=10**6, **settings), model)


@pytest.mark.parametrize("nesterov", [False, True])
def test_sgd_decay_is_an_l2_term(nesterov):
    expected = trained(lambda _: keras.optimizers.SGD(0.1, 0.9, nesterov), l2=keras.regularizers.L2(0.05))
    found = trained(ours(optimizer="nesterov" if nesterov else "sgd", weight_decay=0.1))
    np.testing.assert_allclose(found.get_weights(), expected.get_weights(), atol=1e-5)


def test_adamw_is_kerass():
    expected = trained(lambda _: keras.optimizers.AdamW(0.01, 0.1, epsilon=1e-9))
    np.testing.assert_allclose(
        trained(ours(optimizer="adamw", learning_rate=0.01, weight_decay=0.1)).get_weights(),
        expected.get_weights(),
        atol=1e-4,
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_accumulation_equals_the_whole_batch_and_so_does_its_average(optimizer):
    whole, parts = (trained(ours(optimizer=optimizer, accumulate=n, average=0.5), 8 // n) for n in (1, 4))
    np.testing.assert_allclose(parts.get_weights(), last := whole.get_weights(), atol=1e-5)
    whole.optimizer.adopt_average()
    parts.optimizer.adopt_average()
    np.testing.assert_allclose(parts.get_weights(), whole.get_weights(), atol=1e-5)
    assert not np.allclose(whole.get_weights(), last, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(27, 16), (16, 64)])
def test_orthogonalized_is_near_the_polar_factor(shape, dtype):
    scales = np.array([1e-6, 1, 1e4])[:, None, None]
    matrices = (np.random.default_rng(0).normal(size=(3, *shape)) * scales).astype(np.float32)
    for matrix, found in zip(matrices, np.asarray(orthogonalized(matrices, dtype)), strict=True):
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        np.testing.assert_allclose(left.T @ found @ right.T, np.eye(16), atol=0.35)


@given(st.sampled_from([(27, 16), (64, 64), (32, 144)]), st.floats(0, 8), st.integers(0, 99), st.integers(3, 5))
def test_orthogonalized_takes_its_steps_on_each_singular_value_however_small(shape, falling, seed, steps):
    left, _, right = np.linalg.svd(np.random.default_rng(seed).normal(size=shape), full_matrices=False)
    values = np.arange(1.0, min(shape) + 1) ** -falling
    matrices, values = (left * values @ right)[None].astype(np.float32), values / np.linalg.norm(values)
    for _ in range(steps):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(orthogonalized(matrices, steps=steps)[0], left * values @ right, atol=1e-3)
    assert np.linalg.norm(orthogonalized(matrices, "bfloat16", steps)[0], 2) < 1.3


@pytest.mark.parametrize(("dtype", "steps"), [("bfloat16", 4), ("bfloat16", 5), ("float32", 4), ("float32", 9)])
@pytest.mark.parametrize("shape", [(27, 16), (144, 32)])
def test_rounding_never_blows_a_direction_up(shape, dtype, steps):
    random = np.random.default_rng(0)
    left, _, right = np.linalg.svd(random.normal(size=(2000, *shape)), full_matrices=False)
    values = np.arange(1.0, shape[1] + 1) ** -random.uniform(0, 4, (2000, 1, 1))
    found = orthogonalized((left * values @ right).astype(np.float32), dtype, steps)
    assert np.linalg.norm(found, 2, (1, 2)).max() < 1.25  # the polynomial's peak is 1.2


@pytest.mark.parametrize("name", ["sgd", "muon", "adamw"])
def test_stacked_variables_are_updated_as_they_would_be_alone(name, monkeypatch):
    recipe = Recipe(optimizer=name, steps=100, weight_decay=0.1, sgd_rate_ratio=2, accumulate=2, average=0.1)
    model = create_model("resnet8", weights=None)
    start, results = model.get_weights(), []
    for small in (0, 1 << 16):
        monkeypatch.setattr("keras_resnet.training.optimizer._SMALL", small)
        model.set_weights(start)
        optimizer, random = RecipeOptimizer(recipe, model), np.random.default_rng(0)
        for _ in range(4):
            gradients = [random.normal(size=w.shape).astype(np.float32) for w in model.trainable_weights]
            optimizer.apply(gradients, model.trainable_weights)
        results.append([variable.numpy() for variable in (*model.trainable_weights, *optimizer.variables)])
    assert not np.allclose(results[0][0], start[3], atol=1e-3)
    for alone, stacked in zip(*results, strict=True):
        np.testing.assert_allclose(stacked, alone, atol=1e-5)
