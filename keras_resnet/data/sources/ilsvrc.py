"""Labels ImageNet as it is downloaded: the ILSVRC2012 archives with their devkit, or Kaggle's layout."""

import csv
import io
import re

from keras_resnet.data.sources.catalog import Catalog, Claim, stem
from keras_resnet.data.sources.grids import text_of
from keras_resnet.support.errors import UserError

_WORDNET_FOLDER = re.compile(r"(?:^|/)(n\d{8})$")
_VALIDATION = re.compile(r"ilsvrc2012_val_(\d{8})")


def is_ilsvrc(catalog: Catalog) -> bool:
    """Whether validation images lie as they came, not yet sorted into class folders."""
    folders = [folder for folder, first in catalog.image_folders().items() if _VALIDATION.fullmatch(stem(first))]
    return len(folders) == 1 and not _WORDNET_FOLDER.search(folders[0])


def label_ilsvrc(catalog: Catalog) -> None:
    labels = _validation_labels(catalog)
    numbered = ((name, _VALIDATION.fullmatch(stem(name))) for name in catalog.image_names())
    catalog.label_files(
        Claim(name, "validation", labels[int(match[1])], "", "")
        for name, match in numbered
        if match and int(match[1]) in labels
    )
    found = map(_WORDNET_FOLDER.search, catalog.image_folders())
    catalog.label_folders({match.string: ("train", match[1]) for match in found if match})
    catalog.reading.append("ImageNet's download: training images by their folders, validation images by its own list")


def _validation_labels(catalog: Catalog) -> dict[int, str]:
    """The WordNet id of each validation image's number."""
    wanted = ("LOC_val_solution.csv", "ILSVRC2012_validation_ground_truth.txt", "meta.mat")
    found = {name.rpartition("/")[2]: blob for name, blob, _ in catalog.other_files() if name.endswith(wanted)}
    solution, truth, meta = map(found.get, wanted)
    if solution:
        rows = csv.DictReader(text_of(solution.read()).splitlines())
        return {int(row["ImageId"][-8:]): row["PredictionString"].split()[0] for row in rows}
    if not (truth and meta):
        raise UserError(
            f"the validation images in {catalog.title} have no labels; give a folder that also holds "
            "ILSVRC2012_devkit_t12.tar.gz or LOC_val_solution.csv"
        )
    import scipy.io

    # The devkit numbers the classes in an order of its own.
    synsets = scipy.io.loadmat(io.BytesIO(meta.read()), squeeze_me=True)["synsets"]
    ids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    return {number: ids[int(label)] for number, label in enumerate(truth.read().split(), 1)}
