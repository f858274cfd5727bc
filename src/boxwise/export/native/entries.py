"""The library's functions, in the same Python that kernels are written in. Pointers come as addresses."""

from typing import Any, NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.tensors import ITEM_SIZES, array_at
from boxwise._jit.workspace import NO_ROOM, SMALLEST_WORKSPACE, Workspace, empty, give_up_if, opened, release, used
from boxwise.adapters.decoding import BAD_CLASS, MAX_RAW_BOXES, Form, Head, Strided, decoded, placed_in_image
from boxwise.data.batch import ImageBoxes
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, MAX_COORDINATE
from boxwise.ops.geometry import box_at
from boxwise.runtime.calibration import Cut
from boxwise.runtime.intake import BAD_NUMBER, BAD_SOURCE, BAD_WINDOW, Intake
from boxwise.runtime.run import Chosen, Stages, run

# The errors, which continue those of `decoding.py`.
BAD_ARGUMENT, BAD_TENSOR = -10, -11
# The 32-bit fields of a `boxwise_box`, and those of a `boxwise_tensor` after its pointer.
BOX_FIELDS, TENSOR_FIELDS = 8, 6
_SCORE, _CLASS, _INDEX, _TRACK = range(4, 8)
_TYPE, _ROWS, _COLUMNS, _SCALE, _ZERO_POINT, _IN_SHARES = range(TENSOR_FIELDS)
# A place among a tensor's scores must fit in 32 bits.
_MOST_ITEMS = 2**31
# In a kernel, `int` leaves 32 bits as they are.
_widened: Any = np.int64


class BuiltIn(NamedTuple):
    """A model with its options.

    Attributes:
        source_count: how many sources it has by name. `whole` is the position of the plain pass, or −1.
        tiled: a bit for each source that needs windows.
        ids_by_source: `intake` knows a class as its id × `source_count` + its source.
        outputs: the id to report for each label. Other boxes keep the id that they came with.
        most_proposals: how many proposals one raw box can give.
    """

    stages: Stages
    intake: Intake
    cut: Cut
    source_count: int
    whole: int
    tiled: int
    takes_windows: bool
    ids_by_source: bool
    outputs: np.ndarray
    most_proposals: int


class TableStart(NamedTuple):
    """Where a table of `Head` lies: in which of the tensors, or −1, and from which column on."""

    tensor: int
    column: int


class Tensors(NamedTuple):
    """A detector's outputs.

    Attributes:
        widths: how many numbers each tensor has for a row, and whether the detector's own file gives those first.
        places: of the boxes, the scores, the objectness and the classes.
        rows: how many rows there must be, or 0 for any number. `class_count` is likewise.
        pointer_words: how many 32-bit words a pointer takes.
    """

    form: Form
    widths: np.ndarray
    places: tuple[TableStart, ...]
    rows: int
    class_count: int
    in_shares: bool
    pointer_words: int


@inlined
def memory_at(address: int, size: int) -> np.ndarray:
    return array_at(address, min(np.uint64(size), np.uint64(1 << 62)), np.uint8)


@inlined
def workspace_at(workspace: int, size: int, kept: int, capacity: int) -> Workspace:
    give_up_if(not workspace or capacity < 0 or (capacity > 0 and not kept), BAD_ARGUMENT)
    give_up_if(np.uint64(size) < SMALLEST_WORKSPACE, NO_ROOM)
    return opened(memory_at(workspace, size))


@inlined
def write_box(kept: int, at: int, boxes: np.ndarray, scores: np.ndarray, key: int, row: int, track: int) -> None:
    start = kept + 4 * BOX_FIELDS * at
    numbers, integers = array_at(start, BOX_FIELDS, np.float32), array_at(start, BOX_FIELDS, np.int32)
    for edge in range(4):
        numbers[edge] = boxes[at, edge]
    numbers[_SCORE], integers[_CLASS], integers[_INDEX], integers[_TRACK] = scores[at], key, row, track


@step
def _written(work: Workspace, found: Chosen, ids: np.ndarray, kept: int, capacity: int) -> int:
    count = min(len(ids), capacity)
    for at in range(count):
        write_box(kept, at, found.boxes, found.scores, ids[at], found.rows[at], -1)
    return count


@step
def chosen_of(
    work: Workspace, model: BuiltIn, given: ImageBoxes, sources: int, windows: int
) -> tuple[Chosen, np.ndarray]:
    """Return the boxes that are kept, and the ids to report. `given` lacks its sources and windows."""
    count, ids = len(given.scores), given.labels
    give_up_if(not (0 <= given.size[0] <= MAX_COORDINATE and 0 <= given.size[1] <= MAX_COORDINATE), BAD_NUMBER)
    own_sources = empty(work, count * (model.source_count > 0), np.int64)
    keys = empty(work, count, np.int64) if model.ids_by_source else ids
    for at in range(len(own_sources)):
        own_sources[at] = source = array_at(sources, count, np.int32)[at] if sources else model.whole
        give_up_if(not 0 <= source < model.source_count, BAD_SOURCE)
        give_up_if(not windows and model.tiled >> source & 1 == 1, BAD_WINDOW)
        keys[at] = ids[at] * model.source_count + source if model.ids_by_source else ids[at]
    own_windows = empty(work, (count * (model.takes_windows and windows != 0), 4), np.float32)
    for at in range(len(own_windows)):
        window = box_at(array_at(windows, (count, 4), np.float32), at)
        is_whole = window[0] == window[1] == window[2] == window[3] == 0
        for edge in range(4):
            own_windows[at, edge] = np.nan if is_whole else window[edge]

    most = count * model.most_proposals
    rows, boxes = empty(work, most, np.int64), empty(work, (most, 4), np.float32)
    kept = Chosen(rows, boxes, empty(work, most, np.float32), empty(work, most, np.int32))
    image = ImageBoxes(given.boxes, given.scores, keys, given.rows, own_sources, own_windows, given.size)
    mark = used(work)
    chosen = run(work, model.stages, model.intake, model.cut, image, kept, 0)
    give_up_if(chosen < 0, chosen)
    release(work, mark)
    reported = empty(work, chosen, np.int64)
    for at in range(chosen):
        reported[at] = model.outputs[kept.labels[at]] if kept.labels[at] < len(model.outputs) else ids[rows[at]]
        rows[at] = given.rows[rows[at]]
    return kept, reported


@inlined
def _image(work: Workspace, boxes: np.ndarray, scores: np.ndarray, ids: np.ndarray, rows: np.ndarray) -> ImageBoxes:
    return ImageBoxes(boxes, scores, ids, rows, ids[:0], boxes[:0], empty(work, 2, np.float32))


@inlined
def check_boxes(model: BuiltIn, boxes: int, scores: int, classes: int, count: int) -> None:
    lacks_classes = not classes and model.intake.class_count > 1
    give_up_if(
        not 0 <= count <= MAX_BOXES_PER_IMAGE or (count > 0 and (not boxes or not scores or lacks_classes)),
        BAD_ARGUMENT,
    )


@step
def given_boxes(
    work: Workspace, model: BuiltIn, boxes: int, scores: int, classes: int, count: int, width: float, height: float
) -> ImageBoxes:
    ids, rows = empty(work, count, np.int64), empty(work, count, np.int64)
    for at in range(count):
        ids[at], rows[at] = array_at(classes, count, np.int32)[at] if classes else model.intake.ids[0, 0], at
    given = _image(work, array_at(boxes, (count, 4), np.float32), array_at(scores, count, np.float32), ids, rows)
    given.size[0], given.size[1] = width, height
    return given


def run_sources(
    model: BuiltIn,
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
    check_boxes(model, boxes, scores, classes, count)
    work = workspace_at(workspace, size, kept, capacity)
    given = given_boxes(work, model, boxes, scores, classes, count, width, height)
    chosen, reported = chosen_of(work, model, given, sources, windows)
    return _written(work, chosen, reported, kept, capacity)


@inlined
def _columns(detector: Tensors, tensors: int, place: TableStart) -> tuple[Strided, int, bool]:
    """Return a table's columns, its count of rows, and whether the caller says that it holds shares."""
    if place.tensor < 0:
        return Strided(0, 0, 0, 0, np.float32(1), np.float32(0)), 0, False
    start = tensors + 4 * place.tensor * (detector.pointer_words + TENSOR_FIELDS)
    words, address = array_at(start, detector.pointer_words, np.uint32), 0
    for at in range(len(words)):
        address |= _widened(words[at]) << 32 * at
    start += 4 * detector.pointer_words
    fields, scale = array_at(start, TENSOR_FIELDS, np.int32), array_at(start, TENSOR_FIELDS, np.float32)[_SCALE]
    kind, tall, wide = _widened(fields[_TYPE]), _widened(fields[_ROWS]), _widened(fields[_COLUMNS])
    width, usually_first = detector.widths[place.tensor, 0], detector.widths[place.tensor, 1]
    first = tall == width and (wide != width or usually_first != 0)
    rows, quantised = wide if first else tall, 2 <= kind <= 3
    fits = (first or wide == width) and 0 <= rows * width < _MOST_ITEMS and detector.rows in (0, rows)
    give_up_if(
        not (address and fits and 0 <= kind < len(ITEM_SIZES) and (0 < scale < np.inf or not quantised)), BAD_TENSOR
    )
    row_step, column_step = (1, rows) if first else (width, 1)
    address += place.column * column_step * ITEM_SIZES[kind]
    scale, zero = (scale, np.float32(fields[_ZERO_POINT])) if quantised else (np.float32(1), np.float32(0))
    return Strided(address, kind, row_step, column_step, scale, zero), rows, fields[_IN_SHARES] != 0


@step
def raw_boxes(work: Workspace, detector: Tensors, tensors: int, frame: int) -> ImageBoxes:
    give_up_if(not tensors or not frame, BAD_ARGUMENT)
    (boxes, rows, in_shares), places = _columns(detector, tensors, detector.places[0]), detector.places
    scores, score_rows, _ = _columns(detector, tensors, places[1])
    classes, class_rows, _ = _columns(detector, tensors, places[3])
    give_up_if(score_rows != rows or (classes.address != 0 and class_rows != rows), BAD_TENSOR)
    head = Head(detector.form, rows, boxes, scores, _columns(detector, tensors, places[2])[0], classes)

    # The image's size, its corner in the input, its sides there, and the input's size.
    given, own = array_at(frame, (4, 2), np.float32), empty(work, (3, 2), np.float32)
    for axis in range(2):
        unit = given[3, axis] if in_shares or detector.in_shares else np.float32(1)
        own[0, axis], own[1, axis], own[2, axis] = given[0, axis], given[1, axis] / unit, given[2, axis] / unit
        give_up_if(not (0 < own[0, axis] <= MAX_COORDINATE and 0 < own[2, axis] < np.inf), BAD_ARGUMENT)
    corners, values, ids, anchors, error = decoded(work, head, MAX_RAW_BOXES)
    corners, visible, finite = placed_in_image(work, corners, own)
    give_up_if(error != 0 or not finite, error or BAD_NUMBER)
    for at in range(len(visible)):
        old = visible[at]
        give_up_if(0 < detector.class_count <= ids[old], BAD_CLASS)
        values[at], ids[at], anchors[at] = values[old], ids[old], anchors[old]
        for edge in range(4):
            corners[at, edge] = corners[old, edge]
    count = len(visible)
    found = _image(work, corners[:count], values[:count], ids[:count], anchors[:count])
    found.size[0], found.size[1] = given[0, 0], given[0, 1]
    return found


def decode(detector: Tensors, tensors: int, frame: int, workspace: int, size: int, raw: int, capacity: int) -> int:
    work = workspace_at(workspace, size, raw, capacity)
    found = raw_boxes(work, detector, tensors, frame)
    return _written(
        work, Chosen(found.rows, found.boxes, found.scores, empty(work, 0, np.int32)), found.labels, raw, capacity
    )


def detect(
    model: BuiltIn, detector: Tensors, tensors: int, frame: int, workspace: int, size: int, kept: int, capacity: int
) -> int:
    work = workspace_at(workspace, size, kept, capacity)
    chosen, reported = chosen_of(work, model, raw_boxes(work, detector, tensors, frame), 0, 0)
    return _written(work, chosen, reported, kept, capacity)
