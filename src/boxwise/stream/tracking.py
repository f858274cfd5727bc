"""Batches of video through the stage. The per-frame model runs wherever tasks do, and the tracks go on in one place."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from boxwise.data.detections import Detections
from boxwise.runtime.applying import frame_by_frame
from boxwise.runtime.calibration import Cut
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.video.film import Film, has_shapes, with_tracks
from boxwise.runtime.video.follower import Follower, Frames, TrackedFrames
from boxwise.runtime.video.stage import Tracker
from boxwise.stream.batches import Batches, Portion
from boxwise.stream.outline import Decoding, Outline
from boxwise.stream.running import Crew

# What the per-frame model keeps of a batch, and its label for each box.
_Piece = tuple[Detections, np.ndarray]


def tracked_batches(
    fitted: Fitted, outline: Outline, batches: Batches, runner: Crew, lookahead: int = 0, **options: Any
) -> Iterator[Detections]:
    """Yield what `apply` gives with these options, for batches that are in the order of the outline's timeline."""
    keeping = {name: value for name, value in options.items() if name not in ("if_unlike", "video")}
    feed, tracker = fitted.video_stages(lookahead, not has_shapes(outline.listing), **keeping)
    film = Film.of([outline.listing], [outline.listing.labels])
    pieces = runner.map("Applying", _frame_by_frame, (outline.decoding, fitted, feed), batches, len(batches))
    return _followed(pieces, film, tracker, lookahead)


def _frame_by_frame(shared: tuple[Decoding, Fitted, Cut], batch: Portion) -> _Piece:
    decoding, fitted, feed = shared
    return frame_by_frame(fitted, batch.load(decoding), feed)


def _followed(pieces: Iterable[_Piece], film: Film, tracker: Tracker, lookahead: int) -> Iterator[Detections]:
    """`film` has all the frames, without boxes. A piece waits until later ones have filled its lookahead."""
    order, follower, backlog = film.timeline.order, Follower(tracker, lookahead), _Backlog()
    is_last = np.append(np.diff(film.timeline.sequences[order]) != 0, True)
    sizes, numbers, first = film.whole.sizes[order], film.whole.numbers[order], 0
    for found, labels in pieces:
        backlog.waiting.append(found)
        columns = (
            found.boxes,
            found.scores,
            labels.astype(np.int32),
            found.labels.astype(np.int64),
            np.arange(len(found)),
        )
        ends = np.flatnonzero(is_last[first : first + len(found.images)]) + 1
        for start, stop in pairwise(sorted({0, *ends.tolist(), len(found.images)})):
            own = np.s_[first + start : first + stop]
            backlog.add(follower(Frames(*columns, found.offsets[start : stop + 1], sizes[own], numbers[own])))
            if is_last[first + stop - 1]:
                backlog.add(follower(follower.ending()))
                follower = Follower(tracker, lookahead)
        first += len(found.images)
        yield from backlog.finished()


class _Backlog:
    """The pieces that have gone into the stage, and as much of their frames as has come out."""

    def __init__(self) -> None:
        self.waiting, self._due = deque[Detections](), list[list[np.ndarray]]()

    def add(self, due: TrackedFrames) -> None:
        columns = due.boxes, due.scores, due.classes, due.rows, due.tracks, np.diff(due.ends, prepend=0)
        self._due.append([column.copy() for column in columns])

    def finished(self) -> Iterator[Detections]:
        *columns, counts = map(np.concatenate, zip(*self._due, strict=True))
        while self.waiting and (frames := len(self.waiting[0].images)) <= len(counts):
            rows = counts[:frames].sum()
            yield with_tracks(self.waiting.popleft(), [column[:rows] for column in columns], counts[:frames])
            columns, counts = [column[rows:] for column in columns], counts[frames:]
        self._due = [[*columns, counts]]
