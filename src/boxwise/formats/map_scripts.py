"""The files of mAP scripts: one for each image, with a class, any score and a box in pixels on each line."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from boxwise.data.conventions import BOX_FORMATS, LARGEST_SHARE, to_corners
from boxwise.data.detections import BoxSet
from boxwise.formats import voc_results
from boxwise.formats.grammar import Check, Lead, TextFormat, lead
from boxwise.formats.listing import Listing
from boxwise.formats.reading import Hints
from boxwise.formats.words import Words, between


def _numbers_after_class(words: Words) -> int:
    return 5 if words.usual_tail == 5 else 4


def _checks(words: Words) -> Iterator[Check]:
    return words.name_checks(_numbers_after_class(words))


def _box_and_score(words: Words) -> tuple[np.ndarray, np.ndarray | None]:
    """The score comes before the box, unless it is plainly the last number that runs from 0 to 1."""
    if _numbers_after_class(words) == 4:
        return words.boxes(-4), None
    if np.mean(between(words.numbers(-1), 0, 1)) > max(0.5, np.mean(between(words.numbers(-5), 0, 1))):
        return words.boxes(-5), words.column(-1, "score")
    return words.boxes(-4), words.column(-5, "score")


def _doubt(box_format: str, words: Words, listing: Listing, hints: Hints) -> str:
    values, scores = _box_and_score(words)
    if np.mean(np.abs(values).max(axis=1) < LARGEST_SHARE) >= 0.5:
        return "its boxes are not in pixels"
    if scores is not None and np.mean((scores > 1) & (scores % 1 == 0)) > 0.5:
        return "its scores could as well be coordinates"
    if voc_results.first_words_are_images(words, listing):
        return "its lines start with images, not classes"
    if hints.box_format is not None:
        return "" if box_format == "xyxy" else "another box format was given"
    inverted = np.any(values[:, 2:] <= values[:, :2], axis=1)
    sides_lead = lead(inverted, np.any(values[:, 2:] < 0, axis=1), few=0.05, many=0.3)
    if box_format == "xyxy":
        return "many boxes would be inverted" if sides_lead == Lead.RIVAL else ""
    if sides_lead == Lead.USUAL:
        return "its numbers look like two corners"
    past_edge = np.any(values[:, :2] < 0.4 * values[:, 2:], axis=1)
    if box_format == "cxcywh" and lead(past_edge, values[:, :2].min(axis=1) < 0, few=0.05, many=0.1) == Lead.RIVAL:
        return "many boxes would reach past the image"
    return ""


def _read(box_format: str, words: Words, listing: Listing, hints: Hints) -> BoxSet:
    values, scores = _box_and_score(words)
    if np.all(words.tails == words.widths):
        fields = listing.numbered_classes(words)
    else:
        fields = dict(zip(("classes", "labels"), words.names_before(_numbers_after_class(words)), strict=True))
    corners = to_corners(values, hints.box_format or box_format)
    return listing.by_image(words.files, hints, scores, boxes=corners, ignored=words.difficult, **fields)


FORMATS = tuple(
    TextFormat(
        f"text-{box_format}",
        f"per-image text with {BOX_FORMATS[box_format]}",
        f"A line is: class, any score, and a box as {BOX_FORMATS[box_format]}.",
        _checks,
        partial(_read, box_format),
        partial(_doubt, box_format),
    )
    for box_format in ("xyxy", "xywh", "cxcywh")
)
