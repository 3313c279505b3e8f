"""Decides what kind of source a path is, and fills a catalog from it."""

import os
import re
from itertools import islice
from pathlib import Path

from keras_resnet.data.sources import folders, ilsvrc, listing, records, tables
from keras_resnet.data.sources.catalog import Catalog
from keras_resnet.support.errors import UserError, some
from keras_resnet.support.files import PathLike

_TFDS_PREFIX = "tfds:"


def locate(source: PathLike) -> Path:
    """The source on this machine. A bare name that is no file may be one of tensorflow-datasets."""
    text = os.fspath(source)
    if "://" in text:
        raise UserError(f"the data must be a local folder or file; received {text!r}")
    path = Path(text).expanduser()
    if text and path.exists():
        return path.resolve()
    if text.startswith(_TFDS_PREFIX) or (isinstance(source, str) and re.fullmatch(r"[a-z]\w*(:[\d.*]+)?", text)):
        return records.tfds_folder(text.removeprefix(_TFDS_PREFIX))
    raise UserError(f"the data source {text!r} does not exist")


def read_source(catalog: Catalog, skip_training_records: bool = False) -> None:
    """Lists and labels the images. Training records are slow to list, so evaluation can leave them out."""
    listing.list_files(catalog)
    (image_count,) = catalog.db.execute("SELECT COUNT(*) FROM files WHERE is_image").fetchone()
    if shards := records.find_shards(catalog):
        if skip_training_records and len(shards) > 1:
            shards.pop("train", None)
        records.label_records(catalog, shards)
    elif not image_count:
        others = [name for name, _ in islice(catalog.other_files(), 3)]
        raise UserError(
            f"{catalog.source} holds no images" + (f", only files such as {some(others)}" if others else "")
        )
    elif ilsvrc.is_ilsvrc(catalog):
        ilsvrc.label_ilsvrc(catalog)
    else:
        _label_files(catalog)
    if not catalog.counts():
        raise UserError(
            f"the images in {catalog.source} have no labels; put them into one folder for each class, or add a "
            "UTF-8 table of file names and labels"
        )


def _label_files(catalog: Catalog) -> None:
    found = tables.find_tables(catalog)
    chosen = listing.root_of(catalog.source) != catalog.source
    if chosen and not found:
        raise UserError(f"{catalog.source} needs a column of labels and one that names images in its folder, in UTF-8")
    # Beside class folders, a table is taken only where its header says that it holds labels.
    if not chosen and not any(table.names_its_labels for table in found):
        by_folder = folders.class_folders(catalog)
        if not found or len({class_id for _, class_id in by_folder.values()}) > 1:
            folders.label_by_folders(catalog, by_folder)
            for name, _ in catalog.other_files():
                catalog.remarks.add("ignored", name)
            return
    tables.label_by_tables(catalog, found)
