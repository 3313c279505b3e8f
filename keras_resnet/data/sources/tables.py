"""Labels images by tables: which of a source's tables count, and what their rows say."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from keras_resnet.data.sources import grids, splits
from keras_resnet.data.sources.catalog import TAG_SEPARATOR, Catalog, Claim
from keras_resnet.data.sources.columns import MissingColumn, Table, at, recognise
from keras_resnet.data.sources.folders import FolderReading, split_folders
from keras_resnet.data.sources.matching import Matcher
from keras_resnet.support.errors import UserError, some

_MAX_NOTES = 20  # more text files than this are notes on single images, such as a detector's boxes
_MAX_TABLES = 500
_SAMPLE_LINES = 2000
_SAYS_LABELS = re.compile(r"label|metadata|annotation|class|truth|solution|tag|^(data|dataset|index|images)\.")
_SAYS_OTHERWISE = re.compile(r"submission|template|^sample\.|predict|readme|licen[cs]e")
_SEVERAL_ROWS = 0.1  # of the images; where fewer have several labels, those are more likely mistakes than tags


def _file_name(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _named_for_labels(name: str) -> bool:
    return bool(_SAYS_LABELS.search(_file_name(name)) or splits.mentioned(_file_name(name)))


def choose_tables(matcher: Matcher, folders: FolderReading) -> list[Table]:
    """Those of the tables lying in a source that give its images labels or splits. The others get a remark."""
    catalog = matcher.catalog
    found = _recognised(matcher, folders)
    lists = [table for table in found if table.gives_splits and not (table.labels or table.problem)]
    found = _keep(catalog, [table for table in found if table not in lists], lambda t: t.labels or t.problem)
    if any(table.names_its_labels for table in found):
        found = _keep(catalog, found, lambda t: t.names_its_labels or (not t.titles and _named_for_labels(t.name)))
    if not all(table.by_numbers_alone for table in found):
        found = _keep(catalog, found, lambda t: t.names_its_labels or not t.by_numbers_alone, "it names no images")
    found = _without_templates(matcher, found)
    if len(folders.classes) > 1 and not catalog.options.names_a_column:
        found = [table for table in found if _wins_over_folders(table, matcher, folders)]
    return found + _keep(catalog, lists, lambda _: found or (len(folders.classes) > 1 and not folders.doubt))


def _keep(
    catalog: Catalog, tables: list[Table], counts: Callable[[Table], object], why: str = "it has no column of labels"
) -> list[Table]:
    for table in tables:
        if not counts(table):
            catalog.remarks.add("tables", f"{table.name}: {why}")
    return list(filter(counts, tables))


def _recognised(matcher: Matcher, folders: FolderReading) -> list[Table]:
    catalog, found, lacking = matcher.catalog, [], None
    files = [file for file in catalog.other_files() if grids.is_table(file.name)]
    notes = {file.name for file in files if file.name.lower().endswith(".txt") and not _named_for_labels(file.name)}
    if len(notes) > _MAX_NOTES:
        catalog.pass_over(notes, "ignored")
        files = [file for file in files if file.name not in notes]
    if len(files) > _MAX_TABLES:
        raise UserError(
            f"{catalog.title} holds more than {_MAX_TABLES} tables, such as {files[0].name}; give the one with the "
            "labels as the source, or leave the others out with --exclude"
        )
    for name, blob, _ in files:
        reason = "its name says that it holds no labels"
        if not _SAYS_OTHERWISE.search(_file_name(name)):
            try:
                table, reason = recognise(grids.read_grids(name, blob), matcher, folders.classes), "it names no images"
            except MissingColumn as error:
                table, reason, lacking = None, str(error), error
            except UserError as error:
                if _named_for_labels(name):
                    raise
                table, reason = None, str(error)
            if table:
                found.append(table)
                continue
        catalog.remarks.add("tables", f"{name}: {reason}")
    if lacking and not found:
        raise lacking
    return found


def _sample(table: Table, matcher: Matcher) -> list[tuple[str, str]]:
    """The (image, label) of rows from all over the table."""
    step = sum(1 for _ in table.lines()) // _SAMPLE_LINES + 1
    rows = [(matcher.matches(at(c, table.file), table.name), c) for _, c in islice(table.lines(), 0, None, step)]
    return [(names[0], table.label(cells).rstrip(TAG_SEPARATOR)) for names, cells in rows if names]


def _without_templates(matcher: Matcher, tables: list[Table]) -> list[Table]:
    """A competition's template, and a model's answers, give test images labels that are not theirs."""
    if len(tables) < 2:
        return tables
    split_of, kept = split_folders(matcher.catalog.image_folders()), []
    for table in tables:
        one_of_a_set = sum(_file_name(other.name) == _file_name(table.name) for other in tables) > 1
        sample = _sample(table, matcher) if table.labels and not one_of_a_set else []
        in_test = all(split_of.get(name.rpartition("/")[0]) == "test" for name, _ in sample)
        if sample and (in_test or splits.mentioned(_file_name(table.name)) == "test"):
            if len(sample) > 1 and len({table.label(cells) for _, cells in table.lines()}) == 1:
                matcher.catalog.remarks.add(
                    "tables", f"{table.name}: it gives all test images one label, as a template does"
                )
                continue
            if not _named_for_labels(table.name):
                raise UserError(
                    f"{table.name} labels the test images, either truly or as a template or a model does. Leave it "
                    f"out with --exclude {table.name!r}, or put 'test' or 'labels' into its name"
                )
        kept.append(table)
    return kept


def _wins_over_folders(table: Table, matcher: Matcher, folders: FolderReading) -> bool:
    """Stops where the table and the class folders could both be meant, and say different things."""
    remarks, named = matcher.catalog.remarks, _named_for_labels(table.name)
    if table.problem:
        if named or table.names_its_labels:
            raise UserError(f"{table.problem}; or, to go by the folders, leave it out with --exclude {table.name!r}")
        remarks.add("tables", f"{table.name}: no column is plainly labels, and the folders give classes")
        return False
    sample = _sample(table, matcher)
    pairs = {
        (folders.labels[f][1], label) for name, label in sample if (f := name.rpartition("/")[0]) in folders.labels
    }
    labels = {label for _, label in sample}
    agree = len(pairs) == len({folder for folder, _ in pairs}) == len({label for _, label in pairs})
    shares_names = not labels.isdisjoint(folders.classes)
    if not pairs or (agree and (not shares_names or all(folder == label for folder, label in pairs))):
        if table.names_its_labels or (not pairs and named):
            return True
    elif named and table.names_its_labels and (not shares_names or _are_tags(pairs)):
        return True
    elif named or table.names_its_labels or 1 < len(labels) < len(sample):
        raise UserError(
            f"the classes could be the folders ({some(sorted(folders.classes), 3)}) or, differently, "
            f"{table.title(table.labels[0])} of {table.name} ({some(sorted(labels), 3)}). For the folders, pass "
            f"--exclude {table.name!r}; for the table, --label-column {table.labels[0] + 1}"
        )
    remarks.add("tables", f"{table.name}: the folders give the classes")
    return False


def _are_tags(pairs: set[tuple[str, str]]) -> bool:
    """Whether each image lies in the folder of one of its tags."""
    return all(folder in re.split(rf"[{TAG_SEPARATOR};|, ]+", label) for folder, label in pairs)


def label_by_tables(matcher: Matcher, tables: list[Table], folders: FolderReading | None = None) -> None:
    """Where they give splits alone, the `folders` give the labels."""
    catalog = matcher.catalog
    of_folder = folders.labels if folders and not any(table.labels for table in tables) else {}
    origins: dict[str, None] = {}
    for table in tables:
        if table.problem:
            raise UserError(table.problem)
        catalog.reading.append(table.explained())
        catalog.add_claims(_claims(table, matcher))
    split_of = split_folders(catalog.image_folders())
    counts: Counter[bool] = Counter()
    conflict: list[Claim] = []

    def merged(claims: list[Claim]) -> Claim:
        by_label = {claim.label: claim for claim in reversed(claims) if claim.label}
        folder, label = claims[0].name.rpartition("/")[0], next(iter(by_label), "")
        if len(listed := {claim.split: claim.place for claim in claims if claim.label is None}) > 1:
            places = " and ".join(listed.values())
            raise UserError(f"{claims[0].name} is in different splits in {places}; leave one out with --exclude")
        if all(claim.label is None for claim in claims):
            if folder not in of_folder:
                return claims[0]
            label = of_folder[folder][1]
        counts[len(by_label) > 1] += 1
        if len(by_label) > 1:
            conflict[:] = conflict or list(by_label.values())[::-1]
            label = "".join(label.rstrip(TAG_SEPARATOR) + TAG_SEPARATOR for label in by_label)
        # A table of everything may lie beside one for each split.
        split = max((claim.split for claim in claims), key=("", "train", "validation", "test").index)
        if not split and folder in split_of and label not in folder.split("/"):  # a class may be called "train"
            split, origins["the images' folders"] = split_of[folder], None
        return claims[0]._replace(split=split or "train", label=label)

    catalog.label_files(claim for claim in map(merged, catalog.claims_by_file()) if claim.label is not None)
    if conflict and not _may_be_tags(catalog, counts, conflict):
        first, second = (f"{str(claim.label).rstrip(TAG_SEPARATOR)!r} in {claim.place}" for claim in conflict[:2])
        raise UserError(f"{conflict[0].name} is {first} and {second}; keep one label, or pass --multi-label")
    if any(table.split is None and splits.mentioned(_file_name(table.name)) for table in tables):
        origins["the tables' names"] = None
    if origins:
        catalog.reading.append(f"Splits: {' and '.join(origins)}")


def _may_be_tags(catalog: Catalog, counts: Counter[bool], conflict: list[Claim]) -> bool:
    """Whether several rows for one image are a row for each tag, and no mistake."""
    if catalog.options.multi_label is not None:
        return catalog.options.multi_label
    one_table = len({claim.place.rpartition(", ")[0] for claim in conflict}) == 1
    return one_table and counts[True] >= max(3, _SEVERAL_ROWS * counts.total())


def _claims(table: Table, matcher: Matcher) -> Iterator[Claim]:
    catalog = matcher.catalog
    for number, cells in table.lines():
        place = f"{table.name}, {'row' if table.grid.titled or table.grid.sheet else 'line'} {number}"
        if table.titles and table.grid.separator and any(cells[len(table.titles) :]):
            raise UserError(
                f"{place} has more cells than the header; put quotes round text that holds {table.grid.separator!r}"
            )
        file, label = at(cells, table.file), table.label(cells) if table.labels else None
        found = matcher.matches(file, table.name)
        if len(found) > 1:
            raise UserError(f"{place}: {file!r} could be {some(found)}; give its folder too, or use --exclude")
        if matcher.excluded(found[0] if found else file.replace("\\", "/")):
            catalog.remarks.add("excluded", f"{file} ({place})")
        elif found:
            if (split := table.split_of(cells)) is None:
                raise UserError(
                    f"{place}: the split must be train, validation or test; it is {at(cells, table.split)!r}"
                )
            matcher.take(found[0])
            yield Claim(found[0], split, label, at(cells, table.group), place)
        elif file and label:  # otherwise a note or a total below the table
            catalog.remarks.add(
                "excluded" if catalog.options.exclude else "unreadable", f"{file}: no such image ({place})"
            )
