"""Linking images whose boxes are more alike than chance allows."""

import numpy as np

from boxwise.grouping.sketch import Sketch, gaps, reach
from boxwise.runtime.summary import OBJECTS

# From a copy's box to that of an object which has moved between frames.
_GAPS = np.array([0.015, 0.04, 0.1, 0.22, 0.45], np.float32)
# In a linked image, this share of the boxes has no counterpart.
_UNMATCHED = 0.4
# The log-odds that a link needs, beyond the log of the number of images that could match by chance.
_CERTAIN, _SURE, _LIKELY = 12.0, 4.5, -1.0
_NEIGHBOURS, _ROUNDS, _TRIED = 4, 2, 2
_BINS = 2048
# Points this close are the same object in the same place.
_COPY_RADIUS = 0.12
_MOST_COMPARED = 256


def components(count: int, links: np.ndarray) -> np.ndarray:
    """Number the sets of images that (2, links) connects."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    return connected_components(graph, directed=False)[1]


class Likeness:
    """Weighs how alike two images of one sketch are, against how common their boxes are in all of it."""

    def __init__(self, sketch: Sketch) -> None:
        self._sketch = sketch
        measures = np.concatenate([sketch.boxes, sketch.sides], axis=2)[sketch.used].T
        below = [np.cumsum(np.bincount(_bins(row) + 1, minlength=_BINS + 1)) / max(len(row), 1) for row in measures]
        unit_reach = np.tile(reach(sketch, 1)[sketch.used].T, (3, 1))
        # For each slot and gap: the odds, of a link against chance, that one box lies within that gap.
        self._odds = np.zeros((*sketch.used.shape, len(_GAPS) + 1), np.float32)
        for level, gap in enumerate(_GAPS):
            starts, stops = _bins(measures - gap * unit_reach), _bins(measures + gap * unit_reach) + 1
            left, top, right, bottom, width, height = (
                share[stop] - share[start] for share, start, stop in zip(below, starts, stops, strict=True)
            )
            # Width and height go together, so they count as one and a half measures.
            size = np.maximum(width, height) * np.sqrt(np.minimum(width, height))
            chance = np.maximum(left, right) * np.maximum(top, bottom) * size
            self._odds[sketch.used, level] = (1 - _UNMATCHED) / len(_GAPS) / chance
        self._odds = np.cumsum(self._odds[..., ::-1], axis=2)[..., ::-1]

    def log_odds(self, pairs: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
        """Return the evidence for each of (2, pairs). `mirrored` is (pairs, 2): left to right, and top to bottom."""
        ours, theirs = map(self._sketch.take, pairs)
        turned = np.where(np.tile(mirrored, 2)[:, None], 1 - theirs.boxes[..., [2, 3, 0, 1]], theirs.boxes)
        levels = np.searchsorted(_GAPS, gaps(ours, theirs._replace(boxes=turned)))
        odds = self._odds[pairs[0, :, None], np.arange(levels.shape[1]), levels]
        rivals = np.maximum(theirs.used.sum(axis=1, keepdims=True), 1)
        return (np.log(_UNMATCHED + odds / rivals) * ours.used).sum(axis=1)

    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (2, links), enough like pairs to connect the same images as all would, and which are certain."""
        count = len(self._sketch.used)
        pairs, mirrored = self._candidates()
        evidence, linked = np.full(len(mirrored), np.nan), np.zeros(len(mirrored), bool)
        groups = np.arange(count)
        # Where most images have been linked, a stray is far more likely to belong somewhere than to stand alone.
        for needed in [_SURE] * _ROUNDS + [_LIKELY] * _ROUNDS:
            sizes = np.bincount(groups)[groups]
            wanted = (groups[pairs[0]] != groups[pairs[1]]) & ~(evidence <= needed)
            if needed == _LIKELY:
                wanted &= 2 * sizes[pairs[0]] <= np.quantile(sizes, 0.6)
            rows = np.flatnonzero(wanted)
            rows = rows[np.arange(len(rows)) - np.searchsorted(pairs[0, rows], pairs[0, rows]) < _TRIED]
            evidence[rows] = self.log_odds(pairs[:, rows], mirrored[rows]) - np.log(count)
            rows = rows[evidence[rows] > _LIKELY]
            evidence[rows] = np.minimum(
                evidence[rows], self.log_odds(pairs[::-1, rows], mirrored[rows]) - np.log(count)
            )
            rows = rows[evidence[rows] > needed]
            if needed == _LIKELY:
                # One link each, so that no stray joins two scenes.
                rows = rows[np.argsort(-evidence[rows], kind="stable")]
                rows = rows[np.unique(groups[pairs[0, rows]], return_index=True)[1]]
            linked[rows] = True
            groups = components(count, pairs[:, linked])
        return pairs[:, linked], evidence[linked] > _CERTAIN

    def _candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs that have a like box, by first image and then by promise, and how each is mirrored."""
        from scipy.spatial import KDTree

        sketch, count = self._sketch, len(self._sketch.used)
        images, signs, points = np.nonzero(sketch.used)[0], sketch.centres[sketch.used] > 0, _untied(sketch.points())
        if len(points) < 2:
            return np.empty((2, 0), np.int64), np.empty((0, 2), bool)
        distances, near = KDTree(points, balanced_tree=False).query(points, min(_NEIGHBOURS + 1, len(points)), eps=1)
        turns = (signs[:, None] != signs[near]) @ [1, 2]
        apart = images[:, None] != images[near]
        keys, which = np.unique(((images[:, None] * count + images[near]) * 4 + turns)[apart], return_inverse=True)
        promise = np.bincount(which, 1 / (0.1 + distances[apart]))
        keys = keys[np.lexsort((-promise, keys // (4 * count)))]
        return np.array(np.divmod(keys // 4, count)), (keys[:, None] & [1, 2]) > 0


def copy_weights(sketch: Sketch, groups: np.ndarray) -> np.ndarray:
    """Return each image's weight: the mean, over its objects, of 1 / how often its group shows that same box."""
    from scipy.spatial import KDTree

    sizes = np.bincount(groups)[groups]
    counted = ((np.arange(sketch.used.shape[1]) < OBJECTS) | ~sketch.used[:, :1]) & (sizes > 1)[:, None]
    sketch = sketch._replace(used=sketch.used & counted)
    images = np.nonzero(sketch.used)[0]
    points = np.column_stack([_untied(sketch.points()), groups[images]])
    # A large group is compared with a sample of itself, or objects that stand still would take quadratic time.
    shares = np.minimum(1, _MOST_COMPARED / sizes)
    compared = (np.random.default_rng(0).random(len(groups)) < shares)[images]
    alike = KDTree(points[compared]).query_ball_point(points, _COPY_RADIUS, np.inf, return_length=True) - compared
    copies = np.minimum(1 + alike / shares[images], sizes[images])
    counts = sketch.used.sum(axis=1)
    weights = np.bincount(images, 1 / copies, len(groups)) / np.maximum(counts, 1)
    return np.where(counts > 0, weights, 1).astype(np.float32)


def _bins(shares: np.ndarray) -> np.ndarray:
    return (shares * _BINS).astype(np.int32).clip(0, _BINS - 1)


def _untied(points: np.ndarray) -> np.ndarray:
    """A k-d tree cannot split equal points."""
    return points + np.random.default_rng(0).random(points.shape) * 1e-4
