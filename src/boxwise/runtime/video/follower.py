"""Python's way into the video stage: one video, in as many pieces as it comes in."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import bare_kernel, entry_of
from boxwise._jit.workspace import NO_ROOM, Workspace, empty, give_up_if, opened, release, returns_errors, used
from boxwise.data.batch import ImageBoxes
from boxwise.runtime.run import NO_CAPACITY
from boxwise.runtime.video.rescorer import view_of
from boxwise.runtime.video.stage import NO_FRAME, Tracker, follow
from boxwise.runtime.video.state import CLASS, COUNT, GIVEN, SOURCE, TAKEN, TRACK, VIEW_ROWS, State, moment_of

_STATE_FULL = -100
# Not a power of two, with which a table's rows would evict each other from the cache.
_FIRST_CAPACITY = 136
_NO_TRACE = np.empty((VIEW_ROWS, 0), np.float32)


class Frames(NamedTuple):
    """The per-frame model's output for some frames. Frame `i` has the rows `offsets[i]:offsets[i + 1]`, best first.

    `classes` and `rows` are int64, and come out again with the boxes. `numbers` may be `NEXT_FRAME`.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray
    sizes: np.ndarray
    numbers: np.ndarray

    def span(self, first: int, stop: int) -> "Frames":
        spanned = self.offsets[first : stop + 1], self.sizes[first:stop], self.numbers[first:stop]
        return Frames._make([*self[:5], *spanned])


class TrackedFrames(NamedTuple):
    """The frames that came due. Frame `i` ends before the row `ends[i]`.

    A carried box has the row −1. A box that is too weak for a track has the track −1.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    rows: np.ndarray
    tracks: np.ndarray
    ends: np.ndarray


@returns_errors
def _follow_all(
    work: Workspace,
    tracker: Tracker,
    state: State,
    given: Frames,
    out: TrackedFrames,
    trace: np.ndarray,
    done: np.ndarray,
) -> int:
    """`done` counts the frames taken, the frames given and the boxes given, so that a call can go on after an error."""
    for entry in range(done[0], len(given.numbers)):
        start, stop, mark, first = given.offsets[entry], given.offsets[entry + 1], used(work), done[2]
        tracks = moment_of(state, state.clock[TAKEN] - 1).scene[COUNT]
        give_up_if(stop - start + tracks > state.tables.shape[2], _STATE_FULL)
        give_up_if(0 < trace.shape[1] < first + state.tables.shape[2], NO_CAPACITY)
        # Once the frame is taken, nothing may give up. So the room for its view is tried first.
        empty(work, (VIEW_ROWS, state.tables.shape[2] if trace.shape[1] else 0), np.float32)
        release(work, mark)
        own = given.boxes[start:stop], given.scores[start:stop], given.labels[start:stop], given.rows[start:stop]
        found = ImageBoxes(own[0], own[1], own[2], own[3], own[3][:0], own[0][:0], given.sizes[entry])
        classes, room = given.classes[start:stop], len(out.rows) - first
        is_due, found, frame = follow(work, tracker, state, found, classes, given.numbers[entry], room)
        count = int(frame.scene[COUNT]) if trace.shape[1] else len(found.rows)
        if is_due and trace.shape[1]:
            release(work, mark)
            due = state.clock[GIVEN] - 1
            view = view_of(work, state, due, state.clock[TAKEN] - 1 - due)
            for row in range(VIEW_ROWS):
                for at in range(count):
                    trace[row, first + at] = view[row, at]
        elif is_due:
            for at in range(count):
                place, column = first + at, found.rows[at]
                for edge in range(4):
                    out.boxes[place, edge] = found.boxes[at, edge]
                out.scores[place], out.labels[place] = found.scores[at], found.labels[at]
                out.classes[place], out.tracks[place] = frame.marks[CLASS, column], frame.marks[TRACK, column]
                out.rows[place] = frame.marks[SOURCE, column]
        if is_due:
            out.ends[done[1]] = done[2] = first + count
        done[0], done[1] = entry + 1, done[1] + is_due
        release(work, mark)
    return 0


@bare_kernel
def _follow_frames(
    memory: np.ndarray,
    tracker: Tracker,
    state: State,
    given: tuple,
    out: TrackedFrames,
    trace: np.ndarray,
    done: np.ndarray,
) -> int:
    return _follow_all(opened(memory), tracker, state, Frames(*given), out, trace, done)


def _output(boxes: int, frames: int) -> TrackedFrames:
    kinds = np.float32, np.int32, np.int64, np.int64, np.int64
    columns = (np.empty(boxes, kind) for kind in kinds)
    return TrackedFrames._make([np.empty((boxes, 4), np.float32), *columns, np.empty(frames, np.int64)])


class Follower:
    """Runs a tracker over one video. Its memory depends on the fullest frame, and not on how many there are."""

    def __init__(self, tracker: Tracker, lookahead: int) -> None:
        self.tracker, self._state = tracker, State.new(int(lookahead), _FIRST_CAPACITY)
        self._memory, self._out, self._done = np.empty(1 << 19, np.uint8), _output(128, 1), np.zeros(3, np.int64)
        self._entry: Callable[..., int] | None = None

    def __call__(self, frames: Frames | tuple) -> TrackedFrames:
        """Take the next frames, and return those that are due, as views that the next call overwrites."""
        _, given, count = self._run(frames, _NO_TRACE)[1].tolist()
        boxes, scores, labels, classes, rows, tracks, ends = self._out
        return TrackedFrames(
            boxes[:count], scores[:count], labels[:count], classes[:count], rows[:count], tracks[:count], ends[:given]
        )

    def traced(self, frames: Frames) -> tuple[np.ndarray, np.ndarray]:
        """As a call, but return all the due frames' columns as they were rescored, and each frame's end."""
        trace, (_, given, count) = self._run(
            frames, np.empty((VIEW_ROWS, 2 * (frames.offsets[-1] - frames.offsets[0]) + 1), np.float32)
        )
        return trace[:, :count], self._out.ends[:given].copy()

    def ending(self) -> Frames:
        """Return what to pass at the video's end, for the frames that still wait."""
        waiting, nothing = int(self._state.clock[TAKEN] - self._state.clock[GIVEN]), _output(0, 0)
        offsets, sizes = np.zeros(waiting + 1, np.int64), np.zeros((waiting, 2), np.float32)
        return Frames._make([*nothing[:5], offsets, sizes, np.full(waiting, NO_FRAME)])

    def _run(self, frames: tuple, trace: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        done, frames = self._done, tuple(frames)
        done.fill(0)
        if len(frames[-1]) > len(self._out.ends):
            self._out = _output(max(len(self._out.rows), len(frames[1])), len(frames[-1]))
        if self._entry is None:
            self._entry = entry_of(
                _follow_frames, self._memory, self.tracker, self._state, frames, self._out, trace, done
            )
        while error := self._entry(self._memory, self.tracker, self._state, frames, self._out, trace, done):
            if error == NO_ROOM:
                self._memory = np.empty(3 * len(self._memory), np.uint8)
            elif error == _STATE_FULL:
                self._state = self._state.widened()
            else:
                trace = np.hstack([trace, trace])
                self._out = TrackedFrames._make(
                    [*(np.concatenate([each, each]) for each in self._out[:-1]), self._out.ends]
                )
        return trace, done
