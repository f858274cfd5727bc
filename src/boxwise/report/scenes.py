"""Which images to show, and the boxes to draw on them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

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


def truth_marks(study: Study, image: int) -> list[Mark]:
    truth, counted = study.truth, study.after.matches.counted[:, 0]
    rows = np.arange(*truth.offsets[image : image + 2])
    names = truth.classes.keys
    return _most_urgent(
        [Mark(truth.boxes[row], "object" if counted[row] else "ignored", str(names[truth.labels[row]])) for row in rows]
    )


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
            marks.append(Mark(kept.boxes[row], "wrong", name, score, kind.name.lower().replace("_", " "), source))
    for row in truth.offsets[image] + np.flatnonzero(side.errors.missed[truth.rows_of(image)]):
        marks.append(Mark(truth.boxes[row], "miss", str(names[truth.labels[row]]), fault="missed"))
    return _most_urgent(marks)


def _most_urgent(marks: list[Mark]) -> list[Mark]:
    return sorted(marks, key=lambda mark: _URGENCY.index(mark.look))[:MOST_MARKS]


def suspects(study: Study, count: int) -> tuple[list[Suspect], int]:
    """Return the model's surest boxes that have no truth, and how many there are in all."""
    side, truth, names = study.after, study.truth, study.truth.classes.keys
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


def frame_of(study: Study, image: int, photo: np.ndarray | None) -> np.ndarray:
    """Return an image's `x1 y1 x2 y2`: from its stated size, else its photograph, else all that is drawn in it."""
    if (size := study.truth.sizes[image]).all():
        return np.array([0, 0, *size], np.float64)
    if photo is not None:
        return np.array([0, 0, photo.shape[1], photo.shape[0]], np.float64)
    boxes = [each.boxes[each.rows_of(image)] for each in (study.truth, study.before.kept, study.after.kept)]
    corners = np.concatenate([*boxes, [[0, 0, 1, 1]]]).reshape(-1, 2)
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


def label_places(
    marks: list[Mark], window: np.ndarray, width: float, most: int = 10
) -> list[tuple[float, float] | None]:
    """Return the left and top of each mark's label as shares of the window, or None where there is no room.

    `width` is the window's width in units in which a letter is 6 by 14. A crowd gets no label on a hit,
    and few that repeat a look and class.
    """
    height = width * (window[3] - window[1]) / (window[2] - window[0])
    taken: list[tuple[float, float, float]] = []
    places: list[tuple[float, float] | None] = []
    crowded, named = len(marks) > 8, set()
    for mark in marks:
        left, top, _, tall = shares_of(mark.box, window) * [width, height, width, height]
        length = min(6 * len(mark.label) + 6, 0.6 * width)
        left = min(left, width - length)
        repeated = (mark.look, mark.name) in named and (mark.look != "wrong" or len(taken) >= 4)
        needless = mark.look == "ignored" or (crowded and (mark.look == "hit" or repeated))
        # Above a box, a label could be taken for that of the box there. Only small boxes need the room.
        choices = (top, top + tall - 14) if tall > 32 else (top - 14, top + tall)
        free = [
            y
            for y in choices
            if not needless
            and len(taken) < most
            and 0 <= y <= height - 14
            and all(abs(y - other) >= 14 or left >= stop or left + length <= start for start, stop, other in taken)
        ]
        if free:
            taken.append((left, left + length, free[0]))
            named.add((mark.look, mark.name))
        places.append((left / width, free[0] / height) if free else None)
    return places
