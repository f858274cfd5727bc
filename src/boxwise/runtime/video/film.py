"""A data set of video through the stage, sequence by sequence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from boxwise._support.threads import in_threads
from boxwise.data.detections import Detections, offsets_of
from boxwise.data.timeline import TRACK, Timeline
from boxwise.runtime.video.follower import Follower, Frames, TrackedFrames
from boxwise.runtime.video.footage import frame_keys
from boxwise.runtime.video.stage import Tracker

_SHAPES = re.compile(r"mask|segment|polygon|keypoint|kpt|landmark|^kp", re.IGNORECASE)


class Reel(NamedTuple):
    """Some of one sequence's frames in order, and their positions in the film."""

    images: np.ndarray
    frames: Frames


@dataclass(frozen=True)
class Film:
    """The per-frame model's output for a data set, and for any context after it.

    Attributes:
        found: the data set's own part. Its rows and images come first in `whole`, and its labels are `whole.classes`.
    """

    found: Detections
    whole: Frames
    timeline: Timeline

    @classmethod
    def of(cls, parts: Sequence[Detections], labels: Sequence[np.ndarray]) -> "Film":
        """Each image's boxes are best first. `labels` are the model's, for each part."""
        timeline = Timeline.of(frame_keys(*parts))
        boxes, scores, classes, counts, sizes = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("boxes", "scores", "labels", "counts", "sizes")
        )
        # A video has one size, which may be known for its labelled frames only.
        known = np.zeros((len(timeline.names), 2), np.float32)
        known[timeline.sequences[sizes.all(axis=1)]] = sizes[sizes.all(axis=1)]
        sizes = np.where(sizes.all(axis=1, keepdims=True), sizes, known[timeline.sequences])
        columns = boxes, scores, np.concatenate(labels, dtype=np.int32), classes.astype(np.int64), np.arange(len(boxes))
        numbers = timeline.frames - timeline.frames.min(initial=0)
        return cls(parts[0], Frames._make([*columns, offsets_of(counts), sizes, numbers]), timeline)

    def reel(self, images: np.ndarray) -> Reel:
        whole, counts = self.whole, np.diff(self.whole.offsets)[images]
        offsets = offsets_of(counts)
        rows = np.arange(offsets[-1]) + np.repeat(whole.offsets[images] - offsets[:-1], counts)
        columns = (column.take(rows, axis=0) for column in whole[:5])
        return Reel(images, Frames._make([*columns, offsets, whole.sizes[images], whole.numbers[images]]))

    def sequences(self, wanted: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield each sequence's images in order, or those of them in a mask."""
        order = self.timeline.order
        order = order if wanted is None else order[wanted[order]]
        yield from np.split(order, np.flatnonzero(np.diff(self.timeline.sequences[order])) + 1)

    def reels(self, wanted: np.ndarray | None = None) -> list[Reel]:
        return [self.reel(images) for images in self.sequences(wanted)]

    def tracked(self, runs: Sequence[tuple[Tracker, Reel, np.ndarray]], lookahead: int) -> Detections:
        """Run each reel through its tracker, and keep those of its images that are in the mask beside it."""

        def follow(run: tuple[Tracker, Reel, np.ndarray]) -> list[np.ndarray]:
            tracker, (images, frames), wanted = run
            follower = Follower(tracker, lookahead)
            first = TrackedFrames._make(column.copy() for column in follower(frames))
            last = follower(follower.ending())
            owners = np.repeat(images, np.diff([0, *first.ends, *last.ends + len(first.rows)]))
            kept = np.flatnonzero(wanted[owners])
            return [np.concatenate(pair)[kept] for pair in zip(first[:-1], last[:-1], strict=True)] + [owners[kept]]

        columns = [np.concatenate(each) for each in zip(*in_threads(follow, runs), strict=True)]
        order = np.argsort(columns[-1], kind="stable")
        boxes, scores, _, classes, rows, tracks, images = (column[order] for column in columns)
        counts = np.bincount(images, minlength=len(self.found.images))
        return with_tracks(self.found, (boxes, scores, classes, rows, tracks), counts)

    @property
    def own_images(self) -> np.ndarray:
        """A mask of the images that are not context."""
        return np.arange(len(self.whole.numbers)) < len(self.found.images)


def with_tracks(found: Detections, columns: Sequence[np.ndarray], counts: np.ndarray) -> Detections:
    """Put the stage's boxes in place of those that it was given. `counts` says how many each image has."""
    boxes, scores, classes, rows, tracks = columns
    extras = {name: _gathered(column, rows) for name, column in found.extras.items()}
    own: dict[str, Any] = {"boxes": boxes, "scores": scores, "labels": classes, "offsets": offsets_of(counts)}
    return replace(found, **own, extras=extras | {TRACK: tracks}, context=())


def has_shapes(found: Detections) -> bool:
    """Say whether boxes carry masks or keypoints, which a carried box would lack."""
    return any(_SHAPES.search(name) for name in found.extras)


def _gathered(column: Any, rows: np.ndarray) -> Any:
    """Return a column's items for these rows. A carried box has none."""
    import polars as pl

    carried = rows < 0
    if isinstance(column, pl.Series):
        return column.gather(pl.Series(rows).scatter(np.flatnonzero(carried), None))
    if not isinstance(column, np.ndarray) or not carried.any():
        return column[rows]
    if column.dtype.kind == "f" or column.ndim > 1:
        items = np.full((len(rows), *column.shape[1:]), np.nan, np.result_type(column, np.float32))
    else:
        items = np.full(len(rows), None)
    items[~carried] = column[rows[~carried]]
    return items
