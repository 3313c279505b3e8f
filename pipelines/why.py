"""Do the gradients of plain networks vanish? And how strongly does each layer respond (the paper's Figure 7)?"""

import argparse
import re
from typing import Any

import keras
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

import keras_resnet
from pipelines.degradation import KINDS, model_name
from pipelines.study import Results, arguments, conduct, new_figure, run_folder, train_all

_RATE = 1024.0


def _layers(model: keras.Model, kind: str) -> list[Any]:
    return [layer for layer in model.layers if re.search(rf"_{kind}\d+$", layer.name)]


def gradient_norms(model: keras.Model, images: np.ndarray, labels: np.ndarray) -> list[float]:
    """Of each 3x3 kernel, read off one step of plain SGD, which works on every backend. It spoils the model."""
    before = [layer.kernel.numpy() for layer in _layers(model, "conv")]
    model.compile(keras.optimizers.SGD(_RATE), "sparse_categorical_crossentropy")
    model.train_on_batch(images, labels)
    after = [layer.kernel.numpy() for layer in _layers(model, "conv")]
    return [float(f"{np.linalg.norm(a - b) / _RATE:.4g}") for a, b in zip(after, before, strict=True)]


def responses(model: keras.Model, images: np.ndarray) -> list[float]:
    """The standard deviation of each 3x3 layer's output, after BatchNorm and before ReLU or the addition."""
    outputs = keras.Model(model.input, [layer.output for layer in _layers(model, "bn")]).predict_on_batch(images)
    return [round(float(output.std()), 4) for output in outputs]


def measure(args: argparse.Namespace) -> Results:
    cases = [(kind, depth) for depth in args.depths for kind in KINDS]
    configurations = [{"model": model_name(kind, depth), "seed": 0} for kind, depth in cases]
    runs = train_all(args, configurations)
    split = keras_resnet.open_dataset(args.data, validation_fraction=0).split("train")
    networks = []
    for (kind, depth), settings, run in zip(cases, configurations, runs, strict=True):
        trained = keras_resnet.Classifier.load(run_folder(args, settings))
        images = np.stack([trained.crop.pixels(split.read(i)) for i in range(min(128, len(split)))]).astype(np.float32)
        labels = split.labels[: len(images)]
        keras.utils.set_random_seed(0)
        fresh = keras_resnet.create_model(
            model_name(kind, depth), weights=None, input_shape=images.shape[1:], classes=len(trained.class_names)
        )
        networks.append(
            {
                "kind": kind,
                "depth": depth,
                "recipe": run["recipe"],
                "responses": responses(trained.model, images),
                "initial_gradients": gradient_norms(fresh, (images - images.mean()) / images.std(), labels),
                "final_gradients": gradient_norms(trained.model, images, labels),
            }
        )
    return {"networks": networks}


def draw(results: Results) -> Figure:
    figure, axes = new_figure(2, 2)
    depths = sorted({network["depth"] for network in results["networks"]})
    for network in results["networks"]:
        style = f"C{depths.index(network['depth'])}{'--' if network['kind'] == 'plain' else '-'}"
        series = (
            network["initial_gradients"],
            network["final_gradients"],
            network["responses"],
            sorted(network["responses"])[::-1],
        )
        for panel, values in zip(axes.flat, series, strict=True):
            panel.plot(
                range(1, len(values) + 1), values, style, label=f"{KINDS[network['kind']].lower()} {network['depth']}"
            )
    axes[0, 0].set(
        title="Gradients before training", yscale="log", xlabel="layer", ylabel="norm of the kernel's gradient"
    )
    axes[0, 1].set(title="Gradients after training", yscale="log", xlabel="layer")
    axes[1, 0].set(title="Responses after training", xlabel="layer", ylabel="standard deviation")
    axes[1, 1].set(title="The same, sorted", xlabel="rank")
    for panel in axes[0]:
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter(NullFormatter())
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes[0, 0].legend()
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--depths", type=int, nargs="+", default=[20, 56])
    conduct("why", parser.parse_args(argv), measure, draw)


if __name__ == "__main__":
    main()
