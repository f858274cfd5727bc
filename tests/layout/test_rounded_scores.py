"""Probabilities that rounding took a little past 0 or 1."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic import made_up

import boxwise
from boxwise import BoxwiseError, Catalog, stream
from boxwise.data.scales import Squash
from boxwise.data.source_map import Scale
from boxwise.data.sources import source_keywords
from boxwise.pairing.joining import join_sources

FOUND, TRUTH = made_up(30)
SCORES = FOUND.scores.copy()
SCORES[FOUND.offsets[:-1]], SCORES[FOUND.offsets[1:] - 1] = 1.0005, -0.0005
ROUNDED, EXACT = replace(FOUND, scores=SCORES), replace(FOUND, scores=SCORES.clip(0, 1))


def two_sources(found):
    return join_sources({"a": found, "b": replace(found, boxes=found.boxes + 2, scores=found.scores * 100)})


CASES = {
    "learned": (boxwise.Layout, lambda found: found, TRUTH),
    "max-margin": (boxwise.MaxMarginLayout, lambda found: found, TRUTH),
    "links": (boxwise.Layout, lambda found: found, replace(TRUTH, classes=Catalog(names=("a", "b", "c")))),
    "sources": (boxwise.Layout, two_sources, TRUTH),
}


@pytest.mark.parametrize("case", CASES)
def test_they_count_as_0_and_1_in_fitting_applying_calls_and_graphs(case, tmp_path):
    kind, given, truth = CASES[case]
    rounded, exact = given(ROUNDED), given(EXACT)
    model = kind().fit(rounded, truth)
    wanted = kind().fit(exact, truth).apply(exact)
    assert not model.squash.slope
    np.testing.assert_allclose(model.apply(rounded).scores, wanted.scores, atol=1e-6)
    one = rounded.take_images([0])
    kept = model(one.boxes, one.scores, one.labels, (640, 640), **source_keywords(one))
    np.testing.assert_allclose(kept.scores, wanted.scores[wanted.rows_of(0)], atol=1e-6)
    exported = model.export(tmp_path / "post.onnx", check=rounded)
    assert exported.agreeing > 0.995 * exported.checked


def test_a_streamed_table_may_have_them(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "MOST_ROWS_READ_WHOLE", 0)
    model, paths = boxwise.Layout().fit(EXACT, TRUTH), [tmp_path / name for name in ("model", "in.pq", "out.pq")]
    model.save(paths[0])
    boxwise.write_detections(ROUNDED, paths[1])
    assert cli("apply", *paths[:2], "-o", paths[2]).status == 0
    assert np.array_equal(boxwise.read_detections(paths[2]).scores, model.apply(EXACT).scores)
    with pytest.raises(BoxwiseError, match="scores from 0 to 1"):
        model([[0, 0, 9, 9]], [1.2], [0])


@pytest.mark.parametrize("scores", [SCORES * 1.2, SCORES - 0.5, SCORES * 10 - 5, SCORES * 100])
def test_margins_logits_and_percentages_are_still_squashed(scores):
    assert Squash.fit(replace(FOUND, scores=scores), TRUTH).slope > 0


def test_a_source_in_percent_is_known_despite_rounding():
    assert Scale.fit(replace(FOUND, scores=SCORES * 100), TRUTH) == Scale(100)
