from dataclasses import replace

import numpy as np
import pytest
from merged import ensemble, tiles

import boxwise
from boxwise import BoxwiseError, evaluate, join_sources, tune
from boxwise.data.source_map import SourceMap
from boxwise.data.sources import source_keywords, sources_of
from boxwise.runtime.hand_made import HandMade


def ap(method, found, truth):
    return evaluate(method.apply(found), truth).ap


def test_fusion_wins_on_an_ensemble_whatever_each_source_s_scale():
    parts, truth = ensemble()
    found, logits = join_sources(parts), np.log(parts["rcnn"].scores / (1 - parts["rcnn"].scores))
    best = tune(found, truth)
    assert best.fuse and ap(best, found, truth) > ap(tune(found, truth, "voting"), found, truth) + 0.03
    scaled = {
        "detr": replace(parts["detr"], scores=parts["detr"].scores * 100),
        "rcnn": replace(parts["rcnn"], scores=logits),
    }
    mixed = join_sources(parts | scaled)
    assert ap(tune(mixed, truth), mixed, truth) == pytest.approx(ap(best, found, truth), abs=0.02)


def test_the_method_is_nms_within_each_source_and_then_fuse():
    parts, truth = ensemble(5)
    found, weights = join_sources(parts), {"yolo": 1.0, "detr": 0.5, "rcnn": 0.7}
    method = HandMade("nms", 0.6, fuse=0.5, weights=tuple(weights.values()), sources=SourceMap.fit(found, truth))
    image = found.take_images([int(found.counts.argmax())])
    image = image.take(np.sort(boxwise.nms(image.boxes, image.scores, image.labels * 3 + sources_of(image).index, 0.6)))
    expected = boxwise.fuse(image.boxes, image.scores, image.labels, source_keywords(image)["sources"], weights, 0.5)
    kept = method.apply(found).take_images([int(found.counts.argmax())])
    np.testing.assert_allclose(kept.boxes, expected.boxes)
    np.testing.assert_allclose(kept.scores, expected.scores, rtol=1e-6)


def test_the_seam_method_beats_nms_on_tiles():
    found, truth = tiles()
    assert ap(tune(found, truth, "seam"), found, truth) > ap(tune(found, truth, "nms"), found, truth) + 0.05
    with pytest.raises(BoxwiseError, match="windows for seam"):
        tune(replace(found, extras={}), truth, "seam")


def test_tuned_nms_uses_the_best_source_alone_where_that_is_better():
    parts, truth = ensemble()
    poor = replace(parts["detr"], boxes=parts["detr"].boxes + 30)
    found = join_sources({"poor": poor, "yolo": parts["yolo"]})
    method = tune(found, truth, "nms")
    assert str(method).endswith("on yolo alone")
    assert ap(method, found, truth) == pytest.approx(
        ap(tune(parts["yolo"], truth, "nms"), parts["yolo"], truth), abs=0.01
    )
    assert len(method.apply(join_sources({"poor": poor})))
