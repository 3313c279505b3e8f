"""Sources that a program holds: `(images, labels)`, and DataFrames. No DataFrame library is imported."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_resnet.data.blobs import Blob
from keras_resnet.data.sources import grids
from keras_resnet.data.sources.catalog import TAG_SEPARATOR, Catalog, File, Row
from keras_resnet.images import memory
from keras_resnet.support.errors import UserError


def is_frame(source: object) -> bool:
    return hasattr(source, "columns") and hasattr(source, "__getitem__")


def _listed(values: Any) -> Sequence[Any]:
    if hasattr(values, "to_list"):  # a column, whose own index need not count from 0
        return list(values.to_list())
    if isinstance(values, str | bytes) or not (hasattr(values, "__len__") and hasattr(values, "__iter__")):
        raise UserError(f"(images, labels) must be two lists or arrays; one is {type(values).__name__}")
    return np.asarray(values) if hasattr(values, "__array__") else list(values)  # type: ignore[return-value]


def _spooled(catalog: Catalog, images: Sequence[Any]) -> Iterator[tuple[str, Blob]]:
    """A name and a place for each image, so that all later steps treat it as a file."""
    white = memory.white_of(filter(memory.is_array, images))
    with (catalog.scratch / "images").open("ab") as spool:
        for i, image in enumerate(images):
            name = f"image {i:0{len(str(len(images)))}}"
            if isinstance(image, str | os.PathLike):
                if not os.path.isfile(image):  # noqa: PTH113 - Path raises for a name that is too long
                    raise UserError(f"the image {os.fspath(image)[:300]!r} does not exist")
                yield grids.cell(image), Blob.of_file(os.path.abspath(image))  # noqa: PTH100
            elif isinstance(image, memory.ENCODED):
                yield name, Blob.appended(spool, bytes(image))
            elif memory.is_array(image):
                yield name, Blob.appended(spool, memory.lossless(memory.upright(memory.from_array(image, white), True)))
            elif memory.is_one_image(image):
                yield name, Blob.appended(spool, memory.lossless(memory.upright(image, True)))
            else:
                raise UserError(f"an image must be a path, bytes, a PIL image or an array; {name} is {image!r:.60}")


def label_pair(catalog: Catalog, pair: Sequence[Any]) -> None:
    """Labels are names or numbers, a list of them for each image, or a 0/1 matrix."""
    if len(pair) != 2:
        raise UserError(f"a source in memory must be (images, labels) or a DataFrame; received {len(pair)} items")
    titles = list(map(grids.cell, pair[1].columns)) if is_frame(pair[1]) else None
    images, given = _listed(pair[0]), _listed(pair[1])
    if len(images) != len(given) or not len(images):
        raise UserError(f"there are {len(images):,} images and {len(given):,} labels")
    labels = _labels(catalog, given, titles)
    found = _spooled(catalog, images)
    catalog.add_rows(Row(name, "train", label, "", blob) for (name, blob), label in zip(found, labels, strict=True))


def _labels(catalog: Catalog, given: Sequence[Any], titles: list[str] | None) -> list[str]:
    widths = {len(label) if isinstance(label, list | tuple | np.ndarray) else None for label in given}
    matrix = np.asarray(given) if len(widths) == 1 and None not in widths else None
    if matrix is not None and matrix.ndim == 2 and matrix.shape[1] == 1:  # as Keras's datasets have them
        given = matrix[:, 0]  # type: ignore[assignment]
    elif matrix is not None and matrix.dtype.kind in "buif" and (isinstance(given, np.ndarray) or matrix.max() <= 1):
        if matrix.ndim != 2 or not np.isin(matrix, (0, 1)).all():
            raise UserError("a matrix of labels must be [images, classes], and hold 0 and 1 alone")
        catalog.declared_classes = names = tuple(titles or map(str, range(matrix.shape[1])))
        return ["".join(names[i] + TAG_SEPARATOR for i in np.flatnonzero(row)) for row in matrix]
    labels = list(map(grids.cell, given))
    numbers = {tag for label in labels for tag in label.split(TAG_SEPARATOR) if tag}
    if not any(isinstance(label, str) for label in given) and all(tag.lstrip("-").isdecimal() for tag in numbers):
        catalog.declared_classes = tuple(sorted(numbers, key=int))  # so that output 2 is class 2, and not class 10
    return labels


def frame_grid(catalog: Catalog, frame: Any) -> grids.Grid:
    """The frame as a table. The images in a column of them become files of the catalog, and the cells their names."""
    columns = {title: _listed(frame[title]) for title in frame.columns}
    for title, values in columns.items():
        if len(values) and memory.is_one_image(values[0]):
            found = list(_spooled(catalog, values))
            catalog.add_files(File(name, blob, True) for name, blob in found)
            columns[title] = [name for name, _ in found]
            break
    return grids.of_columns("the DataFrame", columns)
