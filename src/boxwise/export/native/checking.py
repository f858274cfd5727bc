"""Running a written library beside its model, on still images and on a short video."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boxwise.adapters.choosing import Chooser
from boxwise.adapters.decoding import MAX_RAW_BOXES
from boxwise.adapters.onnx.detector import Detector
from boxwise.data.origin import WHOLE
from boxwise.export.agreement import Agreement, enough
from boxwise.export.feeds import Feed, called, check_images, chosen_with_ids, given_feeds, made_up_boxes, made_up_video
from boxwise.export.native.calling import Calls
from boxwise.export.native.contents import Contents
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.video.live import Tracked, Video

# With a detector, the video shows these of the images: tracks start, go on, are lost, and are found again.
_SHOTS = 0, 0, 0, 1, 0


class Probe(NamedTuple):
    """One image: its count of raw boxes, and how to pass it to the library, to the model and to a video."""

    raw_count: int
    to_library: Callable[[int, int], None]
    to_model: Callable[[], Any]
    to_video: Callable[[Video, int], Tracked | None]


def box_probes(calls: Calls, model: Fitted, keeping: dict[str, Any], given: Any) -> tuple[list[Probe], list[Probe]]:
    """Return the still images, made up and given, and the frames."""

    def probe(feed: Feed) -> Probe:
        return Probe(
            len(feed["scores"]),
            partial(calls.run, feed),
            partial(called, model, feed, **keeping),
            lambda video, number: video.follow(*chosen_with_ids(model, video.feed, feed), number),
        )

    return [*map(probe, (*made_up_boxes(model), *given_feeds(model, given)))], [*map(probe, made_up_video(model))]


def image_probes(
    calls: Calls, contents: Contents, detector: Detector, choose: Chooser, given: Any
) -> tuple[Iterator[Probe], list[Probe]]:
    """As `box_probes`, from the detector's tensors."""

    def probe(image: np.ndarray) -> Probe:
        pixels, frame = detector.preparation(image)
        outputs = detector.outputs([pixels])[0]
        raw, tensors = detector.decoded(outputs, frame), [outputs[name] for name in contents.tensor_names]
        raw = raw._replace(sources=np.full(len(raw.rows), WHOLE) if choose.fitted.sources.names else None)
        return Probe(
            max(len(raw.scores), MAX_RAW_BOXES),
            partial(calls.detect, tensors, frame, pixels.shape[:0:-1]),
            partial(choose, raw, None, None),
            lambda video, number: choose.follow(video, raw, number),
        )

    probes = map(probe, check_images(given))
    first = list(islice(probes, max(_SHOTS) + 1))
    return chain(first, probes), [first[shot % len(first)] for shot in _SHOTS]


def checked(
    library: Path, calls: Calls, contents: Contents, video: Video, stills: Iterable[Probe], frames: list[Probe]
) -> Agreement:
    expected, proposals = [], contents.model.most_proposals
    for probe in stills:
        probe.to_library(contents.workspace_size(probe.raw_count), probe.raw_count * proposals)
        expected.append(probe.to_model())
    followed = [probe.to_video(video, number) for number, probe in enumerate(frames)]
    tracked = [*(each for each in followed if each is not None), *video.flush()]

    room = sum(probe.raw_count for probe in frames) * proposals
    calls.start_video(contents.video.size_for(room))
    for probe in frames:
        probe.to_library(contents.workspace_size(probe.raw_count), room)
    for _ in range(min(video.lookahead, len(frames))):
        calls.flush(room)
    results = calls.results(library)
    ours = [(boxes["box"], boxes["score"], boxes["class_id"], boxes["track"]) for boxes in results]
    theirs = _with_first_frames((*kept[:3], kept.track) for kept in tracked)
    pairs = zip([*expected, *theirs], [*ours[: len(expected)], *_with_first_frames(ours[len(expected) :])], strict=True)
    return enough(list(pairs))


def _with_first_frames(frames: Iterable[tuple[np.ndarray, ...]]) -> Iterator[tuple[np.ndarray, ...]]:
    """Join each box's class to the frame in which its track began.

    Ids themselves will not do: one box that rounding puts on the other side of a threshold shifts all later ones.
    """
    began = {-1: -1}
    for frame, (boxes, scores, classes, tracks) in enumerate(frames):
        firsts = np.array([began.setdefault(track, frame) for track in tracks.tolist()], np.int64)
        yield boxes, scores, classes + (firsts << 32)
