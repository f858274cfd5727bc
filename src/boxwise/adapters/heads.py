"""Each family's output for one image, decoded to raw boxes in the network's coordinates.

Columns after the class scores, such as mask coefficients and keypoints, are left alone.
"""

import numpy as np

from boxwise.adapters.raw import RawBoxes, from_class_scores, from_labelled
from boxwise.pairing.conventions import to_corners


def yolov8(output: np.ndarray, classes: int) -> RawBoxes:
    """Decode one column per anchor: `cx cy w h`, then a probability per class."""
    return from_class_scores(output[:4].T, output[4 : 4 + classes].T)


def yolov5(output: np.ndarray, classes: int) -> RawBoxes:
    """Decode one row per anchor: `cx cy w h objectness`, then a probability per class, given an object."""
    return from_class_scores(output[:, :4], output[:, 5 : 5 + classes] * output[:, 4:5])


def end_to_end(output: np.ndarray) -> RawBoxes:
    """Decode one row per box: `x1 y1 x2 y2 score class`."""
    return from_labelled(output[:, :4], output[:, 4], output[:, 5])


def centred_end_to_end(output: np.ndarray) -> RawBoxes:
    """Decode one row per box: `cx cy w h score class`."""
    return from_labelled(to_corners(output[:, :4], "cxcywh"), output[:, 4], output[:, 5])


def softmax_queries(centred: np.ndarray, logits: np.ndarray) -> RawBoxes:
    """Decode DETR's queries, whose last logit stands for "no object"."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return from_class_scores(centred, odds[:, :-1] / odds.sum(axis=1, keepdims=True))


def sigmoid_queries(centred: np.ndarray, logits: np.ndarray) -> RawBoxes:
    """Decode the queries of DETR's successors, which judge each class alone."""
    with np.errstate(over="ignore"):
        return from_class_scores(centred, 1 / (1 + np.exp(-logits)))
