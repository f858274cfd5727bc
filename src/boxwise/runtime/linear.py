"""The max-margin model's weights, and its place among the stages. Its searches are in `layout/max_margin`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.batch import Batch
from boxwise.data.scales import Squash
from boxwise.runtime.calibration import Cut, uncut
from boxwise.runtime.intake import Intake
from boxwise.runtime.relations import PairTable
from boxwise.runtime.run import IDLE_LINKS, Chosen, Runner, Stages
from boxwise.runtime.search import Search

SCORE, BIAS, GIVEN = range(3)
# The nearest that a float32 probability comes to 1, and far nearer than any detector's floor comes to 0.
_SUREST, _LEAST_SURE = 1 - 2.0**-24, 1e-12
LARGEST_FEATURE = 1e15

# Loose enough that the learned overlap weights decide about most duplicates.
PRUNING_IOU = 0.7

_EVERY_BOX = 1 << 40
UNTIL_NO_GAIN = Search(floor=0.0, proportional=False, reach=_EVERY_BOX, mutual=True, one_label=True)


def score_feature(scores: Any, squash: Squash) -> Any:
    """Return the detector's scores as log-odds."""
    if squash.slope:
        return (squash.slope * scores + squash.offset).clip(-LARGEST_FEATURE, LARGEST_FEATURE)
    scores = np.minimum(np.maximum(scores, _LEAST_SURE), _SUREST)
    return np.log(scores / (1 - scores))


def pruning_ious(learned: np.ndarray, nms_iou: float) -> np.ndarray:
    return np.where(learned, PRUNING_IOU, nms_iou).astype(np.float32)


@dataclass(frozen=True)
class Linear(ABC):
    """`local` and `learned` have a row for each class, and a last one for classes past those.

    A class that was not learned stays out of the search, and goes through NMS at `nms_iou`.
    """

    local: np.ndarray
    table: PairTable
    learned: np.ndarray
    nms_iou: float
    squash: Squash
    ranking: str
    # So many of an image's boxes are searched, and further ones that are worth it. The rest keep their local score.
    room: int

    @abstractmethod
    def gains(self, batch: Batch, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows, boxes and gains of the candidates, and of enough others to keep `limit` in each image."""

    @abstractmethod
    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the settings and arrays to save, apart from the table."""

    def sheltering(self, nested: list[tuple[int, int]]) -> Self:
        return replace(self, table=self.table.sheltering(nested))

    def run(self, stages: Stages, batch: Batch, intake: Intake, cut: Cut) -> Chosen:
        """Run the stages before the search, then `gains`, and then those after it."""
        origins, _, scores, labels = Runner(stages)(batch, intake, uncut(0))
        features = given_features(batch.features, len(batch.scores), self.local.shape[1] - GIVEN)[origins]
        seen = batch.take(origins)._replace(scores=scores, labels=labels, features=features)
        finish = Runner(stages._replace(links=IDLE_LINKS))
        for depth in (cut.depth, cut.crowd_depth):
            rows, boxes, gains = self.gains(seen, depth)
            chosen = finish(seen.take(rows)._replace(boxes=boxes, scores=gains), Intake(), cut)
            rows = rows[chosen.rows]
            exempt = np.diff(np.searchsorted(rows[chosen.scores >= cut.exempt], seen.offsets))
            if depth == cut.crowd_depth or not np.any(exempt >= cut.limit):
                break
        return chosen._replace(rows=origins[rows])


def given_features(features: Any, box_count: int, length: int | None = None) -> np.ndarray:
    """Return the user's features as (boxes, length), by default at their own length.

    They come as an array with a row for each box, or as an array of objects with a vector for each box.
    Vectors of unequal length are padded with zeros, which gives each class a length of its own.
    """
    if length == 0 or (features is None and length is None) or (length and not box_count):
        return np.empty((box_count, length or 0), np.float32)
    if features is None:
        raise BoxwiseError(
            f"The model was fitted with {length} features for each box. Pass them from Python: as `features` "
            'in a call, or as `extras["features"]` of the detections.'
        )
    try:
        table = np.asarray(features)
        if table.dtype == object and table.ndim == 1:
            vectors, table = table, np.zeros((len(table), max([length or 0, *map(len, table)])), np.float32)
            for row, vector in zip(table, vectors, strict=True):
                row[: len(vector)] = vector
        table = table.astype(np.float32, copy=False).reshape(len(table), -1)
    except (TypeError, ValueError) as error:
        raise BoxwiseError(f"The features are not numbers ({error}). Give a vector for each box.") from error
    if table.shape != (wanted := (box_count, length or table.shape[1])):
        raise BoxwiseError(f"The features have the shape {table.shape}. Give {wanted}: a row for each box.")
    return table
