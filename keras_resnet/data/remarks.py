"""What was passed over, or occurs twice, and why."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

Listed = dict[str, dict[str, Any]]  # the `count` and the first `examples` of each kind

HEADINGS = {
    "excluded": "Passed over, as --exclude says",
    "ours": "Passed over as our own output",
    "tables": "Tables passed over",
    "masks": "Passed over as masks of the photos beside them",
    "unreadable": "Skipped as unreadable",
    "unlabelled": "Skipped for want of a label",
    "ignored": "Ignored, as they are not images of this dataset",
    "spellings": "Labels taken as one, since they differ only in spaces or invisible characters",
    "duplicates": "Pictures that occur more than once",
    "leaked": "Pictures in both training and evaluation",
    "conflicting": "Pictures in more than one class",
}
_KEPT = 1000


class Remarks:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)

    def add(self, kind: str, text: str) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= _KEPT:
            self.examples[kind].append(text)

    def copy(self) -> "Remarks":
        return copy.deepcopy(self)

    def listed(self) -> Listed:
        return {k: {"count": self.counts[k], "examples": sorted(self.examples[k])} for k in HEADINGS if self.counts[k]}


def lines(remarks: Listed, examples: int) -> Iterator[str]:
    """Each kind with a few examples. They come from different top folders, so that none drops out unnamed."""
    for kind, remark in remarks.items():
        yield f"{HEADINGS[kind]}: {remark['count']:,}"
        turns: Counter[str] = Counter()
        ranked = []
        for example in remark["examples"]:
            folder = example.partition("/")[0]
            ranked.append((turns[folder], example))
            turns[folder] += 1
        shown = sorted(example for _, example in sorted(ranked)[:examples])
        yield from (f"  {example}" for example in shown)
        if remark["count"] > len(shown):
            yield f"  and {remark['count'] - len(shown):,} more"
