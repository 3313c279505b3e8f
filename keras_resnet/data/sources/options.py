"""What a user can say about a source, to settle how it is read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from keras_resnet.support.errors import UserError, check_choice

Column = str | int | None  # a title, or a number from 1
COLUMN_OPTIONS = ("file_column", "label_column", "split_column", "group_column")


@dataclass(frozen=True)
class SourceOptions:
    """The keywords that every function with a source takes.

    Args:
        file_column, label_column, split_column: of a table, by title or by number from 1.
        group_column: images with the same value, such as a patient, stay on one side of a split.
        exclude: patterns such as "*.png" or "masks", for the files and folders to pass over.
        multi_label: whether an image has any number of tags. By default the labels tell, or reading stops.
    """

    file_column: Column = None
    label_column: Column = None
    split_column: Column = None
    group_column: Column = None
    exclude: Sequence[str] = ()
    multi_label: bool | None = None

    def __post_init__(self) -> None:
        patterns = [self.exclude] if isinstance(self.exclude, str) else self.exclude or ()
        object.__setattr__(self, "exclude", tuple(map(str, patterns)))
        check_choice("multi_label", self.multi_label, (None, True, False))
        for name in COLUMN_OPTIONS:
            if not isinstance(value := getattr(self, name), str | int | None) or isinstance(value, bool):
                raise UserError(f"{name} must be a column's title or its number; received {value!r}")

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> "SourceOptions":
        for name in keywords:
            check_choice("an option of the source", name, NAMES)
        return cls(**keywords)

    @property
    def names_a_column(self) -> bool:
        return any(getattr(self, name) is not None for name in COLUMN_OPTIONS)


NAMES = tuple(field.name for field in fields(SourceOptions))


def taken_from(keywords: dict[str, Any]) -> tuple[SourceOptions, dict[str, Any]]:
    """The source's options among these keywords, and the others."""
    own = {name: value for name, value in keywords.items() if name in NAMES}
    return SourceOptions(**own), {name: value for name, value in keywords.items() if name not in NAMES}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
