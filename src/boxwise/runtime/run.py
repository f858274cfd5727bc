"""The one function from an image's raw boxes to its final ones, and Python's way into it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import local
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import bare_kernel, compiled_aside, entry_of
from boxwise._jit.workspace import NO_ROOM, Workspace, give_up_if, opened, release, returns_errors, used
from boxwise._support.threads import image_spans, in_threads
from boxwise.data.arrays import FLOAT32, INT64, plain
from boxwise.data.batch import NO_SOURCES, NO_WINDOWS, Batch, ImageBoxes
from boxwise.data.classes import ClassMap
from boxwise.data.detections import Catalog
from boxwise.runtime.calibration import UNCALIBRATED, Cut, finished, uncut
from boxwise.runtime.intake import Intake, taken_in
from boxwise.runtime.learned import Learned, Trace, by_weights
from boxwise.runtime.learned.network import Network
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.link_table import LinkStage, proposed
from boxwise.runtime.links import NoLinks
from boxwise.runtime.methods import Methods, by_methods
from boxwise.runtime.relations import PairTable
from boxwise.runtime.rules import Rules, RuleTable, obeying
from boxwise.runtime.search import EVENT_COLUMNS

# The error for an output that is too small.
NO_CAPACITY = -2

# A thread keeps its workspace and its output up to these sizes. Few of a workspace's pages are ever filled.
_MOST_BYTES_KEPT, _MOST_ROWS_KEPT = 1 << 28, 1 << 20
_BYTES_PER_BOX = 400


class Stages(NamedTuple):
    """All that `run` needs of a model. A stage that is None is left out of the compiled code.

    With neither `learned` nor `methods`, the scores are gains already.
    """

    links: LinkStage | None = None
    learned: Learned | None = None
    methods: Methods | None = None
    rules: RuleTable | None = None
    knots: np.ndarray = UNCALIBRATED


class Chosen(NamedTuple):
    """Boxes image by image, with the input row that each comes from."""

    rows: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


class BadInput(Exception):
    """`run` refused an image, with this error."""


@returns_errors
def run(work: Workspace, stages: Stages, intake: Intake, cut: Cut, given: ImageBoxes, kept: Chosen, first: int) -> int:
    """Write an image's boxes to `kept`, from `first` on, and return their count or a negative error.

    It allocates nothing, and changes nothing but `work` and `kept`.
    """
    found = proposed(stages.links, work, taken_in(work, intake, given))
    mark, depth, chosen = used(work), cut.depth, found
    while len(found.scores):
        chosen = by_methods(stages.methods, work, depth, by_weights(stages.learned, work, depth, first, found))
        if not cut.finishes:
            break
        chosen, crowded = finished(work, stages.knots, cut, obeying(stages.rules, work, chosen))
        if not crowded or depth == cut.crowd_depth:
            break
        release(work, mark)
        depth = cut.crowd_depth
    give_up_if(first + len(chosen.scores) > len(kept.scores), NO_CAPACITY)
    for at in range(len(chosen.scores)):
        place = np.uint64(first + at)
        kept.rows[place], kept.scores[place], kept.labels[place] = chosen.rows[at], chosen.scores[at], chosen.labels[at]
        for edge in range(4):
            kept.boxes[place, edge] = chosen.boxes[np.uint64(at), edge]
    return len(chosen.scores)


@bare_kernel
def _run_images(memory: np.ndarray, stages: Stages, intake: Intake, cut: Cut, batch: tuple, output: tuple) -> int:
    (boxes, scores, ids, offsets, sizes, sources, windows), kept, count = batch, Chosen(*output), 0
    for image in range(len(sizes)):
        start, stop = offsets[image], offsets[image + 1]
        own = boxes[start:stop], scores[start:stop], ids[start:stop], ids[:0], sources[start:stop], windows[start:stop]
        given = ImageBoxes(own[0], own[1], own[2], own[3], own[4], own[5], sizes[image])
        added = run(opened(memory), stages, intake, cut, given, kept, count)
        if added < 0:
            return added
        for at in range(count, count + added):
            kept.rows[np.uint64(at)] += start
        count += added
    return count


def _output(capacity: int) -> tuple[np.ndarray, ...]:
    shapes = (capacity, INT64), ((capacity, 4), FLOAT32), (capacity, FLOAT32), (capacity, np.int32)
    return tuple(np.empty(*each) for each in shapes)


def _arrays(batch: Batch) -> tuple[np.ndarray, ...]:
    boxes, scores, ids, offsets, sizes, _, sources, windows = batch
    return (
        plain(boxes, FLOAT32),
        plain(scores, FLOAT32),
        plain(ids, INT64),
        plain(offsets, INT64),
        plain(sizes, FLOAT32),
        NO_SOURCES if sources is None else plain(sources, INT64),
        NO_WINDOWS if windows is None else plain(windows, FLOAT32),
    )


class _Room(local):
    """What each thread runs in. It starts large enough for most images."""

    def __init__(self) -> None:
        self.both = np.empty(1 << 21, np.uint8), _output(1024)


_room = _Room()


class Runner:
    """Runs some stages on batches. Threads may share one."""

    def __init__(self, stages: Stages) -> None:
        self.stages = stages
        self._entry: Callable[..., int] | None = None

    def __call__(self, batch: Batch, intake: Intake, cut: Cut) -> Chosen:
        """The batch's labels may be ids, as `intake` says."""
        arrays, offsets, (memory, output) = _arrays(batch), batch.offsets, _room.both
        if self._entry is None:
            self._entry = entry_of(_run_images, memory, self.stages, intake, cut, arrays, output)
        while (count := self._entry(memory, self.stages, intake, cut, arrays, output)) < 0:
            if count == NO_ROOM:
                memory = np.empty(max(3 * len(memory), _BYTES_PER_BOX * np.diff(offsets).max()), np.uint8)
            elif count == NO_CAPACITY:
                output = _output(max(2 * len(output[0]), offsets[-1] - offsets[0]))
            else:
                raise BadInput(count)
            usual = _room.both
            _room.both = (
                memory if len(memory) <= _MOST_BYTES_KEPT else usual[0],
                output if len(output[0]) <= _MOST_ROWS_KEPT else usual[1],
            )
        rows, boxes, scores, labels = output
        return Chosen(rows[:count].copy(), boxes[:count].copy(), scores[:count].copy(), labels[:count].copy())

    def ranked(self, batch: Batch, depth: int) -> Chosen:
        """Return checked boxes as the stages score them, before the rules, the calibration and the cut."""
        return self(batch, Intake(), uncut(int(depth)))


def in_spans(run_span: Callable[[Batch], Chosen], whole: Batch) -> Chosen:
    """Run a data set in threads."""
    whole = whole._replace(labels=plain(whole.labels, INT64))
    parts = in_threads(lambda span: run_span(whole.span(*span)), image_spans(whole.offsets))
    return parts[0] if len(parts) == 1 else Chosen(*map(np.concatenate, zip(*parts, strict=True)))


def learned_runner(weights: Weights, max_boxes: int) -> Runner:
    """Return the runner of weights alone. Its idle stages let it share a model's compiled code."""
    return Runner(Stages(IDLE_LINKS, Learned.of(weights, max_boxes), None, _IDLE_RULES))


IDLE_LINKS, _IDLE_RULES = NoLinks(Catalog()).stage, RuleTable.of(Rules(), ClassMap(Catalog()))


def trace_of(
    runner: Runner, batch: Batch, depth: int = 0, *, edges: bool = False, events: bool = False
) -> tuple[Chosen, Trace]:
    """As `ranked`, for a runner of learned weights and no links, with what it saw of each box."""
    learned, columns = runner.stages.learned, int(batch.offsets[-1] - batch.offsets[0])
    assert learned is not None
    declared, event_count = learned.weights.declared, 8 * columns * events
    heights = len(declared.evidence), len(declared.score_terms), 4 * len(declared.edge_inputs) * edges
    tables = [np.zeros((height, columns), np.float32) for height in heights]
    search = learned.search._replace(sums_terms=True, logs_events=events)
    while True:
        trace = Trace._make([*tables, np.empty((event_count, EVENT_COLUMNS)), np.zeros(1, np.int64)])
        chosen = Runner(runner.stages._replace(learned=learned._replace(search=search, trace=trace))).ranked(
            batch, depth
        )
        # The first guess at the count of events is nearly always enough.
        if (event_count := trace.event_count[0]) <= len(trace.events):
            filled = [table[:, : len(chosen.rows)] for table in tables]
            return chosen, Trace._make([*filled, trace.events[:event_count], trace.event_count])


def compiling_meanwhile() -> AbstractContextManager[None]:
    """The learned model's kernel is half of all that a first fit compiles, and the last that it needs."""
    return compiled_aside(_run_images, _learned_example)


def _learned_example() -> tuple:
    network, one = Network.linear(1, 1, np.zeros(1)), np.zeros(1, np.float32)
    weights = Weights(one, np.zeros(1, np.int64), one, network, network, PairTable.empty(0))
    batch, (memory, output) = Batch(NO_WINDOWS, one, one, one, NO_WINDOWS), _room.both
    return memory, learned_runner(weights, 1).stages, Intake(), uncut(0), _arrays(batch), output
