"""The check for another detector, and the tuned NMS that stands in, for models of several sources."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic import made_up

import boxwise
from boxwise import BoxwiseError, BoxwiseWarning, Catalog
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.raw import RawBoxes
from boxwise.data.origin import Origin
from boxwise.data.sources import source_keywords
from boxwise.pairing.joining import join_sources

FOUND, TRUTH = made_up(60)
GOOD = replace(FOUND, origin=Origin("yolo", "raw", 640))
# Its boxes are off, and it is sure of them in percent, so that the tuned NMS leaves it out.
POOR = replace(FOUND, boxes=FOUND.boxes + 12, scores=99 * FOUND.scores**0.5, origin=Origin("detr", "nms-free"))
BOTH = join_sources({"good": GOOD, "poor": POOR})
TRIPLED = BOTH.take(np.repeat(np.arange(len(BOTH)), 3))


@pytest.fixture(scope="module", params=[TRUTH.classes, Catalog(names=("a", "b", "c"))], ids=["plain", "linked"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.boxwise"
    boxwise.Layout().fit(BOTH, replace(TRUTH, classes=request.param)).save(path)
    return boxwise.load(path)


def raw_images(found):
    for image in range(len(found.images)):
        one = found.take_images([image])
        yield RawBoxes(one.boxes, one.scores, one.labels, np.arange(len(one)), (640, 640), **source_keywords(one))


def test_the_stand_in_is_the_tuned_nms_with_its_choice_of_sources(model):
    tuned = model.summary.tuned_nms
    assert tuned.weights == (1, 0)
    wanted = boxwise.Layout().fit(BOTH, TRUTH).summary.tuned_nms.apply(TRIPLED)
    choose = Chooser(model, FOUND.classes, "nms")
    with pytest.warns(BoxwiseWarning, match="stands in"):
        kept = model.apply(TRIPLED, if_unlike="nms")
        choose.check(Origin(sources=(("good", Origin("detr")),)))
    assert np.array_equal(kept.boxes, wanted.boxes) and kept.classes.names == model.catalog.names
    assert np.array_equal(np.vstack([choose(raw, None, None).boxes for raw in raw_images(TRIPLED)]), wanted.boxes)


def test_calls_with_sources_warn_once_and_name_the_source(model):
    with pytest.warns(BoxwiseWarning, match="many calls: in the source good") as caught:
        for raw in raw_images(TRIPLED):
            model(*raw[:3], sources=raw.sources)
    assert len(caught) == 1


def test_swapped_files_are_refused_by_their_footers(cli, tmp_path):
    one, other, truth, model, kept = (tmp_path / name for name in ("a.pq", "b.pq", "t.json", "m.boxwise", "k.pq"))
    boxwise.write_detections(GOOD, one)
    boxwise.write_detections(replace(GOOD, origin=POOR.origin), other)
    boxwise.write_truth(TRUTH, truth)
    assert cli("fit", one, other, truth, "-o", model).status == 0
    assert "are the files swapped?" in cli("apply", model, f"a={other}", f"b={one}", "-o", kept).err
    assert not kept.exists() and cli("apply", model, other, one, "-o", kept).status == 0
    boxwise.write_detections(boxwise.read_detections({"a": other, "b": one}), tmp_path / "joined.pq")
    with pytest.raises(BoxwiseError, match="in the source a, its kind is detr"):
        boxwise.load(model).apply(boxwise.read_detections(tmp_path / "joined.pq"))
