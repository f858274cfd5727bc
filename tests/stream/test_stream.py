import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from synthetic import made_up

import boxwise
from boxwise import BoxwiseError, read_detections, stream, write_detections, write_truth
from boxwise.formats import read_pair, to_frame
from boxwise.stream import batches, table
from boxwise.training import fit_input


class Halver:
    """Keeps the better half of each image's boxes, so that it shows whether an image arrives whole and in order."""

    def apply(self, found, shift=1):
        order = np.lexsort((-found.scores, found.image_index))
        rank = np.arange(len(found)) - found.offsets[found.image_index]
        rows = order[rank < found.counts[found.image_index] / 2]
        return found.take(rows, boxes=found.boxes[rows] + shift + found.sizes[found.image_index[rows], :1])


@pytest.fixture
def both_ways(monkeypatch):
    """Call a function of `stream` on the whole table, and then in small batches."""

    def run(call):
        with monkeypatch.context() as patch:
            whole = call("whole")
            patch.setattr(stream, "MOST_ROWS_READ_WHOLE", 0)
            patch.setattr(table, "BATCH_ROWS", 150)
            return whole, call("streamed")

    return run


@pytest.fixture
def truth_file(tmp_path):
    truth = made_up(40)[1]
    write_truth(replace(truth, ignored=np.arange(len(truth)) % 7 == 0), tmp_path / "truth.json")
    return tmp_path / "truth.json"


def rows():
    """Scores tie, within images and across them."""
    frame = to_frame(made_up(40)[0]).select("image", "class", pl.col("score").round(1), "x1", "y1", "x2", "y2")
    return frame.with_columns(
        track=pl.int_range(pl.len()), area=(pl.col("x2") - pl.col("x1")) * (pl.col("y2") - pl.col("y1"))
    )


def save(frame, folder, parts=3):
    folder.mkdir()
    for number, part in enumerate(frame.iter_slices(len(frame) // parts + 1)):
        part.write_parquet(folder / f"part-{number}.parquet", row_group_size=100)
    return folder


def scattered():
    return rows().sample(fraction=1, shuffle=True, seed=0)


def with_blank_rows():
    return pl.concat([pl.DataFrame({"image": ["00003.jpg", "empty.jpg"]}), rows()], how="diagonal")


TABLES = {
    "images span parts": rows,
    "scattered": scattered,
    "reversed": lambda: rows().reverse(),
    "blank rows": with_blank_rows,
    "categorical": lambda: scattered().cast({"image": pl.Categorical, "class": pl.Categorical}),
    "ids as text": lambda: scattered().with_columns((pl.col("image").str.head(5).cast(int) + 1).cast(str)),
    "ids and sizes": lambda: to_frame(made_up(40)[0]),
    "shares": lambda: rows().drop("area").with_columns(pl.col("x1", "y1", "x2", "y2") / 640, width=640, height=640),
    "lists": lambda: rows().select("image", "class", "score", box=pl.concat_list("x1", "y1", "x2", "y2")),
}


@pytest.mark.parametrize("name", TABLES)
def test_streaming_gives_what_reading_whole_gives(name, tmp_path, truth_file, both_ways):
    source = save(TABLES[name](), tmp_path / "parts")
    whole, streamed = both_ways(lambda way: stream.apply_file(Halver(), source, tmp_path / f"{way}.parquet", shift=2))
    assert streamed == whole
    assert 0 < streamed.boxes_out < streamed.boxes_in
    assert_frame_equal(*(pl.read_parquet(tmp_path / f"{way}.parquet") for way in ("whole", "streamed")))
    assert len({read_detections(tmp_path / f"{way}.parquet").images for way in ("whole", "streamed")}) == 1

    whole, streamed = both_ways(lambda _: stream.evaluate_file(source, truth_file, pooled=True, per_image=True))
    assert whole.ap > 0.1
    np.testing.assert_equal((streamed.figures, streamed.class_ap), (whole.figures, whole.class_ap))
    np.testing.assert_array_equal(streamed.image_aps, whole.image_aps)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl"])
def test_other_outputs_and_reading_options(suffix, tmp_path, truth_file, both_ways):
    source = save(scattered(), tmp_path / "parts")
    reading = {"images": truth_file, "class_map": {"class 0002": "class 0000"}}
    both_ways(lambda way: stream.apply_file(Halver(), source, tmp_path / f"{way}.{suffix}", reading=reading))
    assert (tmp_path / f"streamed.{suffix}").read_text() == (tmp_path / f"whole.{suffix}").read_text()


@pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
@pytest.mark.parametrize("options", [{"protocol": "voc12"}, {"max_boxes": 2, "detected_only": True}])
def test_scoring_against_a_truth_that_lacks_most_images(options, tmp_path, both_ways):
    write_truth(made_up(40)[1].take_images([31, 30, 5, 22, 39]), tmp_path / "few.json")
    source = save(scattered().filter(pl.col("class") != "class 0001"), tmp_path / "parts")
    whole, streamed = both_ways(lambda _: stream.evaluate_file(source, tmp_path / "few.json", **options))
    assert whole.ap > 0
    assert streamed.figures == pytest.approx(whole.figures, nan_ok=True)


def test_streamed_parquet_keeps_the_types_of_extra_columns(tmp_path, both_ways):
    word = (pl.col("track") % 3).cast(pl.String)
    frame = rows().with_columns(
        word=word.cast(pl.Categorical),
        level=word.cast(pl.Enum(["2", "1", "0"])),
        day=pl.col("track").cast(pl.Date),
        points=pl.concat_list("x1", "y1"),
        note=pl.struct(text=pl.when(word != "1").then(word), flag=word == "0"),
    )
    frame.write_parquet(source := tmp_path / "found.parquet", row_group_size=100)
    both_ways(lambda way: stream.apply_file(Halver(), source, tmp_path / f"{way}.parquet"))
    whole, streamed = (pl.read_parquet(tmp_path / f"{way}.parquet") for way in ("whole", "streamed"))
    assert (streamed.schema, streamed.rows()) == (whole.schema, whole.rows())


def test_applying_to_parquet_does_not_load_pandas(tmp_path):
    boxwise.Layout().fit(*made_up(40)).save(model := tmp_path / "model.boxwise")
    command = "-m", "boxwise", "apply", model, save(rows(), tmp_path / "parts"), "-o", tmp_path / "kept.parquet"
    imports = subprocess.run([sys.executable, "-X", "importtime", *command], capture_output=True, check=True).stderr
    assert b" polars\n" in imports.replace(b"\r", b"")
    assert b" pandas." not in imports


def test_a_table_in_image_order_needs_no_scratch_files(tmp_path, both_ways, monkeypatch):
    monkeypatch.delattr(batches, "_deal_out")
    source = save(rows(), tmp_path / "parts")
    assert len(set(both_ways(lambda way: stream.apply_file(Halver(), source, tmp_path / f"{way}.csv")))) == 1


def test_a_fitted_model_streams_to_the_same_boxes(tmp_path, both_ways):
    model, source = boxwise.Layout().fit(*made_up(40)), save(scattered(), tmp_path / "parts")
    both_ways(lambda way: stream.apply_file(model, source, tmp_path / f"{way}.csv"))
    assert (tmp_path / "streamed.csv").read_text() == (tmp_path / "whole.csv").read_text()


@pytest.mark.parametrize("column", ["x2", "score", "image", "class"])
def test_a_bad_row_is_named_and_leaves_the_output_as_it_was(column, tmp_path, both_ways):
    source = save(rows().with_columns(pl.when(pl.col("track") != 700).then(column)), tmp_path / "parts")
    (tmp_path / "out.parquet").write_text("old")

    def message(_):
        with pytest.raises(BoxwiseError, match="row 701") as error:
            stream.apply_file(Halver(), source, tmp_path / "out.parquet")
        return str(error.value)

    assert len(set(both_ways(message))) == 1
    assert (tmp_path / "out.parquet").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"parts", "out.parquet"}


def test_a_table_without_classes_has_one(tmp_path, both_ways):
    found, truth = made_up(40, classes=1)
    write_truth(truth, tmp_path / "truth.json")
    source = save(to_frame(found).select("image", "score", "x1", "y1", "x2", "y2").reverse(), tmp_path / "parts")
    whole, streamed = both_ways(lambda _: stream.evaluate_file(source, tmp_path / "truth.json").ap)
    assert streamed == whole > 0.1


def test_the_output_cannot_replace_a_part(tmp_path):
    source = save(rows(), tmp_path / "parts")
    with pytest.raises(BoxwiseError, match="Write it elsewhere"):
        stream.apply_file(Halver(), source, source / "part-0.parquet")


def test_a_damaged_part_is_named(cli, tmp_path, truth_file):
    source = save(rows(), tmp_path / "parts")
    (source / "part-1.parquet").write_bytes(b"PAR1 and no more")
    result = cli("eval", source, truth_file)
    assert result.status == 2
    assert "part-1.parquet" in result.err


def test_fit_reads_a_seeded_sample_of_whole_images(tmp_path, truth_file, monkeypatch):
    source = save(scattered(), tmp_path / "parts")
    monkeypatch.setattr(fit_input, "MAX_FIT_BOXES", 300)
    found, truth = stream.read_for_fit(source, truth_file)
    assert 200 < len(found) <= 300
    assert found.images == stream.read_for_fit(source, truth_file)[0].images
    assert found.images != stream.read_for_fit(source, truth_file, seed=1)[0].images
    for sample, whole in zip((found, truth), read_pair(source, truth_file), strict=True):
        assert_frame_equal(to_frame(sample), to_frame(whole.take_images(np.array(found.images.ids) - 1)))


def test_eval_prints_json_or_a_table(cli, tmp_path, truth_file):
    write_detections(made_up(40)[0], tmp_path / "found.json")
    expected = stream.evaluate_file(tmp_path / "found.json", truth_file)
    printed = json.loads(cli("eval", tmp_path / "found.json", truth_file, "--json").out)
    assert (printed["AP"], printed["AP50"], printed["AP75"]) == (expected.ap, expected.ap50, expected.ap75)
    assert printed["APs"] is None
    shown = cli("eval", tmp_path / "found.json", truth_file, "--per-class", "--pooled", "--per-image").out
    assert f"{100 * expected.ap:.2f}" in shown.splitlines()[1]
    assert f"{100 * expected.class_ap50['class 0002']:.2f}" in shown.splitlines()[-1]


def test_a_table_of_videos_and_frames_streams_with_its_tracks(tmp_path, both_ways):
    number = pl.col("image").str.slice(0, 5).cast(int)
    frames = scattered().with_columns(path=pl.format("{}.mp4", number % 2), frame=number // 2).drop("image")
    source = save(frames.rename({"track": "tracker_id"}), tmp_path / "found")

    def applied(way):
        stream.apply_file(Halver(), source, tmp_path / f"{way}.parquet")
        return pl.read_parquet(tmp_path / f"{way}.parquet")

    whole, streamed = both_ways(applied)
    assert streamed.equals(whole) and "track" in whole.columns
    assert whole["image"].unique(maintain_order=True).to_list() == [f"{a}.mp4/{b}" for a in "01" for b in range(20)]
