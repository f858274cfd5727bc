"""One candidate region for each class and image, from a detector or from the model's own window search."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.data.detections import BoxSet, Detections, Truth
from boxwise.joint.inputs import shares_of, usable_objects
from boxwise.joint.windows import best_window, train_windows, window_box
from boxwise.joint.words import Bag, count_words


@dataclass(frozen=True)
class Regions:
    """Arrays by image and class. `boxes` are shares of the image's size, and empty where `exists` is not set."""

    boxes: np.ndarray
    scores: np.ndarray
    exists: np.ndarray

    @classmethod
    def of_rows(cls, found: Detections, rows: np.ndarray) -> "Regions":
        """Take these rows of a detector's boxes; -1 stands for none."""
        return cls(np.vstack([shares_of(found), np.zeros(4)])[rows], np.append(found.scores, 0.0)[rows], rows >= 0)

    def __len__(self) -> int:
        return len(self.boxes)

    def take(self, images: slice | np.ndarray) -> "Regions":
        return Regions(self.boxes[images], self.scores[images], self.exists[images])


def best_rows(images: np.ndarray, labels: np.ndarray, scores: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the row of the best score for each image and class, or -1. A label past the classes is left out."""
    known = np.flatnonzero(labels < shape[1])
    order = known[np.argsort(-scores[known], kind="stable")]
    slots, firsts = np.unique(images[order] * shape[1] + labels[order], return_index=True)
    rows = np.full(shape, -1)
    rows.flat[slots] = order[firsts]
    return rows


def labels_among(boxes: BoxSet, classes: np.ndarray) -> np.ndarray:
    """Return each box's position in `classes`, some of its catalog's positions, or else one past their end."""
    labels = np.full(len(boxes.classes), len(classes))
    labels[classes] = np.arange(len(classes))
    return labels[boxes.labels]


def region_counts(bags: Sequence[Bag], boxes: np.ndarray, which: int, words: int) -> np.ndarray:
    """Return the word counts behind kernel `which`: the whole image for 0, and then each class's region."""
    return count_words(bags, boxes[:, which - 1] if which else np.tile([0, 0, 1, 1], (len(bags), 1)), words)


def search_windows(bags: Sequence[Bag], weights: np.ndarray) -> Regions:
    """Return each image's best window under each row of `weights`."""
    boxes, scores = np.empty((len(bags), len(weights), 4)), np.empty((len(bags), len(weights)))

    def search(image: int) -> None:
        for label, row in enumerate(weights):
            window, scores[image, label] = best_window(bags[image], row)
            boxes[image, label] = window_box(window)

    in_threads(search, range(len(bags)))
    return Regions(boxes, scores, np.ones(scores.shape, bool))


def learn_windows(
    bags: Sequence[Bag], truth: Truth, classes: np.ndarray, folds: np.ndarray, words: int, seed: int
) -> tuple[np.ndarray, Regions]:
    """Return each class's window weights, and the fitted images' windows under weights that never saw those images.

    A linear model finds the objects that it was trained on far more often than new ones, and classifiers trained on
    such windows would trust them too much. The weights for new images are the mean over the folds.
    """
    shares, usable, image_index = shares_of(truth), usable_objects(truth), truth.image_index
    fold_count = int(folds.max()) + 1
    shape = len(bags), len(classes)
    regions = Regions(np.empty((*shape, 4)), np.empty(shape), np.ones(shape, bool))
    with progress("Learning to find windows", fold_count * len(classes)) as advance:

        def learn(task: tuple[int, int]) -> np.ndarray:
            label, fold = task
            rows = np.flatnonzero(usable & (truth.labels == classes[label]) & (folds[image_index] != fold))
            images, firsts = np.unique(image_index[rows], return_index=True)
            weights = train_windows([bags[at] for at in images], np.split(shares[rows], firsts[1:]), words, seed + fold)
            held_out = np.flatnonzero(folds == fold)
            windows = search_windows([bags[at] for at in held_out.tolist()], weights[None])
            regions.boxes[held_out, label], regions.scores[held_out, label] = windows.boxes[:, 0], windows.scores[:, 0]
            advance(1)
            return weights

        weights = np.array(in_threads(learn, product(range(len(classes)), range(fold_count))))
    return weights.reshape(len(classes), fold_count, -1).mean(axis=1), regions
