"""One linear template per class, each trained alone against the background."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import Catalog, Detections, Truth, offsets_of
from boxwise.ops.geometry import box_at, iou
from boxwise.scan.windows import Scanner

_POSITIVE_IOU, _NEGATIVE_IOU = 0.7, 0.4
_RANDOM_NEGATIVES, _HARD_NEGATIVES = 20, 8
_MINING_ROUNDS = 2
_SVM_C = 0.3


@dataclass(frozen=True)
class TemplateDetector:
    """`templates` is (classes, feature length) and `biases` is (classes,). Scores are signed margins."""

    scanner: Scanner
    classes: Catalog
    templates: np.ndarray
    biases: np.ndarray

    def detect(self, images: Sequence[np.ndarray] | np.ndarray, names: Catalog, per_image: int = 150) -> Detections:
        """Return each grey image's best windows, without any suppression. One window may come for several classes."""
        return self.detect_with_features(images, names, per_image)[0]

    def detect_with_features(
        self, images: Sequence[np.ndarray] | np.ndarray, names: Catalog, per_image: int = 150
    ) -> tuple[Detections, np.ndarray]:
        """Return what `detect` does, and each detection's HOG features."""
        best = [self._best_windows(pixels, per_image) for pixels in images]
        boxes, scores, labels, features = map(np.concatenate, zip(*best, strict=True))
        found = Detections(
            boxes=boxes,
            scores=scores,
            labels=labels,
            offsets=offsets_of(np.array([len(columns[0]) for columns in best])),
            images=names,
            classes=self.classes,
            sizes=np.array([pixels.shape[::-1] for pixels in images]),
        )
        return found, features

    def _best_windows(self, pixels: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
        boxes, features = self.scanner.windows(pixels)
        scores = features @ self.templates.T + self.biases
        windows, labels = np.divmod(_highest(scores.ravel(), count), len(self.classes))
        return boxes[windows], scores[windows, labels], labels, features[windows]


def train_templates(
    images: Sequence[np.ndarray] | np.ndarray, truth: Truth, scanner: Scanner | None = None, seed: int = 0
) -> TemplateDetector:
    """Train a linear SVM for each class on grey images, adding the false windows that it likes best in each round."""
    from sklearn.svm import LinearSVC

    scanner, rng = scanner or Scanner(), np.random.default_rng(seed)
    shape = len(truth.classes), scanner.feature_length
    detector = TemplateDetector(scanner, truth.classes, np.zeros(shape, np.float32), np.zeros(shape[0], np.float32))
    positives: list[list[np.ndarray]] = [[] for _ in range(shape[0])]
    negatives: list[list[np.ndarray]] = [[] for _ in range(shape[0])]
    for mining_round in range(_MINING_ROUNDS + 1):
        for image, pixels in enumerate(images):
            boxes, features = scanner.windows(pixels)
            overlaps, rows = np.zeros((shape[0], len(boxes)), np.float32), truth.rows_of(image)
            _overlap_by_class(boxes, truth.boxes[rows], truth.labels[rows], overlaps)
            scores = detector.templates @ features.T if mining_round else rng.random(overlaps.shape)
            for label, overlap in enumerate(overlaps):
                false = np.flatnonzero(overlap < _NEGATIVE_IOU)
                chosen = _highest(scores[label, false], _HARD_NEGATIVES if mining_round else _RANDOM_NEGATIVES)
                negatives[label].append(features[false[chosen]])
                if not mining_round:
                    positives[label].append(features[overlap > _POSITIVE_IOU])
        for label, name in enumerate(truth.classes.keys):
            examples, count = np.concatenate(positives[label] + negatives[label]), sum(map(len, positives[label]))
            if not count:
                raise BoxwiseError(
                    f"{truth.source}: no window fits an object of class {name}. "
                    "Add images of it, or change the scanner's shape or scales."
                )
            svm = LinearSVC(C=_SVM_C, dual=True, tol=0.1, random_state=seed)
            svm.fit(examples, np.arange(len(examples)) < count)
            detector.templates[label], detector.biases[label] = svm.coef_[0], svm.intercept_[0]
    return detector


def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of the `count` highest scores, best first."""
    chosen = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return chosen[np.argsort(-scores[chosen], kind="stable")]


@kernel
def _overlap_by_class(boxes: np.ndarray, objects: np.ndarray, labels: np.ndarray, overlaps: np.ndarray) -> None:
    """Raise `overlaps[class, box]` to the box's best IoU with an object of the class."""
    for at in range(len(objects)):
        for row in range(len(boxes)):
            overlaps[labels[at], row] = max(overlaps[labels[at], row], iou(box_at(boxes, row), box_at(objects, at)))
