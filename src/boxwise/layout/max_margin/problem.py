"""Labelled images as a problem for the cutting-plane trainers."""

from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, kernel, step
from boxwise._jit.lanes import lane, lowest_bit, splat
from boxwise._jit.workspace import HEAP
from boxwise.data.detections import Detections
from boxwise.layout.max_margin.cutting_planes import Plane
from boxwise.layout.max_margin.inference import NO_EVENTS, local_score, search_image
from boxwise.layout.max_margin.weights import WeightSpace
from boxwise.ops.geometry import box_at, iou
from boxwise.ops.spatial import build_index
from boxwise.runtime.linear import UNTIL_NO_GAIN
from boxwise.runtime.relations import PairTable, place, relation_bits
from boxwise.runtime.search import Search


class Examples(NamedTuple):
    """The candidates of all training images. `true_rows` count from each image's first row."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    features: np.ndarray
    loss_changes: np.ndarray
    offsets: np.ndarray
    true_rows: np.ndarray
    true_offsets: np.ndarray

    @classmethod
    def of(cls, candidates: Detections, features: np.ndarray, is_true: np.ndarray, changes: np.ndarray) -> "Examples":
        rows, offsets = np.flatnonzero(is_true), candidates.offsets
        within = rows - offsets[candidates.image_index[rows]]
        columns = candidates.boxes, candidates.scores, candidates.labels
        return cls(*columns, features, changes, offsets, within, rows.searchsorted(offsets))


class Sums(NamedTuple):
    """Weights, or summed features: a row for each class, and a row for each pair of classes."""

    local: np.ndarray
    pair: np.ndarray


class LayoutProblem:
    """The risk on some of the examples' images."""

    def __init__(self, examples: Examples, space: WeightSpace, images: np.ndarray, one_label: bool = True) -> None:
        self._examples, self._space, self._images = examples, space, images
        self._search = UNTIL_NO_GAIN._replace(one_label=one_label)
        self.dimension, self.examples = space.dimension, len(images)

    def most_violated(self, weights: np.ndarray, first: int, enough: float) -> Plane:
        space, order = self._space, np.concatenate([self._images[first:], self._images[:first]])
        expanded, sums = Sums(*space.expand(weights)), Sums(np.zeros(space.local_shape), np.zeros(space.pair_shape))
        table = space.table(expanded.pair)
        loss, searched = _sum_worst(self._examples, order, expanded, table, self._search, NO_EVENTS, enough, sums)
        return Plane(space.collapse(*sums), loss, searched)


@kernel
def _sum_worst(
    examples: Examples,
    images: np.ndarray,
    weights: Sums,
    table: PairTable,
    search: Search,
    events: np.ndarray,
    enough: float,
    sums: Sums,
) -> tuple[float, int]:
    """Add to `sums` the features of each image's worst labelling, less those of its true one.

    Return the summed loss of those labellings, and how many images it took for the risk to exceed `enough`.
    """
    risk = total_loss = 0.0
    for done in range(len(images)):
        image = images[done]
        start, stop = examples.offsets[image], examples.offsets[image + 1]
        labels, gains = examples.labels[start:stop], np.empty(stop - start, np.float32)
        for row in range(start, stop):
            score = local_score(examples.features, weights.local, row, examples.labels[row])
            gains[row - start] = score + examples.loss_changes[row]
        index = build_index(HEAP, examples.boxes[start:stop], examples.scores[start:stop], labels)
        worst = search_image(index, labels, gains, table, search, events)[0]
        true = examples.true_rows[examples.true_offsets[image] : examples.true_offsets[image + 1]]
        loss = float(len(true))
        for row in worst:
            loss += examples.loss_changes[start + row]
        violation = loss + _tally(examples, start, worst, 1.0, weights, table, sums)
        violation -= _tally(examples, start, true, -1.0, weights, table, sums)
        if violation > 0:
            risk, total_loss = risk + violation, total_loss + loss
        else:
            # The greedy search did no better than the true labelling, whose plane is zero.
            _tally(examples, start, worst, -1.0, weights, table, sums)
            _tally(examples, start, true, 1.0, weights, table, sums)
        if risk > enough:
            return total_loss, done + 1
    return total_loss, len(images)


@step
def _tally(
    examples: Examples, start: int, rows: np.ndarray, sign: float, weights: Sums, table: PairTable, sums: Sums
) -> float:
    """Add `sign` × the features of a labelling to `sums`, and return its score."""
    score = 0.0
    for at in range(len(rows)):
        row = start + rows[at]
        label = examples.labels[row]
        score += local_score(examples.features, weights.local, row, label)
        for column in range(examples.features.shape[1]):
            sums.local[label, column] += sign * examples.features[row, column]
        for other in range(len(rows)):
            pair, bits = _relate(examples.boxes, examples.labels, table, row, start + rows[other])
            while bits:
                score += weights.pair[pair, lowest_bit(bits)]
                sums.pair[pair, lowest_bit(bits)] += sign
                bits &= bits - 1
    return score


@inlined
def _relate(boxes: np.ndarray, labels: np.ndarray, table: PairTable, row: int, other: int) -> tuple[int, int]:
    """Return two candidates' pair in the table and their relations as bits, which are 0 if it has no weights."""
    pair = table.starts[labels[row]]
    remaining = table.starts[labels[row] + 1] - pair
    while remaining > 1:
        half = remaining >> 1
        pair += half * (table.others[pair + half] <= labels[other])
        remaining -= half
    if row == other or not remaining or table.others[pair] != labels[other]:
        return 0, 0
    frame, box = box_at(boxes, row), box_at(boxes, other)
    cell = place(frame, (splat(box[0]), splat(box[1]), splat(box[2]), splat(box[3])))
    return pair, relation_bits(lane(cell, 0), iou(frame, box))


@kernel
def count_relations(examples: Examples, table: PairTable, counts: np.ndarray) -> None:
    """Count, for each pair of classes and each relation, the candidates that stand so to a true window."""
    for image in range(len(examples.offsets) - 1):
        start, stop = examples.offsets[image], examples.offsets[image + 1]
        for at in range(examples.true_offsets[image], examples.true_offsets[image + 1]):
            for other in range(start, stop):
                pair, bits = _relate(examples.boxes, examples.labels, table, start + examples.true_rows[at], other)
                while bits:
                    counts[pair, lowest_bit(bits)] += 1
                    bits &= bits - 1
