"""Draws VGG, a plain and a residual network from their real graphs (the paper's Figure 3), and counts costs."""

import argparse
from typing import Any

import keras
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

import keras_resnet
from pipelines.study import Results, arguments, conduct

# Table 3 of the paper: 10-crop top-1 and top-5 error on ImageNet, in percent. These are not measured here.
PAPER: list[tuple[str, str, dict[str, Any], float, float]] = [
    ("VGG-16", "vgg16", {}, 28.07, 9.33),
    ("PReLU-net", "prelunet", {}, 24.27, 7.38),
    ("plain-34", "plain34", {}, 28.54, 10.02),
    ("ResNet-34 A", "resnet34", {"shortcut": "A"}, 25.03, 7.76),
    ("ResNet-34 B", "resnet34", {}, 24.52, 7.46),
    ("ResNet-34 C", "resnet34", {"shortcut": "C"}, 24.19, 7.40),
    ("ResNet-50", "resnet50v1", {}, 22.85, 6.71),
    ("ResNet-101", "resnet101v1", {}, 21.75, 6.05),
    ("ResNet-152", "resnet152v1", {}, 21.43, 5.71),
]
_DRAWN = ("VGG-16", "plain-34", "ResNet-34 B")


def _caption(layer: keras.Layer) -> str | None:
    if isinstance(layer, keras.layers.Conv2D):
        return f"{layer.kernel_size[0]}x{layer.kernel_size[1]} conv, {layer.filters}" + ", /2" * (layer.strides[0] == 2)
    if isinstance(layer, keras.layers.Dense):
        return f"dense, {layer.units}"
    return {"MaxPooling2D": "max pool, /2", "GlobalAveragePooling2D": "average pool"}.get(type(layer).__name__)


def trace(model: keras.Model) -> Results:
    """The boxes of the main path, and for each shortcut the boxes after which it leaves and joins."""
    boxes: list[Results] = []
    shortcuts, reached = [], {id(model.input): 0}
    for layer in model.layers[1:]:
        positions = [reached[id(tensor)] for tensor in keras.tree.flatten(layer.input)]
        if isinstance(layer, keras.layers.Add):
            same = boxes[min(positions) - 1]["shape"] == boxes[max(positions) - 1]["shape"]
            shortcuts.append({"from": min(positions), "to": max(positions), "identity": same})
        if "shortcut" not in layer.name and (caption := _caption(layer)):
            boxes.append({"caption": caption, "shape": layer.output.shape[1:]})
            positions = [len(boxes)]
        reached[id(layer.output)] = max(positions)
    return {"boxes": boxes, "shortcuts": shortcuts}


def measure(_: argparse.Namespace) -> Results:
    table, graphs = [], {}
    for title, name, options, top1, top5 in PAPER:
        with keras.StatelessScope(initialize_variables=False):  # the shapes are enough
            model = keras_resnet.create_model(name, weights=None, **options)
        table.append(
            {"network": title, **keras_resnet.cost(model)._asdict(), "paper_top1_error": top1, "paper_top5_error": top5}
        )
        if title in _DRAWN:
            graphs[title] = trace(model)
    keras.backend.clear_session()  # or a later `train` in this process would allocate all those weights
    return {"table": table, "graphs": graphs}


def draw(results: Results) -> Figure:
    figure = Figure((8, 10), layout="constrained")
    rows = max(len(graph["boxes"]) for graph in results["graphs"].values())
    costs = {row["network"]: row["multiply_adds"] for row in results["table"]}
    colours = {size: f"C{i}" for i, size in enumerate((224, 112, 56, 28, 14, 7))}
    for panel, (title, graph) in zip(figure.subplots(1, 3), results["graphs"].items(), strict=True):
        panel.set(
            xlim=(-1.1, 1.3), ylim=(rows + 0.7, 0.3), title=f"{title}\n{costs[title] / 1e9:.1f} billion multiply-adds"
        )
        panel.axis("off")
        panel.plot([0, 0], [1, len(graph["boxes"])], "0.3", linewidth=0.8)
        for y, box in enumerate(graph["boxes"], 1):
            size = box["shape"][0] if len(box["shape"]) == 3 else None
            panel.barh(y, 1.3, 0.7, -0.65, color="white", zorder=2)
            panel.barh(y, 1.3, 0.7, -0.65, color=colours.get(size or 0, "0.5"), alpha=0.3, zorder=3)
            panel.text(0, y, box["caption"], ha="center", va="center", fontsize=8, zorder=4)
            if size and (y == 1 or graph["boxes"][y - 2]["shape"][0] != size):
                panel.text(-0.7, y, f"{size} px", ha="right", va="center", fontsize=7, color="0.4")
        for shortcut in graph["shortcuts"]:
            ends = (0.65, shortcut["from"] + 0.45), (0.65, shortcut["to"] + 0.45)
            style = "-" if shortcut["identity"] else ":"
            panel.add_patch(
                FancyArrowPatch(
                    *ends, connectionstyle="arc3,rad=-0.9", arrowstyle="->", mutation_scale=8, linestyle=style
                )
            )
    return figure


def main(argv: list[str] | None = None) -> None:
    conduct("architecture", arguments(__doc__, trains=False).parse_args(argv), measure, draw)


if __name__ == "__main__":
    main()
