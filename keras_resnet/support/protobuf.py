"""Writes TFRecord files of simple protocol buffers, so that preparing data does not wait for TensorFlow."""

import struct
from typing import Any

import google_crc32c

RECORD_HEADER = 12
RECORD_FOOTER = 4


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, *payload: bytes) -> bytes:
    """A length-delimited field: bytes, a string, a packed list or a nested message."""
    return b"".join([varint(number << 3 | 2), varint(sum(map(len, payload))), *payload])


def example(features: dict[str, Any]) -> bytes:
    """A serialized `tf.train.Example` of bytes, numbers and lists of numbers."""

    def entry(key: str, value: Any) -> bytes:
        numbers = () if isinstance(value, bytes) else map(varint, value if isinstance(value, list) else [value])
        feature = field(1, field(1, value)) if isinstance(value, bytes) else field(3, field(1, *numbers))
        return field(1, field(1, key.encode()), field(2, feature))

    return field(1, *(entry(key, value) for key, value in features.items()))


def checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def record(message: bytes) -> bytes:
    """`message` as it stands in a TFRecord file."""
    length = struct.pack("<Q", len(message))
    return length + checksum(length) + message + checksum(message)
