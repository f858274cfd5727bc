"""The local features of a candidate: the detector's score as log-odds, a constant, and any that the user gives."""

from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.scales import Squash

SCORE, BIAS, GIVEN = range(3)
# The nearest that a float32 probability comes to 1, and far nearer than any detector's floor comes to 0.
_SUREST, _LEAST_SURE = 1 - 2.0**-24, 1e-12
_LARGEST_VALUE = 1e15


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


def score_feature(scores: Any, squash: Squash) -> Any:
    """Return the detector's scores as log-odds."""
    if squash.slope:
        return (squash.slope * scores + squash.offset).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
    scores = np.minimum(np.maximum(scores, _LEAST_SURE), _SUREST)
    return np.log(scores / (1 - scores))


def local_features(scores: np.ndarray, squash: Squash, given: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the float32 features of some rows."""
    features = np.ones((len(rows), GIVEN + given.shape[1]), np.float32)
    features[:, SCORE] = score_feature(scores[rows].astype(np.float64), squash)
    if given.shape[1]:
        features[:, GIVEN:] = given[rows]
        if (bad := ~(np.abs(features) <= _LARGEST_VALUE).all(axis=1)).any():
            raise BoxwiseError(f"Row {rows[bad.argmax()]} has a feature that is not a number or is huge. Correct it.")
    return features
