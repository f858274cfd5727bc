"""How the one vector that the solver sees maps to local weights and pair weights."""

import numpy as np

from boxwise.data.detections import Detections
from boxwise.runtime.linear import BIAS, GIVEN, SCORE
from boxwise.runtime.relations import HALF, RELATIONS, ROW, PairTable

# A weight is its part of the vector times a scale, so a larger scale means a weaker regulariser. A class's
# own pair weights have the scale 1.
_SHARED_LOCAL, _SHARED_PAIR, _OWN_BIAS, _OWN_FEATURES = 10.0, 3.0, 3.0, 3.0
# Left free, the hinge loss gives a hard class the slope 0, and so throws away the detector's ranking of it.
_OWN_SLOPE = 0.1
# All pairs of 80 classes. Every plane holds seven numbers for each pair.
_MOST_PAIRS = 6400


class WeightSpace:
    """Each weight is a part of its own plus a part that classes share, on which a rare class falls back.

    Shared are the slope and bias of the detector's score, the weights between two boxes of one class, and those
    between boxes of different classes. The user's features are regularised as if standardised within each class.
    """

    def __init__(self, candidates: Detections, features: np.ndarray, is_true: np.ndarray) -> None:
        class_count = len(candidates.classes)
        chosen, others = _pairs_that_meet(candidates, is_true, class_count)
        self.pairs = PairTable.of(class_count, chosen, others, np.zeros((len(chosen), 0)))
        self._reverse = np.searchsorted(chosen * class_count + others, others * class_count + chosen)
        self._different = (chosen != others).astype(np.int64)
        self.local_shape, self.pair_shape = (class_count + 1, features.shape[1]), (len(chosen), len(RELATIONS))

        self._means, self._scales = np.zeros(self.local_shape), np.zeros(self.local_shape)
        self._scales[:, SCORE], self._scales[:, BIAS] = _OWN_SLOPE, _OWN_BIAS
        for label in np.unique(candidates.labels) if features.shape[1] > GIVEN else ():
            given = features[candidates.labels == label, GIVEN:].astype(np.float64)
            varying = GIVEN + np.flatnonzero(np.ptp(given, axis=0))
            self._means[label, GIVEN:] = given.mean(axis=0)
            self._scales[label, varying] = _OWN_FEATURES / given.std(axis=0)[varying - GIVEN] / len(varying) ** 0.5

        shapes = [(GIVEN,), (2, len(RELATIONS)), self.local_shape, self.pair_shape]
        ends = np.cumsum([0, *map(np.prod, shapes)]).tolist()
        self._parts = [(slice(*ends[at : at + 2]), shape) for at, shape in enumerate(shapes)]
        self.dimension: int = ends[-1]

    def start(self) -> np.ndarray:
        """Return weights under which the search chooses few boxes, and is therefore quick."""
        vector = np.zeros(self.dimension)
        vector[SCORE], vector[BIAS] = 0.3 / _SHARED_LOCAL, -1 / _SHARED_LOCAL
        return vector

    def expand(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's local weights, then those of a class without examples; and each pair's weights."""
        shared_local, shared_pair, own_local, own_pair = (vector[part].reshape(shape) for part, shape in self._parts)
        local = own_local * self._scales
        local[:, BIAS] -= (local * self._means).sum(axis=1)
        local[:, :GIVEN] += _SHARED_LOCAL * shared_local
        return local, own_pair + _SHARED_PAIR * shared_pair[self._different]

    def collapse(self, local: np.ndarray, pair: np.ndarray) -> np.ndarray:
        """Turn a gradient in the terms of `expand` into one in the vector's."""
        different = self._different @ pair
        shared_pair = _SHARED_PAIR * np.concatenate([pair.sum(axis=0) - different, different])
        own_local = (local - local[:, BIAS, None] * self._means) * self._scales
        shared_local = _SHARED_LOCAL * local[:, :GIVEN].sum(axis=0)
        return np.concatenate([shared_local, shared_pair, own_local.ravel(), pair.ravel()])

    def table(self, pair: np.ndarray) -> PairTable:
        rows = np.zeros((len(pair), ROW), np.float32)
        rows[:, : len(RELATIONS)], rows[:, HALF : HALF + len(RELATIONS)] = pair, pair[self._reverse]
        return self.pairs._replace(weights=rows)


def _pairs_that_meet(candidates: Detections, is_true: np.ndarray, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, sorted and in both orders, the pairs of classes of which most images have an object and a candidate."""
    from scipy.sparse import csr_array, triu

    def presence(rows: np.ndarray | slice) -> csr_array:
        cells = candidates.image_index[rows], candidates.labels[rows]
        return csr_array((np.ones(len(cells[0])), cells), (len(candidates.images), class_count)).sign()

    meetings = presence(is_true).T @ presence(slice(None))
    meetings = triu(meetings + meetings.T, 1, format="coo")
    commonest = np.argsort(-meetings.data, kind="stable")[: _MOST_PAIRS // 2]
    first, second, each = meetings.row[commonest], meetings.col[commonest], np.unique(candidates.labels)
    chosen, others = np.concatenate([first, second, each], dtype=np.int64), np.concatenate([second, first, each])
    order = np.lexsort((others, chosen))
    return chosen[order], others[order].astype(np.int64)
