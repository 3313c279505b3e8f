"""Opens a table, in any of its formats, as rows of text."""

import csv
import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from keras_resnet.data.blobs import Blob
from keras_resnet.data.sources.catalog import TAG_SEPARATOR, clean
from keras_resnet.support.errors import UserError, first_line

Line = tuple[int, list[str]]  # its number, and its cells
_SEPARATORS = ",;\t| "


@dataclass(frozen=True)
class Grid:
    """One way to cut a file into cells: by one separator, or one sheet. Empty lines are left out."""

    name: str  # of the file
    lines: Callable[[], Iterator[Line]]
    titled: bool = False  # whether the first line is known to hold the titles
    separator: str = ""
    sheet: str = ""


def text_of(data: bytes) -> str:
    """UTF-8, what a byte order mark says (Excel's "Unicode text"), or Windows-1252 (its "CSV")."""
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def cell(value: Any) -> str:
    """A list keeps its items apart, and ends in the separator so that one of one item is still a list."""
    if isinstance(value, str):
        return clean(value.strip())
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return TAG_SEPARATOR.join(map(cell, value)) + TAG_SEPARATOR
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value)) if float(value).is_integer() else str(value)
    if isinstance(value, os.PathLike):
        return clean(os.fsdecode(value))
    return "" if value is None or isinstance(value, bytes | dict) or str(value) in ("<NA>", "NaT") else str(value)


def _filled(rows: Iterable[tuple[int, Iterable[Any]]]) -> Iterator[Line]:
    return ((number, cells) for number, row in rows if any(cells := list(map(cell, row))))


def of_columns(name: str, columns: dict[Any, Sequence[Any]]) -> Grid:
    """Its rows are numbered from 1."""

    def lines() -> Iterator[Line]:
        yield 0, list(map(cell, columns))
        yield from _filled(enumerate(zip(*columns.values(), strict=True), 1))

    return Grid(name, lines, titled=True)


def _text(name: str, data: bytes) -> list[Grid]:
    text = text_of(data)

    def lines(separator: str) -> Iterator[Line]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        try:
            yield from _filled((reader.line_num, row) for row in reader)
        except csv.Error as error:
            raise UserError(f"{name}, line {reader.line_num}: {error}") from None

    used = [separator for separator in _SEPARATORS if separator in text[:100_000]] or [","]
    return [Grid(name, partial(lines, separator), separator=separator) for separator in used]


def _json_lines(name: str, data: bytes) -> list[Grid]:
    records = []
    for number, line in enumerate(text_of(data).split("\n"), 1):
        try:
            records.append(dict(json.loads(line)) if line.strip() else {})
        except (ValueError, TypeError, RecursionError):
            raise UserError(f"{name}, line {number} is not a JSON object") from None
    titles = dict.fromkeys(key for record in records for key in record)
    return [of_columns(name, {title: [record.get(title) for record in records] for title in titles})]


def _parquet(name: str, data: bytes) -> list[Grid]:
    import pyarrow
    import pyarrow.parquet

    try:
        columns = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read().to_pydict()
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{name} is not a whole Parquet file ({first_line(error)})") from None
    return [of_columns(name, {title: values for title, values in columns.items() if title != "__index_level_0__"})]


def _workbook(name: str, data: bytes) -> list[Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        opened = (book.get_sheet_by_name(title, load_merged_cells=False) for title in book.sheet_names)
        sheets = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in opened}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{name} is not a whole workbook ({first_line(error)})") from None

    def lines(title: str) -> Iterator[Line]:
        return _filled(enumerate(sheets[title], 1))

    return [Grid(name, partial(lines, title), sheet=title) for title in sheets]


# A new format of table is one more function, and its line here.
_READERS: dict[str, Callable[[str, bytes], list[Grid]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab"), _text),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    ".parquet": _parquet,
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _workbook),
}


def is_table(name: str) -> bool:
    return name.lower().endswith(tuple(_READERS))


def read_grids(name: str, blob: Blob) -> list[Grid]:
    return _READERS[name[name.rfind(".") :].lower()](name, blob.read())
