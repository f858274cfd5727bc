"""A video as a user passes it: frame by frame, through a fitted model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import whole_number
from boxwise.data.arrays import INT64, Kept, offsets_for, plain
from boxwise.runtime.call import chosen_in
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.run import Chosen
from boxwise.runtime.video.follower import Follower, TrackedFrames
from boxwise.runtime.video.stage import NEXT_FRAME

_IN_TURN = np.full(1, NEXT_FRAME)


class Tracked(Kept):
    """A frame's `Kept`, and each box's id in `track`. It unpacks into the same four arrays.

    A box that is carried through a frame without a detection has the index −1. One that is too weak to start a
    track has the id −1.
    """

    track: np.ndarray

    def _shown(self) -> Iterable[tuple[str, np.ndarray]]:
        return *super()._shown(), ("track", self.track)


class Video:
    """One camera's frames through a model. Make one with `model.video()`, and call it from one thread at a time.

    Attributes:
        feed: the cut for the per-frame model, which also lets the weak boxes through.
    """

    def __init__(
        self, fitted: Fitted, lookahead: int = 0, carry: bool = True, if_unlike: str = "stop", **keeping: Any
    ) -> None:
        self.fitted, self.lookahead, self._if_unlike = fitted, lookahead, if_unlike
        self.feed, self._tracker = fitted.video_stages(lookahead, carry, **keeping)
        self._names: dict[Any, int] = {}
        self._kind = INT64
        self.reset()

    def keep(self, **keeping: Any) -> None:
        """Take another `min_score`, `max_boxes` or `operating_point` from now on. The tracks go on."""
        self.feed, self._tracker = self.fitted.video_stages(self.lookahead, self._tracker.carries, **keeping)
        self._follower.tracker = self._tracker

    def reset(self) -> None:
        """Forget the video so far, with any frames that still wait. Ids start from 1 again."""
        self._follower = Follower(self._tracker, self.lookahead)

    def __call__(
        self,
        boxes: Any,
        scores: Any,
        classes: Any = None,
        size: tuple[float, float] | None = None,
        *,
        frame: int | None = None,
        features: Any = None,
        sources: Any = None,
        windows: Any = None,
    ) -> Tracked | None:
        """Take the next frame's raw boxes, as a call of the model does, and return its final boxes with their ids.

        With a lookahead of N, it returns the frame that was passed N calls ago, and None in the first N calls.
        Pass each `frame`'s number if some may be dropped. A number that does not rise starts the tracks anew.
        """
        given = boxes, scores, classes, size, features, sources, windows
        chosen, classes, sizes = chosen_in(self.fitted, self.feed, *given, self._if_unlike)
        return self.follow(chosen, classes, sizes, frame)

    def follow(self, chosen: Chosen, classes: np.ndarray, sizes: np.ndarray, frame: int | None) -> Tracked | None:
        """As a call, for what the model chose under `feed`, its classes as they are to come out, and (1, 2) sizes."""
        numbers = _IN_TURN if frame is None else np.array([_checked_number(frame)])
        if len(classes):
            self._kind = classes.dtype
        if classes.dtype.kind not in "iufb":
            classes = np.array([self._names.setdefault(name, len(self._names)) for name in classes.tolist()], INT64)
        rows, boxes, scores, labels = chosen
        due = self._follower(
            (boxes, scores, labels, plain(classes, INT64), rows, offsets_for(len(rows)), sizes, numbers)
        )
        return self._tracked(due, 0, len(due.rows)) if len(due.ends) else None

    def flush(self) -> list[Tracked]:
        """End the video: return the frames that the lookahead still holds, and `reset`."""
        due = self._follower(self._follower.ending())
        self.reset()
        ends = due.ends.tolist()
        return [self._tracked(due, start, stop) for start, stop in zip([0, *ends], ends, strict=False)]

    def _tracked(self, due: TrackedFrames, start: int, stop: int) -> Tracked:
        keys = due.classes[start:stop]
        classes = keys.astype(self._kind) if self._kind.kind in "iufb" else np.array([*self._names])[keys]
        kept = Tracked(
            due.boxes[start:stop].copy(), due.scores[start:stop].copy(), classes, due.rows[start:stop].copy()
        )
        kept.track = due.tracks[start:stop].copy()
        return kept


def _checked_number(frame: Any) -> int:
    if (number := whole_number("frame", frame, 0)) >= 2**62:
        raise BoxwiseError(f"frame= is {frame}. Give the frame's number, counted from the video's start.")
    return number
