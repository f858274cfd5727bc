"""Choosing among an image's candidates, given their local scores and the table of pair weights."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel, step
from boxwise._jit.workspace import HEAP
from boxwise._support.errors import warn
from boxwise.layout.max_margin.energy import Energy
from boxwise.layout.max_margin.exact import max_marginals
from boxwise.layout.max_margin.losses import window_numbers
from boxwise.ops.geometry import box_at
from boxwise.ops.spatial import Index, build_index
from boxwise.runtime.linear import UNTIL_NO_GAIN
from boxwise.runtime.relations import PairTable
from boxwise.runtime.search import ACTOR, EFFECT, EVENT_COLUMNS, FINAL, GAIN, TARGET, WEIGHTS, Search, greedy_search

RANKINGS = ("greedy", "max-marginal")
RANK_ALL = UNTIL_NO_GAIN._replace(floor=-np.inf)
NO_EVENTS = np.empty((0, EVENT_COLUMNS))


@inlined
def local_score(features: np.ndarray, weights: np.ndarray, row: int, label: int) -> float:
    score = 0.0
    for at in range(features.shape[1]):
        score += features[row, at] * weights[label, at]
    return score


@kernel
def local_scores(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weigh each box's features by its class's row of `weights`. The last row serves all labels past it."""
    scores = np.empty(len(labels), np.float32)
    for row in range(len(labels)):
        scores[row] = local_score(features, weights, row, min(labels[row], len(weights) - 1))
    return scores


@step
def search_image(
    index: Index, labels: np.ndarray, gains: np.ndarray, table: PairTable, search: Search, events: np.ndarray
) -> tuple[np.ndarray, int]:
    """Run the greedy search in terms of rows. `gains` comes in as the local scores and leaves as the final gains."""
    state = np.empty((WEIGHTS, index.cells.shape[1]), np.float32)
    for slot in range(len(gains)):
        state[GAIN, slot] = gains[index.rows[slot]]
    chosen, event_count = greedy_search(HEAP, index, labels, state, table, search, events)
    for slot in range(len(gains)):
        gains[index.rows[slot]] = state[FINAL, slot]
    for at in range(len(chosen)):
        chosen[at] = index.rows[chosen[at]]
    for at in range(min(event_count, len(events))):
        events[at, TARGET], events[at, ACTOR] = index.rows[int(events[at, TARGET])], index.rows[int(events[at, ACTOR])]
    return chosen, event_count


@kernel
def _search_images(
    boxes: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    gains: np.ndarray,
    table: PairTable,
    search: Search,
    events: np.ndarray,
) -> int:
    event_count = 0
    for image in range(len(offsets) - 1):
        rows = slice(offsets[image], offsets[image + 1])
        index = build_index(HEAP, boxes[rows], gains[rows], labels[rows])
        event_count = search_image(index, labels[rows], gains[rows], table, search, events)[1]
    return event_count


class Windows(NamedTuple):
    """The candidates of some images, with their local scores and the weights of their pairs.

    With `one_label`, candidates with the same coordinates are one window. Otherwise each is a window of its own.
    """

    boxes: np.ndarray
    labels: np.ndarray
    local: np.ndarray
    offsets: np.ndarray
    table: PairTable
    one_label: bool = True

    def of_image(self, image: int) -> "Windows":
        rows = slice(self.offsets[image], self.offsets[image + 1])
        offsets = np.array([0, rows.stop - rows.start], np.int64)
        return self._replace(boxes=self.boxes[rows], labels=self.labels[rows], local=self.local[rows], offsets=offsets)

    def gains(self, search: Search) -> np.ndarray:
        """Return the gains when chosen or when the search stopped; −∞ where the window took another label."""
        gains, search = self.local.copy(), search._replace(one_label=search.one_label and self.one_label)
        _search_images(self.boxes, self.labels, self.offsets, gains, self.table, search, NO_EVENTS)
        return gains

    def events(self, search: Search) -> np.ndarray:
        """Return the search's events on one image, with rows as actors and targets."""
        arguments = self.boxes, self.labels, self.offsets
        search = search._replace(logs_events=True, one_label=search.one_label and self.one_label)
        count = _search_images(*arguments, self.local.copy(), self.table, search, NO_EVENTS)
        events = np.empty((count, EVENT_COLUMNS))
        _search_images(*arguments, self.local.copy(), self.table, search, events)
        return events

    def energy(self) -> Energy:
        """Return one image's score for the other searches, with one choice for each candidate."""
        # A search that takes every candidate meets each pair once.
        events = self.events(RANK_ALL._replace(one_label=False))
        pair = np.zeros((len(self.local),) * 2)
        pair[events[:, ACTOR].astype(np.int64), events[:, TARGET].astype(np.int64)] = events[:, EFFECT]
        windows = window_numbers(self.boxes, 0, self.one_label)
        return Energy(self.local, pair + pair.T).forbidding(windows[:, None] == windows)

    def ranked(self, ranking: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each candidate's score for ranking, and the row of the best label of its window."""
        if ranking == "greedy":
            gains = self.gains(UNTIL_NO_GAIN)
        else:
            gains = np.empty_like(self.local)
            for image, (start, stop) in enumerate(pairwise(self.offsets)):
                gains[start:stop], finished = max_marginals(self.of_image(image).energy())
                if not finished:
                    warn("Some images are too crowded for exact max-marginals, so theirs are estimates.")
        return gains, _best_labels(self.boxes, gains, self.offsets) if self.one_label else np.arange(len(gains))


@kernel
def _best_labels(boxes: np.ndarray, gains: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    best = np.empty(len(gains), np.int64)
    for image in range(len(offsets) - 1):
        for row in range(offsets[image], offsets[image + 1]):
            # Until the second loop, each window's first row holds its best row, and the others hold the first.
            first = offsets[image]
            while boxes[first, 0] != boxes[row, 0] or box_at(boxes, first) != box_at(boxes, row):
                first += 1
            best[row] = first
            if gains[row] > gains[best[first]]:
                best[first] = row
    for row in range(len(gains)):
        if best[row] < row:
            best[row] = best[best[row]]
    return best
