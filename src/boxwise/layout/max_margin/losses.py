"""The true labelling of the candidates, and the three losses that measure a labelling against it."""

from collections.abc import Callable

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.metrics.matching import best_overlap, match
from boxwise.runtime.relations import OVERLAP_IOU

# Every loss charges 1 for a true window that lacks its label. They differ in the charge for labelling
# another window, given its highest IoU with a true window of that class.
LOSSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "overlap": lambda overlaps: (overlaps <= OVERLAP_IOU).astype(np.float32),
    "soft": lambda overlaps: 1 - overlaps,
    "zero-one": np.ones_like,
}


def window_numbers(boxes: np.ndarray, image_index: np.ndarray | int = 0, one_label: bool = True) -> np.ndarray:
    """Return a number for each box, which with `one_label` an image's boxes of the same coordinates share."""
    if not one_label:
        return np.arange(len(boxes))
    keys = np.column_stack([np.broadcast_to(image_index, len(boxes)), boxes + 0.0]).astype(np.float64)
    return np.unique(keys.view("V40").ravel(), return_inverse=True)[1]


def true_windows(candidates: Detections, truth: Truth, one_label: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: each object's best-scoring candidate at IoU 0.5, and the candidates that count at all.

    A window that would stand for objects of several classes keeps the first.
    """
    matches = match(candidates, truth)
    hits = np.flatnonzero(matches.hits & 1)
    numbers = window_numbers(candidates.boxes[hits], candidates.image_index[hits], one_label)
    first = np.unique(numbers, return_index=True)[1]
    is_true = np.zeros(len(candidates), bool)
    is_true[hits[first]] = True
    return is_true, matches.ignored & 1 == 0


def loss_changes(candidates: Detections, is_true: np.ndarray, loss: str, one_label: bool = True) -> np.ndarray:
    """Return what choosing each candidate adds to the loss. Choosing none loses 1 for each true window."""
    chosen = candidates.take(is_true)
    windows = Truth(
        boxes=chosen.boxes, labels=chosen.labels, offsets=chosen.offsets, images=chosen.images, classes=chosen.classes
    )
    changes = LOSSES[loss](best_overlap(candidates, windows)[1])
    numbers = window_numbers(candidates.boxes, candidates.image_index, one_label)
    # A wrong label on a true window costs no more than the miss does.
    changes[np.isin(numbers, numbers[is_true])] = 0
    changes[is_true] = -1
    return changes
