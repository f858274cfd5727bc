"""Telling the frames of videos from photographs that merely have numbers."""

import re

import numpy as np

from boxwise.data.detections import Catalog, Detections
from boxwise.data.timeline import Timeline, frame_name
from boxwise.ops.geometry import iou

# Fewer images under one name are bursts, tiles or copies.
SHORTEST_VIDEO = 8
_MOST_SAMPLES, _MOST_ANCHORS, _MOST_RIVALS = 48, 8, 2000
# In video, a box is at most this far from the next frame's, as a share of how far it is from a distant frame's.
_NEARER = 0.6
_STILL_IOU = 0.8
_FROM_A_VIDEO = re.compile(r".*/[0-9]{6,}")


def frame_keys(*parts: Detections) -> Catalog:
    """Return the images of all the parts in one list."""
    keys = (key for part in parts for key in part.images.keys)
    return Catalog(names=tuple(key if isinstance(key, str) else frame_name("", key) for key in keys))


def parts_of(found: Detections) -> list[Detections]:
    return [found] if found.context is None else [found, found.context]


def probes_in(timeline: Timeline, has_boxes: np.ndarray) -> np.ndarray:
    """Return the (n, 3) images that `is_video` looks at: some, the next of each, and a distant one of its sequence."""
    order, lengths = timeline.order, np.bincount(timeline.sequences, minlength=1)
    sequences, has_boxes = timeline.sequences[order], has_boxes[order]
    is_long = lengths >= SHORTEST_VIDEO
    usable = np.flatnonzero((sequences[:-1] == sequences[1:]) & is_long[sequences[1:]] & has_boxes[1:] & has_boxes[:-1])
    if not len(usable) or 2 * lengths[is_long].sum() < len(order):
        return np.empty((0, 3), np.int64)
    places = np.unique(usable[np.linspace(0, len(usable) - 1, _MOST_SAMPLES).astype(int)])
    starts, sizes = np.searchsorted(sequences, sequences[places]), lengths[sequences[places]]
    return order[np.column_stack([places, places + 1, starts + (places - starts + sizes // 2) % sizes])]


def is_video(found: Detections, probes: np.ndarray | None = None) -> bool:
    """Say whether most images lie in numbered sequences in which the best boxes stay close from one to the next.

    Where `probes` are given, only those images need their boxes.
    """
    parts = parts_of(found)
    keys, counts = frame_keys(*parts) if len(parts) > 1 else found.images, np.hstack([part.counts for part in parts])
    probes = probes_in(Timeline.of(keys), counts > 0) if probes is None else probes[counts[probes[:, :2]].all(axis=1)]
    if not len(probes):
        return False
    triples = [[_image(parts, at) for at in each] for each in probes]
    lowest = min(image[:, 4].min(initial=np.inf) for triple in triples for image in triple)
    near, far = np.mean([_overlaps(own, following, distant, lowest) for own, following, distant in triples], axis=0)
    # Where nothing moves, only a video reader's names tell frames from photographs of like things.
    is_still = near > _STILL_IOU and _FROM_A_VIDEO.fullmatch(str(keys.keys[probes[0, 0]]))
    return bool(1 - near < _NEARER * (1 - far) or is_still)


def _image(parts: list[Detections], at: int) -> np.ndarray:
    """Return an image's best boxes as rows of corners, score and label."""
    part, at = (parts[0], at) if at < len(parts[0].images) else (parts[1], at - len(parts[0].images))
    rows = part.rows_of(at)
    table = np.column_stack([part.boxes[rows], part.scores[rows], part.labels[rows]])
    return table[np.argsort(-table[:, 4], kind="stable")[:_MOST_RIVALS]]


def _overlaps(own: np.ndarray, following: np.ndarray, distant: np.ndarray, lowest: float) -> list[float]:
    """Return how well some of an image's sure boxes are met by sure ones in each of the two others."""
    floor = (own[0, 4] + lowest) / 2
    sure = own[own[:, 4] >= floor]
    anchors = sure[:: -(-len(sure) // _MOST_ANCHORS), :, None].transpose(1, 0, 2)
    means = []
    for other in (following.T, distant.T):
        overlaps = iou(tuple(anchors[:4]), tuple(other[:4]))
        means.append(
            (overlaps * (other[5] == anchors[5]) * (other[4] >= (floor + lowest) / 2)).max(axis=1, initial=0).mean()
        )
    return means
