"""The commands and their flags."""

import argparse
from typing import Any, NoReturn, get_args

from absl import flags
from absl.flags import argparse_flags

from keras_resnet import __version__
from keras_resnet.images.crop import as_size
from keras_resnet.training.recipes import SETTINGS

_SOURCE = "class folders, a tar or zip, a table, ImageNet's download, TFRecords, a TFDS name or a prepared dataset"
_SOURCE += "; local, or at gs:// or s3://"
_MODEL = "a run folder, a .keras, .tflite or .onnx file, an export, or a pretrained name such as resnet50"
_MAIN_SETTINGS = (
    "model",
    "weights",
    "epochs",
    "balance",
    "image_size",
    "fit",
    "recipe",
    "batch_size",
    "learning_rate",
    "seed",
)


class _Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Left-out flags are absent, so the defaults stand once, in the functions that the commands call.
        super().__init__(
            inherited_absl_flags=flags.FlagValues(), argument_default=argparse.SUPPRESS, allow_abbrev=False, **options
        )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"keras-resnet: error: {message} (see {self.prog} --help)\n")


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "1", "false", "no", "0"):
        raise ValueError(text)
    return text.lower() in ("true", "yes", "1")


def size(text: str) -> Any:
    return as_size(text, 8)


def _setting_type(name: str) -> Any:
    if name == "image_size":
        return size
    kind = (get_args(SETTINGS[name].type) or [SETTINGS[name].type])[0]
    return boolean if kind is bool else kind


def _search(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.partition("=")
    try:
        return name.replace("-", "_"), list(map(_setting_type(name.replace("-", "_")), values.split(",")))
    except (KeyError, ValueError):
        raise argparse.ArgumentTypeError(f"expected SETTING=VALUE,VALUE such as shift=2,4; received {text!r}") from None


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --data SOURCE --out DIR [--model NAME] [--epochs N] [--balance] [more flags]"
    more = parser.add_argument_group("more settings", "The recipe gives the default of each.")
    for name in dict.fromkeys([*_MAIN_SETTINGS, *SETTINGS]):
        kind = _setting_type(name)
        form: dict[str, Any] = {"nargs": "?", "const": True} if kind is boolean else {}
        metavar = {int: "N", float: "X", boolean: "true|false", size: "N|HxW"}.get(kind, "NAME")
        group = parser if name in _MAIN_SETTINGS else more
        group.add_argument(
            f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=SETTINGS[name].metadata["help"], **form
        )


def _add_multi_label(parser: Any, meaning: str) -> None:
    parser.add_argument("--multi-label", type=boolean, nargs="?", const=True, metavar="true|false", help=meaning)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the source", "Needed only where it can be read in two ways.")
    for name, meaning in (
        ("file", "names the images"),
        ("label", "holds the labels"),
        ("split", "says train, validation or test"),
        ("group", "names groups, such as patients, that stay on one side of the split"),
    ):
        group.add_argument(
            f"--{name}-column", metavar="COLUMN", help=f"the title, or number from 1, of the one that {meaning}"
        )
    group.add_argument(
        "--exclude", action="append", metavar="GLOB", help="files or folders to pass over, such as '*.png'"
    )
    _add_multi_label(group, "whether an image has any number of tags")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="keras-resnet", description="ResNets, from a folder of photos to TF Serving and a phone.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(
        name: str, summary: str, model: bool = False, data: bool = False, out: str = ""
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        if model:
            sub.add_argument("model", metavar="MODEL", help=_MODEL)
            own = sub.add_argument_group("your own model")
            own.add_argument("--pixel-max", type=float, metavar="1", help="it was trained on pixels in 0-1")
            own.add_argument("--fit", metavar="NAME", help="how it saw its images: 'centre', 'stretch' or 'pad'")
            if name == "predict":
                _add_multi_label(own, "whether its logits are those of independent tags")
        if data:
            sub.add_argument("--data", metavar="SOURCE", required=name != "export", help=_SOURCE)
        if out:
            sub.add_argument("--out", metavar="FILE" if name == "embed" else "DIR", required=True, help=out)
        if data or name == "prepare":
            _add_reading(sub)
        return sub

    sub = command("demo", "train, evaluate and export on a small Fashion-MNIST sample", out="a new folder")
    sub.add_argument("--epochs", type=int, metavar="N", help="passes over the sample")

    sub = command("prepare", "check images and write them as TFRecords", out="a new folder")
    sub.add_argument("source", metavar="SOURCE", help=_SOURCE)
    sub.add_argument("--side", type=int, metavar="N", help="the shorter side to reduce training images to (320)")
    sub.add_argument("--validation-fraction", type=float, metavar="X", help="the share to hold out, if need be (0.1)")
    sub.add_argument("--seed", type=int, metavar="N", help="chooses that share (0)")

    sub = command("train", "train a model, or resume a run", data=True, out="the run's folder")
    _add_settings(sub)
    sub.add_argument("--checkpoint-seconds", type=float, metavar="X", help="the most time that a crash can lose (120)")

    sub = command("tune", "search for good training settings", data=True, out="the search's folder")
    sub.add_argument("--trials", type=int, metavar="N", help="how many runs to make (12)")
    sub.add_argument("--search", type=_search, action="append", metavar="SETTING=A,B", help="more values to try")
    _add_settings(sub)

    precision = "'float32' never uses bfloat16 or int8, which 'auto' does on large jobs for all but close calls"
    sub = command("evaluate", "score a model on images that it was not trained on", model=True, data=True)
    sub.add_argument("--split", metavar="NAME", help="by default validation, else test")
    sub.add_argument("--views", metavar="NAME", help="'centre', or the paper's 'ten-crop' or 'multi-scale' testing")
    sub.add_argument("--precision", metavar="NAME", help=precision)
    sub.add_argument("--json", action="store_true", dest="as_json", help="print JSON")

    sub = command("predict", "name the classes of images", model=True)
    sub.add_argument("images", nargs="+", metavar="IMAGE", help="image files, or folders of them")
    sub.add_argument("--top", type=int, metavar="N", help="how many classes to give (5)")
    sub.add_argument("--precision", metavar="NAME", help=precision)
    sub.add_argument("--heatmaps", metavar="DIR", help="draw what each answer rests on, into this new folder")
    forms = sub.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_const", const="json", dest="form", help="print a line of JSON each")
    forms.add_argument("--csv", action="store_const", const="csv", dest="form", help="print CSV")

    sub = command("embed", "write the features of images, for search and clustering", model=True, out="a new .npz file")
    sub.add_argument("images", nargs="+", metavar="IMAGE", help="image files, or folders of them")

    sub = command("audit", "list probable wrong labels, near-copies and outliers", data=True, out="a new folder")
    sub.add_argument("--model", metavar="MODEL", help="whose features to judge by (resnet50d)")

    summary = "write and verify a SavedModel, TFLite and ONNX files"
    sub = command("export", summary, model=True, data=True, out="a new folder, or an earlier export")
    formats = "of saved_model, float32, float16, int8 (these three are TFLite), onnx, onnx_float32, onnx_int8"
    sub.add_argument("--formats", type=lambda text: text.replace(",", " ").split(), metavar="A,B", help=formats)
    sub.add_argument("--bfloat16", action="store_true", help="compute the SavedModel's convolutions in bfloat16")
    sub.add_argument("--labels", metavar="FILE", help="for your own model, a class name on each line")
    sub.add_argument("--verify-images", type=int, metavar="N", help="how many images to verify on at most (200)")

    command("models", "list the networks, their cost and their pretrained weights")
    for sub in commands.choices.values():
        sub.add_argument("--verbose", action="store_true", default=False, help="show TensorFlow's own messages")
    return parser.parse_args([_with_hyphens(word) for word in arguments])


def _with_hyphens(word: str) -> str:
    """absl's users write --batch_size."""
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word
