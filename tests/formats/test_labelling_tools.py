import json

import numpy as np
import pytest
from drawings import CVAT_IMAGES, CVAT_VIDEO, LABEL_STUDIO

from boxwise import BoxwiseError, BoxwiseWarning, read_detections, read_truth
from boxwise.pairing.names import match_image_names


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def rows(boxes):
    return [(boxes.classes.keys[at], *box) for at, box in zip(boxes.labels, np.rint(boxes.boxes).tolist(), strict=True)]


def read_with_warnings(read, *arguments, **options):
    with pytest.warns(BoxwiseWarning) as caught:
        return read(*arguments, **options), " ".join(str(warning.message) for warning in caught)


def test_cvat_shapes_become_their_extents(tmp_path):
    saved(tmp_path / "annotations.xml", CVAT_IMAGES)
    truth, said = read_with_warnings(read_truth, tmp_path, split="val")
    assert rows(truth) == [
        ("rock", 20, 30, 40, 70),
        ("rock", 96, 36, 124, 64),
        ("pond", 1, 2, 30, 28),
        ("pond", 140, 40, 160, 60),
        ("rock", 5, 6, 9, 9),
    ]
    assert truth.ignored.tolist() == [False, True, False, False, False]
    assert (truth.images.names, truth.classes.names) == (("a.jpg", "empty.jpg"), ("rock", "pond", "unused"))
    assert "2 boxes" in said and "rotated" in said and "1 of the kind polyline" in said
    whole, _ = read_with_warnings(read_truth, tmp_path)
    assert whole.images.names == ("Validation/a.jpg", "empty.jpg", "Train/a.jpg")


def test_a_cvat_video_has_every_frame_and_no_box_that_is_outside(tmp_path):
    truth = read_truth(saved(tmp_path / "video.xml", CVAT_VIDEO))
    assert (truth.images.ids, truth.images.names[1], truth.counts.tolist()) == (
        (0, 1, 2, 3),
        "frame_000001",
        [0, 1, 1, 0],
    )
    assert truth.sizes[0].tolist() == [200, 100]


def test_a_broken_cvat_shape_is_named(tmp_path):
    with pytest.raises(BoxwiseError, match=r"image Train/a.jpg: the attribute 'xbr' is missing"):
        read_truth(saved(tmp_path / "a.xml", CVAT_IMAGES.replace('xbr="3"', "")))


def test_label_studio_takes_the_latest_annotation_of_labelled_tasks(tmp_path):
    truth, said = read_with_warnings(read_truth, saved(tmp_path / "a.json", LABEL_STUDIO))
    assert rows(truth) == [
        ("rock", 10, 20, 20, 60),
        ("pond", 20, 20, 60, 30),
        ("pond", 2, 2, 10, 9),
        ("rock", 90, 45, 110, 55),
    ]
    assert truth.images.names == ("my_yard.jpg", "set/no one.png")
    assert "skipped" in said and "more than once" in said and "keypointlabels" in said


def test_label_studio_gives_its_predictions_as_detections(tmp_path):
    found, _ = read_with_warnings(read_detections, saved(tmp_path / "a.json", LABEL_STUDIO))
    assert (rows(found), found.scores.tolist()) == ([("pond", 20, 20, 60, 30)], [0.75])


def test_label_studio_json_min(tmp_path):
    box = {"x": 10, "y": 20, "width": 20, "height": 10, "original_width": 200, "original_height": 100}
    tasks = [
        {
            "image": "/data/upload/1/0a1b2c3d-a.jpg",
            "id": 1,
            "annotation_id": 1,
            "label": [box | {"rectanglelabels": ["x"]}],
        },
        {"image": "/data/upload/1/ffffffff-b.jpg", "id": 2, "annotation_id": 2},
    ]
    truth = read_truth(saved(tmp_path / "a.json", tasks))
    assert (rows(truth), truth.images.names) == ([("x", 20, 20, 60, 30)], ("a.jpg", "b.jpg"))


@pytest.mark.parametrize(
    ("names", "known", "places"),
    [
        (["my yard (1).jpg", "b.jpg"], ["images/1/0a1b2c3d__b.jpg", "images/1/12345678-my_yard_1.jpg"], [1, 0]),
        (["0a1b2c3d-b"], ["a.jpg", "b.jpg"], [1]),
        (["20240101-gate.jpg"], ["gate.jpg"], [-1]),
        (["0a1b2c3d-gate.jpg"], ["ffffffff-gate.jpg"], [-1]),
        (["a", "a.jpg"], ["a.jpg.png", "a.jpg"], [1, 0]),
    ],
)
def test_names_that_tools_change_are_matched_and_no_others(names, known, places):
    assert match_image_names(names, known, "", "").tolist() == places


def test_labelme_shapes_become_their_extents(tmp_path):
    shapes = [
        ("rock", "rectangle", [[50, 60], [10, 20]], None),
        ("rock", "circle", [[100, 50], [103, 54]], None),
        ("pond", "polygon", [[1, 2], [9, 3], [4, 8]], 1),
        ("pond", None, [[20, 20], [30, 20], [25, 28]], 1),
        ("rock", "oriented_rectangle", [[10, 0], [20, 10], [10, 20], [0, 10]], None),
        ("rock", "point", [[1, 1]], None),
        ("__ignore__", "rectangle", [[0, 0], [5, 5]], None),
    ]
    keys = "label", "shape_type", "points", "group_id"
    sheet = {"shapes": [dict(zip(keys, shape, strict=True)) for shape in shapes], "imagePath": "..\\photos\\a.png"}
    saved(tmp_path / "a.json", sheet)
    truth, said = read_with_warnings(read_truth, tmp_path)
    assert rows(truth)[:4] == [
        ("rock", 10, 20, 50, 60),
        ("rock", 95, 45, 105, 55),
        ("pond", 1, 2, 30, 28),
        ("rock", 0, 0, 20, 20),
    ]
    assert rows(truth.take(truth.ignored)) == [("pond", 0, 0, 5, 5), ("rock", 0, 0, 5, 5)]
    assert truth.images.names == ("a.png",) and "rotated" in said and "point" in said


def test_kitti_dont_care_regions_count_for_no_class(tmp_path):
    rest = "-1 -1 -1 -1000 -1000 -1000 -10"
    lines = [f"Car 0 0 1.5 10 20 30 40 {rest}", f"DontCare -1 -1 -10 50 50 90 90 {rest}", f"Van 0 3 0 1 2 5 6 {rest}"]
    saved(tmp_path / "label_2/000001.txt", "\n".join(lines))
    saved(tmp_path / "calib/000001.txt", "P0: 1 2 3")
    truth = read_truth(tmp_path)
    assert rows(truth) == [
        ("Car", 10, 20, 30, 40),
        ("Van", 1, 2, 5, 6),
        ("Car", 50, 50, 90, 90),
        ("Van", 50, 50, 90, 90),
    ]
    assert truth.ignored.tolist() == [False, False, True, True]


def test_rotation_in_cvats_coco_and_voc_is_not_passed_over(tmp_path):
    box = {"image_id": 1, "category_id": 1, "bbox": [100, 40, 20, 20], "attributes": {"rotation": 45.0}}
    coco = saved(
        tmp_path / "a.json", {"images": [{"id": 1}], "categories": [{"id": 1, "name": "x"}], "annotations": [box]}
    )
    voc = saved(
        tmp_path / "a.xml",
        "<annotation><source><annotation>Unknown</annotation><image>Unknown</image></source><object><name>x</name>"
        "<bndbox><xmin>100</xmin><ymin>40</ymin><xmax>120</xmax><ymax>60</ymax></bndbox><attributes><attribute>"
        "<name>rotation</name><value>45.0</value></attribute></attributes></object></annotation>",
    )
    for file in (coco, voc):
        truth, said = read_with_warnings(read_truth, file)
        assert rows(truth) == [("x", 96, 36, 124, 64)] and "rotated" in said


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.odgt", '{"ID": "a", "gtboxes": []}\n{"ID": "b", "gtboxes": []}', "CrowdHuman.*COCO JSON"),
        ("a.xml", "<annotation><object><name>x</name><robndbox/></object></annotation>", "rotated"),
        ("a.csv", "image,class,cx,cy,w,h,angle\na,x,5,5,4,2,0.3", "angle.*upright"),
    ],
)
def test_what_is_not_read_is_refused_by_name(tmp_path, name, text, message):
    with pytest.raises(BoxwiseError, match=message):
        read_truth(saved(tmp_path / name, text))


def test_lvis_is_refused_unless_every_class_was_looked_for(tmp_path):
    def data_set(**lists):
        box = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 40]}
        content = {"images": [{"id": 1, **lists}], "categories": [{"id": 1}, {"id": 2}], "annotations": [box]}
        return saved(tmp_path / "lvis.json", content)

    assert len(read_truth(data_set(neg_category_ids=[2], not_exhaustive_category_ids=[]))) == 1
    for lists in ({"neg_category_ids": []}, {"neg_category_ids": [2], "not_exhaustive_category_ids": [1]}):
        with pytest.raises(BoxwiseError, match="LVIS"):
            read_truth(data_set(**lists))


def prediction(version, x, **more):
    value = {"x": x, "y": 10, "width": 20, "height": 40, "rectanglelabels": ["car"]}
    return {"model_version": version, "result": [{"value": value, "score": 0.5} | more]}


def test_label_studio_takes_one_model_version_for_all_tasks(tmp_path):
    tasks = [
        {"data": {"image": "a.jpg"}, "predictions": [prediction("old", 10), prediction("new", 50)]},
        {"data": {"image": "b.jpg"}, "predictions": [prediction("old", 10)]},
    ]
    found, said = read_with_warnings(read_detections, saved(tmp_path / "a.json", tasks), image_size=(200, 100))
    assert rows(found) == [("car", 20, 10, 60, 50)] * 2 and "Taking only old" in said


def test_label_studio_predictions_may_state_sizes_in_some_tasks_only(tmp_path):
    sized = prediction("one", 10, original_width=400, original_height=100)
    tasks = [{"data": {"image": "a.jpg"}, "predictions": [sized]}]
    tasks += [{"data": {"image": "b.jpg"}, "predictions": [prediction("one", 10)]}]
    found = read_detections(saved(tmp_path / "a.json", tasks), image_size=(200, 100))
    assert rows(found) == [("car", 40, 10, 120, 50), ("car", 20, 10, 60, 50)]


def test_label_studio_predictions_that_are_only_ids_are_named_as_such(tmp_path):
    with pytest.raises(BoxwiseError, match="only the ids of its predictions"):
        read_detections(saved(tmp_path / "a.json", [{"data": {"image": "a.jpg"}, "predictions": [7]}]))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"data\new\a.jpg", r"data\new\a.jpg"),
        (r"\\pc\a.jpg", r"\\pc\a.jpg"),
        (r"d\\\u00e9.jpg", "d\\é.jpg"),
    ],
)
def test_darknets_backslashes_are_no_escapes(tmp_path, written, meant):
    file = saved(tmp_path / "a.json", f'[{{"frame_id": 1, "filename":"{written}", "objects": []}}]')
    assert read_detections(file).images.names == (meant,)


def test_visdrones_regions_and_dotas_difficult_objects_are_ignored(tmp_path):
    saved(tmp_path / "v/a.txt", "10,20,30,40,1,4,0,1\n50,50,9,9,0,0,0,0\n70,70,9,9,0,11,0,0\n")
    truth = read_truth(tmp_path / "v")
    assert rows(truth) == [(3, 10, 20, 40, 60), (3, 50, 50, 59, 59), (3, 70, 70, 79, 79)]
    assert truth.ignored.tolist() == [False, True, True]
    saved(tmp_path / "d/a.txt", "imagesource:GF\ngsd:0.1\n10 0 20 10 10 20 0 10 ship 1\n1 1 9 1 9 9 1 9 ship\n")
    truth, said = read_with_warnings(read_truth, tmp_path / "d")
    assert rows(truth) == [("ship", 0, 0, 20, 20), ("ship", 1, 1, 9, 9)] and "1 boxes" in said
    assert truth.ignored.tolist() == [True, False]
