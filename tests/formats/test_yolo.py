import json
import shutil

import pytest
from PIL import Image

from boxwise import BoxwiseError, BoxwiseWarning, read_detections, read_truth, write_detections
from boxwise.formats import find_images, yolo_set


def rewrite(folder, change):
    for file in folder.glob("*.txt"):
        file.write_bytes("".join(change(line.split()) + "\n" for line in file.read_text().splitlines()).encode())


def polygon(words):
    x, y, w, h = map(float, words[1:5])
    return [words[0], *map(str, (x - w / 2, y, x, y - h / 2, x + w / 2, y, x, y + h / 2, x, y)), *words[5:]]


def pose(words, visibility):
    x, y, w, h = map(float, words[1:5])
    points = [(x - w / 3, y), (x + w / 4, y + h / 3), (0, 0)]
    return [*words[:5], *(str(value) for point in points for value in (*point, *visibility)), *words[5:]]


LINES = {
    "tabs and Windows line ends": lambda words: "\t".join(words) + " \r",
    "decimal commas": lambda words: " ".join(words).replace(".", ","),
    "float class ids": lambda words: " ".join([words[0] + ".0", *words[1:]]),
    "track ids": lambda words: " ".join([*words, "12"]),
    "polygons": lambda words: " ".join(polygon(words)),
    "tracked polygons": lambda words: " ".join([*polygon(words), "3"]),
    "poses": lambda words: " ".join(pose(words, [0.9])),
    "poses without visibility": lambda words: " ".join(pose(words, [])),
    "the score first": lambda words: " ".join([words[0], words[5], *words[1:5]]),
}


@pytest.mark.parametrize("kind", LINES)
def test_predictions_as_tools_write_them(case, assert_clean, kind):
    folder = case("yolo")
    rewrite(folder / "found", LINES[kind])
    assert_clean(folder / "found", folder / "set/data.yaml")


def test_predictions_fit_every_kind_of_truth(case, assert_clean):
    folder = case("yolo")
    for truth in (folder / "set", folder / "set/labels/val", case("coco") / "truth.json"):
        assert_clean(folder / "found", truth)
    annotations = case("voc") / "Annotations"
    with pytest.raises(BoxwiseError, match="class_names="):
        assert_clean(folder / "found", annotations)
    assert_clean(folder / "found", annotations, class_names=folder / "set/data.yaml")


def test_ultralytics_json_counts_classes_from_one(case, assert_clean):
    predictions = case("coco-by-file-name") / "found.json"
    for truth in (case("yolo") / "set/data.yaml", case("coco-ids-from-zero") / "truth.json"):
        assert_clean(predictions, truth)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffpath: C:\\Users\\me\\set\r\nval: images\\val\r\nnames: [person, hard hat, grúa]\r\n",
        "train: ../train/images\nval: ../images/val\ntest:\nnc: 3\nnames: ['person', 'hard hat', 'grúa']",
        "path: ../datasets/set\nval: [images/val]\nnames:\n- person\n- hard hat\n- grúa\ndownload: exit 1",
        "val: /content/drive/set/images/val\nnames: {2: grúa, 0: person, 1: hard hat}",
        "valid: list.txt\nnames: [person, hard hat, grúa]",
        "val: other\ntest: images/val\nnames: [person, hard hat, grúa]",
    ],
)
def test_data_yaml_as_people_write_it(case, assert_clean, text):
    folder = case("yolo") / "set"
    (folder / "list.txt").write_text(
        "".join(f"./images/val/{file.name}\n" for file in (folder / "images/val").iterdir())
    )
    (folder / "other").mkdir()
    shutil.copy(folder / "images/val/0001.jpg", folder / "other/x.jpg")
    shutil.copy(folder / "labels/val/0001.txt", folder / "other/x.txt")
    (folder / "data.yaml").write_bytes(text.encode())
    assert_clean(folder.parent / "found", folder / "data.yaml")


def test_class_names_are_never_read_as_numbers_or_flags(case):
    (file := case("yolo") / "set/data.yaml").write_text("val: images/val\nnames: [no, 007, null]")
    assert read_truth(file).classes.names == ("no", "007", "null")


def test_labels_are_shares_of_the_upright_image(case, assert_clean):
    folder = case("yolo")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (800, 1000)).save(folder / "set/images/val/0001.jpg", exif=exif)
    assert_clean(folder / "found", folder / "set/data.yaml")


def test_labels_without_images_ask_for_what_is_missing(case, assert_clean):
    folder = case("yolo")
    shutil.rmtree(folder / "set/images")
    with pytest.raises(BoxwiseError, match="image_size="):
        assert_clean(folder / "found", folder / "set/data.yaml")
    with pytest.raises(BoxwiseError, match=r"\(empty\).*extra_images='empty'"):
        assert_clean(folder / "found", folder / "set/data.yaml", image_size=(1000, 800))
    assert_clean(folder / "found", folder / "set/data.yaml", image_size=(1000, 800), extra_images="empty")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0.5 0.5 0.1", "too short"),
        ("0 0.5 0.5 0.1 nan", "not a number"),
        ("7 0.5 0.5 0.1 0.1", "not among the data set's 3 classes"),
        ("0.5 0.5 0.5 0.1 0.1", "impossible class id"),
        ("0 500 400 100 100", "in pixels"),
        ("0 0.5 0.5 0.1 0.1 0.9", "one number more"),
    ],
)
def test_a_broken_line_is_named(case, line, message):
    folder = case("yolo") / "set"
    with (folder / "labels/val/0002.txt").open("a") as file:
        file.write(f"\n{line}\n")
    with pytest.raises(BoxwiseError, match=f"0002.txt, line 4: .*{message}"):
        read_truth(folder / "data.yaml")


def test_predictions_saved_without_scores_say_how_to_get_them(case):
    with pytest.raises(BoxwiseError, match="save_conf=True"):
        read_detections(case("yolo") / "set/labels/val")


def test_an_image_called_test_is_not_taken_for_a_list(tmp_path):
    (tmp_path / "test.txt").write_text("0 0.5 0.5 0.25 0.25 0.9 4\n")
    (tmp_path / "train.txt").write_text("images/a.jpg\n")
    found = read_detections(tmp_path)
    assert found.images.names == ("test",)
    write_detections(found, tmp_path / "out")
    assert (tmp_path / "out/test.txt").read_text() == "0 0.5 0.5 0.25 0.25 0.9 4\n"


def test_a_run_that_found_nothing_is_ordinary(tmp_path):
    (tmp_path / "labels").mkdir()
    assert len(read_detections(tmp_path)) == 0


def test_an_unknown_split_lists_the_known_ones(case):
    with pytest.raises(BoxwiseError, match=r"no split named 'test'. Choose from val"):
        read_truth(case("yolo") / "set/data.yaml", split="test")


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{at + 1}: &a{at + 1} [*a{at}, *a{at}]\n" for at in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (yolo_set.MAX_YAML_BYTES + 1), "limit of 1 MB"),
        (ALIASES + "val: images/val\nnames: *a60", "names must be"),
        (ALIASES + "val: *a60", "no split"),
        ("- " * 5000, "not valid YAML"),
    ],
    ids=["large", "aliased names", "aliased split", "deep"],
)
def test_yaml_past_the_limits_is_refused(case, text, message):
    (file := case("yolo") / "set/data.yaml").write_text(text)
    with pytest.raises(BoxwiseError, match=message):
        read_truth(file)


def test_images_are_found_under_the_names_of_their_truth(case):
    folder = case("yolo") / "set"
    shutil.copy(case("coco") / "truth.json", folder / "instances_val.json")
    for truth in (folder, folder / "data.yaml", folder / "instances_val.json", folder / "labels/val"):
        images, files = find_images(truth)
        assert images == read_truth(truth).images
        assert files == [folder / "images/val" / name for name in images.names]


@pytest.fixture
def two_sets(case, tmp_path, monkeypatch):
    """The data set in Ultralytics' folder, and a project that has one of its images as a set of its own."""
    right, project = shutil.copytree(case("yolo") / "set", tmp_path / "store/right"), tmp_path / "project"
    shutil.copytree(right, project, ignore=shutil.ignore_patterns("0002*", "0010*", "empty*", "site*"))
    (tmp_path / "Ultralytics").mkdir()
    (tmp_path / "Ultralytics/settings.json").write_text(json.dumps({"datasets_dir": str(right.parent)}))
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    return project


def test_path_is_looked_up_as_ultralytics_does(two_sets, monkeypatch):
    def images(path, name="data.yaml"):
        (two_sets / name).write_text(f"path: {path}\nval: images/val\n")
        return len(read_truth(two_sets / name).images)

    assert images("right") == 5
    monkeypatch.chdir(two_sets.parent)
    assert images("store/right") == 5
    with pytest.raises(BoxwiseError, match=r"gone.images.val, which is not in"):
        images("gone", "other.yaml")
    with pytest.warns(BoxwiseWarning, match="same data set"):
        assert images("/content/gone") == 1
    (two_sets.parent / "store/bare").mkdir()
    with pytest.raises(BoxwiseError, match="bare"):
        images("bare")


def test_lists_of_images_need_no_images(case, assert_clean):
    folder = case("yolo") / "set"
    files = sorted(f"images/val/{file.name}" for file in (folder / "images/val").iterdir())
    (folder / "data.yaml").write_text(f"Val: {files}\nNames: [person, hard hat, grúa]", "utf-8")
    assert_clean(folder.parent / "found", folder)
    shutil.rmtree(folder / "images")
    (folder / "list.txt").write_text("".join(f"data/{file}\n" for file in files))
    (folder / "data.yaml").write_text("val: list.txt\nnames: [person, hard hat, grúa]", "utf-8")
    assert_clean(folder.parent / "found", folder, image_size=(1000, 800))


def test_an_image_type_that_cannot_be_read_is_named(case):
    folder = case("yolo") / "set"
    (folder / "images/val/0002.jpg").rename(folder / "images/val/0002.HEIC")
    with pytest.raises(BoxwiseError, match=r"0002.HEIC is of an image type"):
        read_truth(folder)


def test_repeats_are_left_out_but_not_other_polygons_of_one_extent(tmp_path):
    square, other = "0 .1 .1 .5 .1 .5 .5 .1 .5 .1 .3\n", "0 .1 .1 .5 .1 .5 .5 .1 .5 .2 .3\n"
    (tmp_path / "a.txt").write_text(square + other + square.replace(".3", "0.30"))
    (tmp_path / "b.txt").write_text(square)
    with pytest.warns(BoxwiseWarning, match="1 lines"):
        assert read_truth(tmp_path).counts.tolist() == [2, 1]


def test_rotated_boxes_are_said_to_be_so(tmp_path):
    (tmp_path / "a.txt").write_text("0 0.5 0.3 0.7 0.5 0.5 0.7 0.3 0.5\n")
    with pytest.warns(BoxwiseWarning, match="rotated"):
        assert read_truth(tmp_path, image_size=(10, 10)).boxes.round().tolist() == [[3, 3, 7, 7]]
