import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image

from keras_resnet import Crop
from keras_resnet.images import decoding as images
from tests.helpers import encode, picture

UPRIGHT = picture(1, (48, 32))
T = Image.Transpose
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


def distance(data, expected):
    return np.abs(np.asarray(images.decode(data), int) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientation(kind, orientation):
    assert distance(encode(UPRIGHT.transpose(STORED[orientation]), kind, orientation), UPRIGHT) < 6


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("L", "JPEG"), ("P", "BMP"), ("P", "GIF"), ("1", "PNG"), ("CMYK", "TIFF"), ("RGB", "AVIF")],
)
def test_modes(mode, kind):
    assert distance(encode(UPRIGHT.convert(mode), kind), UPRIGHT.convert(mode)) < 5


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    grey = UPRIGHT.convert("L")
    assert distance(encode(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), kind), grey) == 0


def test_transparency_is_white():
    rgba = Image.fromarray(np.array([[[10, 20, 30, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8))
    assert np.asarray(images.decode(encode(rgba, "PNG"))).tolist() == [[[255] * 3, [127] * 3, [1, 2, 3]]]
    assert images.decode(encode(Image.new("P", (2, 2)), "GIF", transparency=0)).getpixel((0, 0)) == (255, 255, 255)


def claiming(width, height):
    data = encode(UPRIGHT, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_pixel_limit_is_above_phones_and_checked_in_the_header():
    assert images.open_image(claiming(16320, 12240)).width == 16320
    for side in (16_000, 60_000):
        with pytest.raises(images.UnreadableImage, match="250,000,000 pixels"):
            images.decode(claiming(side, side))


@given(st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "WEBP"]), st.floats(0, 0.9))
def test_a_file_cut_short_is_refused(kind, share):
    data = encode(UPRIGHT, kind)
    with pytest.raises(images.UnreadableImage):
        images.decode(data[: int(len(data) * share)])


@given(
    st.integers(1, 300),
    st.integers(1, 300),
    st.sampled_from([0.875, 0.95, 1.0]),
    st.sampled_from(["bilinear", "bicubic"]),
)
def test_crop_is_resize_then_centre_crop(width, height, fraction, interpolation):
    image, short = picture(0, (width, height)), int(32 / fraction)
    size = (short, int(short * height / width)) if width <= height else (int(short * width / height), short)
    left, top = (round((length - 32) / 2) for length in size)
    expected = image.resize(size, Image.Resampling[interpolation.upper()]).crop((left, top, left + 32, top + 32))
    difference = np.abs(Crop(32, fraction, interpolation).apply(image) - np.asarray(expected, int))
    # At simple scales a value lies exactly between two levels, and each of Pillow's two passes may round it either way.
    assert difference.max() <= 2 and np.mean(difference > 1) < 0.01


@given(st.integers(1, 200), st.integers(1, 200))
def test_stretch_and_pad_show_the_whole_image(width, height):
    image = picture(0, (width, height))
    np.testing.assert_array_equal(Crop((24, 40), fit="stretch").apply(image), image.resize((40, 24), 2))
    padded = Crop((24, 40), fit="pad").apply(Image.new("RGB", image.size, "white"))
    left, top, right, bottom = Image.fromarray(padded[..., 0] == 255).getbbox()
    scale = min(40 / width, 24 / height)
    np.testing.assert_allclose([right - left, bottom - top], [width * scale, height * scale], atol=1)
    assert abs(left + right - 40) <= 1 and abs(top + bottom - 24) <= 1 and set(padded.flat) <= {128, 255}
