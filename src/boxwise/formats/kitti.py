"""KITTI's label files, one for each image. Only the class, the upright box and any score are read."""

from collections.abc import Iterator

from boxwise.data.classes import plain_class
from boxwise.data.conventions import to_corners
from boxwise.data.detections import BoxSet, Catalog
from boxwise.formats.grammar import Check, TextFormat
from boxwise.formats.listing import Listing
from boxwise.formats.reading import Hints, ignored_in_every_class
from boxwise.formats.words import Words, between, is_whole

_DONT_CARE = "DontCare"


def _numbers_after_class(words: Words) -> int:
    return 15 if words.usual_tail == 15 else 14


def _checks(words: Words) -> Iterator[Check]:
    count = _numbers_after_class(words)
    yield from words.name_checks(count)
    yield between(words.numbers(-count), -1, 1), "has an impossible truncation"
    yield is_whole(words.numbers(1 - count), -1, 4), "has an impossible occlusion"


def _doubt(words: Words, listing: Listing, hints: Hints) -> str:
    return "" if words.boxes(3 - _numbers_after_class(words)).max() > 1 else "its boxes are not in pixels"


def _read(words: Words, listing: Listing, hints: Hints) -> BoxSet:
    count = _numbers_after_class(words)
    classes, labels = words.names_before(count)
    names = [_DONT_CARE if plain_class(str(name)) == plain_class(_DONT_CARE) else name for name in classes.keys]
    classes, places = Catalog.of(names)
    labels = places[labels]
    rows, fields = ignored_in_every_class(_DONT_CARE, classes, labels, count == 15 and hints.scored is not False)
    corners = to_corners(words.boxes(3 - count), hints.box_format or "xyxy")[rows]
    scores = words.column(-1, "score")[rows] if count == 15 else None
    return listing.by_image(words.files[rows], hints, scores, boxes=corners, normalised=False, **fields)


FORMAT = TextFormat(
    "kitti",
    "KITTI",
    "A KITTI line is: class, truncation, occlusion, angle, x1, y1, x2, y2, seven numbers for 3D, and any score.",
    _checks,
    _read,
    _doubt,
)
