"""From ImageNet's archives or records to a release. Run it again to resume at whichever stage it stopped."""

import argparse
import json
from pathlib import Path

import keras_resnet
from pipelines.ending import without_traceback


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", help="the archives with the devkit, Kaggle's folder or TFRecords; a path or a URL")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--recipe", default="modern", choices=("paper", "modern", "fast"))
    parser.add_argument("--image-size", type=int, default=224)
    for flag in ("--epochs", "--steps", "--batch-size", "--checkpoint-seconds"):
        parser.add_argument(flag, type=int, default=argparse.SUPPRESS, help="as in `keras-resnet train`")
    args = parser.parse_args(argv)
    settings = {name: value for name, value in vars(args).items() if name not in ("downloads", "out")}
    in_a_bucket = "://" in args.downloads  # it is read where it lies, since this machine's disk may be small
    data, run, release = args.downloads if in_a_bucket else args.out / "data", args.out / "run", args.out / "release"
    with without_traceback():
        if not in_a_bucket and not data.exists():
            side = (480 if args.recipe == "paper" else 320) * max(args.image_size, 224) // 224
            keras_resnet.prepare(args.downloads, data, side=side)
        model = keras_resnet.train(data, run, weights=None, **settings)
        if not (release / "report.json").exists():
            keras_resnet.export(model, release, data, verify_images=1000)
        scores = {"centre": keras_resnet.read_run(run)["results"]["validation"]}
        scores["ten-crop"] = keras_resnet.evaluate(model, data, views="ten-crop").summary()
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
