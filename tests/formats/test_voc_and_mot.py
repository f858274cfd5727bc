import pytest

from boxwise import BoxwiseError, BoxwiseWarning, read_detections, read_truth
from boxwise.formats import convert, read_pair, voc

RESAVED = {
    "a byte-order mark": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "a declared encoding": lambda text: ('<?xml version="1.0" encoding="ISO-8859-1"?>' + text).encode("latin-1"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "padded values": lambda text: text.replace("<name>", "<name>\n  ").replace("<xmin>", "<xmin> ").encode(),
    "a stale file name": lambda text: text.replace("<filename>", "<filename>old-").encode(),
    "decimal commas": lambda text: text.replace("</ymax>", ",0</ymax>").encode(),
    "flags in words": lambda text: text.replace("<object>", "<object><difficult>False</difficult>").encode(),
    "boxes dragged backwards": lambda text: (
        text.replace("xmin", "_").replace("xmax", "xmin").replace("_", "xmax").encode()
    ),
}


@pytest.mark.parametrize("change", RESAVED)
def test_xml_as_labelling_tools_save_it(case, assert_clean, change):
    folder = case("voc")
    for file in folder.glob("Annotations/*"):
        file.write_bytes(RESAVED[change](file.read_text("utf-8")))
    assert_clean(folder / "found", folder / "Annotations")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmin>501</xmin>", "", "0001.xml, object 2: <xmin> is missing"),
        ("501", "left", "object 2: <xmin> is 'left'"),
        ("hard hat", "", "object 2: <name> is missing"),
        ("</annotation>", "", "not valid XML"),
        ("annotation", "dataset", "not <annotation>"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>', "entities"),
        ("<annotation>", "<annotation>" + " " * voc.MAX_XML_BYTES, "limit of 32 MB"),
    ],
    ids=range(7),
)
def test_broken_xml_is_refused_with_the_place(case, old, new, message):
    file = case("voc") / "Annotations/0001.xml"
    file.write_bytes(file.read_text("utf-8").replace(old, new).encode())
    with pytest.raises(BoxwiseError, match=message):
        read_truth(file.parent)


def test_a_split_is_read_by_name_or_chosen_by_the_detections(case):
    folder = case("voc")
    (lists := folder / "ImageSets/Main").mkdir(parents=True)
    for name, text in {"train": "0010\nempty\n", "val": "0001\r\n0002\r\nsite.a\r\n", "person_val": "0001 1"}.items():
        (lists / f"{name}.txt").write_bytes(text.encode())
    assert read_truth(folder, split="train").images.names == ("0010.jpg", "empty.jpg")
    found = read_detections(folder / "found").take_images([0, 1, 4])
    assert read_pair(found, folder)[1].images.names == ("0001.jpg", "0002.jpg", "site.a.jpg")
    with pytest.raises(BoxwiseError, match=r"Choose from train, val\."):
        read_truth(folder, split="test")


def test_result_files_may_be_named_by_class_alone(case, assert_clean):
    folder = case("voc") / "found"
    for file in folder.iterdir():
        file.rename(file.with_name(file.name.removeprefix("comp4_det_test_")))
    assert_clean(folder)


@pytest.fixture
def sequence(tmp_path):
    folder = tmp_path / "MOT17-02"
    files = {
        "seqinfo.ini": "[Sequence]\nname=MOT17-02\nseqLength=4\nimWidth=1920\nimHeight=1080\n",
        "gt/gt.txt": "2,1,11,21,30,60,1,1,1\n1,1,11,21,30,60,1,1,0.5\n1,2,101,21,30,60,0,7,1\n1,3,1,1,9,9,0,3,1\n",
        "det/det.txt": "1,-1,11,21,30,60,2.3,-1,-1,-1\n4,-1,11.5,21,30,60,-0.2,-1,-1,-1\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_a_mot_sequence_has_all_frames_and_ignores_lookalikes(sequence):
    found, truth = read_pair(sequence / "det/det.txt", sequence)
    assert (truth.images.ids, truth.classes.names) == ((1, 2, 3, 4), ("pedestrian",))
    assert (truth.counts.tolist(), truth.ignored.tolist()) == ([2, 1, 0, 0], [False, True, False])
    assert (found.counts.tolist(), found.boxes[0].tolist(), truth.sizes[0].tolist()) == (
        [1, 0, 0, 1],
        [10, 20, 40, 80],
        [1920, 1080],
    )


def test_a_folder_of_results_fits_a_folder_of_sequences(sequence, tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    (results / "MOT17-02.txt").write_text("2,5,11,21,30,60,0.9,-1,-1,-1\n")
    found, _ = read_pair(results, sequence.parent)
    assert (found.counts.tolist(), found.extras["track"].tolist()) == ([0, 1, 0, 0], [5])


def test_cvat_labels_name_the_classes(sequence):
    (sequence / "gt/labels.txt").write_text("a\nb\nc\nd\ne\nf\ng\n")
    truth = read_truth(sequence)
    assert [truth.classes.keys[at] for at in truth.labels] == ["a", "g", "c", "a"]


def test_mot_from_a_spreadsheet(sequence):
    file = sequence / "det/det.txt"
    clean, text = read_detections(file), file.read_text()
    file.write_text(text.replace(",", ";").replace(".", ",") + ";;;;;;;;;\n")
    again = read_detections(file)
    assert (again.boxes.tolist(), again.scores.tolist()) == (clean.boxes.tolist(), clean.scores.tolist())
    file.write_text(text.replace("-0.2", ""))
    with pytest.raises(BoxwiseError, match="line 2"):
        read_detections(file)


def test_swapped_mot_files_are_noticed(sequence):
    with pytest.raises(BoxwiseError, match="order"):
        read_pair(sequence / "gt/gt.txt", sequence / "det/det.txt")


def voc_folder(folder, starts):
    for at, start in enumerate(starts):
        box = f"<xmin>{start}</xmin><ymin>20</ymin><xmax>90</xmax><ymax>90</ymax>"
        (folder / f"{at}.xml").write_text(
            f"<annotation><object><name>x</name><bndbox>{box}</bndbox></object></annotation>"
        )
    return folder


@pytest.mark.parametrize(
    ("starts", "option", "first"),
    [
        ([10, 20, 30], None, 1),
        ([10, 20, 30], 0, 0),
        ([10, 0, 0], None, 0),
        ([10, 0, 0], 1, 1),
        ([10, 0, 1, 1], None, 1),
        ([10.25, 20.5, 30.75], None, 0),
        ([10, 20.5, 30], None, 1),
    ],
)
def test_voc_counts_pixels_as_the_files_show(tmp_path, starts, option, first):
    assert read_truth(voc_folder(tmp_path, starts), truth_pixels_from=option).boxes[0, 0] == starts[0] - first


def test_one_box_at_zero_only_raises_a_doubt(tmp_path):
    with pytest.warns(BoxwiseWarning, match="truth_pixels_from=0"):
        assert read_truth(voc_folder(tmp_path, [10, 0, 30])).boxes[0, 0] == 9


def test_mot_from_cvat_counts_from_zero_and_its_detections_follow(sequence):
    (sequence / "gt/labels.txt").write_text("a\nb\nc\nd\ne\nf\ng\n")
    found, truth = read_pair(sequence / "det/det.txt", sequence, class_map={1: "a"})
    assert truth.boxes[0].tolist() == found.boxes[0].tolist() == [11, 21, 41, 81]


@pytest.mark.parametrize(("name", "ignored"), [("MOT17-02", [False, True]), ("MOT20-02", [False, True, True])])
def test_distractors_are_those_of_trackeval(sequence, name, ignored):
    (sequence / "seqinfo.ini").write_text(f"[Sequence]\nname={name}\nseqLength=1\n")
    marks = ["1,1", "0,7", "0,6", "0,3", "0,1"]
    (sequence / "gt/gt.txt").write_text("".join(f"1,{at},11,21,30,60,{mark},1\n" for at, mark in enumerate(marks)))
    assert read_truth(sequence).ignored.tolist() == ignored


def test_a_kitti_trackers_file_does_not_pass_for_mot(tmp_path):
    (tmp_path / "a.txt").write_text("0,2,300,180,360,220,0.9,1.5,1.6,4.1,-2.0,1.7,25.0,0.1,0.2\n")
    with pytest.raises(BoxwiseError, match="KITTI"):
        read_detections(tmp_path / "a.txt")


@pytest.mark.parametrize(("last", "scored"), [((0.9, 0.4), True), ((1, 0.4), False)])
def test_converting_tells_a_last_score_from_a_visibility(tmp_path, last, scored):
    (tmp_path / "a.txt").write_text("".join(f"1,{at},11,21,30,60,1,1,{each}\n" for at, each in enumerate(last)))
    (boxes,) = convert(tmp_path / "a.txt", tmp_path / "a.csv").values()
    assert hasattr(boxes, "scores") == scored
