"""Each candidate's local score, and its own weights for the pair terms: where the search starts."""

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import WIDTH, store
from boxwise.layout.learned.features import LOCAL_TERMS, LOGIT_SCALE
from boxwise.layout.learned.network import Network, outputs_of
from boxwise.layout.search import GAIN, STATE_ROWS, SUMS, WEIGHTS

_LOG_ODDS = list(LOCAL_TERMS).index("log-odds")


@inlined
def _fill(state: np.ndarray, outputs: np.ndarray, terms: np.ndarray, kinds: np.ndarray) -> None:
    for slot in range(len(kinds)):
        learned, gain = np.float32(kinds[slot] >= 0), np.float32(0)
        for term in range(len(terms)):
            gain += outputs[slot, term] * terms[term, slot]
        state[GAIN, slot] = gain if learned else terms[_LOG_ODDS, slot] / LOGIT_SCALE
        for term in range(SUMS - WEIGHTS):
            state[WEIGHTS + term, slot] = outputs[slot, np.uint64(len(terms) + term)] * learned
    for row in range(SUMS, STATE_ROWS):
        for at in range(0, len(kinds), WIDTH):
            store(state, row, at, 0.0)


@step
def starting_state(scorer: Network, evidence: np.ndarray, terms: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Return the search's state. A candidate of kind −1 keeps the detector's log-odds."""
    state = np.empty((STATE_ROWS, len(kinds)), np.float32)
    _fill(state, outputs_of(scorer, evidence, kinds), terms, kinds)
    return state
