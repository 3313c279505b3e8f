"""The update rules and the schedule of a recipe, for any Keras backend."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_resnet.models.builder import is_stage_end
from keras_resnet.support import hardware
from keras_resnet.training.recipes import Recipe

_CUTS = {"half": (1 / 2, 3 / 4), "thirds": (1 / 3, 2 / 3)}
_FALLS = {"linear": 1.0, "trapezoid": 0.6}  # the last share of the steps, over which the rate falls to zero
_SMALL = 1 << 16  # weights, up to which copying a variable into a stack costs less than operations of its own
_State = dict[str, Any]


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
        elif recipe.schedule in _FALLS:
            factor = ops.minimum((1 - done) / _FALLS[recipe.schedule], 1.0)
        else:
            factor = (1 + ops.cos(math.pi * done)) / 2
        return recipe.learning_rate * factor * ops.minimum((step + 1) / (rising + 1), 1.0)


def orthogonalized(matrices: Any, dtype: str = "float32", steps: int = 5) -> Any:
    """Each of `matrices` with its singular values near 1, by Newton-Schulz steps (Jordan et al., 2024).

    A step multiplies by a polynomial of the Gram matrix, whose next value follows from that alone. So a round of steps
    is taken on that small square, and applied at once. Each round corrects the rounding of the one before, so `dtype`
    may be bfloat16, as it is in that work. Its rounding can grow without bound in a round of three steps, and
    accelerators multiply float32 almost as roughly.
    """
    in_a_round = 4 if dtype == "float32" and not hardware.has_accelerator() else 2
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = ops.cast(matrices / (_norms(matrices) + 1e-12), dtype)
    identity = ops.eye(min(matrices.shape[-2:]), dtype=dtype)

    def polynomial(gram: Any) -> Any:
        return 2.0315 * (gram @ gram) - 4.7750 * gram + 3.4445 * identity

    for done in range(0, steps, in_a_round):
        gram = ops.swapaxes(x, -1, -2) @ x if tall else x @ ops.swapaxes(x, -1, -2)
        product = factor = polynomial(gram)
        for _ in range(min(in_a_round, steps - done) - 1):
            gram = factor @ gram @ factor
            factor = polynomial(gram)
            product = product @ factor
        x = x @ product if tall else product @ x
    return ops.cast(x, "float32")


def _norms(matrices: Any) -> Any:
    return ops.sqrt(ops.sum(matrices * matrices, (-2, -1), keepdims=True))


def _rate_factors(recipe: Recipe, network: keras.Model) -> dict[str, float]:
    """By variable. Early stages hold what all images share, and so have less to learn."""
    factors, factor, stages = dict[str, float](), recipe.head_rate_ratio, 0
    for layer in reversed(network.layers):
        if is_stage_end(layer):
            factor, stages = recipe.stage_rate_ratio**stages, stages + 1
        factors |= {variable.path: factor for variable in layer.weights}
    return factors


class _Rule(NamedTuple):
    """How a variable is updated."""

    orthogonal: bool
    rate_factor: float
    decay: float


class RecipeOptimizer(keras.optimizers.Optimizer):
    """SGD, Muon or AdamW, with the recipe's decay, gradient accumulation and weight average.

    Keras's own `weight_decay` bypasses the momentum, and so is ten times weaker than the paper's. Its own
    accumulation branches round an all-reduce; here every part takes the same path, masked until the last.
    Each device updates its own copies, so it must be given gradients that are summed over all devices.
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
        self._factors = _rate_factors(recipe, network)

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
        self.slots = {name: self.add_optimizer_variables(variables, name) for name in needed if needed[name]}

    def _rule(self, variable: keras.Variable) -> _Rule:
        recipe, orthogonal, factor = self.recipe, variable.path in self._orthogonal, self._factors.get(variable.path, 1)
        if recipe.optimizer == "muon" and not orthogonal:  # offsets gain from a higher rate (arXiv 2404.00498)
            factor *= recipe.sgd_rate_ratio * (4 if variable.name == "beta" else 1)
        return _Rule(orthogonal, factor, recipe.weight_decay if recipe.decay_all or variable.ndim in (2, 4) else 0)

    def _backend_update_step(self, gradients: Sequence[Any], variables: Sequence[Any], learning_rate: Any) -> None:
        """Small variables of one shape and rule are updated as one stack, since a deep network has thousands."""
        stacks = defaultdict(list)
        for gradient, variable in zip(gradients, variables, strict=True):
            index = self._get_variable_index(variable)
            kind = variable.shape if math.prod(variable.shape) <= _SMALL else index
            stacks[self._rule(variable), kind].append((index, gradient))
        for (rule, _), members in stacks.items():
            indices, stacked = zip(*members, strict=True)
            state = {"weight": self._trainable_variables, **self.slots}
            state = {name: [each[i] for i in indices] for name, each in state.items()}
            old = {name: ops.stack([variable.value for variable in each]) for name, each in state.items()}
            for name, stack in self._stepped(old, ops.stack(stacked), learning_rate * rule.rate_factor, rule).items():
                for variable, value in zip(state[name], ops.unstack(stack), strict=True):
                    variable.assign(value)

    def _stepped(self, old: _State, gradient: Any, rate: Any, rule: _Rule) -> _State:
        recipe = self.recipe
        if "sum" in old:
            gradient = old["sum"] + gradient / recipe.accumulate
        new = self._updated(old, gradient, rate, rule)
        if "average" in old:  # the first update has the share 1, so the average has no bias towards zero
            share = ops.maximum(1 / self._updates(), min(1 / (recipe.average * recipe.steps), 1.0))
            new["average"] = old["average"] + share * (new["weight"] - old["average"])
        if "sum" in old:
            last = (self.iterations + 1) % recipe.accumulate == 0
            new = {name: ops.where(last, value, old[name]) for name, value in new.items()}
            new["sum"] = ops.where(last, 0.0, gradient)
        return new

    def _updates(self) -> Any:
        return ops.cast(self.iterations // self.recipe.accumulate + 1, "float32")

    def _updated(self, old: _State, gradient: Any, rate: Any, rule: _Rule) -> _State:
        recipe, momentum, weight = self.recipe, self.recipe.momentum, old["weight"]
        if rule.orthogonal:
            velocity = momentum * old["velocity"] + gradient
            count, *_, filters = weight.shape
            kernels, nesterov = (ops.reshape(x, (count, -1, filters)) for x in (weight, gradient + momentum * velocity))
            direction = orthogonalized(nesterov, recipe.rough_dtype, recipe.muon_steps)
            kernels = kernels * (math.sqrt(filters) / _norms(kernels)) - rate * direction
            return {"weight": ops.reshape(kernels, weight.shape), "velocity": velocity}
        if recipe.optimizer == "adamw":
            velocity = momentum * old["velocity"] + (1 - momentum) * gradient
            square = 0.999 * old["square"] + 0.001 * gradient * gradient
            count = self._updates()
            direction = velocity / (1 - momentum**count) / (ops.sqrt(square / (1 - 0.999**count)) + 1e-8)
            return {"weight": weight - rate * (direction + rule.decay * weight), "velocity": velocity, "square": square}
        # The rate is inside the velocity, as in the authors' Caffe.
        step = rate * (gradient + rule.decay * weight if rule.decay else gradient)
        velocity = momentum * old["velocity"] + step
        change = velocity if recipe.optimizer == "sgd" else step + momentum * velocity
        return {"weight": weight - change, "velocity": velocity}

    def adopt_average(self) -> None:
        for variable, average in zip(self._trainable_variables, self.slots.get("average", ()), strict=False):
            variable.assign(average)
