"""The page's pictures of images: panels of boxes, placed by shares of a photograph or a blank frame."""

from dataclasses import dataclass

import numpy as np

from boxwise._support.text import counted
from boxwise._support.threads import in_threads
from boxwise.metrics.error_kinds import Errors
from boxwise.report.photos import as_data_url, open_photo, photo_files
from boxwise.report.scenes import (
    Anchor,
    Mark,
    Suspect,
    frame_of,
    label_places,
    most_changed,
    shares_of,
    side_marks,
    suspects,
    truth_marks,
    window_around,
)
from boxwise.report.study import Side, Study

_PICTURED_SUSPECTS, _LISTED_SUSPECTS = 12, 200
# Enough for an enlarged panel, and for a crop on a dense screen.
_PHOTO_SIDE, _CROP_SIDE = 1100, 480
_NARROWEST_CROP = 170


@dataclass(frozen=True)
class Panel:
    """Each mark comes with its `shares_of` the picture, and its label's place."""

    title: str
    note: str
    marks: list[tuple[Mark, np.ndarray, Anchor | None]]


@dataclass(frozen=True)
class Picture:
    name: str
    aspect: float
    photo: str | None
    panels: list[Panel]


@dataclass(frozen=True)
class Gallery:
    """`crops` shows the first of `suspects`, which are the surest of `suspect_count`."""

    improved: list[Picture]
    harmed: list[Picture]
    crops: list[Picture]
    suspects: list[Suspect]
    suspect_count: int


def make_gallery(study: Study) -> Gallery:
    improved, harmed = most_changed(study, 1), most_changed(study, -1)
    listed, suspect_count = suspects(study, _LISTED_SUSPECTS)
    pictured = listed[:_PICTURED_SUSPECTS]
    truth, shown = study.judged_truth, [*improved, *harmed, *(suspect.image for suspect in pictured)]
    files = photo_files(truth, shown, study.images, study.split)

    def comparison(image: int) -> Picture:
        photo = open_photo(files.get(image))
        frame = frame_of(truth, image, photo, study.boxes_in(image))
        objects = int(study.after.matches.counted[study.truth.rows_of(image), 0].sum())
        panels = [_panel("truth", counted(objects, "object"), truth_marks(truth, image), frame)]
        panels += [
            _panel(side.name, _errors_in(side, image), side_marks(study, side, image), frame) for side in study.sides
        ]
        url = None if photo is None else as_data_url(photo, shares_of(frame, frame), _PHOTO_SIDE)
        return Picture(str(study.truth.images.keys[image]), _aspect(frame), url, panels)

    def crop(suspect: Suspect) -> Picture:
        photo = open_photo(files.get(suspect.image))
        frame = frame_of(truth, suspect.image, photo, study.boxes_in(suspect.image))
        # Without a photograph, a close-up would show nothing but the box.
        window = frame if photo is None else window_around(suspect.mark.box, frame)
        marks = [suspect.mark, *truth_marks(truth, suspect.image)]
        panel = _panel("", "", marks, window, _NARROWEST_CROP, most_labels=3)
        url = None if photo is None else as_data_url(photo, shares_of(window, frame), _CROP_SIDE)
        return Picture(str(study.truth.images.keys[suspect.image]), _aspect(window), url, [panel])

    pictures = in_threads(comparison, improved), in_threads(comparison, harmed), in_threads(crop, pictured)
    return Gallery(*pictures, listed, suspect_count)


def _errors_in(side: Side, image: int) -> str:
    errors = Errors(side.errors.kinds[side.kept.rows_of(image)], side.errors.missed[side.truth.rows_of(image)])
    counts = [f"{kind}\N{NBSP}×\N{NBSP}{count:,}" for kind, count in errors.counts.items() if count]
    return ", ".join(counts) or "no error"


def _aspect(window: np.ndarray) -> float:
    return float((window[2] - window[0]) / (window[3] - window[1]))


def _panel(
    title: str, note: str, marks: list[Mark], window: np.ndarray, width: float = 330, most_labels: int = 10
) -> Panel:
    marks = [mark for mark in marks if shares_of(mark.box, window)[2:].all()]
    # An upright picture is shown narrower than its column.
    places = label_places(marks, window, width * min(1, _aspect(window) / 0.75), most_labels)
    placed = [(mark, shares_of(mark.box, window), place) for mark, place in zip(marks, places, strict=True)]
    # Small boxes lie on top, so that each can be pointed at. Of two alike, the more urgent does.
    return Panel(title, note, sorted(placed, key=lambda entry: entry[1][2:].prod())[::-1])
