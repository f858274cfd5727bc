import pickle
from dataclasses import replace

import numpy as np
import pytest
from moving import SIZE, frames_of, moving, video_model
from synthetic import made_up

import boxwise
from boxwise.runtime.video import state
from boxwise.runtime.video.features import Sighting
from boxwise.runtime.video.film import Film
from boxwise.training.video.sightings import traced

NOTHING = np.empty((0, 4)), [], []


@pytest.fixture(scope="module")
def stills():
    """A model that knows nothing of video."""
    return boxwise.Layout().fit(moving(1, 2)[0])


def walker(frame, score=0.9, left=50.0, label=0):
    return [[left + 3 * frame, 100, left + 60 + 3 * frame, 200]], [score], [label], SIZE


def through(video, frames):
    return [kept for frame in frames if (kept := video(*frame)) is not None] + video.flush()


def assert_alike(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        for a, b in zip((*one, one.track), (*other, other.track), strict=True):
            np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("options", [{}, {"min_score": 0.4}, {"max_boxes": 3}])
@pytest.mark.parametrize("lookahead", [0, 3])
def test_a_model_of_stills_adds_ids_and_changes_nothing(stills, options, lookahead):
    frames = list(frames_of(moving(1)[0]))
    for frame, kept in zip(frames, through(stills.video(lookahead=lookahead, **options), frames), strict=True):
        for ours, theirs in zip(kept, stills(*frame, **options), strict=True):
            np.testing.assert_array_equal(ours, theirs)
        assert len(set(kept.track[kept.track > 0])) == np.sum(kept.track > 0) >= np.sum(kept.scores > 0.1)


def test_an_object_is_carried_through_a_miss_and_keeps_its_id_through_an_occlusion():
    video = video_model().video(min_score=0.3)
    outputs = [video(*(NOTHING if frame == 20 or 30 <= frame < 58 else walker(frame))) for frame in range(62)]
    assert outputs[20].index.tolist() == [-1]
    np.testing.assert_allclose(outputs[20].boxes, walker(20)[0], atol=3)
    assert outputs[20].classes.tolist() == [0]
    assert not any(outputs[50:58])
    assert {track for kept in outputs for track in kept.track} == {1}


def test_nothing_is_carried_if_that_is_turned_off():
    video = video_model().video(carry=False)
    outputs = [video(*(NOTHING if frame == 20 else walker(frame))) for frame in range(22)]
    assert [len(kept) for kept in outputs[19:]] == [1, 0, 1]


def test_a_weak_box_confirms_a_track_and_starts_none(stills):
    video = stills.video()
    assert [video(*walker(frame, 0.01)).track[0] for frame in range(3)] == [-1, -1, -1]
    scores = 0.9, 0.9, 0.3, 0.1, 0.02, 0.01
    assert [video(*walker(frame, score)).track[0] for frame, score in enumerate(scores, 3)] == [1] * 6


def test_a_shown_box_stays_shown_while_its_score_wavers():
    model, scores = video_model(), np.random.default_rng(0).uniform(0.3, 0.42, 60)
    frames, video = [walker(frame, score) for frame, score in enumerate(scores)], model.video()
    by_frame, steady = [model(*frame).scores[0] for frame in frames], [video(*frame).scores[0] for frame in frames]

    def most_crossings(scores):
        return max(np.diff(np.array(scores[10:]) > threshold).sum() for threshold in np.linspace(0.05, 0.9, 18))

    assert most_crossings(steady) <= 2 < 10 < most_crossings(by_frame)


@pytest.mark.parametrize("lookahead", [0, 2, 8])
def test_output_depends_on_no_frame_past_the_lookahead(lookahead):
    first, other = (list(frames_of(moving(1, 40, seed=seed)[0])) for seed in (1, 2))
    whole, changed = (through(video_model().video(lookahead=lookahead), each) for each in (first, first[:25] + other))
    assert_alike(whole[: 25 - lookahead], changed[: 25 - lookahead])
    assert not np.array_equal(whole[25 - lookahead].scores, changed[25 - lookahead].scores)


@pytest.mark.parametrize("lookahead", [0, 5])
def test_apply_gives_what_calls_give_whatever_the_order_of_the_images(lookahead):
    found, model = moving(2, 30, seed=1)[0], video_model()
    order = np.random.default_rng(0).permutation(60)
    kept = model.apply(found.take_images(order), lookahead=lookahead).take_images(np.argsort(order))
    video = model.video(lookahead=lookahead)
    calls = [each for clip in (range(30), range(30, 60)) for each in through(video, frames_of(found, clip))]
    for name, column in (("boxes", kept.boxes), ("scores", kept.scores), ("track", kept.extras["track"])):
        np.testing.assert_array_equal(column, np.concatenate([getattr(each, name) for each in calls]))


def test_numbered_frames_may_be_dropped(stills):
    def fast(frame):
        return [[20.0 * frame, 100, 20.0 * frame + 50, 200]], [0.9], [0]

    numbers, told, untold = [*range(10), *range(16, 20)], stills.video(), stills.video()
    assert {told(*fast(frame), frame=5 * frame).track[0] for frame in numbers} == {1}
    assert {untold(*fast(frame)).track[0] for frame in numbers} == {1, 2}


def test_times_may_serve_as_numbers_even_after_two_frames_came_at_once(stills):
    video = stills.video()
    tracks = [video(*walker(0), frame=time).track[0] for time in (0, 40, 81, 82, 120, 160, 201, 240)]
    assert tracks == [1, 1, 1, 1, 2, 2, 2, 2]


@pytest.mark.parametrize("frame", [3, 500])
def test_a_number_that_goes_back_or_far_ahead_starts_anew(frame):
    video = video_model().video()
    for number in range(10):
        video(*walker(0), frame=number)
    assert video(*walker(0), frame=frame).track.tolist() == [2]


def test_a_cut_ends_all_tracks():
    scenes = [list(frames_of(moving(1, 20, objects=12, seed=seed, missed=0)[0])) for seed in (1, 2)]
    outputs = through(video_model().video(min_score=0.2), scenes[0] + scenes[1])
    assert min(outputs[20].index) >= 0
    assert min(outputs[20].track) > max(track for kept in outputs[:20] for track in kept.track)


def test_the_cameras_shake_is_allowed_for(stills):
    """Each jump of the camera is known exactly from the other objects, so a missed one is carried along."""
    rng, video = np.random.default_rng(0), video_model().video()
    boxes = np.array([[60 + 65 * at, 100, 110 + 65 * at, 200] for at in range(8)], float)
    for frame in range(30):
        shaken = boxes + np.tile(rng.uniform(-2, 2, 2) if frame < 29 else (9, -9), 2)
        seen = shaken[: 8 - (frame == 29)]
        kept = video(seen, np.full(len(seen), 0.9), np.zeros(len(seen), int), SIZE)
    np.testing.assert_allclose(kept.boxes[kept.index < 0], shaken[-1:], atol=3)


def test_a_reset_and_an_empty_stretch_leave_nothing_behind():
    frames, model = list(frames_of(moving(1, 20, seed=1)[0])), video_model()
    fresh, video = through(model.video(lookahead=2), frames), model.video(lookahead=2)
    for frame in frames[::-1]:
        video(*frame)
    video.reset()
    assert_alike(through(video, frames), fresh)
    outputs = through(video, frames + [NOTHING] * 100 + frames)
    assert not any(outputs[40:120])
    assert min(outputs[120].track[outputs[120].track > 0]) > max(outputs[19].track)
    assert video.flush() == []


def test_memory_stays_as_it_is_and_grows_for_a_crowd():
    video, frames = video_model().video(lookahead=1), list(frames_of(moving(1, seed=3)[0]))
    sizes = []
    for _ in range(2):
        for frame in frames * 5:
            video(*frame)
        sizes.append(len(pickle.dumps(video._follower._state)))
    assert sizes[0] == sizes[1]
    corners = np.indices((40, 30)).reshape(2, -1).T * 50.0
    crowd = [
        (np.hstack([corners, corners + 40]) + frame, np.full(1200, 0.9), np.zeros(1200, int)) for frame in range(6)
    ]
    first, *_, last = through(video_model().video(min_score=0.1), crowd)
    assert len(last) == 1200
    np.testing.assert_array_equal(first.track[np.argsort(first.index)], last.track[np.argsort(last.index)])


@pytest.mark.parametrize("classes", [["car", "zebra"], [1, 77], np.float32([1, 77])])
def test_classes_come_back_as_they_were_given_and_unknown_ones_only_get_ids(classes):
    model = boxwise.Layout.of(replace(video_model().fitted, keep_other_classes=True))
    video, boxes = model.video(if_unlike="model"), np.array([[10, 10, 80, 90], [200, 10, 280, 90]])
    for frame in range(12):
        kept = video(boxes + frame, [0.9, 0.8], classes, SIZE)
    assert kept.scores[kept.index == 1] == model(boxes, [0.9, 0.8], classes, if_unlike="model").scores[1]
    carried = video(*NOTHING, SIZE)
    assert carried.classes.tolist() == [classes[0]]
    assert carried.classes.dtype.kind == np.asarray(classes).dtype.kind


def test_rules_hold_for_carried_boxes():
    model = boxwise.Layout.of(video_model().fitted).set_rules(at_most={"person": 1})
    frames = [walker(frame, left=50 if frame < 15 else 400) for frame in range(20)]
    assert max(map(len, through(video_model().video(), frames))) == 2
    assert max(map(len, through(model.video(), frames))) == 1


@pytest.mark.parametrize("lookahead", [0, 3])
def test_the_fading_sums_give_the_line_that_a_plain_fit_gives(stills, lookahead):
    rng, numbers = np.random.default_rng(0), np.array([0, 1, 2, 3, 5, 6, 9, 10, 11, 12, 13])
    boxes = np.array([100, 100, 200, 220]) + 2.0 * numbers[:, None] + rng.normal(0, 2, (len(numbers), 4))
    scores = rng.uniform(0.4, 1, len(numbers))
    found = boxwise.Detections.from_arrays(numbers, boxes, scores, np.zeros(len(numbers), int))
    pieces = traced(Film.of([found], [found.labels]).reels(), stills.fitted.video_stages()[1], lookahead)
    lines = np.array(Sighting(np.hstack([columns for columns, _ in pieces]).__getitem__).lines)
    for at in range(3, len(numbers)):
        times = numbers[: at + lookahead + 1] - numbers[at]
        for span, line in zip(state.SPANS, lines, strict=True):
            weights = np.exp(-abs(times) / span) * scores[: len(times)] ** 2
            design = np.column_stack([np.ones(len(times)), times])
            normal = design.T * weights @ design + np.diag([0, 0.02 * weights.sum()])
            expected = np.linalg.solve(normal, design.T * weights @ boxes[: len(times)])[0]
            np.testing.assert_allclose(boxes[at] + line[:, at], expected, atol=0.01)


def test_a_trace_has_each_frame_once_when_the_workspace_must_grow(stills):
    tracker = stills.fitted.video_stages()[1]
    for count in range(600, 3000, 200):
        corners = np.tile(np.column_stack(np.divmod(np.arange(count), 50)) * 50.0, (3, 1))
        images, boxes = np.repeat(np.arange(3), count), np.hstack([corners, corners + 40])
        found = boxwise.Detections.from_arrays(images, boxes, np.full(3 * count, 0.9), np.zeros(3 * count, int))
        columns, owners = next(traced(Film.of([found], [found.labels]).reels(), tracker, 0))
        assert owners.tolist() == images.tolist()
        assert np.all(columns[state.PREVIOUS, count:] >= 0)


def test_degenerate_boxes_give_finite_output():
    rng, video = np.random.default_rng(0), video_model().video(lookahead=2, if_unlike="model")
    values = np.array([0, 0, 1e-20, 5, 5, 50, 1e11, -1e11])
    frames = [(rng.choice(values, (9, 4)), rng.choice([0, 1e-30, 0.5, 1], 9), rng.integers(0, 2, 9)) for _ in range(50)]
    for kept in through(video, [frame for frame in frames for _ in range(4)]):
        assert np.isfinite(kept.boxes).all()
        assert np.all((kept.scores >= 0) & (kept.scores <= 1))


def test_bad_options_are_named():
    model = video_model()
    for options, words in (({"lookahead": -1}, "lookahead"), ({"lookahead": 65}, "64 frames at most")):
        with pytest.raises(boxwise.BoxwiseError, match=words):
            model.video(**options)
    with pytest.raises(boxwise.BoxwiseError, match="frame="):
        model.video()(*walker(0), frame=0.5)
    photographs = made_up(30, classes=2)[0]
    with pytest.raises(boxwise.BoxwiseError, match="lookahead= is for video"):
        model.apply(replace(photographs, classes=model.catalog), lookahead=2, if_unlike="model")


def test_it_goes_no_further_than_the_fitted_video_showed():
    """There, no object ever stopped or vanished."""
    rng, (found, truth) = np.random.default_rng(0), moving(missed=0)
    seen = truth.take(rng.random(len(truth)) > 0.1)
    exact = {"boxes": rng.normal(seen.boxes, 0.5), "scores": rng.uniform(0.7, 0.9, len(seen))}
    video = boxwise.Layout().fit(replace(found, **exact, labels=seen.labels, offsets=seen.offsets), truth).video()
    for frame in range(30):
        (box,), *rest = walker(min(frame, 15))
        np.testing.assert_allclose(video([box], *rest).boxes, [box], atol=4)
    assert [len(video(*NOTHING)) for _ in range(8)][::7] == [1, 0]
