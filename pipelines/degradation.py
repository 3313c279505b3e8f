"""Deeper plain networks train worse, and deeper residual ones do not (the paper's Figure 6)."""

import argparse

from matplotlib.figure import Figure

from pipelines.study import Results, arguments, conduct, new_figure, train_all

KINDS = {"plain": "Plain", "resnet": "Residual"}


def model_name(kind: str, depth: int) -> str:
    return f"cifar_{kind}{depth}" if depth in (50, 152, 200) else f"{kind}{depth}"


def measure(args: argparse.Namespace) -> Results:
    cases = [(kind, depth, 0) for depth in sorted(args.depths, reverse=True) for kind in KINDS]
    cases += [("resnet", min(args.depths), seed) for seed in range(1, args.seeds)]
    configurations = [{"model": model_name(kind, depth), "seed": seed} for kind, depth, seed in cases]
    runs = train_all(args, configurations)
    return {"runs": [{"kind": kind, "depth": depth, **run} for (kind, depth, _), run in zip(cases, runs, strict=True)]}


def draw(results: Results) -> Figure:
    figure, axes = new_figure(2, sharey=True)
    runs = sorted((run for run in results["runs"] if run["recipe"]["seed"] == 0), key=lambda run: run["depth"])
    worst = max(run["test_error"] for run in runs)
    for panel, (kind, title) in zip(axes, KINDS.items(), strict=True):
        for i, run in enumerate(run for run in runs if run["kind"] == kind):
            curves, label = run["curves"], f"{run['depth']} layers: {run['test_error']:.1f}%"
            panel.plot(curves["step"], curves["test_error"], f"C{i}", linewidth=1.6, label=label)
            panel.plot(curves["step"], curves["training_error"], f"C{i}--", linewidth=1)
        panel.set(title=title, xlabel="step", ylim=(0, min(max(2.2 * worst, 1), 100)))
        panel.legend(title="final test error", loc="upper right")
    axes[0].set_ylabel("error (%); solid: test, dashed: training")
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--depths", type=int, nargs="+", default=[20, 56], help="the paper also has 32, 44 and 110")
    parser.add_argument("--seeds", type=int, default=3, help="for the shallowest ResNet, to measure the noise")
    conduct("degradation", parser.parse_args(argv), measure, draw)


if __name__ == "__main__":
    main()
