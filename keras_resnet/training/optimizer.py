"""The update rules and the schedule of a recipe, for any Keras backend."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_resnet.training.recipes import Recipe

_CUTS = {"half": (1 / 2, 3 / 4), "thirds": (1 / 3, 2 / 3)}


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def __call__(self, iterations: Any) -> Any:
        recipe = self.recipe
        step = ops.cast(iterations // recipe.accumulate, "float32")
        rising = math.ceil(recipe.warmup * recipe.steps)
        done = ops.maximum(step - rising, 0.0) / max(recipe.steps - rising, 1)
        if recipe.schedule in _CUTS:
            factor = 0.1 ** sum(ops.cast(step >= cut * recipe.steps, "float32") for cut in _CUTS[recipe.schedule])
        else:
            factor = 1 - done if recipe.schedule == "linear" else (1 + ops.cos(math.pi * done)) / 2
        return recipe.learning_rate * factor * ops.minimum((step + 1) / (rising + 1), 1.0)


def orthogonalized(matrix: Any) -> Any:
    """`matrix` with its singular values near 1, by Newton-Schulz steps (Jordan et al., 2024)."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = ops.transpose(matrix) if tall else matrix
    x = x / (_norm(x) + 1e-12)
    for _ in range(5):
        gram = x @ ops.transpose(x)
        x = 3.4445 * x + (2.0315 * (gram @ gram) - 4.7750 * gram) @ x
    return ops.transpose(x) if tall else x


def _norm(x: Any) -> Any:
    return ops.sqrt(ops.sum(x * x))


class RecipeOptimizer(keras.optimizers.Optimizer):
    """SGD, Muon or AdamW, with the recipe's decay, gradient accumulation and weight average.

    Keras's own `weight_decay` bypasses the momentum, and so is ten times weaker than the paper's. Its own
    accumulation branches round an all-reduce; here every part takes the same path, masked until the last.
    """

    def __init__(self, recipe: Recipe, network: keras.Model) -> None:
        super().__init__(Schedule(recipe), name="optimizer")
        self.recipe = recipe
        # Muon fixes a kernel's norm, which suits those that BatchNorm rescales, and not one that starts at zero.
        self._orthogonal = frozenset(
            layer.kernel.path
            for layer in network.layers
            if recipe.optimizer == "muon"
            and isinstance(layer, keras.layers.Conv2D)
            and not isinstance(layer.kernel_initializer, keras.initializers.Zeros)
        )

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        recipe = self.recipe
        needed = {
            "velocity": True,
            "square": recipe.optimizer == "adamw",
            "sum": recipe.accumulate > 1,
            "average": recipe.average > 0,
        }
        self._slots = {name: self.add_optimizer_variables(variables, name) for name in needed if needed[name]}

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        recipe, index = self.recipe, self._get_variable_index(variable)
        slots = {name: slot[index] for name, slot in self._slots.items()}
        old = {name: ops.convert_to_tensor(slot) for name, slot in slots.items()}
        weight = ops.convert_to_tensor(variable)
        if "sum" in slots:
            gradient = old["sum"] + gradient / recipe.accumulate
        orthogonal = self._trainable_variables[index].path in self._orthogonal
        if recipe.optimizer == "muon" and not orthogonal:
            is_offset = (
                self._trainable_variables[index].name == "beta"
            )  # these gain from a higher rate (arXiv 2404.00498)
            learning_rate = learning_rate * recipe.sgd_rate_ratio * (4 if is_offset else 1)
        new_weight, new = self._updated(weight, gradient, old, learning_rate, orthogonal)
        if "average" in slots:  # the first update has the share 1, so the average has no bias towards zero
            share = ops.maximum(1 / self._updates(), min(1 / (recipe.average * recipe.steps), 1.0))
            new["average"] = old["average"] + share * (new_weight - old["average"])
        if "sum" in slots:
            last = (self.iterations + 1) % recipe.accumulate == 0
            new = {name: ops.where(last, value, old[name]) for name, value in new.items()}
            new_weight, new["sum"] = ops.where(last, new_weight, weight), ops.where(last, 0.0, gradient)
        self.assign(variable, new_weight)
        for name, value in new.items():
            self.assign(slots[name], value)

    def _updates(self) -> Any:
        return ops.cast(self.iterations // self.recipe.accumulate + 1, "float32")

    def _updated(
        self, weight: Any, gradient: Any, old: dict[str, Any], rate: Any, orthogonal: bool
    ) -> tuple[Any, dict[str, Any]]:
        recipe, momentum = self.recipe, self.recipe.momentum
        decay = recipe.weight_decay if recipe.decay_all or len(weight.shape) in (2, 4) else 0
        if orthogonal:
            velocity = momentum * old["velocity"] + gradient
            filters = weight.shape[-1]
            direction = orthogonalized(ops.reshape(gradient + momentum * velocity, (-1, filters)))
            weight = weight * (math.sqrt(filters) / _norm(weight))
            return weight - rate * ops.reshape(direction, weight.shape), {"velocity": velocity}
        if recipe.optimizer == "adamw":
            velocity = momentum * old["velocity"] + (1 - momentum) * gradient
            square = 0.999 * old["square"] + 0.001 * gradient * gradient
            count = self._updates()
            direction = velocity / (1 - momentum**count) / (ops.sqrt(square / (1 - 0.999**count)) + 1e-8)
            return weight - rate * (direction + decay * weight), {"velocity": velocity, "square": square}
        # The rate is inside the velocity, as in the authors' Caffe.
        step = rate * (gradient + decay * weight if decay else gradient)
        velocity = momentum * old["velocity"] + step
        return weight - (velocity if recipe.optimizer == "sgd" else step + momentum * velocity), {"velocity": velocity}

    def adopt_average(self) -> None:
        for variable, average in zip(self._trainable_variables, self._slots.get("average", ()), strict=False):
            variable.assign(average)
