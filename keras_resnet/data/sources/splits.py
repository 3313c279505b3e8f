"""The words that name splits."""

import re
from collections.abc import Collection

WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# What stands beside such a word without making it another thing, as "tube" does with "test".
_FILLERS = frozenset(
    "set sets data dataset image images img imgs photo photos pics files folder dir split seg x ilsvrc".split()
)


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+", re.sub(r"(train|val|valid|test)(set|data|images)\b", r"\1 \2", spaced))


def mentioned(name: str) -> str | None:
    """The one split that a name such as "pets_val_labels.csv" mentions."""
    found = {WORDS[word] for word in words(name) if word in WORDS}
    return found.pop() if len(found) == 1 else None


def named(name: str) -> str | None:
    """The split that a name such as "Val", "seg_train" or "test_set" is, and is nothing but."""
    return mentioned(name) if all(word in WORDS or word in _FILLERS for word in words(name)) else None


def among(siblings: Collection[str]) -> dict[str, str]:
    """Which of these folders are splits. "pets_train" is one only beside the likes of "pets_test"."""

    def subject(name: str) -> tuple[str, ...]:
        return tuple(word for word in words(name) if word not in WORDS and word not in _FILLERS)

    mentions = {name: split for name in siblings if (split := mentioned(name))}
    splits_of: dict[tuple[str, ...], set[str]] = {}
    for name, split in mentions.items():
        splits_of.setdefault(subject(name), set()).add(split)
    everyone = len(mentions) == len(siblings) and len(set(mentions.values())) > 1
    return {n: split for n, split in mentions.items() if everyone or not subject(n) or len(splits_of[subject(n)]) > 1}
