"""Text files of any format: the list of those formats, and reading in the one that fits."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import BoxSet
from boxwise.formats import kitti, map_scripts, mot, voc_results, yolo
from boxwise.formats.grammar import Check, TextFormat, choose
from boxwise.formats.listing import Listing
from boxwise.formats.reading import Hints, first_line
from boxwise.formats.words import Words, between, is_whole


def _visdrone_checks(words: Words) -> Iterator[Check]:
    # The files of a video put a frame and a track id first.
    at = np.where(words.widths == 10, 2, 0)
    score, kind, cut, hidden = (words.numbers(at + place) for place in range(4, 8))
    yield (words.widths == 8 + at) & (words.tails == words.widths), "is not eight numbers"
    yield between(score, 0, 1) & is_whole(kind, 0, 11), "has an impossible score or class"
    yield is_whole(cut, at / 2 - 1, 2) & is_whole(hidden, at / 2 - 1, 2), "has an impossible flag"


def _visdrone_doubt(words: Words, listing: Listing, hints: Hints) -> str:
    if words.separator == " ":
        return "it has no commas"
    return "it has no classes" if words.widths[0] == 10 and not mot.has_visdrone_classes(words) else ""


def _dota_checks(words: Words) -> Iterator[Check]:
    corners = np.logical_and.reduce([np.isfinite(words.numbers(at)) for at in range(8)])
    label = corners & between(words.widths, 9, 10) & np.isnan(words.numbers(8))
    result = (words.widths == 10) & (words.tails == 9) & between(words.numbers(1), 0, 1)
    yield label | result | (words.widths == 1) & words.lines.str.contains("^(imagesource|gsd):").to_numpy(), "is no box"


_VISDRONE = TextFormat(
    "visdrone",
    "VisDrone",
    "A VisDrone line is: left, top, width, height, score, class, truncation, occlusion.",
    _visdrone_checks,
    "Turn it into YOLO labels with the script in Ultralytics' VisDrone.yaml, or into a CSV table with the columns "
    "image,x,y,w,h,class (and score), without the regions of class 0",
    _visdrone_doubt,
)
_DOTA = TextFormat(
    "dota",
    "DOTA",
    "A DOTA line is four corners and a class.",
    _dota_checks,
    "Its boxes are rotated, and boxwise works on upright ones. To use their upright extents, turn it into YOLO "
    "labels, as Ultralytics' convert_dota_to_yolo_obb does",
)
_BY_IMAGE = (yolo.FORMAT, yolo.TILES, yolo.SCORE_SECOND, kitti.FORMAT, *map_scripts.FORMATS)
FORMATS = (*_BY_IMAGE, voc_results.FORMAT, mot.FORMAT, _VISDRONE, _DOTA)


def read_listed(listing: Listing, hints: Hints) -> BoxSet:
    words = Words(listing.files, _separator(next(filter(None, map(first_line, listing.files)), "")))
    lone = list(listing.names) == [""] or any(Path(file).name in ("gt.txt", "det.txt") for file in listing.files[:1])
    if (chosen := next((each for each in FORMATS if each.name == hints.format), None)) is None:
        # Tiles may as well be images in their own right. Only the truth, or the user, can say.
        rivals = [each for each in FORMATS if each is not yolo.TILES]
        chosen = choose(rivals, words, listing, hints) if len(words) else _without_lines(listing, lone)
    if isinstance(chosen.read, str):
        raise BoxwiseError(f"{listing.source} is in the format of {chosen.title}, which is not read. {chosen.read}.")
    if chosen in _BY_IMAGE and lone:
        raise BoxwiseError(f"{listing.source} looks like one image's file of {chosen.title}. Give its folder.")
    chosen.require(words)
    return chosen.read(words, listing, hints)


def _without_lines(listing: Listing, lone: bool) -> TextFormat:
    return voc_results.FORMAT if voc_results.has_prefix(listing) else mot.FORMAT if lone else yolo.FORMAT


def _separator(line: str) -> str:
    """A comma is a decimal mark where it is the only mark in each number."""
    return ";" if ";" in line else "," if re.search(r"\D,|,\D|,[0-9]*[.,]|\.[0-9]*,", line) else " "
