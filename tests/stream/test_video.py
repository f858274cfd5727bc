from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from synthetic import made_up, video

import boxwise
from boxwise import read_detections, stream, write_truth
from boxwise.data.timeline import Timeline
from boxwise.formats import to_frame
from boxwise.stream import table
from boxwise.training import fit_input


def flickering(clips, frames):
    """Boxes and scores jitter from frame to frame, and the left or the right of each image is often missed."""
    (found, truth, _), rng = video(clips, frames), np.random.default_rng(0)
    found, truth = (replace(each, boxes=each.boxes + each.image_index[:, None] % frames * 2) for each in (found, truth))
    found = replace(found, boxes=rng.normal(found.boxes, 3), scores=found.scores * rng.uniform(0.4, 1, len(found)))
    missed = rng.random((len(found.images), 2)) < 0.2
    return found.take(~missed[found.image_index, (found.boxes[:, 0] > 250).astype(int)]), truth


@pytest.fixture(scope="module")
def model():
    return boxwise.Layout().fit(*flickering(20, 20))


@pytest.fixture(autouse=True)
def in_small_batches(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stream, "MOST_ROWS_READ_WHOLE", 0)
    monkeypatch.setattr(table, "BATCH_ROWS", 400)
    monkeypatch.setattr("boxwise.stream.outline._ROWS_WORTH_SKIPPING", 10)


def save(found, shuffled=True):
    frame = to_frame(found).with_columns(note=pl.int_range(pl.len()).cast(pl.String))
    frame.sample(fraction=1, shuffle=shuffled, seed=0).write_parquet("found.parquet")
    return "found.parquet"


@pytest.mark.parametrize(
    ("shuffled", "lookahead", "output"), [(False, 0, "a.parquet"), (True, 3, "a.csv"), (True, 20, "a.jsonl")]
)
def test_streamed_video_has_the_boxes_and_ids_of_video_in_memory(model, shuffled, lookahead, output):
    found = flickering(3, 30)[0]
    source = save(found.take(found.image_index % 11 != 5), shuffled)
    assert stream.apply_file(model, source, output, lookahead=lookahead).tracked
    boxwise.write_detections(model.apply(read_detections(source), lookahead=lookahead), f"whole-{output}")
    streamed, whole = (to_frame(read_detections(name)) for name in (output, f"whole-{output}"))
    assert_frame_equal(streamed, whole)
    assert whole.filter(pl.col("track") > 0).group_by("track").len()["len"].max() > 30
    assert whole["note"].has_nulls(), "no box was carried"


def test_a_table_may_have_columns_for_the_video_and_the_frame(model):
    frame = to_frame(flickering(2, 20)[0]).select("image", "class", "score", "x1", "y1", "x2", "y2")
    names = pl.col("image").str.extract_groups(r"(?<video>.*)_(?<frame>\d+)")
    frame = frame.with_columns(names).unnest("image").cast({"frame": int}).sample(fraction=1, shuffle=True, seed=0)
    frame.write_parquet("found.parquet")
    assert stream.apply_file(model, "found.parquet", "streamed.parquet", lookahead=2).tracked
    boxwise.write_detections(model.apply(read_detections("found.parquet"), lookahead=2), "whole.parquet")
    assert_frame_equal(pl.read_parquet("streamed.parquet"), pl.read_parquet("whole.parquet"))


def test_numbered_photographs_are_video_only_when_told(model, cli):
    model.save("m.boxwise")
    command = "apply", "m.boxwise", save(made_up(60)[0]), "-o", "kept.parquet"
    assert "60 images" in cli(*command).out and "track" not in pl.read_parquet_schema("kept.parquet")
    assert "give --video" in cli(*command, "--lookahead", 2).err
    assert "60 frames" in cli(*command, "--video", "--lookahead", 2).out
    assert "track" in pl.read_parquet_schema("kept.parquet")
    save(video(2, 20)[0])
    assert "40 frames" in cli(*command).out and "40 images" in cli(*command, "--no-video").out


def test_fit_reads_stretches_with_the_frames_around_their_labels(monkeypatch):
    found, truth, _ = video(6, 150)
    frames = Timeline.of(truth.images).frames
    write_truth(truth.take_images(np.isin(frames, [10, 20])), "truth.json")
    monkeypatch.setattr(table, "BATCH_ROWS", 20_000)
    monkeypatch.setattr(fit_input, "MAX_FIT_BOXES", len(found) // 4)
    sample, labelled = stream.read_for_fit(save(found), "truth.json")
    own, around = Timeline.of(sample.images), Timeline.of(sample.context[0].images)
    assert 2 <= len(own.names) < 6 and set(own.names) == set(around.names) and labelled.images == sample.images
    assert sorted(around.frames) == sorted([*{*range(81)} - {10, 20}] * len(own.names))
    whole = boxwise.read_pair("found.parquet", "truth.json")[0].context[0]
    places = [whole.images.names.index(name) for name in sample.context[0].images.names]
    assert_frame_equal(to_frame(sample.context[0]), to_frame(whole.take_images(places)))
