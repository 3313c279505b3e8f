"""Labels images by a table of file names and labels. The columns are recognised by what they hold."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from keras_resnet.data.sources.catalog import Blob, Catalog, clean, stem
from keras_resnet.data.sources.folders import split_named
from keras_resnet.data.sources.listing import TABLE_SUFFIXES
from keras_resnet.images import decoding as images
from keras_resnet.support.errors import UserError, some

Rows = list[tuple[int, list[str]]]  # with their line numbers

_SEPARATORS = ",;\t| "
_SAMPLE_ROWS = 200
_MAX_TABLES = 20  # more are notes on single images, such as a detector's boxes
# In order of preference, without case, spaces or underscores.
_LABEL_HEADERS = (
    "label labels classname class category categoryname labelname target species breed diagnosis dx classid "
    "labelid categoryid y"
).split()
_FILE_HEADER = re.compile(r"(image|img|photo|picture|file)?(file)?(id|name|path)?s?")
_SPLIT_HEADERS = ("split", "set", "subset", "dataset", "partition", "usage", "isvalid")
_EMPTY = frozenset({"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"})


@dataclass(frozen=True)
class Table:
    name: str
    blob: Blob
    separator: str
    first_line: int
    file_column: int
    label_column: int | None
    split_column: int | None
    header: list[str]

    @property
    def names_its_labels(self) -> bool:
        return bool(self.header) and self.label_column is not None and self.header[self.label_column] in _LABEL_HEADERS


def _rows(name: str, blob: Blob, separator: str, errors: str = "strict") -> Iterator[tuple[int, list[str]]]:
    text = io.TextIOWrapper(io.BytesIO(blob.read()), "utf-8-sig", errors, newline="")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [clean(cell.strip()) for cell in row]):
                yield reader.line_num, cells
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except csv.Error as error:
        if errors == "strict":
            raise UserError(f"{name}, line {reader.line_num}: {error}") from None


def _matches(catalog: Catalog, cell: str, table_name: str) -> list[str]:
    """The images that a cell can mean: those whose path shares the longest ending with it."""
    wanted = [part for part in cell.replace("\\", "/").split("/") if part not in ("", ".")]
    if not wanted:
        return []
    query = "SELECT name FROM files WHERE is_image AND stem = ?"
    found = [name for (name,) in catalog.db.execute(query, (stem(wanted[-1]),))]
    table_folder, _, table_file = table_name.rpartition("/")

    def closeness(name: str) -> tuple[int, ...]:
        parts = name.split("/")
        pairs = zip(reversed(parts[:-1]), reversed(wanted[:-1]), strict=False)
        same = [a.casefold() == b.casefold() for a, b in pairs]
        in_split = split_named(table_file) is not None and split_named(table_file) in map(split_named, parts[:-1])
        whole = name in ("/".join(wanted), "/".join([table_folder, *wanted]))
        return all(same), sum(same), parts[-1] == wanted[-1], in_split, name.startswith(table_folder), whole

    best = max(map(closeness, found), default=(True,))
    # "cats/1.jpg" must not be taken for "dogs/1.jpg" when it is missing, but "C:\photos\1.jpg" may have moved.
    if not best[0] and len(wanted) > 1 and _is_folder(catalog, wanted[-2]) and not best[1]:
        return []
    return [name for name in found if closeness(name) == best]


def _is_folder(catalog: Catalog, name: str) -> bool:
    return bool(catalog.db.execute("SELECT 1 FROM folder_names WHERE name = ?", (name,)).fetchone())


class _FileColumn(NamedTuple):
    score: int
    separator: str
    column: int
    rows: Rows  # the sample
    hits: list[str]  # its cells that name an image


def _file_column(catalog: Catalog, name: str, blob: Blob) -> _FileColumn | None:
    found = []
    for separator in _SEPARATORS:
        rows = list(islice(_rows(name, blob, separator, "replace"), _SAMPLE_ROWS))
        widths = [len(cells) for _, cells in rows]
        for column in range(min(max(widths), 100) if max(widths, default=0) > 1 else 0):
            cells = [cells[column] for _, cells in rows if len(cells) > column]
            if hits := [cell for cell in cells if _matches(catalog, cell, name)]:
                # Where files are numbered, row numbers and labels look like file names too; the title then decides.
                titled = any(_FILE_HEADER.fullmatch(_key(cell)) for cell in cells[:10] if cell)
                weight = 4 if images.has_image_suffix(hits[0]) else 2 if titled else 1
                found.append(_FileColumn(weight * len(set(hits)), separator, column, rows, hits))
    if not found:
        return None
    best = max(found, key=lambda candidate: candidate.score)
    for other in found:
        alike = other.separator == best.separator and other.score > 0.9 * best.score
        if alike and list(map(stem, other.hits)) != list(map(stem, best.hits)):
            raise UserError(
                f"in {name}, columns {best.column + 1} and {other.column + 1} could both name the images; keep one"
            )
    return best


def _header(rows: Rows, start: int, column: int) -> tuple[int, list[str]]:
    """The first line of data, and the titles above it, if any. `rows[start]` is the first that names an image."""
    above = [(line, list(map(_key, cells))) for line, cells in rows[:start] if len(cells) > column]
    missing = [line for line, keys in above if images.has_image_suffix(keys[column])]
    titled = [(line, keys) for line, keys in above if set(keys) & set(_LABEL_HEADERS)]
    titled = titled or [(line, keys) for line, keys in above if sum(map(bool, keys)) > 1 and line not in missing]
    if not titled:
        return min([rows[start][0], *missing]), []
    line, header = titled[-1]
    if column and all(len(cells) == len(header) + 1 for _, cells in rows[start:]):
        header.insert(0, "")  # R writes no title above its row names
    return line + 1, header


def _recognise(catalog: Catalog, name: str, blob: Blob) -> Table | None:
    """The table in this file, if one of its columns names images and another could hold labels."""
    if (found := _file_column(catalog, name, blob)) is None:
        return None
    _, separator, column, rows, hits = found
    start = next(i for i, (_, cells) in enumerate(rows) if cells[column : column + 1] == hits[:1])
    first_line, header = _header(rows, start, column)
    data = [cells for _, cells in rows[start:]]
    others = sorted({i for cells in data for i, cell in enumerate(cells) if cell} - {column})
    split_column, named = None, []
    if header:
        others = [i for i in others if i < len(header) and header[i] not in ("", "index", "unnamed:0")]
        split_column = next((i for i in others if _holds_splits(header[i], data, i)), None)
        others = [i for i in others if i != split_column]
        named = [i for title in _LABEL_HEADERS for i in others if header[i] == title]
    if not others:
        return None
    label_column = named[0] if named else others[0] if len(others) == 1 else None
    return Table(name, blob, separator, first_line, column, label_column, split_column, header)


def _key(title: str) -> str:
    return re.sub(r"[\s_-]", "", title).casefold()


def _split_in(cells: list[str], column: int) -> str | None:
    cell = cells[column].lower() if column < len(cells) else ""
    return {"true": "validation", "false": "train"}.get(cell) or split_named(cell)


def _holds_splits(title: str, rows: list[list[str]], column: int) -> bool:
    """A column called "set" or "dataset" may hold other things; one called "split" must hold splits."""
    return title == "split" or (title in _SPLIT_HEADERS and any(_split_in(cells, column) for cells in rows))


def find_tables(catalog: Catalog) -> list[Table]:
    files = [
        (name, blob)
        for name, blob in catalog.other_files()
        if name.lower().endswith(TABLE_SUFFIXES) and not re.search("submission|readme|licen[cs]e", name.lower())
    ]
    if catalog.source.is_file() and catalog.source.suffix.lower() in TABLE_SUFFIXES:
        files = [(catalog.source.name, Blob(os.fsencode(catalog.source), 0, catalog.source.stat().st_size))]
    elif len(files) > _MAX_TABLES:
        files = [file for file in files if not file[0].lower().endswith(".txt")][:_MAX_TABLES]
    if files:
        catalog.db.execute("CREATE INDEX by_stem ON files (stem)")
        catalog.db.create_function("last_part", 1, lambda folder: folder.rpartition("/")[2])
        catalog.db.execute("CREATE TABLE folder_names (name TEXT PRIMARY KEY)")
        catalog.db.execute("INSERT OR IGNORE INTO folder_names SELECT last_part(folder) FROM files WHERE is_image")
    return [table for name, blob in files if (table := _recognise(catalog, name, blob))]


def label_by_tables(catalog: Catalog, tables: list[Table]) -> None:
    usable = [table for table in tables if table.names_its_labels] or tables
    catalog.db.execute("CREATE TABLE labelled (name TEXT PRIMARY KEY, class TEXT, split TEXT, place TEXT)")
    for table in usable:
        if table.label_column is None:
            raise UserError(f"{table.name} has several columns that could hold the labels; call one of them 'label'")
        for line, cells in _rows(table.name, table.blob, table.separator):
            if line >= table.first_line and [_key(cell) for cell in cells] != table.header:
                _label_row(catalog, table, f"{table.name}, line {line}", cells)
    catalog.db.execute(
        "INSERT INTO images SELECT name, split, class, path, offset, size FROM labelled JOIN files USING (name)"
    )
    for (name,) in catalog.db.execute("SELECT name FROM files WHERE is_image EXCEPT SELECT name FROM labelled"):
        catalog.remarks.add("unlabelled", name)
    spellings = Counter(re.sub(r"\.0+$", "", class_id.casefold()) for class_id in catalog.class_ids())
    if alike := [c for c in catalog.class_ids() if spellings[re.sub(r"\.0+$", "", c.casefold())] > 1]:
        raise UserError(f"the labels {some(alike)} differ only in how they are written; spell each class one way")


def _label_row(catalog: Catalog, table: Table, place: str, cells: list[str]) -> None:
    assert table.label_column is not None
    if table.header and any(cells[len(table.header) :]):
        raise UserError(f"{place} has more cells than the header; put quotes round text that holds {table.separator!r}")
    cells = cells + [""] * (max(table.file_column, table.label_column) + 1 - len(cells))
    file, label = cells[table.file_column], cells[table.label_column]
    found = _matches(catalog, file, table.name)
    if len(found) > 1:
        raise UserError(f"{place}: {file!r} could be {some(found)}; give its folder too")
    if not found:
        if file and label:  # otherwise a note or a total below the table
            catalog.remarks.add("unreadable", f"{file}: no such image ({place})")
        return
    if label in _EMPTY:
        return
    name = found[0]
    if table.split_column is None:
        places = [table.name.rpartition("/")[2], *reversed(name.split("/")[:-1])]
        split = next(filter(None, (split_named(part) for part in places if part != label)), "train")
    elif not (split := _split_in(cells, table.split_column) or ""):
        raise UserError(f"{place}: the split must be train, validation or test")
    earlier = catalog.db.execute("SELECT class, split, place FROM labelled WHERE name = ?", (name,)).fetchone()
    if earlier and earlier[0] != label:
        raise UserError(f"{name} is {earlier[0]!r} in {earlier[2]} and {label!r} in {place}; keep one label")
    if earlier and earlier[1] != split:  # a table of everything may lie beside one for each split
        if split != "train":
            catalog.db.execute("UPDATE labelled SET split = ? WHERE name = ?", (split, name))
    elif not earlier:
        catalog.db.execute("INSERT INTO labelled VALUES (?, ?, ?, ?)", (name, label, split, place))
