"""The exports' speed in each runtime, and what int8 loses, beside the other ways to get such files."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import tensorflow as tf

import keras_resnet
from benchmarks.harness import PEERS, Bench, Command, Results, json_of, race_functions, run_command
from keras_resnet.inference.predictors import open_predictor
from keras_resnet.inference.runtimes.saved_model import load_signatures
from keras_resnet.support.parallel import cores

Scores = Callable[[np.ndarray], np.ndarray]
UNTUNED = "resnet50.tv_in1k"  # no constant of the quantiser was chosen with it


def stock_file(bench: Bench, name: str) -> Path:
    """The same weights; plain Keras opens the file with its own layers."""
    path = bench.kept / f"{name}.keras"
    if not path.exists():
        keras_resnet.load(name).save(path)
    return path


def exported(bench: Bench, name: str, data: Path) -> Path:
    if not (folder := bench.kept / f"{name}-export").exists():
        keras_resnet.export(name, folder, data, verify_images=100)
    return folder


def _pixels(name: str, paths: list[Path]) -> np.ndarray:
    crop = open_predictor(name).crop
    return np.stack([crop.pixels(path.read_bytes()) for path in paths])


def _scores(path: Path) -> Scores:
    """Of any file from 0-255 to probabilities, as its runtime's own documentation runs it."""
    if path.is_dir():
        signatures = load_signatures(path)
        signature = signatures.get("pixels", signatures["serving_default"])
        return lambda pixels: next(found for found in signature(pixels).values() if found.shape[1] == 1000)
    if path.suffix == ".tflite":
        return open_predictor(path).probabilities
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next contender
    session = onnxruntime.InferenceSession(path, options)
    return lambda pixels: session.run(None, {"images": pixels})[0]


def _in_openvino(process: subprocess.Popen[bytes], pixels: np.ndarray) -> np.ndarray:
    """The trip to its process counts as its time."""
    assert process.stdin and process.stdout
    process.stdin.write(pixels.tobytes())
    process.stdin.flush()
    return np.frombuffer(process.stdout.read(4 * 1000), np.float32)[None]


def _one_by_one(scores: Scores, pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([scores(image[None]) for image in pixels])


def _compared(
    bench: Bench, files: dict[str, Path], pixels: np.ndarray, reference: np.ndarray, **more: Scores
) -> Results:
    """Milliseconds at batch 1, in bursts since a server keeps to one model, and how far the answers move."""
    scorers = {name: _scores(path) for name, path in files.items()} | more
    bursts = {name: partial(_one_by_one, scores, pixels[:10]) for name, scores in scorers.items()}
    results: Results = {
        name: {"ms": 100 * seconds} for name, seconds in race_functions(bursts, 3 * bench.rounds).items()
    }
    for name, scores in scorers.items():
        found = _one_by_one(scores, pixels)
        results[name]["agreement"] = np.mean(found.argmax(1) == reference.argmax(1))
        results[name]["probability_moved"] = np.abs(found - reference).sum(1).mean() / 2
    return results


def runtimes(bench: Bench) -> Results:
    """ResNet-50's artifacts beside `model.export`, and its ONNX file beside timm's."""
    photos = bench.unpacked("imagenet-500.tar")
    ours, stock = exported(bench, "resnet50", photos), keras.saving.load_model(stock_file(bench, "resnet50"))
    stock.export(bench.work / "stock", verbose=False)
    keras_resnet.export("resnet50", bench.work / "bf16", formats=["saved_model"], bfloat16=True)
    files = {"model.export": bench.work / "stock", "saved_model, bfloat16": bench.work / "bf16/saved_model/1"}
    files |= {name: ours / name for name in ("saved_model/1", "onnx/float32.onnx", "onnx/int8.onnx")}
    files |= {name: ours / name for name in ("tflite/float32.tflite", "tflite/int8.tflite")}
    pixels = _pixels("resnet50", sorted(bench.unpacked("ants-bees.tar").glob("*/*/*.jpg")))
    reference, more = _one_by_one(_scores(ours / "onnx/float32.onnx"), pixels), dict[str, Scores]()
    with ExitStack() as stack:
        for name, command in bench.peer("int8.onnx, OpenVINO", "openvino_server.py", ours / "onnx/int8.onnx").items():
            offline = ["unshare", "-n", *map(str, command)]  # OpenVINO reports usage
            process = stack.enter_context(subprocess.Popen(offline, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            more[name] = partial(_in_openvino, process)
        results = {"batch 1": _compared(bench, files, pixels, reference, **more)}
    for command in bench.peer("", "timm_onnx.py", "resnet50.a1_in1k", bench.work / "timm.onnx").values():
        run_command(command)
        race = bench.peers_python, PEERS / "onnx_runtimes.py", ours / "onnx/float32.onnx", bench.work / "timm.onnx"
        results |= json_of(("unshare", "-n", *race))
    return results


def int8(bench: Bench) -> Results:
    """Each quantiser has the same network and photos: 100 to find ranges, and 800 others to be judged on."""
    paths = sorted(bench.data.glob("scenes/images/*"))[:450] + sorted(bench.data.glob("clothing/test/*/*"))[:450]
    for_ranges, judging = paths[::9], [path for i, path in enumerate(paths) if i % 9]
    data = bench.work / "data"
    for split, some in (("train", for_ranges), ("val", judging[::40])):
        (data / split / "any").mkdir(parents=True)
        for path in some:
            (data / split / "any" / path.name).symlink_to(path)
    ours, ranges = bench.work / "ours", bench.work / "ranges.npy"
    keras_resnet.export(UNTUNED, ours, data, formats=["int8", "onnx"])
    np.save(ranges, _pixels(UNTUNED, for_ranges))
    files = {"our int8.onnx": ours / "onnx/int8.onnx", "our int8.tflite": ours / "tflite/int8.tflite"}
    files["TensorFlow's converter"] = bench.work / "converter.tflite"
    stock = keras.saving.load_model(stock_file(bench, UNTUNED))
    stock.export(str(bench.work / "float32.tflite"), format="litert", verbose=False)
    stock.export(
        str(files["TensorFlow's converter"]),
        format="litert",
        verbose=False,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([image[None].astype(np.float32)] for image in np.load(ranges)),
    )
    commands: list[Command] = [
        (sys.executable, PEERS / "ort_quantize.py", ours / "onnx/float32.onnx", ranges, bench.work)
    ]
    commands += bench.peer("", "edge_quantize.py", bench.work / "float32.tflite", ranges, bench.work).values()
    for command in commands:
        files |= {name: Path(path) for name, path in json_of(command).items()}
    pixels = _pixels(UNTUNED, judging)
    return _compared(bench, files, pixels, _one_by_one(_scores(ours / "onnx/float32.onnx"), pixels))
