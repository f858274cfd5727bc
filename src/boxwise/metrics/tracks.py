"""HOTA, IDF1 and MOTA, by TrackEval. Each class of each sequence is scored apart, and the counts are pooled."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwise._support.errors import BoxwiseError, import_extra, warn
from boxwise.data.detections import BoxSet, Detections, Truth
from boxwise.data.timeline import Timeline
from boxwise.ops.geometry import inside, iou

# MOTChallenge's IoU for IDF1 and MOTA. It is also the share of a box that an ignored region must hold.
_HALF = 0.5


class FrameOverlaps(NamedTuple):
    """One class in one frame: the ids of its objects and of its boxes, and their (objects, boxes) IoUs."""

    sequence: str
    label: int
    frame: int
    objects: np.ndarray
    boxes: np.ndarray
    ious: np.ndarray


def ids_of(boxes: BoxSet) -> np.ndarray:
    from boxwise.formats.extras import track_ids

    return track_ids(boxes)


def has_ids(boxes: BoxSet) -> bool:
    return bool(boxes.extras) and ids_of(boxes).max(initial=-1) >= 0


def can_score_tracks(truth: Truth) -> bool:
    """Say whether the truth has tracks through several frames, and TrackEval is there to score them."""
    if not has_ids(truth) or len(Timeline.of(truth.images).names) == len(truth.images):
        return False
    try:
        import_extra("trackeval", "hota")
    except BoxwiseError as error:
        warn(f"HOTA, IDF1 and MOTA are left out. {error}")
        return False
    return True


def frame_overlaps(found: Detections, truth: Truth, counted: np.ndarray, threshold: float) -> Iterator[FrameOverlaps]:
    """Measure the boxes that have an id and reach the threshold, but for those on an ignored region and on no object.

    An object that has no id, or is not `counted`, is such a region.
    """
    found, timeline = (
        found.take((found.scores >= np.float32(threshold)) & (ids_of(found) >= 0)),
        Timeline.of(truth.images),
    )
    box_ids, object_ids = ids_of(found), np.where(counted, ids_of(truth), -1)
    for image, (sequence, frame) in enumerate(zip(timeline.sequences, timeline.frames.tolist(), strict=True)):
        ours, theirs = found.rows_of(image), truth.rows_of(image)
        for label in np.union1d(found.labels[ours], truth.labels[theirs]).tolist():
            rows = ours.start + np.flatnonzero(found.labels[ours] == label)
            known = theirs.start + np.flatnonzero(truth.labels[theirs] == label)
            boxes, others = found.boxes[rows].T.astype(float), truth.boxes[known].T[..., None].astype(float)
            real = object_ids[known] >= 0
            ious = iou(tuple(boxes), tuple(others[:, real]))
            judged = (ious >= _HALF).any(axis=0) | (inside(tuple(boxes), tuple(others[:, ~real])) < _HALF).all(axis=0)
            ids = object_ids[known[real]], box_ids[rows[judged]]
            yield FrameOverlaps(timeline.names[sequence], label, frame, *ids, ious[:, judged])


def track_figures(frames: Sequence[FrameOverlaps]) -> dict[str, float]:
    """Return the figures, or warn and return none where an id does not stand for one object."""
    from trackeval.metrics import CLEAR, HOTA, Identity

    if not any(len(frame.objects) for frame in frames):
        return {}
    runs = defaultdict(list)
    for frame in sorted(frames, key=lambda frame: frame.frame):
        runs[frame.sequence, frame.label].append(frame)
        for side, ids in {"ground truth": frame.objects, "detections": frame.boxes}.items():
            if len(distinct := np.unique(ids, return_counts=True)[1]) < len(ids):
                warn(
                    f"HOTA, IDF1 and MOTA are left out: in frame {frame.frame} of {frame.sequence or 'the video'}, "
                    f"{distinct.max()} boxes of the {side} have the track id {np.unique(ids)[distinct.argmax()]}. "
                    "Give each object its own id."
                )
                return {}
    hota, clear, identity = HOTA(), CLEAR({"PRINT_CONFIG": False}), Identity({"PRINT_CONFIG": False})
    hotas, clears, right_ids = {}, {}, 0
    for key, run in runs.items():
        data = _as_trackeval_reads(run)
        hotas[key], clears[key] = hota.eval_sequence(data), clear.eval_sequence(data)
        right_ids += identity.eval_sequence(_as_trackeval_reads([_near_objects(frame) for frame in run]))["IDTP"]
    everything = sum(len(frame.objects) + len(frame.boxes) for frame in frames)
    return {
        "HOTA": float(hota.combine_sequences(hotas)["HOTA"].mean()),
        "IDF1": float(2 * right_ids / everything),
        "MOTA": float(clear.combine_sequences(clears)["MOTA"]),
    }


def _near_objects(frame: FrameOverlaps) -> FrameOverlaps:
    """Drop the boxes that can match nothing. TrackEval's memory for IDF1 grows with the square of the count of ids."""
    near = (frame.ious >= _HALF).any(axis=0)
    return frame._replace(boxes=frame.boxes[near], ious=frame.ious[:, near])


def _as_trackeval_reads(run: list[FrameOverlaps]) -> dict[str, Any]:
    data: dict[str, Any] = {"num_timesteps": len(run), "similarity_scores": [frame.ious for frame in run]}
    for side, ids in {"gt": [frame.objects for frame in run], "tracker": [frame.boxes for frame in run]}.items():
        distinct = np.unique(joined := np.concatenate(ids))
        data[f"{side}_ids"] = [np.searchsorted(distinct, own) for own in ids]
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(distinct), len(joined)
    return data
