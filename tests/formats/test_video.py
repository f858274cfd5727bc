"""One made-up video, as each tool spells its frames."""

import json
import warnings
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from boxwise import BoxwiseError, BoxwiseWarning, Detections, read_detections, read_truth, write_detections
from boxwise.data.timeline import Timeline, frame_name, video_name
from boxwise.formats import convert, read_pair
from boxwise.formats.extras import track_ids
from boxwise.pairing import pair

FRAMES = range(8)


def place(at, speed):
    """The object's left edge in the video's frame `at`, which counts from 0."""
    return 10 + speed * at


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def cvat_file(folder, tracks, source="lane.mp4", size=8):
    meta = f"<task><size>{size}</size><labels><label><name>cart</name></label></labels></task><source>{source}</source>"
    meta += "<original_size><width>200</width><height>100</height></original_size>"
    return saved(folder / f"{source}.xml", f"<annotations><meta>{meta}</meta>{tracks}</annotations>")


def cvat_track(frames, speed=0, key=4, outside=()):
    boxes = (
        f'<box frame="{at}" outside="{int(at in outside)}" xtl="{place(at, speed)}" ytl="20" '
        f'xbr="{place(at, speed) + 40}" ybr="60"/>'
        for at in frames
    )
    return f'<track id="{key}" label="cart">{"".join(boxes)}</track>'


def cvat(folder, frames, speed):
    return cvat_file(folder, cvat_track(frames, speed))


def label_studio_file(folder, keys, **value):
    track = {"type": "videorectangle", "value": {"labels": ["cart"], "framesCount": 8, "sequence": keys} | value}
    task = {"data": {"video": "/data/upload/1/0a1b2c3d-lane.mp4"}, "annotations": [{"result": [track]}]}
    return saved(folder / "tasks.json", json.dumps([task]))


def key_frame(frame, left, **more):
    return {"frame": frame, "x": left / 2, "y": 20, "width": 20, "height": 40, "enabled": True} | more


def label_studio(folder, frames, speed):
    return label_studio_file(folder, [key_frame(at + 1, place(at, speed)) for at in (frames[0], frames[-1])])


def mot(folder, frames, speed, name="lane/gt/gt.txt", tail="1,1,1"):
    return saved(folder / name, "".join(f"{at + 1},4,{place(at, speed) + 1},21,40,40,{tail}\n" for at in frames))


def mot_results(folder, frames, speed):
    return mot(folder, frames, speed, "found.txt", "0.9,-1,-1,-1")


def ultralytics(folder, frames, speed):
    for at in frames:
        saved(folder / f"labels/lane_{at + 1}.txt", f"0 {(place(at, speed) + 20) / 200} 0.4 0.2 0.4 0.9\n")
    return folder / "labels"


def table(frames, speed, first=0, **columns):
    left = np.array([place(at, speed) for at in frames], float)
    box = {"x1": left, "y1": 20.0, "x2": left + 40, "y2": 60.0, "class": "cart", "score": 0.9}
    return pl.DataFrame({"frame": np.array(frames) + first} | box | columns)


def video_file(folder, frames, speed, name="clip", suffix=".parquet"):
    rows = table(frames, speed).drop("frame").with_columns(image=pl.Series([frame_name(name, at + 1) for at in frames]))
    write_detections(read_detections(rows), folder / f"{name}{suffix}")
    return folder / f"{name}{suffix}"


def video_file_as_csv(folder, frames, speed):
    return video_file(folder, frames, speed, suffix=".csv")


def video_file_as_mot(folder, frames, speed):
    return video_file(folder, frames, speed, suffix=".mot")


def detected_frames(found, truth, **options):
    """Return the positions among the truth's frames of those that have boxes."""
    found, truth = read_pair(found, truth, image_size=(200, 100), **options)
    return np.flatnonzero(found.counts).tolist()


@pytest.mark.parametrize("truth", [cvat, label_studio, mot])
@pytest.mark.parametrize("found", [mot_results, ultralytics, video_file, video_file_as_csv, video_file_as_mot])
def test_known_first_frames_need_no_help_from_the_boxes(tmp_path, found, truth):
    assert detected_frames(found(tmp_path, [2, 3, 5], 0), truth(tmp_path, FRAMES, 0)) == [2, 3, 5]


@pytest.mark.parametrize("truth", [cvat, label_studio, mot])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("columns", [{}, {"path": "videos/lane.mp4"}, {"video": "lane"}], ids=str)
def test_the_boxes_settle_a_tables_first_frame_or_the_user_must(tmp_path, truth, first, columns):
    assert detected_frames(table([2, 3, 5], 3, first, **columns), truth(tmp_path, FRAMES, 3)) == [2, 3, 5]
    still = table([2, 3, 5], 0, first, **columns), truth(tmp_path, FRAMES, 0)
    with pytest.raises(BoxwiseError, match=r"from 0 or from 1.*image_offset"):
        detected_frames(*still)
    assert detected_frames(*still, image_offset=(truth is not cvat) - first) == [2, 3, 5]


def test_a_frame_0_shows_how_a_table_counts(tmp_path):
    assert detected_frames(table([0, 3], 0), mot(tmp_path, FRAMES, 0)) == [0, 3]


def test_the_videos_last_frame_shows_how_a_table_counts(tmp_path):
    assert detected_frames(table([2, 7], 0, 1), cvat(tmp_path, FRAMES, 0)) == [2, 7]


def test_two_tables_count_alike_unless_the_boxes_object():
    def truth(speed):
        return table(FRAMES, speed, path="lane.mp4").drop("score")

    assert detected_frames(table([2, 3, 5], 0, path="lane.mp4"), truth(0)) == [2, 3, 5]
    assert detected_frames(table([2, 3, 5], 3, 1, path="lane.mp4"), truth(3)) == [2, 3, 5]


def test_an_offset_replaces_what_the_formats_say(tmp_path):
    found, truth = read_detections(mot_results(tmp_path, [2, 3], 0), image_offset=-1), cvat(tmp_path, FRAMES, 0)
    assert pair(found, read_truth(truth))[0].counts.nonzero()[0].tolist() == [2, 3]


@pytest.mark.filterwarnings("ignore:.*have no detections")
def test_several_videos_are_matched_by_name(tmp_path):
    truths = [cvat_file(tmp_path, cvat_track(FRAMES), name) for name in ("lane.mp4", "yard.avi")]
    found = pl.concat([table([0, 1], 0, video="in/yard.avi"), table([0, 6], 0, video="in/lane.mp4")])
    assert detected_frames(found, truths) == [0, 6, 8, 9]
    timeline = Timeline.of(read_truth(truths).images)
    assert [*map(video_name, timeline.names)] == ["lane", "yard"] and timeline.frames.tolist() == [*FRAMES] * 2


def test_numbered_photographs_are_not_taken_for_each_other():
    def photographs(name):
        return table(FRAMES, 3).drop("frame").with_columns(image=pl.Series([f"{name}_{at}.jpg" for at in FRAMES]))

    with pytest.raises(BoxwiseError, match="No image"):
        read_pair(photographs("cat"), photographs("dog").drop("score"))


def test_ultralytics_frames_meet_images_of_the_same_video(tmp_path):
    names = pl.Series([f"lane/{at + 1:06}.jpg" for at in FRAMES])
    truth = table(FRAMES, 3).drop("frame", "score").with_columns(image=names)
    assert detected_frames(ultralytics(tmp_path, [2, 3, 5], 3), truth) == [2, 3, 5]


@pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
def test_labels_on_scattered_frames_leave_the_others_unlabelled(tmp_path):
    some = [0, 4, 8, 12, 16]
    shapes = "".join(cvat_track([at, at + 1], 3, at, outside=[at + 1]) for at in some)
    keys = [key_frame(at + 1, place(at, 3), enabled=False) for at in some]
    truths = table(some, 3, path="lane.mp4").drop("score"), cvat_file(tmp_path, shapes, size=20)
    for truth in (*truths, mot(tmp_path, some, 3), label_studio_file(tmp_path, keys)):
        found, labelled = read_pair(video_file(tmp_path, range(20), 3), truth, image_size=(200, 100))
        assert len(labelled.images) == 5 and np.allclose(found.boxes, labelled.boxes)
    assert "track" not in read_truth(truths[1]).extras


@pytest.mark.parametrize("columns", [{}, {"path": "lane.mp4"}], ids=str)
def test_frames_that_are_declared_empty_join_the_truths_video(tmp_path, columns):
    truth = table([0, 3], 3, **columns).drop("score")
    found, truth = read_pair(video_file(tmp_path, range(5), 3), truth, extra_images="empty")
    timeline = Timeline.of(truth.images)
    assert len(timeline.names) == 1 and found.boxes[:, 0].tolist() == [place(at, 3) for at in timeline.frames]


def test_numbered_images_are_unlabelled_frames_only_if_the_objects_stay():
    def images(frames, speed):
        return table(frames, speed).drop("frame").with_columns(image=pl.Series([f"{at:04}.jpg" for at in frames]))

    found, truth = read_pair(images(FRAMES, 3), images([0, 3, 6], 3).drop("score"))
    assert (len(truth.images), len(found.context[0].images)) == (3, len(FRAMES) - 3)
    with pytest.raises(BoxwiseError, match="only images with objects"):
        read_pair(images(FRAMES, 50), images([0, 3, 6], 50).drop("score"))


def test_cvat_frames_that_a_track_passes_over_were_deleted(tmp_path):
    with pytest.warns(BoxwiseWarning, match="4 frames.*deleted"):
        assert read_truth(cvat(tmp_path, [1, 2, 5], 0)).images.ids == (0, 1, 2, 5)
    hidden = read_truth(cvat_file(tmp_path, cvat_track([1, 2, 5, 6], outside=[2, 6])))
    assert hidden.counts.tolist() == [0, 1, 0, 0, 0, 1, 0, 0] and hidden.extras["track"].tolist() == [4, 4]


def test_label_studio_interpolates_from_enabled_key_frames(tmp_path):
    keys = [key_frame(2, 10), key_frame(4, 30, enabled=False), key_frame(7, 80)]
    truth = read_truth(label_studio_file(tmp_path, keys), image_size=(200, 100))
    assert truth.images.names == tuple(frame_name("lane", at + 1) for at in FRAMES)
    assert truth.counts.tolist() == [0, 1, 1, 1, 0, 0, 1, 1] and set(truth.extras["track"]) == {1}
    assert truth.boxes[:, 0].round(3).tolist() == [10, 20, 30, 80, 80]


def test_label_studio_frames_take_their_size_from_any_detected_one(tmp_path):
    found = table([0, 1], 3, image_width=200, image_height=100)
    _, truth = read_pair(found, label_studio(tmp_path, FRAMES, 3))
    assert truth.boxes[:, 0].round(3).tolist() == [place(at, 3) for at in FRAMES]


@pytest.mark.parametrize("truth", [cvat, label_studio])
@pytest.mark.parametrize("name", ["gt.txt", "out.json", "out.csv", "out.parquet", "out.jsonl"])
def test_converting_keeps_frames_and_tracks(tmp_path, truth, name):
    source = truth(tmp_path, FRAMES, 0)
    convert(source, tmp_path / name, image_size=(200, 100))
    assert detected_frames(mot_results(tmp_path, [2, 3, 5], 0), tmp_path / name) == [2, 3, 5]
    assert track_ids(read_truth(tmp_path / name)).tolist() == track_ids(read_truth(source)).tolist() != [-1] * 8


def test_mot_is_written_with_frames_and_classes_from_1(tmp_path):
    convert(cvat(tmp_path, FRAMES, 0), tmp_path / "gt.txt")
    assert (tmp_path / "gt.txt").read_text().startswith("1,4,11,21,40,40,1,1,1\n2,4,")
    convert(ultralytics(tmp_path, [1, 10], 0), tmp_path / "found.mot", image_size=(200, 100))
    assert read_detections(tmp_path / "found.mot").images.names == ("lane/000002", "lane/000011")
    with pytest.warns(BoxwiseWarning, match="image_offset=1"):
        write_detections(read_detections(table([2], 0)), tmp_path / "unsure.txt")


@pytest.mark.parametrize("name", ["a.txt", "a.yolo", "a.csv", "a.parquet", "a.jsonl", "a.json"])
@pytest.mark.parametrize("tracks", [[0, -1, 1], [7, 7, 9]], ids=str)
def test_tracks_are_written_in_every_format_that_has_room(tmp_path, name, tracks):
    found = Detections.from_arrays([1, 2, 3], np.tile([10, 20, 50, 60], (3, 1)), [0.9] * 3, [0] * 3)
    write_detections(replace(found, sizes=np.full((3, 2), 100), extras={"track": np.array(tracks)}), tmp_path / name)
    back = read_detections(tmp_path / name)
    assert list(back.extras) == ["track"] and back.extras["track"].tolist() == tracks
    assert back.extras["track"].dtype == np.int64 and back.scores.round(3).tolist() == pytest.approx([0.9] * 3)
    assert name != "a.json" or '"track_id"' in (tmp_path / name).read_text()


def test_track_ids_are_known_by_their_usual_names(tmp_path):
    for name in ("track", "track_id", "Tracker ID"):
        assert read_detections(table([0, 1], 0, **{name: [3.0, None]})).extras["track"].tolist() == [3, -1]
    with warnings.catch_warnings(action="ignore"):
        assert track_ids(read_detections(table([0, 1], 0, track="wet"))).tolist() == [-1, -1]
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 40]}
    for more in ({"track_id": 5}, {"attributes": {"track_id": 5}}):
        content = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [box | more, box]}
        assert read_truth(saved(tmp_path / "a.json", json.dumps(content))).extras["track"].tolist() == [5, -1]
