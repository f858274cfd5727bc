"""A model takes the detector that it was fitted on, however the fitted files spelled its classes."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic import made_up

import boxwise
from boxwise import BoxwiseError, Catalog
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.classes import catalog_of
from boxwise.adapters.raw import RawBoxes

pytestmark = pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
PETS = Catalog(names=("cat", "dog"))


def fitted(tmp_path, in_files, in_truth):
    found, truth = made_up(20, len(in_truth), objects=6)
    # Nothing finds a third class. Birds are labelled all the same, and so call for links.
    found = found.take(found.labels < len(in_files), classes=in_files)
    truth = truth.take((truth.labels < len(in_files)) | ("bird" in in_truth.keys), classes=in_truth)
    boxwise.Layout().fit(found, truth).save(tmp_path / "model")
    return boxwise.load(tmp_path / "model"), found


@pytest.mark.parametrize(
    ("names", "in_files", "in_truth"),
    [
        (["0"], Catalog(names=("0",)), Catalog(names=("0",))),
        (["0"], Catalog(names=("0",)), Catalog((1,), ("cat",))),
        (["0"], Catalog((0,)), Catalog(names=("cat",))),
        (["class_0", "class_1"], Catalog(names=("class_1", "class_0")), Catalog(names=("class_1", "class_0"))),
        (["1", "2"], Catalog((1, 2)), Catalog((1, 2))),
        (["1", "2"], Catalog((1, 2)), Catalog((1, 2), PETS.names)),
        (["item"], Catalog((0,)), Catalog(names=("cat",))),
        (["item"], Catalog((0,), ("item",)), Catalog(names=("cat",))),
        (["cat", "hound"], Catalog((0, 1)), PETS),
        (["cat", "hound"], Catalog((0, 1)), Catalog((0, 1, 2), ("cat", "dog", "ghost"))),
        (["0", "1"], Catalog((0, 1)), Catalog((0, 1, 2), ("cat", "dog", "ghost"))),
        (["tabby", "hound"], Catalog((0, 1)), Catalog((0, 1, 2), ("cat", "dog", "bird"))),
        (["tabby", "hound"], Catalog((0, 1)), Catalog((0, 1, 2), ("cat", "dog", "ghost"))),
    ],
)
def test_the_fitted_detector_gets_what_its_files_did(tmp_path, names, in_files, in_truth):
    model, found = fitted(tmp_path, in_files, in_truth)
    wanted = model.apply(found)
    ids = np.argsort(np.argsort(in_files.keys))[found.labels]
    own = replace(found, classes=catalog_of(names), labels=ids)
    assert np.array_equal(model.apply(own).scores, wanted.scores)
    rows = found.rows_of(0)
    raw = RawBoxes(found.boxes[rows], found.scores[rows], ids[rows], np.arange(found.counts[0]), (640, 640))
    assert np.array_equal(Chooser(model, own.classes)(raw, None, None).scores, wanted.scores[wanted.rows_of(0)])


def test_a_detector_with_other_names_than_its_fitted_ones_is_refused(tmp_path):
    model, _ = fitted(tmp_path, Catalog((0,), ("cat",)), Catalog(names=("cat",)))
    with pytest.raises(BoxwiseError, match="fitted on the classes cat"):
        Chooser(model, catalog_of(["face"]))
