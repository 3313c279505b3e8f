import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings, strategies as st
from PIL import Image

from keras_resnet import Crop
from keras_resnet.deploy.serving import graph_images
from tests.helpers import encode, picture
from tests.test_images import claiming

CROPS = (
    Crop(24, 0.875, "bilinear"),
    Crop(31, 0.95, "bicubic"),
    Crop((20, 36), 0.9),
    Crop((20, 36), interpolation="bicubic", fit="stretch"),
    Crop((33, 24), fit="pad"),
)
GRAPHS = {
    crop: tf.function(
        lambda data, crop=crop: graph_images.pixels(data, crop), [tf.TensorSpec((), tf.string)], autograph=False
    )
    for crop in CROPS
}
IMAGE = picture(0, (61, 47))


def assert_as_pillow(data, crop=CROPS[0]):
    difference = np.abs(GRAPHS[crop](data).numpy().astype(int) - crop.pixels(data))
    # At simple scales many values lie exactly between two levels, and may round either way.
    assert difference.max() <= 2 and difference.mean() < (1 if Image.open(io.BytesIO(data)).mode == "CMYK" else 0.5)


@settings(max_examples=200)
@given(
    st.integers(1, 200),
    st.integers(1, 200),
    st.sampled_from(["JPEG RGB", "JPEG L", "JPEG CMYK", "PNG RGB", "PNG RGBA", "PNG LA", "PNG L", "PNG P", "PNG 1"]),
    st.integers(0, 9),
    st.sampled_from(CROPS),
)
def test_any_image_is_seen_as_pillow_sees_it(width, height, form, orientation, crop):
    kind, mode = form.split()
    image = picture(width, (width, height)).convert(mode)
    if mode.endswith("A"):
        image.putalpha(picture(1, image.size).convert("L"))
    assert_as_pillow(encode(image, kind, orientation, progressive=width % 2), crop)


def exif(order, first, thumbnail):
    def directory(value, following):
        entry = struct.pack(f"{order}HHIHH", 0x0112 if value else 0x0128, 3, 1, value or 2, 0)
        return struct.pack(f"{order}H", 1) + entry + struct.pack(f"{order}I", following)

    return (
        b"Exif\0\0"
        + (b"II" if order == "<" else b"MM")
        + struct.pack(f"{order}HI", 42, 8)
        + directory(first, 26)
        + directory(thumbnail, 0)
    )


XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description name="é" tiff:Orientation="6"/></x:xmpmeta>'.encode()
PALETTE = IMAGE.quantize(7)
ODD = {
    "little-endian": encode(IMAGE, exif=exif("<", 6, 3)),
    "big-endian": encode(IMAGE, exif=exif(">", 8, 1)),
    "only the thumbnail is turned": encode(IMAGE, exif=exif("<", None, 6)),
    "exif cut short": encode(IMAGE, exif=exif("<", 6, 3)[:20]),
    "xmp": encode(IMAGE, xmp=XMP),
    "exif before xmp": encode(IMAGE, xmp=XMP, orientation=1),
    "trailing bytes": encode(IMAGE) + b"video",
    "16-bit": encode(Image.fromarray(np.asarray(IMAGE.convert("L")).astype(np.uint16) * 256 + 200), "PNG"),
    "transparent palette entry": encode(PALETTE, "PNG", transparency=2),
    "palette with alphas": encode(PALETTE, "PNG", transparency=bytes([0, 90, 200])),
    "transparent colour": encode(PALETTE.convert("RGB"), "PNG", transparency=PALETTE.convert("RGB").getpixel((30, 20))),
    "transparent grey": encode(PALETTE.convert("L"), "PNG", transparency=PALETTE.convert("L").getpixel((30, 20))),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", ODD)
def test_odd_files(name):
    assert_as_pillow(ODD[name])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        *(
            (encode(IMAGE.convert("P" if kind == "BMP" else "RGB"), kind), "JPEG or a PNG")
            for kind in ("BMP", "GIF", "TIFF", "WEBP")
        ),
        (b"", "JPEG or a PNG"),
        (claiming(20_000, 20_000), "past the limit"),
        (encode(IMAGE)[:300], "damaged"),
        (encode(picture(0, (300, 300)))[:-900], "(?i)jpeg"),
        (encode(IMAGE, "PNG")[:-200], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(data, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        GRAPHS[CROPS[0]](data)
