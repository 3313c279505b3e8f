"""How many layers should a shortcut skip? The layers stay the same; only the shortcuts move."""

import argparse

from matplotlib.figure import Figure

from pipelines.degradation import model_name
from pipelines.study import Results, arguments, conduct, new_figure, train_all

_USUAL = 2


def measure(args: argparse.Namespace) -> Results:
    cases = [(depth, span, 0) for depth in sorted(args.depths, reverse=True) for span in args.spans]
    cases += [(min(args.depths), _USUAL, seed) for seed in range(1, args.seeds)]
    configurations = [
        {"model": model_name("resnet", depth), "seed": seed} | ({} if span == _USUAL else {"span": span})
        for depth, span, seed in cases
    ]
    runs = train_all(args, configurations)
    return {"runs": [{"depth": depth, "span": span, **run} for (depth, span, _), run in zip(cases, runs, strict=True)]}


def draw(results: Results) -> Figure:
    figure, axes = new_figure(2, sharey=True)
    runs = [run for run in results["runs"] if run["recipe"]["seed"] == 0]
    repeats = [run for run in results["runs"] if run["recipe"]["seed"]]
    for panel, key in zip(axes, ("test_error", "training_error"), strict=True):
        for depth in sorted({run["depth"] for run in runs}):
            points = sorted((run["span"], run[key]) for run in runs if run["depth"] == depth)
            panel.plot(*zip(*points, strict=True), "o-", label=f"{depth} layers")
        panel.plot([run["span"] for run in repeats], [run[key] for run in repeats], "C0x", label="other seeds")
        panel.set(
            title=f"{key.replace('_', ' ').capitalize()} after {results['steps']:,} steps",
            xlabel="layers that a shortcut skips",
            xticks=sorted({run["span"] for run in runs}),
        )
    axes[0].set_ylabel("error (%)")
    axes[0].legend()
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--depths", type=int, nargs="+", default=[20, 56])
    parser.add_argument("--spans", type=int, nargs="+", default=[1, 2, 3, 6], help="each must divide (depth - 2) / 3")
    parser.add_argument("--seeds", type=int, default=3, help="for span 2 at the least depth, to measure the noise")
    conduct("span", parser.parse_args(argv), measure, draw)


if __name__ == "__main__":
    main()
