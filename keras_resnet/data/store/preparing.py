"""Turns a catalog into a prepared dataset: checks every image, holds out a validation split, writes shards."""

import hashlib
import json
import math
import os
from contextlib import ExitStack
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.data.dataset import DESCRIPTION, INDEX_ROW
from keras_resnet.data.sources.catalog import SPLITS, Blob, Catalog, image_key
from keras_resnet.data.store import checking as storing
from keras_resnet.support import files, protobuf
from keras_resnet.support.console import progress
from keras_resnet.support.errors import UserError, some
from keras_resnet.support.parallel import chunks, ordered_map

SHARD_BYTES = 128 << 20
MAX_UNREADABLE = 0.2
MAX_HELD_OUT = 50_000
_MANY = 3000  # images, from which worker processes repay their start


def write_dataset(catalog: Catalog, out: Path, side: int | None, validation_fraction: float, seed: int) -> None:
    """Writes into the new folder `out`. With `side=None` it holds an index only, and the records stay in place."""
    class_ids = _class_ids(catalog)
    catalog.db.execute(
        "CREATE TABLE checked (id INTEGER PRIMARY KEY, digest BLOB, rank BLOB, height INT, width INT, plain INT, "
        "reduced INT, stored_path BLOB, stored_offset INT, stored_size INT)"
    )
    _check_images(catalog, "1", side, seed)
    _refuse_if_mostly_unreadable(catalog)
    catalog.db.execute("DELETE FROM images WHERE rowid NOT IN (SELECT id FROM checked)")
    catalog.db.execute("CREATE VIEW usable AS SELECT * FROM checked JOIN images ON images.rowid = id")
    catalog.db.execute("CREATE INDEX by_digest ON checked (digest)")
    held_out = []
    if "validation" not in catalog.counts() and validation_fraction:
        held_out = _hold_out(catalog, validation_fraction)
        if side:  # they were stored for training, which needs less detail
            _check_images(
                catalog, "split = 'validation' AND rowid IN (SELECT id FROM checked WHERE reduced)", side, seed
            )
    _note_copies(catalog)

    out.mkdir()
    content = hashlib.sha256(json.dumps(class_ids).encode())
    splits = {split: _write_split(catalog, out, split, class_ids, side is None, content) for split in catalog.counts()}
    (reduced,) = catalog.db.execute("SELECT MAX(reduced) FROM checked").fetchone()
    description = {
        "class_ids": class_ids,
        "splits": splits,
        "side": side if reduced else None,
        "digest": content.hexdigest(),
        "held_out": held_out,
        "remarks": catalog.remarks.as_json(),
    }
    (out / DESCRIPTION).write_text(files.dump_json("dataset", description))


def _class_ids(catalog: Catalog) -> tuple[str, ...]:
    if catalog.declared_classes:
        return catalog.declared_classes
    trained = catalog.class_ids("train") or catalog.class_ids()
    for split in SPLITS[1:]:
        if unknown := sorted(set(catalog.class_ids(split)) - set(trained)):
            raise UserError(f"the {split} split has classes that the training split lacks: {some(unknown)}")
    return trained


def _check_images(catalog: Catalog, where: str, side: int | None, seed: int) -> None:
    db = catalog.db
    db.execute("DROP TABLE IF EXISTS todo")
    db.execute(f"CREATE TABLE todo AS SELECT rowid AS id, split, path, offset, size FROM images WHERE {where}")
    count, total_bytes = db.execute("SELECT COUNT(*), TOTAL(size) FROM todo").fetchone()
    # Evaluation must see what `predict` would, at the paper's largest test scale too.
    sides = {split: side if split == "train" else 2 * side for split in SPLITS} if side else None
    work = partial(storing.check_rows, sides=sides, decode_side=2 * side if side else 64)
    per_task = int(np.clip(500_000 * count / (total_bytes + 1), 1, 256))
    spool_path = catalog.scratch / "copies"
    with progress("Preparing", count) as bar, spool_path.open("ab") as spool:
        for results in ordered_map(work, chunks(db.execute("SELECT * FROM todo"), per_task), count > _MANY):
            for row, result in results:
                name, *place = db.execute(
                    "SELECT name, path, offset, size FROM images WHERE rowid = ?", (row,)
                ).fetchone()
                if isinstance(result, str):
                    catalog.remarks.add("unreadable", f"{name}: {result}")
                    continue
                if result.copy is not None:
                    place = [os.fsencode(spool_path), spool.tell(), spool.write(result.copy)]
                rank = hashlib.sha256(b"%d/%s" % (seed, result.digest)).digest()[:12]
                values = (row, result.digest, rank, result.height, result.width, result.plain, result.reduced, *place)
                db.execute("INSERT OR REPLACE INTO checked VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
            bar.update(len(results))


def _refuse_if_mostly_unreadable(catalog: Catalog) -> None:
    (good,) = catalog.db.execute("SELECT COUNT(*) FROM checked").fetchone()
    refuse_unreadable(
        catalog.remarks.counts["unreadable"], good, sorted(catalog.remarks.examples["unreadable"]), catalog.source
    )
    query = (
        "SELECT split, class FROM images LEFT JOIN checked ON images.rowid = id WHERE split = 'train' "
        "GROUP BY class HAVING COUNT(id) = 0"
    )
    if lost := [class_id for _, class_id in catalog.db.execute(query)]:
        raise UserError(f"no training image of the class {some(lost)} is readable")


def refuse_unreadable(bad: int, good: int, examples: list[str], source: object) -> None:
    if bad > max(1, MAX_UNREADABLE * (good + bad)) or (bad and not good):
        raise UserError(f"{bad:,} of the {good + bad:,} images in {source} are unreadable: {some(examples, 3)}")


def _hold_out(catalog: Catalog, fraction: float) -> list[str]:
    """Moves a share of each class to validation. All copies of a picture move together."""
    db = catalog.db
    db.execute(
        "CREATE TABLE pictures AS SELECT MIN(class) AS class, rank, digest FROM usable WHERE split = 'train' "
        "GROUP BY digest HAVING COUNT(DISTINCT class) = 1"
    )
    sizes = dict(db.execute("SELECT class, COUNT(*) FROM pictures GROUP BY 1"))
    fraction = min(fraction, MAX_HELD_OUT / max(sum(sizes.values()), 1))
    db.execute("CREATE TABLE held (digest BLOB PRIMARY KEY)")
    for class_id, rows in groupby(
        db.execute("SELECT class, digest FROM pictures ORDER BY 1, rank"), lambda row: row[0]
    ):
        share = min(max(round(sizes[class_id] * fraction), 1), sizes[class_id] - 1)
        db.executemany("INSERT INTO held VALUES (?)", (row[1:] for row in islice(rows, share)))
    db.execute(
        "UPDATE images SET split = 'validation' WHERE split = 'train' "
        "AND rowid IN (SELECT id FROM checked JOIN held USING (digest))"
    )
    return sorted(
        image_key(*row) for row in db.execute("SELECT name, class, size FROM images WHERE split = 'validation'")
    )


def _note_copies(catalog: Catalog) -> None:
    query = (
        "SELECT digest, name, split, class FROM usable WHERE digest IN "
        "(SELECT digest FROM checked GROUP BY 1 HAVING COUNT(*) > 1) ORDER BY 1, 2"
    )
    for _, rows in groupby(catalog.db.execute(query), lambda row: row[0]):
        _, names, splits, classes = zip(*rows, strict=True)
        leaked = "train" in splits and len(set(splits)) > 1
        kinds = {"duplicates": True, "leaked": leaked, "conflicting": len(set(classes)) > 1}
        for kind in filter(kinds.get, kinds):
            catalog.remarks.add(kind, " = ".join(names[:5]))


def _write_split(
    catalog: Catalog, out: Path, split: str, class_ids: tuple[str, ...], in_place: bool, content: Any
) -> dict[str, Any]:
    labels = {class_id: i for i, class_id in enumerate(class_ids)}
    count, size = catalog.db.execute(
        "SELECT COUNT(*), TOTAL(stored_size) FROM usable WHERE split = ?", (split,)
    ).fetchone()
    shard_count = min(math.ceil(size / SHARD_BYTES), count)
    query = (
        "SELECT name, class, digest, height, width, plain, stored_path, stored_offset, stored_size FROM usable "
        "WHERE split = ? ORDER BY rank, class, name"
    )
    shards: dict[str, int] = {}
    with ExitStack() as stack, ExitStack() as current:
        index = stack.enter_context((out / f"{split}.index").open("wb"))
        names = stack.enter_context((out / f"{split}.names").open("w", encoding="ascii", newline=""))
        bar = stack.enter_context(progress(f"Writing {split}", count))
        for i, (name, class_id, digest, height, width, plain, *place) in enumerate(catalog.db.execute(query, (split,))):
            blob = Blob(*place)
            if in_place:
                shard, offset = os.fsdecode(blob.path), blob.offset
            else:
                shard = f"{split}-{i * shard_count // count:05}-of-{shard_count:05}.tfrecord"
                if shard not in shards:
                    current.close()
                    writer = current.enter_context((out / shard).open("wb"))
                image = blob.read()
                record = protobuf.record(
                    protobuf.example({"file_name": name.encode(), "label": labels[class_id], "image": image})
                )
                offset = writer.tell() + len(record) - protobuf.RECORD_FOOTER - len(image)  # the image comes last
                writer.write(record)
            row = (shards.setdefault(shard, len(shards)), offset, blob.size, labels[class_id], height, width, plain)
            index.write(np.array(row, INDEX_ROW).tobytes())
            names.write(json.dumps(name) + "\n")
            content.update(b"%s%d%s" % (split.encode(), labels[class_id], digest))
            bar.update()
    return {"count": count, "shards": list(shards)}
