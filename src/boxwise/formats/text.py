"""Text files of any format: the list of those formats, and reading in the one that fits."""

import re
from pathlib import Path

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import BoxSet
from boxwise.formats import aerial, kitti, map_scripts, mot, voc_results, yolo
from boxwise.formats.grammar import TextFormat, choose
from boxwise.formats.listing import Listing
from boxwise.formats.reading import Hints, first_line
from boxwise.formats.words import Words

_BY_IMAGE = (
    yolo.FORMAT,
    yolo.TILES,
    yolo.SCORE_SECOND,
    kitti.FORMAT,
    *map_scripts.FORMATS,
    aerial.VISDRONE,
    aerial.DOTA,
)
FORMATS = (*_BY_IMAGE, voc_results.FORMAT, mot.FORMAT, *aerial.NOT_READ)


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
