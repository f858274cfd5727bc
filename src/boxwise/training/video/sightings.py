"""What the video stage sees on the labelled frames, as arrays to learn from."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.runtime.video.film import Reel
from boxwise.runtime.video.follower import Follower
from boxwise.runtime.video.stage import Tracker
from boxwise.runtime.video.state import BOX, LABEL

# A whole video's columns would not fit in memory.
_FRAMES_AT_ONCE = 256


def traced(reels: Iterable[Reel], tracker: Tracker, lookahead: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield pieces of the frames' columns in time order, with each column's image."""
    for images, frames in reels:
        follower, given = Follower(tracker, lookahead), 0
        for start in range(0, len(images) + _FRAMES_AT_ONCE, _FRAMES_AT_ONCE):
            piece = frames.span(start, start + _FRAMES_AT_ONCE) if start < len(images) else follower.ending()
            columns, ends = follower.traced(piece)
            yield columns, np.repeat(images[given : given + len(ends)], np.diff(ends, prepend=0))
            given += len(ends)


def in_image_order(
    pieces: Iterable[tuple[np.ndarray, np.ndarray]], wanted: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Join the columns that `wanted` picks of each piece."""
    chosen = [(columns[:, kept], images[kept]) for columns, images in pieces for kept in [wanted(columns, images)]]
    columns, images = (np.concatenate(each, axis=-1) for each in zip(*chosen, strict=True))
    order = np.argsort(images, kind="stable")
    return columns.take(order, axis=1), images[order]


def as_detections(columns: np.ndarray, images: np.ndarray, scores: np.ndarray, truth: Truth) -> Detections:
    shared: dict[str, Any] = {"images": truth.images, "classes": truth.classes, "sizes": truth.sizes}
    return Detections.from_rows(images, boxes=columns[BOX : BOX + 4].T, scores=scores, labels=columns[LABEL], **shared)


def table_of(features: Iterable[Callable[..., Any]], count: int, *subject: Any) -> np.ndarray:
    """Return a row for each of `count` samples, and a column for each feature."""
    return np.stack([np.broadcast_to(feature(*subject), count) for feature in features], axis=1, dtype=np.float32)
