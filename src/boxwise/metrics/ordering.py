"""Stable sorts that are much quicker than `np.lexsort` on millions of boxes."""

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise.data.detections import Catalog, Detections, offsets_of
from boxwise.ops.spatial import best_first


def descending_keys(scores: np.ndarray) -> np.ndarray:
    """Return int64 keys, within 32 signed bits, that rise as float32 `scores` fall."""
    # Adding zero turns -0.0 into 0.0, with which it ties.
    bits = (np.float32(0) - scores).view(np.int32)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)


def grouped(rows: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort a permutation `rows` stably by `groups[rows]`, each below `count`. Also return each group's offset."""
    offsets = offsets_of(np.bincount(groups, minlength=count))
    result = np.empty_like(rows)
    _deal(rows, groups.astype(np.int32, copy=False), offsets.copy(), result)
    return result, offsets


@kernel
def _deal(rows: np.ndarray, groups: np.ndarray, ends: np.ndarray, result: np.ndarray) -> None:
    for row in rows:
        result[ends[groups[row]]] = row
        ends[groups[row]] += 1


def best_first_in_images(found: Detections) -> np.ndarray:
    """Return the rows by image, then by falling score."""
    rises = np.zeros(len(found) + 1, bool)
    np.greater(found.scores[1:], found.scores[:-1], out=rises[1:-1])
    rises[found.offsets] = False
    if not rises.any():
        return np.arange(len(found))
    return grouped(best_first(found.scores), found.image_index, len(found.images))[0]


def image_precedence(images: Catalog) -> np.ndarray:
    """Return each image's place when scores tie: by id, as in pycocotools, or else as listed."""
    return np.arange(len(images)) if images.ids is None else np.argsort(np.argsort(images.ids, kind="stable"))


def best_first_overall(found: Detections) -> np.ndarray:
    """Return the rows by falling score, then by `image_precedence`, then in order."""
    places = image_precedence(found.images)
    if np.all(places[1:] > places[:-1]):
        return best_first(found.scores)
    rows, _ = grouped(np.arange(len(found)), np.repeat(places, found.counts), len(places))
    return rows[best_first(found.scores[rows])]
