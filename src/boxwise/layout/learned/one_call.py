"""The usual call on one image, as one kernel. Entering its four parts from Python would add a sixth to its time."""

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._jit.parcels import Parcel
from boxwise.data.arrays import first_bad_row
from boxwise.layout.calibration import Finished, finish
from boxwise.layout.classes import labels_of_ids
from boxwise.layout.learned.pipeline import run_images


@kernel
def keep_one(
    model: Parcel,
    boxes: np.ndarray,
    scores: np.ndarray,
    ids: np.ndarray,
    sizes: np.ndarray,
    floors: np.ndarray,
    room: int,
    limit: int,
) -> Finished | None:
    """Return None for a bad value or an unknown class, which Python then deals with."""
    weights, known_ids, knots, sheltering = model.content
    labels, all_known = labels_of_ids(ids, known_ids)
    if not all_known or first_bad_row(boxes, scores, 0.0, 1.0) >= 0:
        return None
    offsets, no_trace = np.empty(2, np.int64), (np.empty((0, 0), np.float32), np.empty((0, 0)))
    offsets[0], offsets[1] = 0, len(scores)
    rows, refined, gains, _ = run_images(boxes, scores, labels, offsets, sizes, weights, room, sheltering, *no_trace)
    return finish(rows, refined, gains, labels, offsets, knots, floors, limit)
