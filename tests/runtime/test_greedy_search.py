import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from obvious import ious, scenes

from boxwise._jit.workspace import HEAP
from boxwise.ops.spatial import build_index
from boxwise.runtime.relations import PairTable
from boxwise.runtime.search import FINAL, GAIN, WEAKEST_IN_TABLE, Search, greedy_search


@numba.njit
def search(boxes, gains, labels, table, settings):
    index = build_index(HEAP, boxes, gains, labels)
    state = np.zeros((2, index.cells.shape[1]), np.float32)
    for slot, row in enumerate(index.rows):
        state[GAIN, slot] = gains[row]
    greedy_search(HEAP, index, labels, state, table, settings, np.empty((0, 5)))
    final = np.empty(len(gains))
    for slot, row in enumerate(index.rows):
        final[row] = state[FINAL, slot]
    return final


def relations(frame, boxes):
    width, height = abs(frame[2:] - frame[:2])
    across, down = ((boxes[:, :2] + boxes[:, 2:] - frame[:2] - frame[2:]) / 2).T
    near = (abs(across) <= 1.5 * width) & (abs(down) <= 1.5 * height)
    column, row = near & (abs(across) <= width / 2), near & (abs(down) <= height / 2)
    above, below = column & ~row & (down < 0), column & ~row & (down > 0)
    return np.column_stack([~near, near, above, column & row, below, row & ~column, ious(frame[None], boxes)[0] > 0.5])


@given(scenes(most=700), st.sampled_from([3, 1000]), st.booleans())
def test_gains_are_those_of_the_obvious_search(scene, reach, proportional):
    boxes, scores, labels = scene
    rng, labels = np.random.default_rng(0), labels % 5
    # Class 4 lies past the table, and a third of the other pairs have no row.
    listed = np.pad(rng.random((4, 4)) < 0.7, (0, 1))
    weights = rng.normal(-0.02, 0.05, (5, 5, 7)).astype(np.float32) * listed[..., None]
    table = PairTable.of(4, *np.nonzero(listed), weights[listed])
    gains, waiting = (scores * 6 - 5).astype(float), np.ones(len(scores), bool)
    final = search(
        boxes, gains.astype(np.float32), labels, table, Search(0.0, proportional, reach, mutual=False, one_label=False)
    )
    while waiting.any() and gains[best := np.where(waiting, gains, -np.inf).argmax()] > 0:
        waiting[best] = False
        acted_on = waiting & (((~waiting).sum() <= reach) | (ious(boxes[[best]], boxes)[0] > 0))
        strength = 1 / (1 + np.exp(-gains[best])) if proportional else 1
        acted_on &= strength >= WEAKEST_IN_TABLE
        gains += acted_on * strength * (relations(boxes[best], boxes) * weights[labels[best], labels]).sum(1)
    np.testing.assert_allclose(final, gains, atol=1e-4)
