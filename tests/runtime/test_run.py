"""The one function: what it needs, and what it returns where that is lacking."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

import boxwise
from boxwise._jit.workspace import NO_ROOM, SMALLEST_WORKSPACE
from boxwise.data.batch import NO_SOURCES, NO_WINDOWS, Batch
from boxwise.runtime import run
from boxwise.runtime.intake import Intake

MODELS = Path(__file__).parents[1] / "models"
GUARD = 256


@pytest.fixture(scope="module", params=["format-2/linked", "format-2/merged", "format-1/hand-made"])
def case(request):
    """A model's record, and a batch for it."""
    path = MODELS / f"{request.param}.boxwise"
    table = path.with_name("input.csv" if "hand" in request.param else f"{path.stem}-input.csv")
    fitted, found = boxwise.load(path).fitted, boxwise.read_detections(table, image_size=(640, 640))
    found = fitted.sources.settled(found)
    return fitted, Batch.of(found, fitted.labels_of(found))


def bare_call(fitted, batch, memory, capacity):
    """Return what the kernel returns, and its scores."""
    sources = NO_SOURCES if batch.sources is None else batch.sources.astype(np.int64)
    windows = NO_WINDOWS if batch.windows is None else batch.windows
    arrays = *batch[:2], batch.labels.astype(np.int64), *batch[3:5], sources, windows
    output = np.zeros(capacity, np.int64), np.zeros((capacity, 4), "f4"), *(np.zeros(capacity, t) for t in ("f4", "i4"))
    return run._run_images(memory, fitted.stages, fitted.settled, fitted.cut(), arrays, output), output[2]


def test_any_workspace_gives_the_result_or_says_that_it_is_too_small(case):
    fitted, batch = case
    expected, counts = fitted.run(batch, fitted.settled, fitted.cut()), set()
    for at, size in enumerate(np.geomspace(SMALLEST_WORKSPACE, 1 << 21, 150).astype(int)):
        # Neither its alignment nor what it held before may matter.
        memory = np.full(size + 2 * GUARD, at % 2 * 255, np.uint8)
        count, scores = bare_call(fitted, batch, memory[GUARD - at % 7 :][:size], len(expected.scores))
        assert count == NO_ROOM or np.array_equal(scores[:count], expected.scores)
        assert np.all(np.append(memory[: GUARD - 7], memory[-GUARD:]) == at % 2 * 255)
        counts.add(count)
    assert counts == {NO_ROOM, len(expected.scores)}


def test_an_output_that_is_too_small_is_an_error(case):
    assert bare_call(*case, np.empty(1 << 22, np.uint8), 3)[0] == run.NO_CAPACITY


def test_it_allocates_nothing(case):
    def allocations(call):
        call()
        before = rtsys.get_allocation_stats().alloc
        call()
        return rtsys.get_allocation_stats().alloc - before

    _nrt_python.memsys_enable_stats()
    assert allocations(lambda: boxwise.nms(case[1].boxes, case[1].scores)) > 0
    assert allocations(lambda: bare_call(*case, np.empty(1 << 22, np.uint8), 1000)) == 0


def test_the_input_stays_as_it_was(case):
    fitted, batch = case
    before = copy.deepcopy(batch)
    fitted.run(batch, fitted.intake._replace(ids=Intake().ids), fitted.cut())
    assert all(np.array_equal(*both) for both in zip(before, batch, strict=True))


def test_threads_and_copies_give_the_same_boxes(case):
    fitted, batch = case
    spans = [batch.span(at, at + 1) for at in range(len(batch.sizes))] * 40
    copied = pickle.loads(pickle.dumps(fitted))
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda span: copied.run(span, copied.settled, copied.cut()).scores, spans))
    np.testing.assert_array_equal(np.hstack(parts), np.tile(fitted.run(batch, fitted.settled, fitted.cut()).scores, 40))


def test_unknown_ids_suppress_only_their_own():
    model, ids = boxwise.load(MODELS / "format-1" / "learned.boxwise"), [7, 2**32 + 7, -5, 7, 2**32 + 7, -5]
    kept = model([[0, 0, 50, 50]] * 6, np.linspace(0.9, 0.4, 6), ids, if_unlike="model")
    assert kept.classes.tolist() == ids[:3]
