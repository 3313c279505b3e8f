"""Images by number, which can be read in any order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from keras_resnet.data.blobs import Blob, place_of, read_all
from keras_resnet.data.buckets import is_far

INDEX_ROW = np.dtype(
    [
        ("shard", "<u4"),
        ("offset", "<u8"),
        ("size", "<u8"),
        ("label", "<u4"),
        ("height", "<u4"),
        ("width", "<u4"),
        ("plain", "?"),  # a JPEG that any decoder shows rightly
        ("identity", "<u8"),  # of the original, however it is stored
        ("group", "<u4"),  # the same for images that belong on one side, in all splits
        ("source_size", "<u8"),  # the original's bytes, by which models of version 1.0 know it
    ]
)
Names = np.dtypes.StringDType()


@dataclass(frozen=True, eq=False)
class Split:
    """`index` has an `INDEX_ROW` for each image, which points into one of `shards`.

    A label is a class's number. With several labels for an image it is a position in `tag_sets`.
    """

    index: np.ndarray = field(repr=False)
    shards: Sequence[bytes] = field(repr=False)
    name_array: np.ndarray = field(repr=False)
    classes: int
    tag_sets: Sequence[Sequence[int]] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def names(self) -> list[str]:
        return list(self.name_array.tolist())

    @property
    def labels(self) -> np.ndarray:
        """Class numbers `[count]`, or with several labels 0 and 1 as `[count, classes]`."""
        return self.index["label"].astype(np.int64) if self.tag_sets is None else self.targets()

    @property
    def identities(self) -> np.ndarray:
        return self.index["identity"]

    @property
    def groups(self) -> np.ndarray:
        return self.index["group"]

    def memberships(self, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a position in `rows` and a class that its image has."""
        labels = self.index["label"][rows].astype(np.int64)
        if self.tag_sets is None:
            return np.arange(len(labels)), labels
        sets = [self.tag_sets[label] for label in labels]
        tags = np.array([tag for tags in sets for tag in tags], np.int64)
        return np.repeat(np.arange(len(sets)), list(map(len, sets))), tags

    def targets(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """float32 `[count, classes]`."""
        targets = np.zeros((len(self.index["label"][rows]), self.classes), np.float32)
        targets[self.memberships(rows)] = 1
        return targets

    def counts(self) -> np.ndarray:
        """How many images each class has."""
        return np.bincount(self.memberships()[1], minlength=self.classes)

    def read(self, i: int) -> bytes:
        shard, offset, size = self.index[i].item()[:3]
        return Blob(self.shards[shard], offset, size).read()

    def read_all(self, rows: np.ndarray) -> list[bytes]:
        places = zip(*(self.index[field][rows].tolist() for field in ("shard", "offset", "size")), strict=True)
        return read_all([Blob(self.shards[shard], offset, size) for shard, offset, size in places])

    def stored_order(self) -> np.ndarray:
        """The rows as their bytes follow each other."""
        return np.lexsort((self.index["offset"], self.index["shard"]))

    @property
    def is_far(self) -> bool:
        """Whether the images lie in a bucket or on a network disk."""
        return is_far(place_of(self.shards[self.index["shard"][0]]))

    def subset(self, rows: np.ndarray) -> "Split":
        """`rows` are numbers, or a boolean for each image."""
        return replace(self, index=self.index[rows], name_array=self.name_array[rows])

    def joined(self, other: "Split") -> "Split":
        more, shards = other.index.copy(), self.shards
        if other.shards is not self.shards:
            more["shard"] += len(self.shards)
            shards = [*self.shards, *other.shards]
        names = np.concatenate([self.name_array, other.name_array])
        return replace(self, index=np.concatenate([self.index, more]), shards=shards, name_array=names)
