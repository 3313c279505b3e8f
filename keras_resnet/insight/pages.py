"""What our HTML pages share: one file without scripts, in which names are always text."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_resnet.data.split import Split
from keras_resnet.images import decoding
from keras_resnet.images.levels import Levels

_SIDE = 144


def render(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_resnet", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "thousands": "{:,}".format}
    return environment.get_template(template).render(content)


def picture(image: Image.Image | np.ndarray) -> str:
    """Whole and small, as a URL that holds it."""
    buffer, small = io.BytesIO(), Image.fromarray(image) if isinstance(image, np.ndarray) else image.copy()
    small.thumbnail((_SIDE, _SIDE))
    small.info.clear()
    small.save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def picture_of(split: Split, row: int, levels: Levels | None) -> str:
    return picture(decoding.as_rgb(decoding.upright(decoding.open_image(split.read(row)), _SIDE), levels))
