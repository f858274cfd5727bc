"""The report, the comparison and the explanations, for a model that has learned of video."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from moving import moving, video_model
from reported import seen_twice

import boxwise
from boxwise import Catalog, Detections, Layout, Truth, evaluate, pair
from boxwise.layout.comparison import compare
from boxwise.metrics.matching import match
from boxwise.report import Study, write_report
from boxwise.report.goals import goal_rows
from boxwise.report.over_time import interruptions, time_rows
from boxwise.report.shares import merge_of
from boxwise.report.study import Side
from boxwise.report.wording import findings


@pytest.fixture(scope="module")
def clips():
    found, truth = moving(4, seed=1)
    names = Catalog(names=tuple(f"new-{name}" for name in found.images.keys))
    return pair(replace(found, images=names), replace(truth, images=names))


@pytest.fixture(scope="module")
def study(clips):
    return Study(video_model(), *clips)


def per_frame(model):
    return model.of(replace(model.fitted, of_video=None))


def ap_of(found, truth, **options):
    return evaluate(video_model().apply(found, **options), truth).ap


def test_the_first_screen_gives_what_apply_gives_in_each_way(clips, tmp_path):
    write_report(video_model(), *clips, tmp_path / "page.html")
    header = (tmp_path / "page.html").read_text().partition("</header>")[0]
    expected = [ap_of(*clips, **options) for options in ({"video": False}, {}, {"lookahead": 8})]
    assert expected[0] + 0.02 < expected[1] < expected[2]
    for name, ap in zip(("frame by frame", "live", "8 frames ahead"), expected, strict=True):
        assert f"<th>{name}</th><td>{100 * ap:.2f}</td>" in header
    assert re.search(r"Live on video, the model gains", header)


def test_time_is_a_part_of_the_gain_and_objects_are_lost_less(study):
    _, still, live, _ = time_rows(study)
    assert live.gain.low < live.gain.ap == pytest.approx(study.gain_sources["time"])
    assert sum(study.gain_sources.values()) == pytest.approx(study.gain.ap)
    assert live.interruptions < still.interruptions / 2


def test_thresholds_are_those_of_live_video(study, clips):
    row = goal_rows(study)[0]
    assert (
        row.stored == video_model().operating_point("best F1", lookahead=0) != video_model().operating_point("best F1")
    )
    kept = video_model().apply(clips[0], operating_point="best F1")
    hits = np.count_nonzero(match(kept, clips[1]).hits & 1)
    assert (row.here.precision, row.here.recall) == pytest.approx((hits / len(kept), hits / len(clips[1])))


def test_relations_are_the_per_frame_models(study, clips):
    still = Study(per_frame(video_model()), *clips)
    assert not time_rows(still)
    assert findings(still, None)[-1].startswith("Time added nothing")
    np.testing.assert_array_equal(study.influences.effects, still.influences.effects)


def test_unlabelled_frames_are_used_by_the_report_and_the_comparison(clips):
    found, truth = pair(clips[0], clips[1].take_images(np.arange(0, 240, 6)))
    live = ap_of(found, truth)
    assert live > ap_of(replace(found, context=()), truth) + 0.02
    assert Study(video_model(), found, truth).after.ap.mean() == pytest.approx(live)
    # The new detector has one more class, so the old one's boxes are paired anew.
    wider = replace(clips[0], classes=Catalog((0, 1, 2), ("person", "car", "bus")))
    rows = compare(wider, truth, {"old": video_model(), "new": video_model()}, against="old", against_boxes=found)
    assert [row.AP for row in rows if row.method in ("old", "new")] == pytest.approx([live, live])


def test_links_and_sources_work_with_carried_boxes(clips, tmp_path):
    def changed(found):
        return seen_twice(replace(found, classes=Catalog(names=("kite", "oven"))))

    found, truth = moving(4, 40)
    model = Layout().fit(changed(found), truth)
    study = write_report(model, changed(clips[0]), clips[1], tmp_path / "page.html")
    assert study.links
    assert study.gain_sources["time"] > 0
    assert merge_of(study) == merge_of(Study(per_frame(model), changed(clips[0]), clips[1]))


@pytest.mark.parametrize(("seen", "count"), [("11111111", 0), ("01100110", 0), ("10011011", 2), ("10100000", 1)])
def test_an_object_is_lost_and_found_only_within_its_own_clip(seen, count):
    names = [f"{clip}/{frame}" for clip in "ab" for frame in (8, 9, 10, 11)]
    boxes, shown = np.tile([0, 0, 10, 10], (8, 1)), np.array(list(seen)) == "1"
    truth = Truth.from_arrays(names, boxes, ["cat"] * 8)
    kept, truth = pair(
        Detections.from_arrays(names, boxes, np.ones(8), ["cat"] * 8).take(
            np.isin(truth.images.keys, np.array(names)[shown])
        ),
        truth,
    )
    for tracks, expected in ((np.ones(8, int), count), (np.arange(8), None), (np.full(8, -1), None)):
        labelled = replace(truth, extras={"track": tracks})
        assert interruptions(Side("", kept, labelled, match(kept, labelled))) == expected


def test_the_gate_judges_live_output_and_not_the_row_frame_by_frame(clips):
    models = {"video": video_model(), "still": per_frame(video_model())}
    rows = compare(*clips, models, against="video")
    assert [row.method for row in rows[-3:]] == ["video, frame by frame", "video", "still"]
    assert [row.AP for row in rows[-3:]] == pytest.approx([ap_of(*clips, video=way) for way in (False, True, False)])
    assert [row.method for row in rows if row.failures] == ["still"]
    assert compare(*clips, models, against="still").passed


def test_explain_says_that_it_shows_the_per_frame_model(cli, clips, tmp_path):
    video_model().save(tmp_path / "model")
    boxwise.write_detections(clips[0], tmp_path / "clips.parquet")
    arguments = "explain", tmp_path / "model", tmp_path / "clips.parquet", "--image", clips[0].images.keys[5]
    assert cli(*arguments).out.startswith("This explains the per-frame model.")
    result = cli(*arguments, "--json")
    assert len(json.loads(result.out)) == clips[0].counts[5]
    assert "per-frame" in result.err
