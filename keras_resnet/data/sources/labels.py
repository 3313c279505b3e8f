"""From labels as they were written to classes: one spelling for each, and tags where a label holds several."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from keras_resnet.data.sources.catalog import TAG_SEPARATOR, Catalog
from keras_resnet.support.errors import UserError, some

_SEPARATORS = (";", "|", ",", " ")
_JOINERS = "\u200c\u200d"  # invisible, but part of how Persian, Indic scripts and emoji are written


@dataclass(frozen=True)
class Labelling:
    """`tags` has the classes of each label as it was written: one, unless it is `multi_label`."""

    tags: dict[str, tuple[str, ...]]
    multi_label: bool


def understand(catalog: Catalog, from_table: bool, titled_tags: bool = False) -> Labelling:
    """`titled_tags`: whether the column's title speaks of tags."""
    labels, asked = catalog.labels(), catalog.options.multi_label
    lists = {label: [tag for tag in label.split(TAG_SEPARATOR) if tag] for label in labels}
    several = next((tags for tags in lists.values() if len(tags) > 1), None)
    if several and asked is False:
        raise UserError(f"an image has the labels {some(several)}, and --multi-label false allows it one")
    texts = [label for label in labels if label and TAG_SEPARATOR not in label]
    if from_table and asked is not False and (separator := _separator(texts, bool(asked or titled_tags))):
        lists |= {label: _cut(label, separator) for label in texts}
        catalog.reading.append(f"Several labels for an image, separated by {separator!r}")
        several = several or [""]
    elif several:
        catalog.reading.append("Several labels for an image")
    multi_label = bool(several or asked)
    for label in [label for label, tags in lists.items() if not tags and not multi_label]:
        if asked is None and not texts and len(lists) > 1:
            raise UserError(
                f"{labels[label]:,} images have none of the classes, so either they lack a label or the classes are "
                "tags; pass --multi-label false to leave them out, or --multi-label"
            )
        catalog.drop_label(label)
        del lists[label]
    spelling = _spellings(catalog, {tag for tags in lists.values() for tag in tags}, from_table)
    return Labelling({label: tuple(sorted({spelling[t] for t in tags})) for label, tags in lists.items()}, multi_label)


def _cut(label: str, separator: str) -> list[str]:
    bare = re.sub(r"^\[(.*)\]$", r"\1", label)  # as pandas writes a list into a CSV file
    parts = bare.split(None if separator == " " else separator)
    return [tag for part in parts if (tag := part.strip().strip("'\"" if bare != label else ""))]


def _separator(labels: list[str], are_tags: bool) -> str | None:
    """What separates tags in these labels, if they plainly are tags. It stops where they may be."""
    if labels and all(re.fullmatch(r"\[.*\]", label) for label in labels):
        return ","
    for separator in (separator for separator in _SEPARATORS if any(separator in label for label in labels)):
        sets = {frozenset(_cut(_tidy(label), separator)) for label in labels}
        alone = {tag for tags in sets if len(tags) == 1 for tag in tags}
        mixed = [tags for tags in sets if len(tags) > 1]
        uses = Counter(tag for tags in mixed for tag in tags)
        mostly_alone = len(alone & uses.keys()) >= 0.8 * len(uses)
        if mixed and (are_tags or (mostly_alone and len(mixed) >= (3 if separator == " " else 1))):
            return separator
        shared = [tag for tag, count in uses.items() if count > 1 or tag in alone]
        if shared and separator in ";|":
            return separator
        # Names share words ("red fox", "grey fox"), but seldom is one a part of another, or are there more than words.
        if shared and (separator == "," or len(sets) > len(alone | uses.keys()) or _one_is_part_of_another(sets)):
            example = next(label for label in labels if separator in label and shared[0] in label)
            raise UserError(
                f"the label {example!r} could be one class, or the tags {some(_cut(example, separator))}; "
                "pass --multi-label for tags, or --multi-label false"
            )
    return None


def _one_is_part_of_another(sets: Collection[frozenset[str]]) -> bool:
    return any(tags - {tag} in sets for tags in sets for tag in tags if len(tags) > 1)


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) in ("Cf", "Cc") and not character.isspace()


def _tidy(label: str) -> str:
    """With single plain spaces, and without invisible characters other than joiners inside a script that has them."""
    kept = "".join(c for c in label if not _is_invisible(c) or c in _JOINERS)
    return " ".join(re.sub(rf"(?<![^\0-\u05ff])[{_JOINERS}]+", "", kept).split())


def _grouped(labels: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for label in sorted(labels):
        groups[key(label)].append(label)
    return groups


def _spellings(catalog: Catalog, labels: set[str], from_table: bool) -> dict[str, str]:
    """The class of each label. A label that nothing resembles stays exactly as it is."""
    classes: dict[str, str] = {}
    for tidy, written in _grouped(labels, _tidy).items():
        classes |= dict.fromkeys(written, tidy if len(written) > 1 else written[0])
        if len(written) > 1:
            catalog.remarks.add("spellings", some(written))

    def bare(label: str) -> str:
        text = "".join(c for c in label if not (c.isspace() or _is_invisible(c) or c in "\ufe0e\ufe0f"))
        # Typed cells vary where folder names do not. "a" and "A", or "Co" and "CO", are real names, though.
        return re.sub(r"\.0+$", "", text.casefold() if len(text) > 2 else text) if from_table else text

    for written in _grouped(set(classes.values()), bare).values():
        if len(written) > 1:
            raise UserError(f"the labels {some(written)} differ only in how they are written; spell each class one way")
    return classes
