"""Which images to show, and the boxes to draw on them."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from boxwise.data.detections import Truth
from boxwise.joint.pictures import short_label
from boxwise.metrics.error_kinds import NEAR_IOU, Kind, errors_by_kind
from boxwise.metrics.matching import best_overlap, match
from boxwise.report.influences import SURE
from boxwise.report.study import Side, Study

Look = Literal["object", "ignored", "hit", "wrong", "miss"]
# Bright, for photographs and for the dark blank frame, and distinct without red and green.
COLOURS: dict[Look, str] = {
    "object": "#ffffff",
    "ignored": "#aab2bd",
    "hit": "#3ddcff",
    "wrong": "#ff6b4a",
    "miss": "#ffe14d",
}
BLANK = "#39414d"
# Past this many, boxes hide the image and swell the page.
MOST_MARKS = 300
_URGENCY: tuple[Look, ...] = ("wrong", "miss", "object", "hit", "ignored")


class Mark(NamedTuple):
    """A box to draw, in pixels, with its class's name. `fault` says what is wrong with it, if anything."""

    box: np.ndarray
    look: Look
    name: str
    score: float | None = None
    fault: str = ""
    source: str = ""

    @property
    def label(self) -> str:
        return short_label(self.name) + ("" if self.score is None else f" {self.score:.2f}")


class Anchor(NamedTuple):
    """The corner of a box that a label touches at any scale, as shares of the window, and which way the label runs."""

    x: float
    y: float
    leftwards: bool
    upwards: bool


@dataclass(frozen=True)
class Suspect:
    """A sure box that lies on no object of its class.

    `relation` words what the truth has there, and `labelled_as` is the class of that label, if there is one.
    """

    image: int
    mark: Mark
    relation: str
    labelled_as: str | None


def most_changed(study: Study, sign: int, count: int = 6) -> list[int]:
    """Return the images that lose (+1) or gain (−1) the most errors for their size."""
    before, after = study.before.image_errors, study.after.image_errors
    # Chance moves a count by about its root. Plain counts would show nothing but crowds.
    changes = sign * (before - after) / np.sqrt(1 + study.truth.counts + before + after)
    order = np.argsort(-changes, kind="stable")[:count]
    return order[changes[order] > 0].tolist()


def truth_marks(truth: Truth, image: int) -> list[Mark]:
    rows, names = truth.rows_of(image), truth.classes.keys
    objects = zip(truth.boxes[rows], truth.ignored[rows], truth.labels[rows], strict=True)
    return most_urgent([Mark(box, "ignored" if out else "object", str(names[at])) for box, out, at in objects])


def side_marks(study: Study, side: Side, image: int) -> list[Mark]:
    """Return a method's boxes at its best threshold, and the objects that it misses."""
    kept, truth, names, marks = side.kept, side.truth, side.truth.classes.keys, []
    rows = kept.rows_of(image)
    for row, source in enumerate(study.sources_in(side)[rows].tolist(), rows.start):
        kind = Kind(side.errors.kinds[row])
        name, score = str(names[kept.labels[row]]), float(kept.scores[row])
        if kind == Kind.HIT:
            marks.append(Mark(kept.boxes[row], "hit", name, score, source=source))
        elif kind != Kind.LEFT_OUT:
            marks.append(Mark(kept.boxes[row], "wrong", name, score, kind.words, source))
    for row in truth.offsets[image] + np.flatnonzero(side.errors.missed[truth.rows_of(image)]):
        marks.append(Mark(truth.boxes[row], "miss", str(names[truth.labels[row]]), fault="missed"))
    return most_urgent(marks)


def most_urgent(marks: list[Mark]) -> list[Mark]:
    return sorted(marks, key=lambda mark: _URGENCY.index(mark.look))[:MOST_MARKS]


def suspects(study: Study, count: int) -> tuple[list[Suspect], int]:
    """Return the per-frame model's surest boxes that have no truth, and how many there are in all."""
    side, truth, names = study.per_frame, study.truth, study.truth.classes.keys
    kept, kinds = side.kept, errors_by_kind(side.kept, truth, side.matches, min_score=SURE).kinds
    rows = np.flatnonzero((kinds == Kind.BACKGROUND) | (kinds == Kind.WRONG_CLASS))
    sources, wrong_class, kept = study.sources_in(side)[rows], kinds[rows] == Kind.WRONG_CLASS, kept.take(rows)
    # Ignored labels count for nothing in the figures, but they are labels.
    every = replace(truth, ignored=np.zeros(len(truth), bool))
    (objects, overlaps), images = best_overlap(kept, every, any_class=True), kept.image_index
    regions = replace(truth, labels=np.zeros_like(truth.labels)).take(truth.ignored)
    in_region = match(replace(kept, labels=np.zeros_like(kept.labels)), regions).ignored & 1 == 1

    def suspect(row: int) -> Suspect:
        name, score = str(names[kept.labels[row]]), float(kept.scores[row])
        mark = Mark(kept.boxes[row], "wrong", name, score, source=str(sources[row]))
        if overlaps[row] < NEAR_IOU:
            return Suspect(int(images[row]), mark, "in an ignored region" if in_region[row] else "not labelled", None)
        words = ("labelled", "overlaps a label of"), ("has an ignored label of", "overlaps an ignored label of")
        relation = words[int(truth.ignored[objects[row]])][int(overlaps[row] < 0.5)]
        return Suspect(int(images[row]), mark, relation, str(names[truth.labels[objects[row]]]))

    # A box near an ignored label of its own class is poorly placed, and says nothing against the labels.
    rows = np.flatnonzero(wrong_class | (best_overlap(kept, every)[1] < NEAR_IOU))
    rows = rows[np.argsort(-kept.scores[rows], kind="stable")]
    # A box on another class's object is more often the detector's mistake, so those get one place in four.
    mislabelled = ((overlaps >= NEAR_IOU) | in_region)[rows]
    turns = np.where(mislabelled, 3 * mislabelled.cumsum(), (~mislabelled).cumsum())
    return [suspect(row) for row in rows[np.lexsort((mislabelled, turns))[:count]]], len(rows)


def frame_of(truth: Truth, image: int, photo: np.ndarray | None, boxes: np.ndarray) -> np.ndarray:
    """Return an image's `x1 y1 x2 y2`: from its stated size, else its photograph, else its objects and these boxes."""
    if (size := truth.sizes[image]).all():
        return np.array([0, 0, *size], np.float64)
    if photo is not None:
        return np.array([0, 0, photo.shape[1], photo.shape[0]], np.float64)
    corners = np.concatenate([truth.boxes[truth.rows_of(image)], boxes, [[0, 0, 1, 1]]]).reshape(-1, 2)
    return np.concatenate([corners.min(axis=0), 1.03 * corners.max(axis=0)])


def window_around(box: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Return a part of the frame that shows a box and its surroundings, 4:3 as far as the frame allows."""
    whole, shape = frame[2:] - frame[:2], np.array([4, 3])
    size = np.minimum(shape * max((1.8 * abs(box[2:] - box[:2]) / shape).max(), 30), whole)
    corner = ((box[:2] + box[2:] - size) / 2).clip(frame[:2], np.maximum(frame[2:] - size, frame[:2]))
    return np.concatenate([corner, corner + size])


def shares_of(box: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Return a box's left, top, width and height as shares of a window, cut to it."""
    corners = np.sort(((box.reshape(2, 2) - window[:2]) / (window[2:] - window[:2])).clip(0, 1), axis=0)
    return np.concatenate([corners[0], corners[1] - corners[0]])


def label_places(marks: list[Mark], window: np.ndarray, width: float, most: int = 10) -> list[Anchor | None]:
    """Return where each mark's label hangs, or None where it would lie on another label or on a neighbour's box.

    `width` is the window's width in units in which a letter is 6 by 14. A crowd gets no label on a hit,
    and few that repeat a look and class.
    """
    size = np.array([width, width * (window[3] - window[1]) / (window[2] - window[0])])
    corners = np.array([shares_of(mark.box, window).reshape(2, 2).cumsum(axis=0) * size for mark in marks])
    taken, places = np.empty((0, 2, 2)), list[Anchor | None]()
    crowded, named = len(marks) > 8, set()
    for mark, box in zip(marks, corners, strict=True):
        places.append(None)
        repeated = (mark.look, mark.name) in named and (mark.look != "wrong" or len(taken) >= 4)
        if mark.look == "ignored" or (crowded and (mark.look == "hit" or repeated)) or len(taken) >= most:
            continue
        label = np.array([min(6 * len(mark.label) + 6, 0.6 * width), 14])
        # A box that covers most of this one is on the same object, or is its surroundings.
        neighbours = corners[_shared_areas(corners, box) < 0.8 * (box[1] - box[0]).prod()]
        # Inside a box, a label cannot be taken for another's. Only small boxes need the room outside.
        inside = ((0, False), (1, True)) * bool(box[1, 1] - box[0, 1] > 32)
        for (edge, upwards), leftwards in product((*inside, (0, True), (1, False)), (False, True)):
            point = np.array([box[int(leftwards), 0], box[edge, 1]])
            area = point - label * [leftwards, upwards] + label * [[0], [1]]
            if np.all((area >= 0) & (area <= size)) and not _shared_areas(np.vstack([taken, neighbours]), area).any():
                x, y = point / size
                taken, places[-1] = np.vstack([taken, [area]]), Anchor(x, y, leftwards, upwards)
                named.add((mark.look, mark.name))
                break
    return places


def _shared_areas(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    return (np.minimum(boxes[:, 1], box[1]) - np.maximum(boxes[:, 0], box[0])).clip(0).prod(axis=1)
