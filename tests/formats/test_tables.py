import csv
import inspect
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from boxwise import (
    BoxwiseError,
    BoxwiseWarning,
    convert,
    evaluate,
    read_detections,
    read_pair,
    read_truth,
    stream,
    write_detections,
)
from boxwise.formats import to_frame


@pytest.fixture
def table(case):
    return case("csv") / "found.csv"


RESAVED = {
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "a separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "title rows": lambda text: 'Survey, "north"\n\n' + text,
    "all quoted": lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.splitlines()),
    "spare columns": lambda text: text.replace("\n", ",,\n"),
    "an index column": lambda text: "".join(f"{at or ''},{line}\n" for at, line in enumerate(text.splitlines())),
    "two files joined": lambda text: text.replace("site.a.jpg,grúa", text.splitlines()[0] + "\nsite.a.jpg,grúa"),
    "per cent scores": lambda text: text.replace("0.95", "95%").replace("0.45", "45 %"),
    "Windows paths": lambda text: text.replace("\n0", "\nC:\\data\\val\\0"),
    "stems without their zeros": lambda text: text.replace(".jpg", "").replace("\n000", "\n").replace("\n00", "\n"),
    "other spellings of classes": lambda text: text.replace("hard hat", "Hard_Hat").replace("ú", "u\u0301"),
    "other headings": lambda text: text.replace(text.splitlines()[0], "File name,Label,Conf,xmin,ymin,xmax,ymax (px)"),
}


@pytest.mark.parametrize("change", RESAVED)
def test_csv_as_people_save_it(table, assert_clean, change):
    table.write_bytes(RESAVED[change](table.read_text("utf-8")).encode())
    options = {"class_map": {"Hard_Hat": "hard hat", "gru\u0301a": "grúa"}} if "classes" in change else {}
    assert_clean(table, **options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.85", "high", r"row 4: score is 'high'"),
        ("538", "", "row 4: x1 is empty"),
        (",hard hat,0.85", ",,0.85", "row 4: class is empty"),
        ("hard hat,0.85", "hard,hat,0.85", "row 4: more cells"),
        ("838", '"1,838"', "decimals or thousands"),
        ("hard hat,0.85", '"hard hat,0.85', "quotation mark"),
        ("image,class,score,x1,y1,x2,y2\n", "", "no header"),
        ("score", "x1", "two columns named x1"),
        ("score", "quality", "no scores"),
    ],
)
def test_a_broken_table_is_refused_with_the_place(table, old, new, message):
    table.write_bytes(table.read_text("utf-8").replace(old, new, 1).encode())
    with pytest.raises(BoxwiseError, match=message):
        read_detections(table)


def test_points_beside_decimal_commas_could_group_thousands(case):
    table = case("csv-from-a-spreadsheet") / "found.csv"
    table.write_bytes(table.read_bytes().replace(b";941;", b";1.041;"))
    with pytest.raises(BoxwiseError, match=r"0,95, 1\.041"):
        read_detections(table)


def test_a_slip_in_a_class_name_is_the_same_class(table, assert_clean):
    table.write_bytes(table.read_bytes().replace(b"person", b"Person", 1))
    with pytest.warns(BoxwiseWarning, match="'Person' as 'person'"):
        assert_clean(table)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encodings_of_excel_are_read(table, assert_clean, encoding):
    table.write_bytes(table.read_text("utf-8").encode(encoding))
    assert_clean(table)


x1, y1, x2, y2 = map(pl.col, ("x1", "y1", "x2", "y2"))
LAYOUTS = {
    "left and width": {"left": x1, "top": y1, "width": x2 - x1, "height": y2 - y1},
    "centres": {"x_center": (x1 + x2) / 2, "y_center": (y1 + y2) / 2, "w": x2 - x1, "h": y2 - y1},
    "shares": {"XMin": x1 / 1000, "XMax": x2 / 1000, "YMin": y1 / 800, "YMax": y2 / 800},
    "from zero": {"x0": x1, "y0": y1, "x1": x2, "y1": y2},
    "a list": {"bbox": pl.concat_list(x1, y1, x2 - x1, y2 - y1)},
    "a list as text": {"bbox": pl.format("[{}, {}, {}, {}]", x1, y1, x2 - x1, y2 - y1)},
    "a record": {"box": pl.struct(x1, y1, x2, y2)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_box_columns_of_common_tools(table, assert_clean, layout):
    frame = pl.read_csv(table).select("image", "class", "score", **LAYOUTS[layout])
    frame.write_ndjson(table.with_suffix(".jsonl"))
    frame.write_json(table.with_suffix(".json"))
    for source in (frame, pd.DataFrame(frame.to_dicts()), table.with_suffix(".jsonl"), table.with_suffix(".json")):
        assert_clean(source)


def test_ultralytics_frames_give_both_class_ids_and_names():
    row = {
        "image": "a.jpg",
        "name": "dog",
        "class": 16,
        "confidence": 0.5,
        "box": {"x1": 1, "y1": 2, "x2": 30, "y2": 40},
    }
    found = read_detections(pl.DataFrame([row]))
    assert (found.classes.ids, found.classes.names, found.extras) == ((16,), ("dog",), {})


def test_bare_width_and_height_are_the_images_unless_they_are_the_boxes(table):
    frame = pl.read_csv(table)
    assert read_truth(frame.drop("score").with_columns(width=1000, height=800)).sizes.tolist() == [[1000, 800]] * 5
    assert not read_detections(frame.head(1).with_columns(width=x2 - x1, height=y2 - y1)).sizes.any()


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl", ".json"])
def test_extra_columns_follow_their_boxes_and_derived_ones_are_recomputed(table, suffix):
    frame = pl.read_csv(table).with_row_index("track").with_columns(camera=pl.lit("007"), area=(x2 - x1) * (y2 - y1))
    frame.write_csv(table)
    found = read_detections(table)
    rows = np.array([2, 0])
    write_detections(found.take(rows, boxes=found.boxes[rows] * 2), output := table.with_name("out" + suffix))
    back = to_frame(read_detections(output))
    assert back.select("track", "camera", "area").rows() == [(2, "007", 360_000), (0, "007", 720_000)]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    row = {"image": "@a.jpg", "class": "=1+1", "score": -0.5, "x1": -5, "y1": 0, "x2": 9, "y2": 9, "+note": "-2+3"}
    write_detections(read_detections(pl.DataFrame([row])), tmp_path / "a.csv")
    header, cells = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert (header[-1], cells[:4], cells[-1]) == ("'+note", ["'@a.jpg", "'=1+1", "-0.5", "-5.0"], "'-2+3")
    assert to_frame(read_detections(tmp_path / "a.csv")).to_dicts() == [row]


def test_a_folder_of_parquet_parts_may_split_an_image(table, assert_clean):
    frame, folder = pl.read_csv(table), table.with_name("parts [1]")
    folder.mkdir()
    for at in range(0, len(frame), 2):
        frame.slice(at, 2).write_parquet(folder / f"part-{at}.parquet")
    (folder / "_SUCCESS").touch()
    assert_clean(folder)


def test_a_table_without_classes_fits_only_a_truth_with_one(table, assert_clean):
    frame = pl.read_csv(table).drop("class")
    with pytest.raises(BoxwiseError, match=r"class_map=.0: 'CLASS'"):
        assert_clean(frame)
    assert read_detections(frame, class_map={0: "person"}).classes.names == ("person",)


def test_frames_of_two_videos_are_not_merged(table):
    frame = pl.read_csv(table).drop("image").with_columns(frame=1, video=pl.int_range(11) % 2)
    assert read_detections(frame).images.names == ("0/1", "1/1")


def test_pairing_keeps_the_detectors_class_ids_whatever_supplies_the_sizes(table, assert_clean):
    frame = pl.read_csv(table).with_columns(class_id=pl.col("class").rank("dense") - 1)
    found, _ = assert_clean(frame, images=table.with_name("truth.json"))
    assert (found.classes.ids, found.classes.names) == ((0, 1, 2), ("grúa", "hard hat", "person"))


def test_a_broken_json_line_is_named(tmp_path):
    row = json.dumps({"image": "a", "class": "b", "score": 1, "x1": 0, "y1": 0, "x2": 9, "y2": 9})
    (tmp_path / "a.jsonl").write_text(f"{row}\n\n{row[:-5]}\n")
    with pytest.raises(BoxwiseError, match="line 3"):
        read_detections(tmp_path / "a.jsonl")


ONE_BOX = {"image": ["a"], "x1": [1.0], "y1": [2.0], "x2": [30.0], "y2": [40.0]}


def test_an_empty_score_column_means_truth(tmp_path):
    (tmp_path / "a.csv").write_text("image,class,score,x1,y1,x2,y2\na,x,,1,2,30,40\n")
    assert len(read_truth(tmp_path / "a.csv")) == 1


def test_open_images_is_converted_as_truth(case, tmp_path):
    written = convert(case("open-images-unknown-flag") / "truth.csv", tmp_path / "a.json", image_size=(320, 240))[""]
    assert not written.ignored.any()


def test_sources_windows_and_groups_stay_extras_even_where_they_equal_the_box():
    window = {f"window_{side}": ONE_BOX[side] for side in ("x1", "y1", "x2", "y2")}
    extras = {"source": ["tile"], "video": ["v"], "day": [2]} | window
    found = read_detections(pl.DataFrame(extras | ONE_BOX | {"score": [0.5]}))
    assert (found.boxes.tolist(), len(found.classes)) == ([[1, 2, 30, 40]], 1)
    moved = replace(found, boxes=found.boxes + 5)
    assert to_frame(moved).select(list(extras)).to_dict(as_series=False) == extras


def test_a_likely_class_column_under_another_name_is_pointed_out(table):
    with pytest.warns(BoxwiseWarning, match="If species holds the classes"):
        read_detections(pl.read_csv(table).rename({"class": "species"}))


@pytest.mark.parametrize("corners", [(151.2093, -33.8688, 151.2094, -33.8687), (5e5, 5400000.1, 500004, 5400003.3)])
def test_map_coordinates_are_refused(corners):
    with pytest.raises(BoxwiseError, match="degrees or map"):
        read_truth(pl.DataFrame([("a", *corners)], schema=list(ONE_BOX), orient="row"))


def test_partitions_are_columns_also_when_streamed(case, monkeypatch):
    folder = case("parquet-partitioned")
    (folder / "found/class=person/latest.parquet").symlink_to("00000000.parquet")
    whole = evaluate(folder / "found", folder / "truth.json")
    monkeypatch.setattr(stream, "MOST_ROWS_READ_WHOLE", 0)
    assert (
        stream.evaluate_file(folder / "found", folder / "truth.json").ap == whole.ap == pytest.approx(0.4606, abs=1e-4)
    )


def test_a_failed_parquet_write_is_one_clear_error(table, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise pl.exceptions.ComputeError("parquet: underlying IO error: No space left on device")

    monkeypatch.setattr(pl.DataFrame, "write_parquet", fail)
    with pytest.raises(BoxwiseError, match=r"Cannot write.*No space left"):
        write_detections(read_detections(table), tmp_path / "out.parquet")
    assert not (tmp_path / "out.parquet").exists()


def test_readers_show_their_keywords():
    for function in (read_detections, read_pair, convert):
        assert inspect.signature(function).parameters["class_offset"].default is None
        assert "class_offset" in function.__doc__


def test_parquet_names_hold_across_row_groups_that_number_them_differently(tmp_path):
    names = {"class": ["cat", "dog", "dog", "cat", "猫"], "image": ["a", "b", "c", "c", "d"]}
    frame = pl.DataFrame({"x1": 0.0, "y1": 0.0, **names, "x2": 9.0, "y2": 9.0, "score": 0.5})
    frame.write_parquet(tmp_path / "a.parquet", row_group_size=2)
    assert to_frame(read_detections(tmp_path / "a.parquet"))[list(names)].to_dict(as_series=False) == names


def test_a_damaged_parquet_page_is_refused():
    with pytest.raises(BoxwiseError, match=r"damaged-page.parquet.*page header"):
        read_detections(Path(__file__).parent / "inputs/damaged-page.parquet")
