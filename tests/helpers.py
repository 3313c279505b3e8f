import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent
SCRIPTS = Path(__file__).parent / "scripts"
COLOURS = {"blue": (40, 60, 200), "green": (50, 190, 60), "red": (210, 50, 40)}
CLI = [sys.executable, "-m", "keras_resnet"]


def picture(seed=0, size=(40, 32), colour=(128, 128, 128), spread=60):
    """A smooth image that is different in every corner."""
    coarse = np.random.default_rng(seed).normal(colour, spread, (4, 5, 3)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encode(image, kind="JPEG", orientation=None, **options):
    if orientation:
        exif = Image.Exif()
        exif[0x0112] = orientation
        options["exif"] = exif.tobytes()
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def write_classes(folder, count, classes=COLOURS, start=0, size=(40, 32)):
    for name in classes:
        for i in range(start, start + count):
            image = picture([i, len(name)], size, COLOURS.get(name, (128, 128, 128)), 25)
            write(folder / name / f"{name}{i}.jpg", encode(image))
    return folder


def texture(seed, size=(96, 72)):
    """An image with detail, which is no near-copy of any other."""
    random = np.random.default_rng(seed)
    scales = (Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)) for n in (6, 12, 24))
    layers = [np.asarray(scale.resize(size, Image.Resampling.BICUBIC)) for scale in scales]
    return Image.fromarray(np.mean(layers, 0).astype(np.uint8))


def tree(folder, *names):
    """A different image under each name."""
    for i, name in enumerate(names):
        write(folder / name, encode(texture(i, (40, 32)), "PNG" if name.endswith(".png") else "JPEG"))
    return folder


def write_tagged(folder, count):
    """Images with a bar of the colour of each of their tags, and labels.csv. Returns the tags of each file."""
    random, tags = np.random.default_rng(0), {}
    for i in range(count):
        pixels, having = np.asarray(texture(i, (30, 30))) // 2 + 64, random.random(3) < (0.5, 0.4, 0.3)
        for place, colour in enumerate(COLOURS.values()):
            pixels[10 * place + 2 : 10 * place + 8] = colour if having[place] else pixels[10 * place + 2]
        write(folder / f"{i}.png", encode(Image.fromarray(pixels), "PNG"))
        tags[f"{i}.png"] = [name for name, has in zip(COLOURS, having, strict=True) if has]
    write(folder / "labels.csv", "file,tags\n" + "".join(f"{name},{' '.join(own)}\n" for name, own in tags.items()))
    return tags


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def labels_of(data):
    """{file name: (split, class id or tags)}"""
    return {
        name.rpartition("/")[2]: (title, " ".join(data.class_ids[i] for i in np.flatnonzero(targets)))
        for title, split in data.splits.items()
        for name, targets in zip(split.names, split.targets(), strict=True)
    }


def execute(*command, check=True, **environment):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment, cwd=ROOT, timeout=400
    )
    assert not check or done.returncode == 0, done.stderr[-3000:]
    return done


def cli(*arguments, **options):
    return execute(*CLI, *arguments, **options)


def python(code, *arguments, without=(), **environment):
    """Runs `code` in a process in which the modules `without` cannot be imported.

    Nor can those that the product does not use, which Keras would be slow to import.
    """
    without = [*without, "sklearn", "scipy.signal", *(() if environment.get("KERAS_BACKEND") == "jax" else ["jax"])]
    blocked = f"import gc, sys; gc.set_threshold(100_000); sys.modules.update(dict.fromkeys({without}))\n"
    return execute(sys.executable, "-c", blocked + code, *arguments, **environment).stdout


def other_python(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set; .ci/run sets it")
    return os.environ[variable]


def weights_of(run):
    import keras_resnet

    return np.concatenate([weight.ravel() for weight in keras_resnet.load(run).get_weights()])


def randomize(model, seed=0):
    """Gives BatchNorm layers statistics and weights that are not the identity."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(random.uniform(0.5, 1.5, weight.shape))
        elif weight.name in ("beta", "moving_mean", "bias"):
            weight.assign(random.normal(0, 0.2, weight.shape))
    return model
