"""How many layers should a shortcut skip? The layers stay the same; only the shortcuts move."""

import argparse

from matplotlib.figure import Figure

from pipelines.degradation import model_name
from pipelines.study import Results, arguments, conduct, new_figure, train_all


def measure(args: argparse.Namespace) -> Results:
    cases = [(depth, span) for depth in sorted(args.depths, reverse=True) for span in args.spans]
    runs = train_all(
        args,
        [
            {"model": model_name("resnet", depth), "seed": 0} | ({} if span == 2 else {"span": span})
            for depth, span in cases
        ],
    )
    return {"runs": [{"depth": depth, "span": span, **run} for (depth, span), run in zip(cases, runs, strict=True)]}


def draw(results: Results) -> Figure:
    figure, axes = new_figure(2)
    for panel, key in zip(axes, ("test_error", "training_error"), strict=True):
        for depth in sorted({run["depth"] for run in results["runs"]}):
            runs = [run for run in results["runs"] if run["depth"] == depth]
            panel.plot([run["span"] for run in runs], [run[key] for run in runs], "o-", label=f"{depth} layers")
        title = f"{key.replace('_', ' ').capitalize()} after {results['steps']:,} steps"
        panel.set(
            title=title, xlabel="layers that a shortcut skips", ylabel="error (%)", xticks=[run["span"] for run in runs]
        )
    axes[0].legend()
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--depths", type=int, nargs="+", default=[20, 56])
    parser.add_argument("--spans", type=int, nargs="+", default=[1, 2, 3, 6], help="each must divide (depth - 2) / 3")
    conduct("span", parser.parse_args(argv), measure, draw)


if __name__ == "__main__":
    main()
