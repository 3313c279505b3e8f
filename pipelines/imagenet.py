"""From ImageNet's downloaded archives to a release. Run it again to resume at whichever stage it stopped."""

import argparse
import json
from pathlib import Path

import keras_resnet


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", help="the folder with the two image archives and the devkit, or Kaggle's")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--recipe", default="modern", choices=("paper", "modern", "fast"))
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--batch-size", type=int)
    args = parser.parse_args(argv)
    data, run, release = (args.out / name for name in ("data", "run", "release"))
    try:
        if not data.exists():
            keras_resnet.prepare(
                args.downloads, data, side=480 * args.image_size // 224 if args.recipe == "paper" else 320
            )
        settings = {name: getattr(args, name) for name in ("model", "recipe", "image_size", "epochs", "batch_size")}
        model = keras_resnet.train(data, run, weights=None, **settings)
        if not (release / "report.json").exists():
            keras_resnet.export(model, release, data, verify_images=1000)
        scores = {"centre": keras_resnet.read_run(run)["results"]["validation"]}
        scores["ten-crop"] = keras_resnet.evaluate(model, data, views="ten-crop").summary()
    except (keras_resnet.UserError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
