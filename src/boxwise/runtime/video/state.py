"""What the video stage remembers: a ring of frames, each a table with a column for every box and every lost track.

A column is a *sighting*. It holds all that is known of its track, so a frame is made from the one before it alone.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined

# The track's history is summed with weights that fade over so many frames.
SPANS = (1.0, 2.5, 8.0)
MOST_LOOKAHEAD = 64

# Rows of a table. Boxes have four. A lost track has its forecast for a box, and the score 0.
BOX, FORECAST, PLACE, SPEED, _NUMBERS = accumulate([0, 4, 4, 4, 4])
(
    SCORE,
    LABEL,
    # Frames since the track was last seen, and the same as it was before this frame's boxes were linked.
    MISSED,
    GAP,
    # The IoU of a seen box with its forecast.
    FIT,
    # The track's recent score, the sum of all its scores, and the likelihood of this sighting before it is rescored.
    STRENGTH,
    TOTAL_SCORE,
    LAST_SCORE,
    STANDING,
    # The filter's variances, in units of a sure box's: of the forecast, the place, the speed, and between the last two.
    DOUBT,
    PLACE_DOUBT,
    SPEED_DOUBT,
    JOINT_DOUBT,
    # How far a better sighting overlaps this one, and covers it.
    RIVAL,
    COVER,
    # The track's column in the frames beside this one, or −1.
    PREVIOUS,
    NEXT,
    HELD_GAIN,
    SUMS,
) = range(_NUMBERS, _NUMBERS + 19)


class SumRows(NamedTuple):
    """Rows of one span's sums. The first eleven give a line through the edges: by time, relative to this box."""

    weight: int
    time: int
    square_time: int
    offsets: tuple[int, ...]
    trends: tuple[int, ...]
    seen: int
    score: int
    gain: int
    fit: int
    frames: int


def _sums_from(row: int) -> SumRows:
    edges = tuple(range(row + 3, row + 7)), tuple(range(row + 7, row + 11))
    return SumRows._make([row, row + 1, row + 2, *edges, *range(row + 11, row + 16)])


SPAN_SUMS = tuple(_sums_from(SUMS + 16 * at) for at in range(len(SPANS)))
TABLE_ROWS = SUMS + 16 * len(SPANS)

# Rows of the marks. SOURCE is the box's row in the input, or −1.
CLASS, SOURCE, TRACK = range(3)

# Items of a scene. ELAPSED is 0 where a frame starts anew. STEADINESS is the recent IoU of sure tracks and boxes.
COUNT, ELAPSED, AGE, SHIFT_X, SHIFT_Y, STEADINESS, IMAGE_WIDTH, IMAGE_HEIGHT, SIZED, SCENE_ITEMS = range(10)

# A frame that is being rescored has further rows: what later frames show, and its scene's items for every column.
LATER_SCORE, NEXT_SCORE, HORIZON, SCENE = range(TABLE_ROWS, TABLE_ROWS + 4)
VIEW_ROWS = SCENE + SCENE_ITEMS

# Items of the clock. STEP is the least difference between two frames' numbers so far.
TAKEN, GIVEN, LAST_FRAME, STEP, LAST_TRACK, CLOCK_ITEMS = range(6)


class State(NamedTuple):
    """All zeros is a video that has not begun. The ring has two frames more than the lookahead."""

    clock: np.ndarray  # (CLOCK_ITEMS,) int64
    marks: np.ndarray  # (frames, 3, capacity) int64
    scenes: np.ndarray  # (frames, SCENE_ITEMS) float32
    tables: np.ndarray  # (frames, TABLE_ROWS, capacity) float32; the capacity is a multiple of 8

    @classmethod
    def new(cls, lookahead: int, capacity: int) -> "State":
        frames = lookahead + 2
        floats = (np.zeros((frames, *shape), np.float32) for shape in ((SCENE_ITEMS,), (TABLE_ROWS, capacity)))
        return cls(np.zeros(CLOCK_ITEMS, np.int64), np.zeros((frames, 3, capacity), np.int64), *floats)

    def widened(self) -> "State":
        more = (0, 0), (0, 0), (0, self.tables.shape[2] + 8)
        return self._replace(marks=np.pad(self.marks, more), tables=np.pad(self.tables, more))


class Moment(NamedTuple):
    """One place in the ring."""

    marks: np.ndarray
    scene: np.ndarray
    table: np.ndarray


@inlined
def moment_of(state: State, number: int) -> Moment:
    at = (number + 1) % len(state.scenes)
    return Moment(state.marks[at], state.scenes[at], state.tables[at])
