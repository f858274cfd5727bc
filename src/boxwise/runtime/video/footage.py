"""Telling the frames of videos from photographs that merely have numbers."""

import numpy as np

from boxwise.data.detections import Catalog, Detections, offsets_of
from boxwise.data.timeline import Timeline, frame_counting, frame_name
from boxwise.ops.geometry import iou

# Fewer images under one name are bursts, tiles or copies.
_SHORTEST_VIDEO = 8
_MOST_SAMPLES, _MOST_ANCHORS, _MOST_RIVALS = 48, 8, 2000
# In video, a box is at most this far from the next frame's, as a share of how far it is from a distant frame's.
_NEARER = 0.6
_STILL_IOU = 0.8


def frame_keys(*parts: Detections) -> Catalog:
    """Return the images of all the parts in one list."""
    if len(parts) == 1:
        return parts[0].images
    keys = (key for part in parts for key in part.images.keys)
    return Catalog(names=tuple(key if isinstance(key, str) else frame_name("", key) for key in keys))


def probes_in(timeline: Timeline, has_boxes: np.ndarray) -> np.ndarray:
    """Return the (n, 3) images that `is_video` looks at: some, the next of each, and a distant one of its sequence."""
    order, lengths = timeline.order, np.bincount(timeline.sequences, minlength=1)
    sequences, has_boxes = timeline.sequences[order], has_boxes[order]
    is_long = lengths[sequences] >= _SHORTEST_VIDEO
    usable = np.flatnonzero((sequences[:-1] == sequences[1:]) & is_long[1:] & has_boxes[1:] & has_boxes[:-1])
    if not len(usable) or is_long.mean() < 0.5:
        return np.empty((0, 3), np.int64)
    places = np.unique(usable[np.linspace(0, len(usable) - 1, _MOST_SAMPLES).astype(int)])
    starts, sizes = np.searchsorted(sequences, sequences[places]), lengths[sequences[places]]
    return order[np.column_stack([places, places + 1, starts + (places - starts + sizes // 2) % sizes])]


def is_video(found: Detections, probes: np.ndarray | None = None) -> bool:
    """Say whether the images are frames: by their format, or as numbered sequences in which the boxes stay close.

    Where the `probes` were chosen before any boxes were known, only those images need be there.
    """
    if found.images.frames:
        return True
    parts = [found, *found.context]
    has_boxes = np.concatenate([part.counts for part in parts]) > 0
    probes = probes_in(Timeline.of(frame_keys(*parts)), has_boxes) if probes is None else probes
    if not len(probes := probes[has_boxes[probes[:, :2]].all(axis=1)]):
        return False
    own, *others = ([_best_boxes(parts, image) for image in each] for each in probes.T)
    lowest = min(boxes[:, 4].min(initial=np.inf) for each in (own, *others) for boxes in each)
    near, far = (np.mean([_overlap(a, b, lowest) for a, b in zip(own, each, strict=True)]) for each in others)
    # Where nothing moves, only a video reader's names tell frames from photographs of like things.
    return bool(1 - near < _NEARER * (1 - far) or (near > _STILL_IOU and frame_counting(found.images)))


def _best_boxes(parts: list[Detections], image: int) -> np.ndarray:
    """Return rows of corners, score and label, best first."""
    starts = offsets_of(np.array([len(part.images) for part in parts]))
    at = int(np.searchsorted(starts, image, "right")) - 1
    part, rows = parts[at], parts[at].rows_of(image - starts[at])
    table = np.column_stack([part.boxes[rows], part.scores[rows], part.labels[rows]])
    return table[np.argsort(-table[:, 4], kind="stable")[:_MOST_RIVALS]]


def _overlap(own: np.ndarray, other: np.ndarray, lowest: float) -> float:
    """Return the mean IoU with which some of an image's sure boxes are met by fairly sure ones of another."""
    floor = (own[0, 4] + lowest) / 2
    sure, other = own[own[:, 4] >= floor], other[other[:, 4] >= (floor + lowest) / 2].T
    anchors = sure[:: -(-len(sure) // _MOST_ANCHORS)].T[..., None]
    overlaps = iou(tuple(anchors[:4]), tuple(other[:4])) * (other[5] == anchors[5])
    return float(overlaps.max(axis=1, initial=0).mean())
