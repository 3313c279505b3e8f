"""Decides what kind of source something is, and fills a catalog from it. A new kind of source starts here."""

import os
import re
from itertools import islice
from pathlib import Path
from typing import Any

from keras_resnet.data import buckets
from keras_resnet.data.blobs import Blob
from keras_resnet.data.buckets import Url
from keras_resnet.data.sources import grids, ilsvrc, in_memory, labels, listing, masks, records, tables
from keras_resnet.data.sources.catalog import Catalog
from keras_resnet.data.sources.columns import Table, key, recognise
from keras_resnet.data.sources.folders import FolderReading, read_folders
from keras_resnet.data.sources.labels import Labelling
from keras_resnet.data.sources.matching import Matcher, file_at
from keras_resnet.data.sources.options import SourceOptions
from keras_resnet.images.decoding import has_image_suffix
from keras_resnet.support.errors import UserError, some

_TFDS_PREFIX = "tfds:"


def locate(source: Any) -> Any:
    """A source as its absolute path or its `Url`, and one in memory as it is. A bare name may be one of TFDS."""
    if in_memory.is_frame(source) or isinstance(source, tuple | list):
        return source
    if not isinstance(source, str | os.PathLike):
        raise UserError(f"the data must be a path, (images, labels) or a DataFrame; received {type(source).__name__}")
    text = os.fspath(source)
    if "://" in text:
        return _in_a_bucket(Url.parse(text))
    path = Path(text).expanduser()
    if text and path.exists():
        return path.resolve()
    if text.startswith(_TFDS_PREFIX) or (isinstance(source, str) and re.fullmatch(r"[a-z]\w*(:[\d.*]+)?", text)):
        return records.tfds_folder(text.removeprefix(_TFDS_PREFIX))
    raise UserError(f"the data source {text!r} does not exist")


def _in_a_bucket(url: Url) -> Url:
    if _is_table(url):
        raise UserError(f"of a table in a bucket, give the folder that holds it and its images; received {str(url)!r}")
    if not url.is_dir() and not url.is_file():
        raise UserError(f"the data source {str(url)!r} does not exist")
    return url


def is_stored(source: Any) -> bool:
    return isinstance(source, Path | Url)


def title_of(source: Any) -> str:
    return str(source) if is_stored(source) else "the DataFrame" if in_memory.is_frame(source) else "the data"


def _is_table(source: Path | Url) -> bool:
    return grids.is_table(source.name) and source.is_file()


def fingerprint(source: Any, options: SourceOptions) -> int | None:
    """Changes whenever the source does. None where only reading it can tell."""
    return listing.fingerprint(source, options.exclude) if is_stored(source) and not _is_table(source) else None


def read_source(catalog: Catalog, source: Any, skip_training_records: bool = False) -> Labelling:
    """Lists and labels the images. Training records are slow to list, so evaluation can leave them out."""
    used: list[Table] = []
    if in_memory.is_frame(source):
        grid = in_memory.frame_grid(catalog, source)
        used = _read_table([grid], Matcher(catalog, Path.cwd(), listed=False))
    elif not is_stored(source):
        in_memory.label_pair(catalog, source)
    elif _is_table(source):
        used = _read_named_table(catalog, source)
    else:
        used = _read_files(catalog, source, skip_training_records)
    if catalog.options.names_a_column and not used:
        raise UserError(f"a column was named, but {catalog.title} has no table that names its images")
    titled_tags = any(key(table.titles[table.labels[0]]) == "tags" for table in used if table.titles and table.labels)
    labelling = labels.understand(catalog, any(table.labels for table in used), titled_tags)
    catalog.close()
    if not labelling.tags:
        raise UserError(
            f"the images in {catalog.title} have no labels; put them into one folder for each class, or add a "
            "table of file names and labels" + "".join(f" ({line})" for line in catalog.remarks.examples["tables"][:3])
        )
    return labelling


def _read_table(ways: list[grids.Grid], matcher: Matcher) -> list[Table]:
    """A table that the user names wins over all that lies around it."""
    table, catalog = recognise(ways, matcher, ()), matcher.catalog
    if table is None:
        if all(len(list(islice(grid.lines(), 2))) < 2 for grid in ways):
            raise UserError(f"{catalog.title} has no rows below its header")
        raise UserError(f"no column of {catalog.title} names images that are in {matcher.root} or have a whole path")
    if not table.labels and not table.problem:
        raise UserError(f"{catalog.title} has no column of labels; name it with --label-column")
    tables.label_by_tables(matcher, [table])
    return [table]


def _read_named_table(catalog: Catalog, path: Path) -> list[Table]:
    """Its folder is listed only if the images are in it, since it may be a whole home folder."""
    ways = grids.read_grids(path.name, Blob.of_file(path))
    cells = {cell for grid in ways for line in _first_lines(grid) for cell in line[:20] if cell}
    for root in (path.parent, path.parent.parent, Path.cwd()):
        if found := [file for cell in cells if (file := file_at(cell, root))]:
            if not all(file.is_relative_to(path.parent) for file in found) or any(map(os.path.isabs, cells)):
                return _read_table(ways, Matcher(catalog, root, listed=False))
            break
    listing.list_files(catalog, path.parent)
    if not any(map(has_image_suffix, cells)):  # otherwise the table tells photos from masks itself
        catalog.pass_over(masks.find_masks(catalog), "masks")
    return _read_table(ways, Matcher(catalog, path.parent))


def _first_lines(grid: grids.Grid) -> list[list[str]]:
    try:
        return [cells for _, cells in islice(grid.lines(), 20)]
    except UserError:  # not with this separator
        return []


def _read_files(catalog: Catalog, source: Path | Url, skip_training_records: bool) -> list[Table]:
    """A folder or an archive. Tables come first, then records or ImageNet's download, then class folders."""
    listing.list_files(catalog, source)
    catalog.is_far = isinstance(source, Url)
    if ilsvrc.is_ilsvrc(catalog):
        ilsvrc.label_ilsvrc(catalog)
        return []
    catalog.pass_over(masks.find_masks(catalog), "masks")
    folders, shards = read_folders(catalog.image_folders()), records.find_shards(catalog)
    matcher = Matcher(catalog, source if isinstance(source, Path) and source.is_dir() else None)
    has_images = bool(catalog.image_folders())
    found = tables.choose_tables(matcher, folders) if has_images or not shards else []
    if found:
        tables.label_by_tables(matcher, found, folders)
        if not folders.doubt and _label_the_same_way(catalog, folders):
            _read_folders(catalog, folders)
    elif shards and len(folders.classes) > 1:
        raise UserError(
            f"the images of {source} could be those in the class folders ({some(sorted(folders.classes), 3)}) or those "
            f"in the records ({next(iter(shards.values()))[0].name}); leave one of them out with --exclude"
        )
    elif shards:
        if skip_training_records and len(shards) > 1:
            shards.pop("train", None)
        catalog.is_far = buckets.is_far(source)
        records.label_records(catalog, shards)
        catalog.stays_in_place = source.is_dir()
        return []
    elif not has_images:
        others = [file.name for file in catalog.other_files()[:3]]
        raise UserError(f"{source} holds no images" + (f", only files such as {some(others)}" if others else ""))
    else:
        _read_folders(catalog, folders)
    for file in catalog.other_files():
        if not grids.is_table(file.name):
            catalog.remarks.add("ignored", file.name)
    return found


def _label_the_same_way(catalog: Catalog, folders: FolderReading) -> bool:
    """Whether the tables' labels are the folders' classes, so that the folders can label what the tables leave."""
    return len(folders.classes) > 1 and catalog.labels().keys() - {""} <= folders.classes


def _read_folders(catalog: Catalog, folders: FolderReading) -> None:
    if folders.doubt:
        raise UserError(f"in {catalog.title}, {folders.doubt}")
    catalog.label_folders(folders.labels)
    catalog.reading += folders.lines
