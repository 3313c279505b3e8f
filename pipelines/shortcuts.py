"""Shortcuts A (zero padding), B (projections where needed), C (projections everywhere) and a highway gate."""

import argparse

from matplotlib.figure import Figure

from pipelines.degradation import model_name
from pipelines.study import Results, arguments, conduct, new_figure, train_all

SHORTCUTS = ("A", "B", "C", "gated")


def measure(args: argparse.Namespace) -> Results:
    model = model_name("resnet", args.depth)
    own = [{"model": model, "seed": seed} for seed in range(args.seeds)]  # A is the network's own shortcut
    others = [{"model": model, "seed": 0, "shortcut": kind} for kind in SHORTCUTS[1:]]
    return {"runs": train_all(args, own + others)}


def draw(results: Results) -> Figure:
    figure, axes = new_figure(2)
    kinds = [run["recipe"]["shortcut"] or "A" for run in results["runs"]]
    labels = [
        f"{kind}\n{run['parameters'] / 1000:.0f}k weights" for kind, run in zip(kinds, results["runs"], strict=True)
    ]
    for panel, key in zip(axes, ("test_error", "training_error"), strict=True):
        errors = [run[key] for run in results["runs"]]
        seeds = errors[: kinds.count("A")]
        panel.axhspan(min(seeds), max(seeds), color="C0", alpha=0.15, label=f"range of {len(seeds)} seeds of A")
        panel.plot(labels, errors, "o")
        panel.set(title=f"{key.replace('_', ' ').capitalize()} after {results['steps']:,} steps", ylabel="error (%)")
        panel.margins(0.15, 0.3)
    axes[0].legend()
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--depth", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=3, help="for shortcut A, to measure the noise")
    conduct("shortcuts", parser.parse_args(argv), measure, draw)


if __name__ == "__main__":
    main()
