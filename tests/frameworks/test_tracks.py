"""The video stage inside Ultralytics and supervision."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import supervision as sv
import tiny_onnx
import torch
from altered import altered
from ultralytics import YOLO, solutions
from untrained import untrained

import boxwise
from boxwise.adapters import yolo_tracks
from boxwise.adapters.supervision import VideoTracker
from boxwise.adapters.ultralytics import attach, raw_boxes
from boxwise.data.origin import Origin

SIDE, FRAMES, MISSED = 160, 12, 7
QUIET = {"verbose": False}


@pytest.fixture(scope="module")
def model():
    """Fitted on dogs that walk to the right, and a detector that misses them now and then."""
    rng, clips, frames = np.random.default_rng(0), 16, 25
    corners = rng.uniform(0, 20, (clips, 1, 2, 2)) + np.array([[0, 10], [0, 90]])
    corners = corners + np.arange(frames)[:, None, None] * np.array([4, 0])
    boxes = np.concatenate([corners, corners + 40], axis=-1).reshape(-1, 4)
    image = np.arange(clips * frames).repeat(2)
    shared = {
        "images": boxwise.Catalog(names=tuple(f"clip{at // frames}_{at % frames}.jpg" for at in range(clips * frames))),
        "classes": boxwise.Catalog((0, 1, 2), tuple(tiny_onnx.NAMES.values())),
        "sizes": np.full((clips * frames, 2), SIDE),
    }
    seen = rng.random(len(image)) > 0.15
    found = boxwise.Detections.from_rows(
        image[seen],
        boxes=rng.normal(boxes[seen], 0.7),
        scores=rng.uniform(0.6, 0.95, seen.sum()),
        labels=np.ones(seen.sum(), int),
        **shared,
    )
    return boxwise.Layout().fit(
        found, boxwise.Truth.from_rows(image, boxes=boxes, labels=np.ones_like(image), **shared)
    )


def dog_at(frame, top=20):
    return 10 + 4 * frame, top, 50 + 4 * frame, top + 40


def frames_of(top=20, missed=None):
    boxes = [(0, 0, 0, 0) if frame == missed else dog_at(frame, top) for frame in range(FRAMES)]
    return [np.array(tiny_onnx.picture((SIDE, SIDE), box))[..., ::-1].copy() for box in boxes]


def save_clip(path, top=20):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (SIDE, SIDE))
    for frame in frames_of(top):
        writer.write(frame)
    writer.release()


@pytest.fixture
def yolo(model, tmp_path, monkeypatch):
    """It finds a red rectangle, and takes a whole frame without one for a dog."""
    monkeypatch.chdir(tmp_path)
    metadata = {"names": tiny_onnx.NAMES, "imgsz": [SIDE, SIDE], "stride": 32, "batch": 1, "task": "detect"}
    tiny_onnx.export("d.onnx", tiny_onnx.yolov8, (1, 3, SIDE, SIDE), **metadata)
    return attach(YOLO("d.onnx", task="detect"), model, if_unlike="model")


def ids(results):
    return [result.boxes.id.int().tolist() for result in results]


@pytest.mark.any_version
def test_track_gives_what_the_video_stage_gives_and_carries_a_missed_object(yolo, model):
    video = model.video(min_score=0.25)
    for at, frame in enumerate(frames_of(missed=MISSED)):
        (result,) = yolo.track(frame, persist=True, **QUIET)
        kept = video([(0, 0, SIDE, SIDE) if at == MISSED else dog_at(at)], [0.8], [1], (SIDE, SIDE))
        expected = np.column_stack([kept.boxes, kept.track, kept.scores, kept.classes])
        np.testing.assert_allclose(result.boxes.data, expected, atol=1e-3)
        assert result.boxes.xyxy[result.boxes.id == 1][0].tolist() == pytest.approx(dog_at(at), abs=4)
    assert yolo.predict(frame, **QUIET)[0].boxes.id is None


def test_the_nms_that_stands_in_keeps_the_detectors_scores_and_gets_ids(yolo, model):
    other = altered(model, fingerprint=replace(model.fitted.fingerprint, origin=Origin("detr")))
    with pytest.warns(boxwise.BoxwiseWarning, match="NMS"):
        results = attach(yolo, other, if_unlike="nms").track(frames_of(), persist=True, **QUIET)
    assert ids(results) == [[1]] * FRAMES and [each.boxes.conf.item() for each in results] == pytest.approx(
        [0.8] * FRAMES
    )


@pytest.mark.any_version
def test_each_video_starts_anew_unless_tracks_persist(yolo, tmp_path):
    (tmp_path / "clips").mkdir()
    save_clip("clips/a.avi"), save_clip("clips/b.avi", top=100)
    assert ids(yolo.track("clips", **QUIET)) == [[1]] * 2 * FRAMES
    assert ids(yolo.track("clips/a.avi", vid_stride=2, **QUIET)) == [[1]] * (FRAMES // 2)
    assert ids(yolo.track("clips/b.avi", persist=True, stream=True, vid_stride=1, **QUIET))[-1][0] == 2
    yolo.predictor.trackers[0].reset()
    assert ids(yolo.track("clips/b.avi", persist=True, **QUIET))[-1] == [1]


@pytest.mark.any_version
def test_each_live_stream_has_its_own_tracks(yolo, tmp_path):
    metadata = {"names": tiny_onnx.NAMES, "imgsz": [SIDE, SIDE], "stride": 32, "batch": 2, "task": "detect"}
    tiny_onnx.export("d.onnx", tiny_onnx.yolov8, (2, 3, SIDE, SIDE), **metadata)
    save_clip("a.avi"), save_clip("b.avi", top=100)
    (tmp_path / "both.streams").write_text("a.avi\nb.avi")
    results = yolo.track("both.streams", stream_buffer=True, batch=2, **QUIET)
    assert len(results) >= 4 and ids(results) == [[1]] * len(results)
    assert [round(result.boxes.xyxy[0, 1].item() / 20) for result in results[:4]] == [1, 5, 1, 5]


@pytest.mark.any_version
def test_conf_and_classes_may_change_while_tracks_persist(yolo):
    asked = [{"conf": 1.0}, {"conf": 0.3}, {"classes": [0]}, {"classes": [1], "conf": 0.1}]
    yolo.track(frames_of(top=100)[0], persist=True, **QUIET)
    results = [
        yolo.track(frame, persist=True, **QUIET, **each)[0] for frame, each in zip(frames_of(), asked, strict=False)
    ]
    assert [[track for track in frame if track > 1] for frame in ids(results)] == [[], [2], [], [2]]
    assert set(results[-1].boxes.cls.tolist()) == {1}


@pytest.mark.any_version
def test_a_named_tracker_is_kept_and_may_take_turns_with_the_model(yolo):
    for tracker in ("bytetrack.yaml", None, "bytetrack.yaml", None):
        results = [yolo.track(frame, persist=True, tracker=tracker, **QUIET)[0] for frame in frames_of()[:3]]
        assert type(yolo.predictor.trackers[0]).__name__ == ("BYTETracker" if tracker else "CameraTracker")
        assert ids(results) == [[1]] * 3
        assert len(yolo.callbacks["on_predict_postprocess_end"]) == 1 + bool(tracker)


@pytest.mark.any_version
def test_a_counter_counts_the_dog_once_and_is_told_when_it_is_gone(yolo, monkeypatch):
    monkeypatch.setattr(yolo_tracks, "_FRAMES_TO_RETIRE", FRAMES)
    counter = solutions.ObjectCounter(model=yolo, tracker=None, region=[(56, 0), (56, 70)], **QUIET)
    for frame in frames_of():
        counter(frame)
    assert counter.classwise_count["dog"] == {"IN": 1, "OUT": 0}
    retired = []
    # Long enough for the first dog to be carried no more.
    for frame in frames_of(top=100)[:1] * 5 * FRAMES:
        counter(frame)
        retired += [track.track_id for track in yolo.predictor.trackers[0].removed_stracks_frame]
    assert 1 in retired and counter.track_ids and not {*counter.track_ids} & {*retired}


@pytest.mark.parametrize(
    ("architecture", "part"),
    [pytest.param("yolo11n-seg.yaml", "masks", marks=pytest.mark.any_version), ("yolo11n-pose.yaml", "keypoints")],
)
def test_masks_and_keypoints_follow_their_tracks(pictures, plain_nms, architecture, part):
    yolo, options = attach(untrained(architecture, classes=1), plain_nms(0.5)), {"conf": 0.04, **QUIET}
    (alone,), results = (
        yolo("square.png", **options),
        [yolo.track("square.png", persist=True, **options)[0] for _ in "12"],
    )
    assert len(alone) > 1 and ids(results)[0] == ids(results)[1] and len({*ids(results)[0]}) == len(alone)
    torch.testing.assert_close(results[1].boxes.data[:, [0, 1, 2, 3, 5, 6]], alone.boxes.data)
    torch.testing.assert_close(getattr(results[1], part).data, getattr(alone, part).data)


def test_a_model_for_masks_carries_no_box(pictures, model):
    yolo = attach(untrained("yolo11n-seg.yaml"), model, if_unlike="model")
    results = [yolo.track(image, persist=True, conf=0.001, **QUIET)[0] for image in ["square.png"] * 4 + ["photo.jpg"]]
    assert len(results[-1]) and yolo.predictor.postprocess.__self__.kept[0].rows.min() >= 0
    assert raw_boxes(yolo, ["photo.jpg"]).extras == {}


def detections(frame, masks=False):
    """Two dogs, the lower one first. It is missed once, and later both are."""
    names = ["lower", "upper"][{MISSED: 1, MISSED + 3: 2}.get(frame, 0) :]
    if not names:
        return sv.Detections.empty()
    return sv.Detections(
        xyxy=np.float32([dog_at(frame, 100 if name == "lower" else 20) for name in names]),
        confidence=np.float32([0.7, 0.9][-len(names) :]),
        class_id=np.ones(len(names), int),
        mask=np.array([np.full((4, 4), name == "upper") for name in names]) if masks else None,
        data={"class_name": np.full(len(names), "dog"), "which": names, "seen": np.full(len(names), frame)},
        metadata={"frame": frame},
    )


def tracked(video, masks=False):
    tracker = VideoTracker(video)
    frames = [tracker(detections(frame, masks), size=(SIDE, SIDE)) for frame in range(FRAMES)]
    assert all(frame is None for frame in frames[: video.lookahead])
    return frames[video.lookahead :] + tracker.flush()


@pytest.mark.parametrize("lookahead", [0, 3])
def test_supervision_gets_ids_and_a_carried_box_has_its_last_data(model, lookahead):
    frames, video = (
        tracked(model.video(min_score=0.25, lookahead=lookahead)),
        model.video(min_score=0.25, lookahead=lookahead),
    )
    given = [detections(frame) for frame in range(FRAMES)]
    direct = [video(each.xyxy, each.confidence, each.class_id, (SIDE, SIDE)) for each in given][
        lookahead:
    ] + video.flush()
    for at, (shown, kept) in enumerate(zip(frames, direct, strict=True)):
        assert np.array_equal(shown.xyxy, kept.boxes) and np.array_equal(shown.confidence, kept.scores)
        assert shown.tracker_id.tolist() == kept.track.tolist() and shown.metadata == given[at].metadata
        assert list(shown["which"]) == ["lower" if top > 60 else "upper" for top in shown.xyxy[:, 1]]
        assert shown["seen"].tolist() == (at - (kept.index < 0)).tolist() and len(shown) == 2
    assert (
        len({(track, name) for shown in frames for track, name in zip(shown.tracker_id, shown["which"], strict=True)})
        == 2
    )


def test_supervisions_masks_follow_their_boxes_and_are_not_carried(model):
    frames = tracked(model.video(min_score=0.25), masks=True)
    assert [len(shown) for shown in frames] == [len(detections(frame)) for frame in range(FRAMES)]
    assert all(shown.mask[:, 0, 0].tolist() == (shown.xyxy[:, 1] < 60).tolist() for shown in frames if len(shown))
    assert {*frames[-1].tracker_id} == {*frames[0].tracker_id}
    with pytest.raises(boxwise.BoxwiseError, match=r"takes model\.video"):
        VideoTracker(model)
