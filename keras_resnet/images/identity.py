"""What makes an image the same image, and sets of images that stay small."""

import hashlib
import zlib
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from keras_resnet.images.levels import is_deep

# For its identity, a JPEG is decoded at the smallest of libjpeg's scales that leaves this side, whatever else it is
# decoded for. Stored models hold identities, so neither this nor `pixel_digest` may ever change.
IDENTITY_SIDE = 640
_KEY_BYTES = 5  # in a set of a million images, one other image in a million is taken for a member


def pixel_digest(image: Image.Image) -> bytes:
    """Of an upright image, so that copies match whatever their names, metadata or lossless format."""
    pixels = np.asarray(image, "<f4").tobytes() if is_deep(image) else image.tobytes()
    return hashlib.sha1(repr(image.size).encode() + pixels, usedforsecurity=False).digest()


def identity(image: Image.Image) -> int:
    """64 bits for an image that was made upright at `IDENTITY_SIDE`."""
    return int.from_bytes(pixel_digest(image)[:8])


def _keys(identities: np.ndarray) -> np.ndarray:
    return np.asarray(identities, np.uint64) >> np.uint64(64 - 8 * _KEY_BYTES)


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Answers whether it holds an image, and cannot give one back. Stored, it takes about three bytes for each."""

    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)  # sorted

    @classmethod
    def of(cls, identities: np.ndarray) -> "ImageSet":
        return cls(np.unique(_keys(identities)))

    def __len__(self) -> int:
        return len(self.keys)

    def __or__(self, other: "ImageSet") -> "ImageSet":
        return ImageSet(np.union1d(self.keys, other.keys))

    def holds(self, identities: np.ndarray) -> np.ndarray:
        return np.isin(_keys(identities), self.keys)

    def to_bytes(self) -> bytes:
        """The gaps between the keys, first all their lowest bytes, then the next, and so on, deflated."""
        gaps = np.diff(self.keys, prepend=np.uint64(0)).astype("<u8")
        return zlib.compress(gaps.view(np.uint8).reshape(-1, 8)[:, :_KEY_BYTES].T.tobytes())

    @classmethod
    def from_bytes(cls, data: bytes) -> "ImageSet":
        planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(_KEY_BYTES, -1)
        gaps = np.zeros((planes.shape[1], 8), np.uint8)
        gaps[:, :_KEY_BYTES] = planes.T
        return cls(np.cumsum(gaps.view("<u8")[:, 0]))
