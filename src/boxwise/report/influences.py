"""What a box of one class does to a box of another, by where that one lies."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._jit.lanes import lane, splat
from boxwise.data.detections import Catalog
from boxwise.layout.model import LayoutModel
from boxwise.ops.geometry import box_at, iou
from boxwise.report.runs import ROW, Run, quietly
from boxwise.runtime.applying import proposals_in
from boxwise.runtime.relations import ABOVE, BELOW, FAR, NEAR, NEXT_TO, ON_TOP, OVERLAP, OVERLAP_IOU, RELATIONS, place

# Here each pair of boxes has just one of the seven relations: NEAR means a corner, and ON_TOP excludes OVERLAP.
GRID = np.pad([[NEAR, ABOVE, NEAR], [NEXT_TO, ON_TOP, NEXT_TO], [NEAR, BELOW, NEAR]], 1, constant_values=FAR)
SURE = 0.5
# What happens to a box that is less likely than this either way matters to nobody.
_FAINT = 0.02
_MOST_PROBES, _MOST_BOXES, _BOXES_AT_ONCE = 12_000, 8_000_000, 500_000
_MATRIX_CLASSES = 20
# A relation that moves a score by less is not worth a sentence, however well it is founded.
_LEAST_CHANGE = 0.03


class Relation(NamedTuple):
    """One cell of `Influences`: a row of its arrays, and a position in `RELATIONS`."""

    pair: int
    place: int


@dataclass(frozen=True)
class Influences:
    """A row for each ordered pair of classes that has examples, and a column for each of `RELATIONS`.

    Attributes:
        pairs: (pairs, 2) the positions in `classes` of the box that acts and of the box that it acts on.
        effects: the change in the second box's log-odds or, for a max-margin model, in its SVM score.
        counts: how many pairs of boxes stand behind each effect.
        scores: (2, pairs, 7) if measured, the second box's mean score without the first, and with it.
    """

    classes: Catalog
    pairs: np.ndarray
    effects: np.ndarray
    counts: np.ndarray
    scores: np.ndarray | None = None

    @property
    def fewest(self) -> int:
        """How many examples an effect needs to be drawn. A mean of one or two says little; a weight is what it is."""
        return 0 if self.scores is None else 3

    @property
    def shown(self) -> np.ndarray:
        """The effects, with NaN for those that have too few examples."""
        return np.where(self.counts >= self.fewest, self.effects, np.nan)

    def full_effect(self, overlapping: bool) -> float:
        """Return the effect that gets the deepest colour in the overlap matrix, or else in the maps.

        Duplicates lie far beyond it, and would leave all else pale.
        """
        apart = self.pairs[:, 0] != self.pairs[:, 1]
        sizes = np.abs(self.shown[apart, OVERLAP] if overlapping else np.delete(self.shown, [ON_TOP, OVERLAP], axis=1))
        least = 0.1 if self.scores is None else 0.5
        return max(float(np.nanquantile(sizes, 0.95)), least) if np.isfinite(sizes).any() else least

    def pooled(self) -> "Influences":
        """Return the means over all classes, which is all that can be said where each class has few examples."""
        same = self.pairs[:, 0] == self.pairs[:, 1]
        weights = np.array([same, ~same])[..., None] * self.counts
        counts = weights.sum(axis=1)
        shares = weights / np.maximum(counts, 1)[:, None]
        scores = None if self.scores is None else np.einsum("gpr,spr->sgr", shares, self.scores)
        effects = (shares * self.effects).sum(axis=1) if scores is None else _change_in_log_odds(scores)
        classes = Catalog(names=("any class", "its own class", "another class"))
        return Influences(classes, np.array([[0, 1], [0, 2]]), effects, counts, scores)

    def _strengths(self) -> np.ndarray:
        return np.abs(np.nan_to_num(self.shown)) * self.counts / (self.counts + 50)

    def overlaps(self, labels: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return some classes, and the square matrix of their rows in `pairs`, or −1.

        By default these are the 20 classes of the pairs that do most to each other when they overlap.
        """
        if labels is None:
            apart = self.pairs[:, 0] != self.pairs[:, 1]
            named = self.pairs[np.lexsort((-self.counts[:, OVERLAP], -self._strengths()[:, OVERLAP] * apart))].ravel()
            labels = np.sort(named[np.sort(np.unique(named, return_index=True)[1])][:_MATRIX_CLASSES])
        places = np.full(len(self.classes), -1)
        places[labels] = np.arange(len(labels))
        rows = np.flatnonzero((places[self.pairs] >= 0).all(axis=1))
        matrix = np.full((len(labels), len(labels)), -1)
        matrix[*places[self.pairs[rows]].T] = rows
        return labels, matrix

    def strongest(self, sign: int, count: int = 6) -> list[Relation]:
        """Return the best-founded relations that raise (+1) or lower (−1) a box, with few of any one kind."""
        strengths = self._strengths() * (sign * self.effects > self.full_effect(False) / 10) * (self.counts >= 10)
        strengths *= abs(self.effects if self.scores is None else self.scores[1] - self.scores[0]) >= _LEAST_CHANGE
        classes = np.sort(self.pairs, axis=1)
        chosen: list[Relation] = []
        while len(chosen) < count and strengths.max(initial=0) > 0:
            pair, where = map(int, np.unravel_index(strengths.argmax(), strengths.shape))
            chosen.append(Relation(pair, where))
            strengths[(classes == classes[pair]).all(axis=1)] *= 0.4
            strengths[pair, where] = 0
            if classes[pair, 0] == classes[pair, 1] and where in (ON_TOP, OVERLAP):
                # Every class fights its own duplicates, and one sentence is enough to say so.
                strengths[classes[:, 0] == classes[:, 1], where] = 0
        return chosen


def weighed_influences(model: LayoutModel) -> Influences:
    """Read a max-margin model's table: all that two boxes of one size add to its score, in both their frames."""
    table, count = model.table, len(model.catalog)
    # Row r marks the relations that hold for a pair at place r.
    holding = np.eye(len(RELATIONS))
    holding[NEAR:, NEAR] = holding[OVERLAP, ON_TOP] = 1
    mirrored = np.arange(len(RELATIONS))
    mirrored[[ABOVE, BELOW]] = BELOW, ABOVE
    own, reverse = (half[:, : len(RELATIONS)] @ holding.T for half in np.hsplit(table.weights, 2))
    counts = model.pair_counts.copy()
    counts[:, NEAR] -= counts[:, ABOVE:OVERLAP].sum(axis=1)
    counts[:, ON_TOP] -= counts[:, OVERLAP]
    pairs = np.column_stack([table.chosen, table.others])
    met = counts.any(axis=1) & (pairs < count).all(axis=1)
    return Influences(model.catalog, pairs[met], (own + reverse[:, mirrored])[met], counts.clip(0)[met])


def measured_influences(model: LayoutModel, run: Run) -> Influences:
    """Take sure boxes out of the input, one at a time, and see how the model's scores for the others move.

    Weights would not tell: the learned model also reads a box's neighbours through its networks.
    """
    if model.links:
        model, proposals = model.of(model.fitted.past_links), proposals_in(model.fitted, run.found)
        proposals = replace(proposals, extras=proposals.extras | {ROW: np.arange(len(proposals))})
        after = model.apply(proposals, max_boxes=run.limit, if_unlike="model", video=False)
        run = replace(run, found=proposals, after=after)
    found, after = run.found, run.after
    sure = np.random.default_rng(0).permutation(after.extras[ROW][after.scores >= SURE])
    # Classes take turns, so that the rare ones are measured too.
    by_class = sure[np.argsort(found.labels[sure], kind="stable")]
    turns = np.arange(len(sure)) - np.searchsorted(found.labels[by_class], found.labels[by_class])
    probes = by_class[np.argsort(turns, kind="stable")][:_MOST_PROBES]
    costs = found.counts[found.image_index[probes]].cumsum()
    affordable = max(1, int(np.searchsorted(costs, _MOST_BOXES)))
    parts = np.split(probes[:affordable], np.flatnonzero(np.diff(costs[:affordable] // _BOXES_AT_ONCE)) + 1)
    # A third of the probes is plenty for duplicates, which every object has.
    jobs = [(part, True) for part in parts] + [(part, False) for part in parts[: 1 + len(parts) // 3]]
    with quietly():
        cells, *scores = map(np.concatenate, zip(*(_probe(model, run, *job) for job in jobs), strict=True))

    keys, pair_of = np.unique(cells // len(RELATIONS), return_inverse=True)
    cells, shape = pair_of * len(RELATIONS) + cells % len(RELATIONS), (len(keys), len(RELATIONS))
    counts, *sums = (np.bincount(cells, values, shape[0] * shape[1]).reshape(shape) for values in (None, *scores))
    means = np.array(sums) / np.maximum(counts, 1)
    pairs = np.column_stack(np.divmod(keys, len(found.classes)))
    return Influences(found.classes, pairs, _change_in_log_odds(means), counts, means)


def _change_in_log_odds(scores: np.ndarray) -> np.ndarray:
    # A dropped box scores 0, whose log-odds are infinite.
    without, beside = np.log(scores.clip(1e-3) / (1 - scores).clip(1e-3))
    return beside - without


def _probe(model: LayoutModel, run: Run, probes: np.ndarray, with_duplicates: bool) -> tuple[np.ndarray, ...]:
    """Run a copy of each probe's image without it. Return each other box's cell, and its scores without and with it.

    A duplicate would step into the probe's place, so those go too, unless they are what is being measured.
    """
    found = run.found
    copies = found.take_images(np.searchsorted(found.offsets, probes, "right") - 1)
    rows, actors = copies.extras[ROW], np.repeat(probes, copies.counts)
    places = _places(found.boxes, actors, rows)
    duplicate = (places == OVERLAP) & (copies.labels == found.labels[actors])
    stays = (rows != actors) & ~(duplicate & with_duplicates)
    numbered = replace(copies, extras=copies.extras | {ROW: np.arange(len(copies))})
    output = model.apply(numbered.take(stays), max_boxes=run.limit, if_unlike="model", video=False)

    without, beside = np.zeros(len(copies), np.float32), np.zeros(len(found), np.float32)
    without[output.extras[ROW]], beside[run.after.extras[ROW]] = output.scores, run.after.scores
    beside = beside[rows]
    seen = np.flatnonzero(stays & (duplicate | with_duplicates) & (np.maximum(without, beside) >= _FAINT))
    pairs = found.labels[actors[seen]].astype(np.int64) * len(found.classes) + copies.labels[seen]
    return pairs * len(RELATIONS) + places[seen], without[seen], beside[seen]


@kernel
def _places(boxes: np.ndarray, frames: np.ndarray, rows: np.ndarray) -> np.ndarray:
    places = np.empty(len(rows), np.int8)
    for at in range(len(rows)):
        frame, box = box_at(boxes, frames[at]), box_at(boxes, rows[at])
        if iou(frame, box) > OVERLAP_IOU:
            places[at] = OVERLAP
        else:
            places[at] = lane(place(frame, (splat(box[0]), splat(box[1]), splat(box[2]), splat(box[3]))), 0)
    return places
