"""Candidates without a detector: a linear model on the words in a window's parts, and the best window under it.

Windows lie on a grid that is stretched over the image. A window's score is a prior for its shape and place, plus
the weights of the words in each of its parts, scaled so that large windows have no advantage.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from boxwise._jit.compiling import inlined, kernel
from boxwise.joint.sift import PLACES
from boxwise.joint.words import Bag
from boxwise.ops.geometry import box_at, iou

GRID = 32
_SIDES = (2, 4, 6, 8, 10, 14, 18, 22, 26, 32)
SHAPES = np.array(list(product(_SIDES, _SIDES)))
# Each part's x1 y1 x2 y2 as shares of the window: the whole, its quarters, and the window with its surroundings.
_PART_SHARES = np.array(
    [[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1], [-0.2, -0.2, 1.2, 1.2]]
)
PARTS = len(_PART_SHARES)
# (shapes, parts, 4) cells from the window's corner.
_PART_CELLS = np.round(_PART_SHARES * np.tile(SHAPES, 2)[:, None] + [-0.3, -0.3, 0.3, 0.3]).astype(np.int64)
_BORDER = int(-_PART_CELLS.min())
# How much the words count beside the priors, which need far less regularising.
_WORD_SCALE = 36.0
# Training makes so many passes over a class's images, but no more steps than this.
_EPOCHS, _STEPS = 12, 2500
_REGULARISATION = 10.0


def _priors() -> tuple[np.ndarray, np.ndarray]:
    """Return smooth features of each shape, and of each centre along one axis, in half cells."""
    width, height = np.log(SHAPES / (GRID / 3)).T
    shapes = np.column_stack([width, height, width**2, height**2, width * height])
    centre = np.linspace(-1, 1, 2 * GRID + 1)
    return shapes, np.column_stack([centre, centre**2])


_SHAPE_FEATURES, _CENTRE_FEATURES = _priors()
_PRIORS = _SHAPE_FEATURES.shape[1] + 2 * _CENTRE_FEATURES.shape[1]
_NO_OBJECTS = np.empty((0, 4), np.float32)


def weight_count(words: int) -> int:
    return _PRIORS + words * PARTS


def window_features(bag: Bag, words: int, window: tuple[int, int, int]) -> np.ndarray:
    """Return the vector whose product with the weights is the score of the window `(shape, left, top)`."""
    shape, left, top = window
    width, height = SHAPES[shape]
    features = np.zeros(weight_count(words), np.float32)
    centres = _CENTRE_FEATURES[[2 * left + width, 2 * top + height]]
    features[:_PRIORS] = np.append(_SHAPE_FEATURES[shape], centres)
    parts = _PART_CELLS[shape] + (left, top, left, top)
    _count_parts(bag.words, bag.places, parts, features[_PRIORS:].reshape(words, PARTS))
    features[_PRIORS:] *= _scale(bag) / np.sqrt(width * height)
    return features


def best_window(bag: Bag, weights: np.ndarray, objects: np.ndarray = _NO_OBJECTS) -> tuple[tuple[int, int, int], float]:
    """Return the best window and its score. Given `objects`, in cells, a window loses its highest IoU with them."""
    shape_count = _SHAPE_FEATURES.shape[1]
    shape_priors = (_SHAPE_FEATURES @ weights[:shape_count]).astype(np.float32)
    centre_priors = (weights[shape_count:_PRIORS].reshape(2, -1) @ _CENTRE_FEATURES.T).astype(np.float32)
    sums = np.zeros((PARTS, GRID + 2 * _BORDER + 1, GRID + 2 * _BORDER + 1), np.float32)
    _integrate(bag.words, bag.places, weights[_PRIORS:].reshape(-1, PARTS), sums)
    shape, left, top, score = _search(sums, _scale(bag), shape_priors, centre_priors, objects)
    return (shape, left, top), score


def window_box(window: tuple[int, int, int]) -> np.ndarray:
    """Return a window as shares of the image's size."""
    shape, left, top = window
    return np.array([left, top, left + SHAPES[shape, 0], top + SHAPES[shape, 1]], np.float32) / GRID


def train_windows(bags: Sequence[Bag], objects: Sequence[np.ndarray], words: int, seed: int) -> np.ndarray:
    """Return one class's weights, from the images that hold it and its boxes there, as shares of their size.

    This is a structured SVM, solved by averaged stochastic subgradients: an object's window should beat every
    other by a margin of one less that window's IoU.
    """
    weights, average = np.zeros((2, weight_count(words)), np.float32)
    rng = np.random.default_rng(seed)
    steps = min(_STEPS, _EPOCHS * len(bags))
    order = rng.permutation(np.resize(rng.permutation(len(bags)), steps))
    for step, image in enumerate(order, 1):
        bag, boxes = bags[image], objects[image] * np.float32(GRID)
        # Of several objects, the large ones hold most of the evidence.
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1, dtype=np.float64)
        wanted = window_features(bag, words, _nearest_window(boxes[rng.choice(len(boxes), p=areas / areas.sum())]))
        rival = window_features(bag, words, best_window(bag, weights, boxes)[0])
        rate = 1 / (step + len(bags) / 10)
        weights *= 1 - rate
        weights += np.float32(rate * len(bags) / _REGULARISATION) * (wanted - rival)
        average += np.float32(2 / (step + 1)) * (weights - average)
    return average


def _nearest_window(box: np.ndarray) -> tuple[int, int, int]:
    shape = int(abs(np.log(SHAPES / (box[2:] - box[:2]))).sum(axis=1).argmin())
    left, top = np.round((box[:2] + box[2:] - SHAPES[shape]) / 2).clip(0, GRID - SHAPES[shape]).astype(int)
    return shape, left, top


def _scale(bag: Bag) -> float:
    return _WORD_SCALE * GRID / len(bag.words)


@inlined
def _cell(place: int) -> int:
    return place // (PLACES // GRID)


@kernel
def _count_parts(words: np.ndarray, places: np.ndarray, parts: np.ndarray, counts: np.ndarray) -> None:
    for at in range(len(words)):
        x, y = _cell(places[at, 0]), _cell(places[at, 1])
        # The last part holds all the others.
        if parts[PARTS - 1, 1] <= y < parts[PARTS - 1, 3] and parts[PARTS - 1, 0] <= x < parts[PARTS - 1, 2]:
            for part in range(PARTS):
                within = (parts[part, 0] <= x) & (x < parts[part, 2]) & (parts[part, 1] <= y) & (y < parts[part, 3])
                counts[words[at], part] += np.float32(within)


@kernel
def _integrate(words: np.ndarray, places: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Make each part's integral image of word weights, with a border for the parts that reach past the image."""
    for at in range(len(words)):
        column, line = np.uint32(_cell(places[at, 0]) + _BORDER + 1), np.uint32(_cell(places[at, 1]) + _BORDER + 1)
        for part in range(PARTS):
            sums[part, line, column] += weights[words[at], part]
    for part in range(PARTS):
        for y in range(_BORDER + 1, sums.shape[1]):
            row, above, running = sums[part, y], sums[part, y - 1], np.float32(0)
            for x in range(len(row)):
                running += row[x]
                row[x] = above[x] + running


@kernel
def _search(
    sums: np.ndarray, scale: float, shape_priors: np.ndarray, centre_priors: np.ndarray, objects: np.ndarray
) -> tuple[int, int, int, float]:
    side = sums.shape[1]
    flat, scores = sums.reshape(-1), np.empty(GRID * side, np.float32)
    best = (0, 0, 0, -np.inf)
    for shape in range(len(SHAPES)):
        width, height = SHAPES[shape, 0], SHAPES[shape, 1]
        # One run over all rows of corners, though it passes through the border, is long enough to vectorise.
        run = (GRID - height) * side + GRID - width + 1
        for at in range(run):
            scores[at] = 0
        for part in range(PARTS):
            x1, y1, x2, y2 = box_at(_PART_CELLS[shape], part)
            corner = (part * side + _BORDER) * side + _BORDER
            top_left, top_right = flat[corner + y1 * side + x1 :], flat[corner + y1 * side + x2 :]
            low_left, low_right = flat[corner + y2 * side + x1 :], flat[corner + y2 * side + x2 :]
            for at in range(run):
                scores[at] += (low_right[at] - low_left[at]) - (top_right[at] - top_left[at])
        factor = np.float32(scale / np.sqrt(width * height))
        for top in range(GRID - height + 1):
            prior, row = shape_priors[shape] + centre_priors[1, 2 * top + height], scores[top * side :]
            for left in range(GRID - width + 1):
                score = factor * row[left] + prior + centre_priors[0, 2 * left + width]
                if score > best[3]:
                    window = np.float32(left), np.float32(top), np.float32(left + width), np.float32(top + height)
                    overlap = np.float32(0)
                    for at in range(len(objects)):
                        overlap = max(overlap, iou(window, box_at(objects, at)))
                    if score - overlap > best[3]:
                        best = (shape, left, top, np.float64(score - overlap))
    return best
