"""Files in Google Cloud Storage and S3. The clients find the credentials, and retry what fails."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from keras_resnet.support.errors import UserError, first_line

PIECE_BYTES = 4 << 20  # from about this size on, a request takes longer to transfer than to start
_URL = re.compile(r"((?:s3|gs)://[\w.-]+)(?:/(.*))?", re.DOTALL)
_NETWORK_DISKS = re.compile(r"nfs|cifs|smb|lustre|ceph|gpfs|beegfs|weka|afs|fuse\.(?!.*overlay)")


class BucketError(UserError):
    """It is no `OSError`, which would make a lost connection count as an unreadable image."""


class Object(NamedTuple):
    key: str
    size: int
    version: object  # changes when it is written anew


class _S3:
    """Through PyArrow, which has the whole chain of AWS's credentials and finds a bucket's region."""

    def __init__(self, bucket: str) -> None:
        from pyarrow.fs import FileSystem

        self.files, self.bucket = FileSystem.from_uri(f"s3://{bucket}")[0], bucket
        self._opened = lru_cache(4096)(self.files.open_input_file)  # which costs a request

    def _object(self, info: Any) -> Object:
        return Object(info.path.partition("/")[2], info.size, info.mtime_ns)

    def find(self, key: str) -> Object | None:
        info = self.files.get_file_info(f"{self.bucket}/{key}")
        return self._object(info) if info.is_file else None

    def below(self, key: str) -> list[Object]:
        from pyarrow.fs import FileSelector

        self._opened.cache_clear()  # an open object keeps its size
        selector = FileSelector(f"{self.bucket}/{key}", allow_not_found=True, recursive=True)
        return [self._object(info) for info in self.files.get_file_info(selector) if info.is_file]

    def read(self, key: str, offset: int, size: int) -> bytes:
        return bytes(self._opened(f"{self.bucket}/{key}").read_at(size, offset))


class _Google:
    """Through obstore. PyArrow's client starts to download each object that is opened, and holds Python's lock."""

    def __init__(self, bucket: str) -> None:
        from obstore.store import GCSStore

        self.store: Any = GCSStore(bucket)

    def _object(self, found: Any) -> Object:
        return Object(found["path"], found["size"], found["e_tag"])

    def find(self, key: str) -> Object | None:
        with suppress(FileNotFoundError):
            return self._object(self.store.head(key))
        return None

    def below(self, key: str) -> list[Object]:
        return [self._object(found) for found in self.store.list(key or None).collect() if found["size"]]

    def read(self, key: str, offset: int, size: int) -> bytes:
        return bytes(self.store.get_range(key, start=offset, length=size))


@cache
def _client(bucket: str) -> _S3 | _Google:
    scheme, _, name = bucket.partition("://")
    return _S3(name) if scheme == "s3" else _Google(name)


@dataclass(frozen=True)
class Url:
    """An object or a folder in a bucket, with the few methods of `Path` that reading a source needs."""

    bucket: str  # with its scheme
    key: str

    @classmethod
    def parse(cls, text: str) -> "Url":
        if not (match := _URL.fullmatch(text)):
            shown = re.sub(r"//.*@", "//...@", text)  # which may be a password
            raise UserError(f"the data must be a local path, gs://BUCKET/PATH or s3://BUCKET/PATH; received {shown!r}")
        return cls(match[1], (match[2] or "").strip("/"))

    def __str__(self) -> str:
        return f"{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, name: str) -> "Url":
        return Url(self.bucket, f"{self.key}/{name}".removeprefix("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @contextmanager
    def _reached(self) -> Iterator[_S3 | _Google]:
        try:
            yield _client(self.bucket)
        except Exception as error:  # each client has errors of its own
            raise BucketError(f"cannot read {self}: {first_line(error)}") from None

    def _find(self) -> Object | None:
        with self._reached() as client:
            return client.find(self.key) if self.key else None

    def is_file(self) -> bool:
        return self._find() is not None

    def is_dir(self) -> bool:
        return not self.is_file() and bool(self.objects())

    def stat(self) -> Object:
        if not (found := self._find()):
            raise BucketError(f"{self} does not exist")
        return found

    def objects(self) -> dict[str, Object]:
        """All below this folder, by their names in it."""
        with self._reached() as client:
            return {found.key[len(self.key) :].lstrip("/"): found for found in sorted(client.below(self.key))}

    def read(self, offset: int, size: int) -> bytes:
        """With one request."""
        with self._reached() as client:
            data = client.read(self.key, offset, size) if size else b""
        if len(data) != size:
            raise BucketError(f"{self} has become shorter since it was listed")
        return data

    def read_bytes(self) -> bytes:
        return self.read(0, self.stat().size)

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Reader(self, self.stat().size), 4 * PIECE_BYTES)


class _Reader(io.RawIOBase):
    def __init__(self, url: Url, size: int) -> None:
        self.url, self.size, self.position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        data = self.url.read(self.position, max(min(len(buffer), self.size - self.position), 0))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def is_url(path: bytes) -> bool:
    return path.startswith((b"gs://", b"s3://"))


def is_far(place: Path | Url) -> bool:
    """Whether each read there waits for a network."""
    if isinstance(place, Url):
        return True
    import psutil

    path = place.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(PurePath(mount.mountpoint).parts), default=None)
    return bool(nearest and (_NETWORK_DISKS.match(nearest.fstype) or "remote" in nearest.opts.split(",")))
