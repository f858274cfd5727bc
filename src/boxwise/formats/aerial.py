"""The text files of two sets of aerial images, VisDrone and DOTA, with one file for each image."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boxwise.data.conventions import to_corners
from boxwise.data.detections import BoxSet, Catalog
from boxwise.formats import mot
from boxwise.formats.grammar import Check, TextFormat
from boxwise.formats.listing import Listing
from boxwise.formats.reading import Hints, catalog_of_ids, ignored_in_every_class
from boxwise.formats.shapes import warn_of_rotation
from boxwise.formats.words import Words, between, is_whole

# VisDrone's classes 0 and 11 are regions to ignore and "others". The ten between count from 0 here, as in Ultralytics.
_NO_CLASS, _OTHERS = -1, 11


def _visdrone_checks(words: Words, at: int = 0) -> Iterator[Check]:
    """`at` is how many numbers come before the box."""
    score, kind, cut, hidden = (words.numbers(at + place) for place in range(4, 8))
    yield (words.widths == 8 + at) & (words.tails == words.widths), "is not eight numbers"
    yield between(score, 0, 1) & is_whole(kind, 0, 11), "has an impossible score or class"
    yield is_whole(cut, at / 2 - 1, 2) & is_whole(hidden, at / 2 - 1, 2), "has an impossible flag"


def _visdrone_doubt(words: Words, listing: Listing, hints: Hints) -> str:
    if words.separator == " ":
        return "it has no commas"
    return "it has no classes" if words.widths[0] == 10 and not mot.has_visdrone_classes(words) else ""


def _read_visdrone(words: Words, listing: Listing, hints: Hints) -> BoxSet:
    """In the truth, the score is 0 for an object that does not count, and else 1. Results have no truncation."""
    scores = words.column(4, "score")
    scored = bool(np.any(scores % 1) or np.any(words.column(6, "flag") < 0))
    seen, labels = catalog_of_ids(words.column(5, "class").astype(np.int64) % _OTHERS - 1)
    rows, fields = ignored_in_every_class(_NO_CLASS, seen, labels, scored)
    fields["ignored"] |= scores[rows] == 0
    fields["classes"] = Catalog(fields["classes"].ids, counted_from=0)
    fields["boxes"] = to_corners(words.boxes(0), hints.box_format or "xywh")[rows]
    # Messages about classes then say why those have no names.
    listing = listing if scored else replace(listing, source=f"{listing.source}, in VisDrone's format")
    return listing.by_image(words.files[rows], hints, scores[rows] if scored else None, normalised=False, **fields)


def _is_dota_heading(words: Words) -> np.ndarray:
    return (words.widths == 1) & words.lines.str.contains("^(imagesource|gsd):").to_numpy()


def _dota_checks(words: Words) -> Iterator[Check]:
    corners = np.logical_and.reduce([np.isfinite(words.numbers(at)) for at in range(8)])
    named = np.isnan(words.numbers(8)) & ((words.widths == 9) | ((words.widths == 10) & (words.tails == 1)))
    yield (corners & named) | _is_dota_heading(words), "is no box"


def _read_dota(words: Words, listing: Listing, hints: Hints) -> BoxSet:
    words = words.take(np.flatnonzero(~_is_dota_heading(words)))
    points = np.hstack([words.boxes(0), words.boxes(4)]).reshape(-1, 4, 2)
    warn_of_rotation(int(np.sum((points[:, 0] != points[:, 1]).all(axis=1))), listing.source)
    classes, labels = Catalog.of(words.words.gather(words.starts + 8).to_list())
    fields = {"boxes": np.hstack([points.min(axis=1), points.max(axis=1)]), "classes": classes, "labels": labels}
    return listing.by_image(words.files, hints, None, ignored=words.numbers(9) > 0, normalised=False, **fields)


VISDRONE = TextFormat(
    "visdrone",
    "VisDrone",
    "A VisDrone line is: left, top, width, height, score, class, truncation, occlusion.",
    _visdrone_checks,
    _read_visdrone,
    _visdrone_doubt,
)
DOTA = TextFormat("dota", "DOTA", "A DOTA line is four corners, a class, and 1 if difficult.", _dota_checks, _read_dota)
NOT_READ = (
    TextFormat(
        "visdrone-video",
        "VisDrone's videos",
        "A line is a frame, a track id and VisDrone's eight numbers.",
        lambda words: _visdrone_checks(words, 2),
        "Turn it into a CSV table with the columns frame,track,x,y,w,h,class (and score), without the rows of class 0",
        _visdrone_doubt,
    ),
    TextFormat(
        "dota-results",
        "DOTA's results",
        "A line is an image, a score and four corners.",
        lambda words: [((words.widths == 10) & (words.tails == 9) & between(words.numbers(1), 0, 1), "is no box")],
        "Its boxes are rotated. Write their upright extents as CSV, with the columns image,class,score,x1,y1,x2,y2",
    ),
)
