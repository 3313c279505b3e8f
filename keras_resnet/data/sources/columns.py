"""Recognises the columns of a table by what they hold. Where two could be meant, it says so and does not choose."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from keras_resnet.data.sources import splits
from keras_resnet.data.sources.catalog import TAG_SEPARATOR, stem
from keras_resnet.data.sources.grids import Grid, Line
from keras_resnet.data.sources.matching import Matcher
from keras_resnet.data.sources.options import Column, SourceOptions, flag
from keras_resnet.images.decoding import has_image_suffix
from keras_resnet.support.errors import UserError, some

EMPTY = frozenset({"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"})
_SAMPLE_LINES = 200
_MAX_FILE_COLUMN = 100
# Titles are compared without case, spaces or underscores. Of two that hold the same classes, the earlier is taken.
_LABEL_TITLES = (
    "label labels tags tag classname class classes category categories categoryname labelname target species breed "
    "diagnosis dx classid labelid categoryid y"
).split()
_SPLIT_TITLES = ("split", "set", "subset", "dataset", "partition", "usage")
# The titles of 0/1 columns, and the splits that 1 and 0 mean in each.
_SPLIT_FLAGS = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("validation", "train")),
    **dict.fromkeys(("istrain", "istraining"), ("train", "test")),
    "istest": ("test", "train"),
}
_NEVER_LABELS = re.compile(
    r"|index|unnamed:\d+|photographer|author|credits?|licen[cs]e|copyright|url|link|source|caption|text|description|"
    r"comments?|notes?|width|height|(file)?size|date|time|timestamp|md5|sha\d*|hash|(label|score)\d+|score|confidence"
)
_FILE_TITLES = re.compile(r"file|image|img|photo|picture|path|name|id$")
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}


def key(title: str) -> str:
    return re.sub(r"[\s_-]", "", title).casefold()


@dataclass(frozen=True)
class Table:
    """Columns count from 0. Several `labels` are a 0/1 column for each class. `problem` says why there is none."""

    grid: Grid
    first_line: int
    titles: list[str]
    file: int
    labels: list[int] = field(default_factory=list)
    split: int | None = None
    group: int | None = None
    names_its_labels: bool = False  # whether its titles, or the user, say which column holds them
    by_numbers_alone: bool = False  # whether nothing but numbers like those of the files says that it names any
    problem: str | None = None

    @property
    def name(self) -> str:
        return self.grid.name

    def title(self, column: int) -> str:
        return repr(self.titles[column]) if self.titles[column : column + 1] > [""] else f"column {column + 1}"

    def lines(self) -> Iterator[Line]:
        """Those with data; a header that is repeated further down is none."""
        return ((n, cells) for n, cells in self.grid.lines() if n >= self.first_line and cells != self.titles)

    def label(self, cells: list[str]) -> str:
        if len(self.labels) == 1:
            return "" if (found := at(cells, self.labels[0])) in EMPTY else found
        return "".join(self.titles[i] + TAG_SEPARATOR for i in self.labels if _FLAGS.get(at(cells, i).lower()))

    def split_of(self, cells: list[str]) -> str | None:
        """None if the cell names no split, and empty if the table does not say."""
        if self.split is None:
            return self._split_by_name
        return _split_in(key(at(self.titles, self.split)), at(cells, self.split))

    @cached_property
    def _split_by_name(self) -> str:
        return splits.mentioned(self.name.rpartition("/")[2]) or splits.named(self.grid.sheet) or ""

    @property
    def gives_splits(self) -> bool:
        return self.split is not None or bool(self._split_by_name)

    def explained(self) -> str:
        roles = {
            "files": self.file,
            "labels": next(iter(self.labels), None),
            "splits": self.split,
            "groups": self.group,
        }
        places = {role: self.title(column) for role, column in roles.items() if column is not None}
        places |= {"labels": "a 0/1 column for each class"} if len(self.labels) > 1 else {}
        sheet = f", sheet {self.grid.sheet!r}" if self.grid.sheet else ""
        return f"Table {self.name}{sheet}: " + ", ".join(f"{role} in {place}" for role, place in places.items())


def at(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


@lru_cache(64)
def _split_in(title: str, cell: str) -> str | None:
    if title in _SPLIT_FLAGS and cell.lower() in _FLAGS:
        return _SPLIT_FLAGS[title][not _FLAGS[cell.lower()]]
    return splits.mentioned(cell)


class _Candidate(NamedTuple):
    """A column that names images."""

    grid: Grid
    sample: list[Line]
    column: int
    hits: list[str]  # its cells that name one

    @property
    def score(self) -> int:
        return len(set(self.hits)) * (4 if has_image_suffix(self.hits[0]) else 1)

    @property
    def start(self) -> int:
        return next(i for i, (_, cells) in enumerate(self.sample) if at(cells, self.column) == self.hits[0])


def recognise(grids: list[Grid], matcher: Matcher, classes: Collection[str]) -> Table | None:
    """The table among these ways to cut a file, if a column names images. `classes` are those of the folders."""
    options = matcher.catalog.options
    candidates = [found for grid in grids for found in _candidates(grid, matcher)]
    if not candidates:
        return None
    # A wrong separator can leave the file names whole too, but then nothing beside them.
    best = max(candidates, key=lambda found: (len(found.sample[found.start][1]) > 1, found.score))
    table = _with_titles(best)
    rivals = [found for found in candidates if found.grid is best.grid]
    if options.file_column is not None:
        wanted = _column(table, "file_column", options.file_column)
        if (named := next((found for found in rivals if found.column == wanted), None)) is None:
            return replace(table, problem=f"{table.title(wanted)} of {table.name} names no images")
        return _with_roles(_with_titles(named), options, classes)
    # Where files are numbered, row numbers and labels look like file names too.
    rivals = [r for r in rivals if not table.titles or _may_name_files(key(at(table.titles, r.column)))] or rivals
    plain = [found for found in rivals if _plainly_names_files(found, key(at(table.titles, found.column)))]
    rivals = plain or rivals
    best = max(rivals, key=lambda found: found.score)
    table = replace(_with_titles(best), by_numbers_alone=not plain)
    for other in rivals:
        if other.score > best.score / 2 and list(map(stem, other.hits)) != list(map(stem, best.hits)):
            both = " and ".join(table.title(column) for column in sorted((best.column, other.column)))
            return replace(
                table, problem=f"in {table.name}, {both} could both name the images; choose with --file-column"
            )
    return _with_roles(table, options, classes)


def _may_name_files(title: str) -> bool:
    return title not in _LABEL_TITLES and not re.fullmatch(r"|index|unnamed:\d+|row|width|height", title)


def _plainly_names_files(found: _Candidate, title: str) -> bool:
    return not title or bool(_FILE_TITLES.search(title)) or not all(map(str.isdecimal, found.hits))


def _candidates(grid: Grid, matcher: Matcher) -> Iterator[_Candidate]:
    try:
        sample = list(islice(grid.lines(), _SAMPLE_LINES))
    except UserError:  # not with this separator
        return
    for column in range(min(max((len(cells) for _, cells in sample), default=0), _MAX_FILE_COLUMN)):
        cells = [at(cells, column) for _, cells in sample[grid.titled :]]
        named = {cell for cell in set(cells) if cell and (matcher.matches(cell, grid.name) or _left_out(cell, matcher))}
        if named:
            yield _Candidate(grid, sample, column, [cell for cell in cells if cell in named])


def _left_out(cell: str, matcher: Matcher) -> bool:
    return has_image_suffix(cell) and bool(matcher.excluded(cell.replace("\\", "/")))


def _with_titles(found: _Candidate) -> Table:
    """Above the titles may be a heading, and below them rows whose images are missing."""
    grid, sample, column, _ = found
    if grid.titled:
        return Table(grid, 1, sample[0][1], column)
    above = [(number, cells) for number, cells in sample[: found.start] if len(cells) > column]
    missing = [number for number, cells in above if has_image_suffix(cells[column]) or cells[column].isdecimal()]
    filled = [(number, cells) for number, cells in above if sum(map(bool, cells)) > 1 and number not in missing]
    known = [(number, cells) for number, cells in above if set(map(key, cells)) & set(_LABEL_TITLES)]
    if not known and not filled:
        return Table(grid, min([sample[found.start][0], *missing]), [], column)
    number, titles = known[-1] if known else max(filled, key=lambda line: sum(map(bool, line[1])))
    if column and all(len(cells) == len(titles) + 1 for _, cells in sample[found.start :]):
        titles = ["", *titles]  # R writes no title above its row names
    return Table(grid, number + 1, titles, column)


def _column(table: Table, option: str, wanted: Column) -> int:
    """A title wins over a number."""
    for same in (lambda title: title == wanted, lambda title: isinstance(wanted, str) and key(title) == key(wanted)):
        if found := [i for i, title in enumerate(table.titles) if same(title)]:
            return found[0]
    width = len(table.titles) or len(next(table.lines())[1])
    if str(wanted).isdecimal() and 1 <= int(str(wanted)) <= width:
        return int(str(wanted)) - 1
    has = f"the titles {some(table.titles, 12)}" if table.titles else "no titles"
    raise MissingColumn(f"{flag(option)} is {wanted!r}, but {table.name} has {width} columns and {has}")


class MissingColumn(UserError):
    """A table lacks a column that the user named."""


def _with_roles(table: Table, options: SourceOptions, classes: Collection[str]) -> Table:
    values = _distinct_values(table)
    keys = {column: key(at(table.titles, column)) for column in values}
    split, group, label = (
        None if (wanted := getattr(options, name)) is None else _column(table, name, wanted)
        for name in ("split_column", "group_column", "label_column")
    )
    others = [column for column in values if column not in (table.file, split, group, label)]
    if split is None:
        found = [column for column in others if _holds_splits(keys[column], values[column])]
        if len(found) > 1:
            both = " and ".join(map(table.title, found))
            return replace(table, problem=f"in {table.name}, {both} could hold the splits; choose with --split-column")
        split = found[0] if found else None
    table = replace(table, split=split, group=group)
    if label is not None:  # a number fits any table that lies around, such as one of credits
        by_chance = keys.get(label) and _NEVER_LABELS.fullmatch(keys[label]) and str(options.label_column).isdecimal()
        return replace(table, labels=[label], names_its_labels=not by_chance)
    others = [column for column in others if column != split]
    return _with_labels(table, {column: values[column] for column in others}, classes, bool(options.multi_label))


def _distinct_values(table: Table) -> dict[int, set[str]]:
    """Of each column that has any. Those of a column that has very many are not all kept."""
    values: dict[int, set[str]] = {}
    for _, cells in table.lines():
        if at(cells, table.file):
            for column, cell in enumerate(cells[: len(table.titles) or None]):
                if cell not in EMPTY and len(found := values.setdefault(column, set())) < 20_000:
                    found.add(cell)
    return dict(sorted(values.items()))


def _holds_splits(title: str, values: set[str]) -> bool:
    """A column called "set" or "dataset" may hold other things; one called "split" must hold splits."""
    if title == "split" or (title in (*_SPLIT_TITLES, *_SPLIT_FLAGS) and all(_split_in(title, v) for v in values)):
        return True
    return {splits.WORDS.get(value.lower()) for value in values} <= {"train", "validation", "test"}


def _with_labels(table: Table, values: dict[int, set[str]], classes: Collection[str], tagged: bool) -> Table:
    keys = {column: key(at(table.titles, column)) for column in values}
    flags = [
        column for column in values if table.titles and {value.lower() for value in values[column]} <= _FLAGS.keys()
    ]
    others = [c for c in values if c in flags or not (table.titles and _NEVER_LABELS.fullmatch(keys[c]))]
    named = [column for title in _LABEL_TITLES for column in others if keys[column] == title]
    one_hot = len(flags) > 1 and all(sum(_FLAGS.get(at(c, i).lower(), 0) for i in flags) == 1 for _, c in table.lines())
    if named and keys[named[0]] in ("label", "labels") and not (one_hot and named[0] in flags):
        return replace(table, labels=named[:1], names_its_labels=True)
    if len(flags) > 1 and set(named) <= set(flags) and (one_hot or tagged or (flags == others and not named)):
        return replace(table, labels=flags, names_its_labels=True)
    if named and _say_the_same(table, named):
        return replace(table, labels=named[:1], names_its_labels=True)
    if len(of_folders := [column for column in others if values[column] <= set(classes)]) == 1 and not named:
        return replace(table, labels=of_folders, names_its_labels=True)
    if len(others) < 2:
        return replace(table, labels=others)
    choices = ", ".join(f"{table.title(c)} ({some(sorted(values[c]), 2)})" for c in (named or others)[:6])
    problem = f"the labels of {table.name} could be in {choices}; choose with --label-column"
    if len(flags) > 1 and not named:
        problem += ", or pass --multi-label for a tag in each 0/1 column"
    return replace(table, problem=problem, names_its_labels=bool(named))


def _say_the_same(table: Table, columns: list[int]) -> bool:
    """As a column of class numbers does beside one of class names."""
    rows = {tuple(at(cells, column) for column in columns) for _, cells in table.lines()}
    return all(len(set(column)) == len(rows) for column in zip(*rows, strict=True))
