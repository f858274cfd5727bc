"""The library's functions for video: `entries.py` under the feed cut, and then `follow`.

A video's memory is a workspace of its own. It holds a seal, the `State`, and all the room that `follow` can need, so
a frame that the per-frame model has taken cannot fail.
"""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import WIDTH
from boxwise._jit.workspace import Workspace, empty, give_up_if, opened
from boxwise.data.batch import ImageBoxes
from boxwise.data.detections import MAX_BOXES_PER_IMAGE
from boxwise.export.native.entries import (
    BAD_ARGUMENT,
    BuiltIn,
    Tensors,
    check_boxes,
    chosen_of,
    given_boxes,
    memory_at,
    raw_boxes,
    workspace_at,
    write_box,
)
from boxwise.runtime.run import Chosen
from boxwise.runtime.video.stage import NEXT_FRAME, NO_FRAME, Tracker, follow
from boxwise.runtime.video.state import CLASS, CLOCK_ITEMS, SCENE_ITEMS, SOURCE, TABLE_ROWS, TRACK, State

# These continue the errors of `entries.py`.
BAD_VIDEO, NOT_DUE = -12, -13
_MARK_ROWS = State.new(0, 0).marks.shape[1]
# "boxwise" in ASCII, and FNV's prime. Only unsigned numbers may overflow.
_SEAL_START, _SEAL_FACTOR = np.uint64(0x626F7877697365), np.uint64(0x100000001B3)


class Following(NamedTuple):
    """A model's video stage. A video needs `fixed_bytes`, and `bytes_per_box` for each of a frame's columns."""

    tracker: Tracker
    ring_frames: int
    fixed_bytes: int
    bytes_per_box: int

    def size_for(self, most_boxes: int) -> int:
        return self.fixed_bytes + self.bytes_per_box * (most_boxes + WIDTH)


class VideoMemory(NamedTuple):
    work: Workspace
    seal: np.ndarray
    state: State


@inlined
def _laid_out(stage: Following, video: int, size: int) -> VideoMemory:
    """The layout follows from the address and the size alone, so nothing in the memory can lead outside it."""
    memory, frames = memory_at(video, size), stage.ring_frames
    columns = min((len(memory) - stage.fixed_bytes) // stage.bytes_per_box, MAX_BOXES_PER_IMAGE) // WIDTH * WIDTH
    give_up_if(not video or columns <= 0, BAD_VIDEO)
    work = opened(memory)
    seal, clock = empty(work, 1, np.uint64), empty(work, CLOCK_ITEMS, np.int64)
    marks, scenes = empty(work, (frames, _MARK_ROWS, columns), np.int64), empty(work, (frames, SCENE_ITEMS), np.float32)
    return VideoMemory(work, seal, State(clock, marks, scenes, empty(work, (frames, TABLE_ROWS, columns), np.float32)))


@inlined
def _seal_of(state: State) -> np.uint64:
    """Return a checksum of the layout and the clock."""
    seal = (_SEAL_START ^ np.uint64(len(state.tables))) * _SEAL_FACTOR ^ np.uint64(state.tables.size)
    for at in range(CLOCK_ITEMS):
        seal = seal * _SEAL_FACTOR ^ np.uint64(state.clock[at])
    return seal


@inlined
def _started(stage: Following, video: int, size: int) -> VideoMemory:
    memory = _laid_out(stage, video, size)
    give_up_if(memory.seal[0] != _seal_of(memory.state), BAD_VIDEO)
    return memory


@step
def _followed(
    work: Workspace,
    tracker: Tracker,
    state: State,
    seal: np.ndarray,
    chosen: Chosen,
    ids: np.ndarray,
    size: np.ndarray,
    number: int,
    kept: int,
    capacity: int,
) -> int:
    count = len(ids)
    boxes, rows = chosen.boxes[:count], chosen.rows[:count]
    found = ImageBoxes(boxes, chosen.scores[:count], chosen.labels[:count], rows, rows[:0], boxes[:0], size)
    is_due, found, frame = follow(work, tracker, state, found, ids, number, state.tables.shape[2])
    seal[0] = _seal_of(state)
    give_up_if(not is_due, NOT_DUE)
    count, marks = min(len(found.rows), capacity), frame.marks
    for at in range(count):
        column = found.rows[at]
        write_box(
            kept, at, found.boxes, found.scores, marks[CLASS, column], marks[SOURCE, column], marks[TRACK, column]
        )
    return count


@inlined
def _clear(array: np.ndarray) -> None:
    for at in range(array.size):
        array.flat[at] = 0


def start(stage: Following, video: int, video_size: int) -> int:
    _, seal, state = _laid_out(stage, video, video_size)
    _clear(state.clock)
    _clear(state.marks)
    _clear(state.scenes)
    _clear(state.tables)
    seal[0] = _seal_of(state)
    return 0


def run_sources(
    model: BuiltIn,
    stage: Following,
    video: int,
    video_size: int,
    number: int,
    boxes: int,
    scores: int,
    classes: int,
    sources: int,
    windows: int,
    count: int,
    width: float,
    height: float,
    workspace: int,
    size: int,
    kept: int,
    capacity: int,
) -> int:
    give_up_if(number < NEXT_FRAME, BAD_ARGUMENT)
    check_boxes(model, boxes, scores, classes, count)
    (own, seal, state), work = _started(stage, video, video_size), workspace_at(workspace, size, kept, capacity)
    given = given_boxes(work, model, boxes, scores, classes, count, width, height)
    chosen, ids = chosen_of(work, model, given, sources, windows)
    return _followed(own, stage.tracker, state, seal, chosen, ids, given.size, number, kept, capacity)


def detect(
    model: BuiltIn,
    stage: Following,
    detector: Tensors,
    video: int,
    video_size: int,
    number: int,
    tensors: int,
    frame: int,
    workspace: int,
    size: int,
    kept: int,
    capacity: int,
) -> int:
    give_up_if(number < NEXT_FRAME, BAD_ARGUMENT)
    (own, seal, state), work = _started(stage, video, video_size), workspace_at(workspace, size, kept, capacity)
    given = raw_boxes(work, detector, tensors, frame)
    chosen, ids = chosen_of(work, model, given, 0, 0)
    return _followed(own, stage.tracker, state, seal, chosen, ids, given.size, number, kept, capacity)


def flush(stage: Following, video: int, video_size: int, kept: int, capacity: int) -> int:
    give_up_if(capacity < 0 or (capacity > 0 and not kept), BAD_ARGUMENT)
    work, seal, state = _started(stage, video, video_size)
    ids, floats = empty(work, 0, np.int64), empty(work, 0, np.float32)
    nothing = Chosen(ids, empty(work, (0, 4), np.float32), floats, empty(work, 0, np.int32))
    return _followed(work, stage.tracker, state, seal, nothing, ids, floats, NO_FRAME, kept, capacity)
