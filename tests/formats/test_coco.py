import json

import pytest

from boxwise import BoxwiseError, BoxwiseWarning, read_detections, read_truth, write_detections


def edit(path, change):
    content = json.loads(path.read_text("utf-8"))
    change(content)
    path.write_text(json.dumps(content))
    return path


def each(key, change):
    return lambda content: [row.update(change(row)) for row in (content if key is None else content[key])]


EXPORTS = {
    "numbers as text": each(
        "annotations", lambda row: {"bbox": list(map(str, row["bbox"])), "image_id": str(row["image_id"])}
    ),
    "float ids": each("annotations", lambda row: {"category_id": float(row["category_id"])}),
    "masks": each(
        "annotations", lambda row: {"segmentation": [[1, 2, 3, 4, 5, 6]] if row["id"] % 2 else {"counts": "a"}}
    ),
    "no areas or flags": each("annotations", lambda row: {"area": None, "iscrowd": False}),
    "a score of 1": each("annotations", lambda row: {"score": 1.0}),
    "some scores left": each("annotations", lambda row: {"score": 0.7} if row["id"] > 3 else {}),
    "Roboflow's category 0": lambda content: content["categories"].insert(0, {"id": 0, "name": "person"}),
    "an image listed twice": lambda content: content["images"].append(content["images"][0]),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_truth_as_labelling_tools_export_it(case, assert_clean, export):
    folder = case("coco")
    _, truth = assert_clean(case("csv") / "found.csv", edit(folder / "truth.json", EXPORTS[export]))
    assert truth.areas[0] == 180_000


def test_text_ids_are_matched_and_written_back(case, assert_clean):
    folder = case("coco")
    edit(folder / "truth.json", each("images", lambda row: {"id": f"uuid-{row['id']}"}))
    for name, key in (("truth.json", "annotations"), ("found.json", None)):
        edit(folder / name, each(key, lambda row: {"image_id": f"uuid-{row['image_id']}"}))
    assert_clean(folder / "found.json", folder / "truth.json")
    write_detections(read_detections(folder / "found.json"), folder / "out.json")
    assert json.loads((folder / "out.json").read_text()) == json.loads((folder / "found.json").read_text())


def test_results_come_back_with_their_own_ids_and_keys(case):
    file = edit(
        case("coco-by-file-name") / "found.json",
        each(None, lambda row: {"mask": {"counts": "x"}} if row["score"] > 0.5 else {}),
    )
    write_detections(read_detections(file), file.with_name("out.json"))
    assert json.loads(file.with_name("out.json").read_text()) == json.loads(file.read_text())


def test_a_table_with_names_takes_the_ids_of_images(case):
    folder = case("csv")
    write_detections(read_detections(folder / "found.csv", images=folder / "truth.json"), folder / "out.json")
    written, clean = (
        json.loads(file.read_text("utf-8")) for file in (folder / "out.json", case("coco") / "found.json")
    )
    assert sorted(str([row[key] for key in ("image_id", "category_id", "score")]) for row in written) == sorted(
        str([row[key] for key in ("image_id", "category_id", "score")]) for row in clean
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("found.json", lambda rows: rows[3].pop("score"), "box 4 has no score"),
        ("found.json", lambda rows: rows[3].update(score=float("nan")), '"score": NaN'),
        ("found.json", lambda rows: rows[3].update(bbox=[1, 2, 3]), r"\$\[3\].bbox"),
        ("found.json", lambda rows: rows[3].update(bbox=[1, 2, 3, 1e300]), "out of range"),
        ("truth.json", lambda data: data["categories"].pop(), "category_id 3"),
        ("truth.json", lambda data: data["images"][1].update(id=1), "id 1 to two different images"),
        ("truth.json", lambda data: data.clear(), "no images or annotations"),
    ],
)
def test_broken_json_is_refused_with_the_place(case, name, change, message):
    with pytest.raises(BoxwiseError, match=message):
        (read_truth if name == "truth.json" else read_detections)(edit(case("coco") / name, change))


def test_annotations_of_unlisted_images_are_left_out(case):
    with pytest.warns(BoxwiseWarning, match="2 annotations"):
        truth = read_truth(edit(case("coco") / "truth.json", lambda data: data["images"].pop(0)))
    assert truth.counts.tolist() == [2, 2, 1, 0]


def test_long_results_may_change_their_keys_and_ids_late(tmp_path):
    rows = [{"image_id": at % 7, "category_id": 1, "bbox": [at, 0.5, 10, 20], "score": 0.5} for at in range(2500)]
    rows[-1] |= {"image_id": "z", "note": "late"}
    (file := tmp_path / "a.json").write_text(json.dumps(rows))
    found = read_detections(file)
    assert (found.images.keys[-1], found.extras["note"][-1]) == ("z", "late")
    assert sorted(found.boxes.tolist()) == [[at, 0.5, at + 10, 20.5] for at in range(2500)]
    rows[2000]["bbox"].append(1)
    file.write_text(json.dumps(rows))
    with pytest.raises(BoxwiseError, match=r"\$\[2000\].bbox"):
        read_detections(file)


def test_a_truth_alone_takes_no_option_for_detections(case):
    with pytest.raises(TypeError, match="class_offset"):
        read_truth(case("coco") / "truth.json", class_offset=1)
