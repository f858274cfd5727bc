import warnings
import weakref
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from tiny_clips import box_at, read_video, write_video
from tiny_onnx import NAMES, export, picture, yolov5, yolov8

import boxwise
from boxwise import BoxwiseError, BoxwiseWarning, Truth
from boxwise.adapters import clips, drawing, footage
from boxwise.data.timeline import frame_name
from boxwise.formats.extras import track_ids
from boxwise.formats.images import open_image
from boxwise.report.photos import photo_files
from boxwise.workflow.inputs import Inputs


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BOXWISE_THREADS", "2")
    export("d.onnx", yolov8, names=NAMES)
    return tmp_path


def labels(frames, clip="clip"):
    return Truth.from_arrays([frame_name(clip, n) for n in frames], [box_at(n) for n in frames], ["dog"] * len(frames))


def assert_follows_the_rectangle(found, frames):
    assert found.images.names == tuple(frame_name("clip", n) for n in range(1, frames + 1))
    np.testing.assert_allclose(found.boxes, [box_at(n) for n in range(1, frames + 1)], atol=2)


@pytest.mark.parametrize(("name", "codec"), [("clip.mp4", "libx264"), ("clip.AVI", "mpeg4"), ("clip.mkv", "libx264")])
def test_frames_are_named_from_one_in_the_order_shown(cli, name, codec):
    write_video(name, 25, codec)
    assert "25 frames" in cli("detect", "d.onnx", name, "-o", "raw.parquet").out
    assert_follows_the_rectangle(found := boxwise.read_detections("raw.parquet"), 25)
    assert found.sizes.tolist() == [[128, 64]] * 25


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_boxes_and_the_drawn_video_are_upright(turns):
    write_video("clip.mp4", 3, turns=turns, aspect=Fraction(4, 3))
    assert_follows_the_rectangle(boxwise.detect("d.onnx", "clip.mp4", pictures="drawn.mp4"), 3)
    with av.open("drawn.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3) ** (-1 if turns % 2 else 1)
    drawn = read_video("drawn.mp4")
    assert drawn.shape == (3, 64, 128, 3) and abs(drawn[0, 32, 24, :2] - (255, 0)).max() < 12


def test_the_drawn_video_has_the_clips_rate_and_suits_players():
    write_video("clip.mp4", 5, size=(127, 63), rate=Fraction(30_000, 1001))
    boxwise.detect("d.onnx", "clip.mp4", pictures="drawn.mp4")
    with av.open("drawn.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.average_rate, stream.frames) == (Fraction(30_000, 1001), 5)
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
    changes = abs(read_video("drawn.mp4")[:, :63, :127] - read_video("clip.mp4")).max(axis=3)
    assert changes[:, 46:48, 28:38].mean() > 80 and changes[:, 26:38, 30:36].mean() < 30


def test_a_box_has_the_colour_of_its_track():
    def edges(tracks):
        boxes = np.float32([[20, 40, 60, 80], [120, 40, 160, 80]])
        panel = drawing.Drawn("", boxes, np.float32([0.9, 0.8]), ["dog", "dog"], np.array(tracks))
        return drawing.marked(np.zeros((100, 200, 3), np.uint8), panel)[80, [40, 140]].tolist()

    assert edges([1, 2]) == edges([2, 1])[::-1] and edges([1, 2])[0] != edges([1, 2])[1]
    assert edges([-1, -1])[0] == edges([-1, -1])[1] != [0, 0, 0]


def test_an_id_without_room_above_its_box_goes_under_it():
    panel = drawing.Drawn("", np.float32([[20, 40, 60, 80]] * 2), np.float32([0.9, 0.8]), ["dog"] * 2, np.array([1, 2]))
    blank = np.zeros((100, 200, 3), np.uint8)
    assert drawing.marked(blank, panel)[84:].any() and not drawing.marked(blank, panel._replace(tracks=None))[84:].any()


def test_a_folder_of_clips_gives_a_sequence_and_a_video_for_each(cli):
    Path("clips/night").mkdir(parents=True)
    write_video("clips/a.mp4", 2), write_video("clips/night/b.mkv", 3)
    assert cli("detect", "d.onnx", "clips", "-o", "raw.csv", "--pictures", "drawn").status == 0
    names = ("a/000001", "a/000002", "night/b/000001", "night/b/000002", "night/b/000003")
    assert boxwise.read_detections("raw.csv").images.names == names
    assert [len(read_video(f"drawn/{name}.mp4")) for name in ("a", "night/b")] == [2, 3]
    assert boxwise.detect("d.onnx", ["clips/a.mp4", "clips/night/b.mkv"]).images.names == names
    assert "end the name in .mot" in cli("detect", "d.onnx", "clips", "-o", "tracks.txt").err
    assert "not one video" in cli("detect", "d.onnx", "clips", "-o", "raw.csv", "--pictures", "all.mp4").err
    write_video("clips/a.mkv", 2)
    assert "2 videos in clips are called a" in cli("detect", "d.onnx", "clips", "-o", "raw.csv").err
    Image.new("RGB", (8, 8)).save("clips/photo.png")
    with pytest.warns(BoxwiseWarning, match="2 videos will not be read"):
        assert boxwise.detect("d.onnx", "clips").images.names == ("photo.png",)


def test_the_drawn_video_replaces_nothing_and_is_whole_or_absent(folder, monkeypatch):
    before = Path(write_video("clip.mp4")).read_bytes()
    for name, words in [("clip.mp4", "exists already"), ("drawn.webm", "cannot write")]:
        with pytest.raises(BoxwiseError, match=words):
            boxwise.detect("d.onnx", "clip.mp4", pictures=name)
    room = iter(range(5))
    monkeypatch.setattr(drawing, "_mark", lambda *_: next(room, None) is None and Path("/dev/null/x").touch())
    with pytest.raises(BoxwiseError, match="Cannot write drawn"):
        boxwise.detect("d.onnx", "clip.mp4", pictures="drawn.mp4")
    assert {path.name for path in folder.iterdir()} == {"clip.mp4", "d.onnx"}
    assert Path("clip.mp4").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "options"),
    [("clip.mp4", {"movflags": "faststart"}), ("clip.mkv", {}), ("clip.avi", {})],
)
def test_a_file_that_is_cut_short_keeps_what_came_before(name, options):
    whole = Path(write_video(name, 40, **options)).read_bytes()
    with warnings.catch_warnings(action="error"):
        assert len(boxwise.detect("d.onnx", name).images) == 40
    Path(name).write_bytes(whole[: len(whole) * 6 // 10])
    with pytest.warns(BoxwiseWarning) as warned:
        found = boxwise.detect("d.onnx", name, pictures="drawn.mp4")
    assert 15 < len(found.images) == len(read_video("drawn.mp4")) < 30
    assert len(warned) == 1 and f"ends at frame {len(found.images)}." in str(warned[0].message)
    assert_follows_the_rectangle(found.take_images(range(15)), 15)


def test_a_glitch_does_not_end_a_recording():
    data = bytearray(Path(write_video("clip.mp4", 40)).read_bytes())
    data[len(data) // 3 : len(data) // 3 + len(data) // 10] = bytes(len(data) // 10)
    Path("clip.mp4").write_bytes(data)
    with pytest.warns(BoxwiseWarning, match=r"damaged near frame 1\d"):
        found = boxwise.detect("d.onnx", "clip.mp4")
    np.testing.assert_allclose(found.boxes[-1], box_at(40), atol=2)


def test_a_title_in_another_encoding_is_no_damage():
    Path("clip.avi").write_bytes(Path(write_video("clip.avi", 2)).read_bytes().replace(b"Lavf", b"L\xe9vf"))
    assert_follows_the_rectangle(boxwise.detect("d.onnx", "clip.avi"), 2)


def with_sound_only(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", 8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])


def with_blank_data(path):
    data = Path(write_video(path, movflags="faststart")).read_bytes()
    start = data.index(b"mdat") + 4
    Path(path).write_bytes(data[:start] + bytes(len(data) - start))


def as_playlist(path):
    Path(path).write_text(f"ffconcat version 1.0\nfile {write_video('other.mp4')}\n")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: None, "is not a file"),
        (lambda path: Path(path).touch(), "is not a video"),
        (lambda path: Path(path).write_bytes(Path(write_video(path)).read_bytes()[:9000]), "did not finish"),
        (with_sound_only, "no video stream"),
        (with_blank_data, "No frame of"),
        (as_playlist, "is not a video"),
    ],
)
def test_a_file_without_frames_is_one_error(cli, make, words):
    make("clip.mp4")
    done = cli("detect", "d.onnx", "clip.mp4", "-o", "raw.csv")
    assert done.status == 2 and done.err.count("\n") == 1 and "clip.mp4" in done.err and words in done.err
    assert not Path("raw.csv").exists()


def test_few_frames_are_held_at_a_time(monkeypatch):
    held, upright = [], clips._upright

    def noted(frame):
        held.append(weakref.ref(pixels := upright(frame)))
        assert sum(image() is not None for image in held) <= 4
        return pixels

    monkeypatch.setattr(clips, "_upright", noted)
    boxwise.detect("d.onnx", write_video("clip.mp4", 30), pictures="drawn.mp4")
    assert len(held) == 60


def test_the_commands_that_take_a_detector_take_a_clip(cli):
    write_video("clip.mp4", 40)
    boxwise.write_truth(labels(range(1, 41)), "labels.csv")
    assert cli("fit", "d.onnx", "clip.mp4", "labels.csv", "-o", "m.boxwise").status == 0
    assert boxwise.load("m.boxwise").summary.images == 40
    assert "m.boxwise" in cli("compare", "d.onnx", "clip.mp4", "labels.csv", "--model", "m.boxwise").out
    assert cli("report", "m.boxwise", "d.onnx", "clip.mp4", "labels.csv").status == 0
    assert "needs a detector" in cli("fit", "clip.mp4", "labels.csv", "-o", "m.boxwise").err
    assert "also an input" in cli("fit", "d.onnx", "clip.mp4", "labels.csv", "-o", "clip.mp4").err
    assert "starting rule" in cli("fit", "d.onnx", "clip.mp4", "-o", "m.boxwise").out


def test_cvats_frame_0_is_the_first(cli):
    write_video("clip.mp4", 200, "mpeg4")
    corners = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format
    boxes = "".join(f'<box frame="{n - 1}" outside="0" {corners(*box_at(n))}/>' for n in range(1, 31))
    meta = "<size>30</size><labels><label><name>dog</name></label></labels>"
    track = f'<track id="0" label="dog">{boxes}</track>'
    Path("annotations.xml").write_text(f"<annotations><meta><task>{meta}</task></meta>{track}</annotations>")
    found, truth = Inputs("d.onnx", "annotations.xml", {"images": "clip.mp4"}, {}).pair()
    assert boxwise.evaluate(found, truth).ap75 == 1
    assert cli("fit", "d.onnx", "clip.mp4", "annotations.xml", "-o", "m.boxwise").status == 0


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return boxwise.fit(export(tmp_path_factory.mktemp("detector") / "d.onnx", yolov8, names=NAMES))


def assert_same(found, expected):
    assert found.images == expected.images and np.array_equal(found.offsets, expected.offsets)
    assert np.array_equal(found.boxes, expected.boxes) and np.array_equal(found.scores, expected.scores)
    assert np.array_equal(track_ids(found), track_ids(expected))


@pytest.mark.parametrize("lookahead", [0, 4])
def test_a_model_gives_the_tracks_that_apply_gives(model, lookahead):
    Path("clips").mkdir()
    write_video("clips/a.mp4", 25), write_video("clips/b.mp4", 3)
    found = boxwise.detect("d.onnx", "clips", model=model, lookahead=lookahead)
    assert_same(found, model.apply(boxwise.detect("d.onnx", "clips"), video=True, lookahead=lookahead))
    # The rectangle jumps back at frame 20.
    assert track_ids(found).tolist() == [1] * 19 + [2] * 6 + [1] * 3


def test_a_file_of_tracks_leaves_out_the_weak_boxes_unless_asked(model, cli, monkeypatch):
    model.save("m.boxwise")
    monkeypatch.setattr("boxwise.adapters.drawing.shown_from", lambda *_: 1.0)
    command = "detect", "d.onnx", write_video("clip.mp4"), "--model", "m.boxwise", "-o"
    assert "Wrote 0 boxes" in cli(*command, "tracks.txt").out
    assert "Wrote 12 boxes" in cli(*command, "tracks.txt", "--min-score", 0).out
    assert "Wrote 12 boxes" in cli(*command, "tracks.csv").out


def test_one_command_goes_from_a_clip_to_tracks_and_a_drawn_video(model, cli):
    model.save("m.boxwise")
    command = "detect", "d.onnx", write_video("clip.mp4"), "-o", "tracks.txt"
    assert cli(*command, "--model", "m.boxwise", "--pictures", "drawn.mp4", "--lookahead", 2).status == 0
    assert [line.split(",")[:2] for line in Path("tracks.txt").read_text().split()] == [
        [f"{n}", "1"] for n in range(1, 13)
    ]
    assert len(read_video("drawn.mp4")) == 12
    assert "Add --model" in cli(*command, "--lookahead", 2).err
    assert "track" not in boxwise.detect("d.onnx", "clip.mp4", model=model, video=False).extras


@pytest.mark.parametrize("are_frames", [True, False])
def test_numbered_images_are_tracked_in_only_if_they_are_frames(model, are_frames, monkeypatch):
    Path("images").mkdir()
    corners = np.arange(160) // 2 if are_frames else np.random.default_rng(0).integers(0, 96, 160)
    for at, left in enumerate(corners.tolist()):
        picture((128, 64), (left, 16, left + 32, 48)).save(f"images/shot_{at}.png")
    expected, opened = model.apply(boxwise.detect("d.onnx", "images")), []
    monkeypatch.setattr(footage, "open_image", lambda path: opened.append(path) or open_image(path))
    found = boxwise.detect("d.onnx", "images", model=model)
    assert_same(found, expected)
    assert set(track_ids(found)) == {1 if are_frames else -1} and len(opened) == 160


def test_a_split_is_a_folder_of_clips():
    for split in ("train", "val"):
        Path("clips", split).mkdir(parents=True)
        write_video(f"clips/{split}/{split[0]}.mp4", 1)
    assert boxwise.detect("d.onnx", "clips", split="val").images.names == ("v/000001",)
    with pytest.raises(BoxwiseError, match="test"):
        boxwise.detect("d.onnx", "clips", split="test")


def test_only_frames_near_labels_are_detected():
    write_video("clip.mp4", 260, "mpeg4")
    found = Inputs("d.onnx", labels([5, 190]), {"images": "clip.mp4"}, {}).boxes()
    frames = [*range(1, 66), *range(130, 251)]
    assert found.images.names == tuple(frame_name("clip", n) for n in frames)
    np.testing.assert_allclose(found.boxes, [box_at(n) for n in frames], atol=2)


def test_labelled_frames_settle_how_pixels_are_scaled():
    export("d.onnx", yolov5, colours="bgr-255")
    boxwise.write_truth(labels(range(3, 11)), "labels.csv")
    with pytest.warns(BoxwiseWarning, match="bgr-255"):
        assert len(boxwise.detect("d.onnx", write_video("clip.mp4"), labels="labels.csv")) == 12


def test_a_report_shows_the_frames():
    truth = labels([4, 9])
    loads = photo_files(truth, [1, 0], write_video("clip.mp4"), None)
    assert [int(np.argmax(loads[image]()[30, :, 0] > 128)) for image in (0, 1)] == [box_at(4)[0], box_at(9)[0]]
