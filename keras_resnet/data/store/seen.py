"""What a model was trained on, through all its runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.store import version1
from keras_resnet.images.identity import ImageSet


@dataclass(frozen=True)
class Seen:
    """`version1_keys` has, for each split that release 1.0 chose, the keys of the images that were *not* trained on."""

    images: ImageSet = field(default_factory=ImageSet)
    version1_keys: tuple[Sequence[str], ...] = ()
    complete: bool = True  # false for a file that was taken from its export, where a long list stays

    def __bool__(self) -> bool:
        return bool(len(self.images) or self.version1_keys)

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(self.images | other.images, self.version1_keys + other.version1_keys)

    def in_terms_of(self, dataset: Dataset) -> "Seen":
        """With identities in place of those keys that are of this dataset's source."""
        images, left = self.images, []
        for keys in self.version1_keys:
            if (identities := version1.trained_on(dataset, keys)) is not None:
                images |= ImageSet.of(identities)
            if identities is None or dataset.version1_keys is not None:  # reduced copies have other identities
                left.append(keys)
        return Seen(images, tuple(left))

    def after_training_on(self, dataset: Dataset) -> "Seen":
        known = self.in_terms_of(dataset)
        more = [dataset.version1_keys] if dataset.version1_keys and dataset.side else []
        keys = (*known.version1_keys, *(keys for keys in more if keys not in known.version1_keys))
        return Seen(known.images | ImageSet.of(dataset.splits["train"].identities), keys)
