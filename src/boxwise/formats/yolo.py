"""Folders of YOLO text files: labels or predictions, one file for each image."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import setting
from boxwise.data.classes import positions_in
from boxwise.data.conventions import LARGEST_SHARE, from_corners, known_sizes, to_corners
from boxwise.data.detections import MAX_CLASSES, BoxSet, Catalog, Detections, Truth
from boxwise.formats import tiles
from boxwise.formats.extras import track_column, track_ids
from boxwise.formats.folders import file_stems, write_text
from boxwise.formats.grammar import Check, Lead, TextFormat, lead
from boxwise.formats.listing import Listing
from boxwise.formats.reading import Hints
from boxwise.formats.shapes import warn_of_rotation
from boxwise.formats.words import Words, as_lines, is_whole

# How many lines tell poses from polygons.
_SAMPLE_LINES = 2000


def _checks(words: Words) -> Iterator[Check]:
    yield words.widths >= 5, "is too short"
    yield (words.tails == words.widths) & ~words.difficult, "holds a word that is not a number"
    yield is_whole(words.numbers(0), 0, MAX_CLASSES), "has an impossible class id"
    small = np.logical_and.reduce([np.abs(words.numbers(at)) < LARGEST_SHARE for at in range(1, 5)])
    yield small, "is in pixels, not in shares of the image"


def _outside(corners: np.ndarray) -> np.ndarray:
    return np.any(np.abs(corners - 0.5) > 0.52, axis=1)


def _lead_of_score_second(words: Words, hints: Hints) -> Lead:
    """Unclipped boxes often reach past the image, but then the other reading makes slivers of them."""
    if np.mean(words.widths == 6) <= 0.5:
        return Lead.USUAL
    words = words.take(np.flatnonzero(words.widths == 6))
    usual, rival = (to_corners(words.boxes(at), hints.box_format or "cxcywh") for at in (1, 2))
    width, height = (rival[:, 2:] - rival[:, :2]).T
    return lead(_outside(usual), _outside(rival) | (width > 20 * height) | (height > 20 * width), few=0.2, many=0.5)


def _doubt(words: Words, listing: Listing, hints: Hints) -> str:
    if _lead_of_score_second(words, hints) == Lead.RIVAL:
        return "most boxes would reach past the image"
    widths, _ = _shape_widths(words, listing, hints)
    if np.all((widths == 7) | (widths == 8)):
        return "every line would be a triangle, where an angle or a second score is likelier"
    values = words.boxes(1)[words.widths <= 6]
    as_corners = _outside(values) | np.any(values[:, 2:] <= values[:, :2], axis=1)
    if not hints.box_format and lead(_outside(to_corners(values, "cxcywh")), as_corners, 0.2, 0.5) != Lead.USUAL:
        return f"its numbers look like two corners, which need {setting('box_format', 'xyxy')}"
    return ""


def _shape_widths(words: Words, listing: Listing, hints: Hints) -> tuple[np.ndarray, bool]:
    """Return each line's width without keypoints and track id, and whether the lines end in a track id.

    Ultralytics writes a box, a polygon or a box with keypoints; then any score; then any track id.
    """
    widths, keypoints = words.widths, listing.keypoints or _flagged_keypoints(words)
    last = words.column(-1, "number")
    after_score = bool(np.all(widths == 7 + keypoints))
    tracked = (
        hints.scored is not False
        and bool(np.all(is_whole(last, -1 if after_score else 1, 2**31) & (widths > 5) & (widths != 5 + keypoints)))
        and bool(last.max() > 1 or after_score)
    )
    widths = widths - tracked
    if not keypoints and listing.keypoints is None:
        keypoints = _placed_keypoints(words, widths)
    return np.where(widths >= 5 + keypoints, widths - keypoints, widths), tracked


def _first_rows(words: Words, widths: np.ndarray) -> np.ndarray | None:
    """Return the numbers of some lines, if all are equally long and hold more than a box, as poses do."""
    if widths[0] < 7 or np.any(widths != widths[0]):
        return None
    return words.values[words.starts[:_SAMPLE_LINES, None] + np.arange(widths[0])]


def _flagged_keypoints(words: Words) -> int:
    """In labels, each keypoint's third number is 0, 1 or 2. Only a 2 cannot be a polygon's coordinate as well."""
    if (rows := _first_rows(words, words.widths)) is None or (rows.shape[1] - 5) % 3:
        return 0
    flags = rows[:, 7::3]
    return rows.shape[1] - 5 if is_whole(flags, 0, 2).all() and (flags.max() == 2 or flags.size > 8) else 0


def _placed_keypoints(words: Words, widths: np.ndarray) -> int:
    """Tell poses from polygons: the points lie in the box before them, and its size is no point among them."""
    if (rows := _first_rows(words, widths)) is None or rows.shape[1] < 8 or _are_rectangles(rows).mean() > 0.9:
        return 0
    for per_point in (3, 2):
        count = (rows.shape[1] - 5) // per_point * per_point
        if rows.shape[1] - 5 - count > 1:
            continue
        points = rows[:, 5 : 5 + count].reshape(len(rows), -1, per_point)[..., :2]
        # A hidden point is written as 0 0.
        away = np.where(points.any(axis=2, keepdims=True), np.abs(points - rows[:, None, 1:3]), 0).max(axis=1)
        # 1 is the box's edge.
        reach = (2 * away / rows[:, 3:5]).max(axis=1)
        stray = np.abs(rows[:, 3:5] - rows[:, 1:3]).max(axis=1) > 2 * away.max(axis=1)
        if np.mean((reach < 1.2) & ((reach > 0.4) | stray)) > 0.8:
            return count
    return 0


def _are_rectangles(rows: np.ndarray) -> np.ndarray:
    """In shares of the image a rotated rectangle is a parallelogram, whose diagonals meet in their middles."""
    if rows.shape[1] not in (9, 10):
        return np.zeros(len(rows), bool)
    return np.abs(rows[:, 1:3] + rows[:, 5:7] - rows[:, 3:5] - rows[:, 7:9]).max(axis=1) < 0.003


def _read(words: Words, listing: Listing, hints: Hints) -> BoxSet:
    if not len(words):
        return listing.by_image(
            words.files, hints, None, boxes=np.empty((0, 4)), normalised=True, **listing.numbered_classes(words)
        )
    widths, tracked = _shape_widths(words, listing, hints)
    scored = widths % 2 == 0
    words.require(scored == (scored.mean() > 0.5), "has one number more or less than the other lines")
    if not scored[0] and not tracked and len(kept := _distinct_rows(words)) < len(words):
        warn(f"{len(words) - len(kept):,} lines of {listing.source} repeat another, and are left out as in training.")
        words, widths = words.take(kept), widths[kept]
    corners = to_corners(words.boxes(1), hints.box_format or "cxcywh")
    if len(polygons := np.flatnonzero(widths > 6)):
        corners[polygons] = _extents(words.take(polygons), (widths[polygons] - 1) // 2, listing.source)
    scores = words.column(-1 - tracked, "score") if scored[0] else None
    extras = track_column(words.column(-1, "track id")) if tracked else {}
    fields = {"boxes": corners, "extras": extras, "normalised": True, **listing.numbered_classes(words)}
    return listing.by_image(words.files, hints, scores, **fields)


def _distinct_rows(words: Words) -> np.ndarray:
    """Return the rows that do not repeat the numbers of an earlier one in their file."""
    places = np.arange(len(words.values)) - np.repeat(words.starts, words.widths)
    # Irrational weights make equal sums of unequal polygons as good as impossible.
    rest = np.add.reduceat(words.values * np.sqrt(places + np.pi), words.starts)
    keys = pl.DataFrame([words.files, rest, *(words.numbers(at) for at in range(5))], orient="col")
    return np.flatnonzero(keys.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy())


def _extents(polygons: Words, points: np.ndarray, source: str) -> np.ndarray:
    firsts = np.cumsum(points) - points
    places = np.repeat(polygons.starts + 1 - 2 * firsts, points) + 2 * np.arange(points.sum())
    xs, ys = polygons.values.take(places), polygons.values.take(places + 1)
    if np.all(points == 4):
        rows = polygons.values[polygons.starts[:, None] + np.arange(9)]
        turned = np.abs(rows[:, 1:3] - rows[:, 3:5]).min(axis=1) > 1e-4
        warn_of_rotation(int(turned.sum()), source)
    return np.stack([extreme.reduceat(along, firsts) for extreme in (np.minimum, np.maximum) for along in (xs, ys)], 1)


def _read_score_second(words: Words, listing: Listing, hints: Hints) -> BoxSet:
    fields = {"boxes": to_corners(words.boxes(2), hints.box_format or "cxcywh"), **listing.numbered_classes(words)}
    return listing.by_image(words.files, hints, words.column(1, "score"), normalised=True, **fields)


FORMAT = TextFormat(
    "yolo",
    "YOLO",
    "A YOLO line is: class id, centre x, centre y, width, height (or a polygon), and last any score.",
    _checks,
    _read,
    _doubt,
)
TILES = replace(FORMAT, name=tiles.TILES, read=lambda *given: tiles.on_whole_images(_read(*given)))
SCORE_SECOND = TextFormat(
    "yolo-score-second",
    "YOLO with the score before the box",
    "A line is: class id, score, centre x, centre y, width, height.",
    lambda words: [*_checks(words), (words.widths == 6, "is not six numbers")],
    _read_score_second,
    lambda words, _, hints: "its boxes do not bear that out" * (_lead_of_score_second(words, hints) == Lead.USUAL),
)


def numbered(boxes: BoxSet) -> Catalog:
    """Return the class ids to write. Detections keep theirs; named truth is counted from 0, as training needs."""
    ids, names = boxes.classes.ids, boxes.classes.names
    keep = ids is not None and (isinstance(boxes, Detections) or names is None)
    if keep and all(0 <= key < MAX_CLASSES for key in ids or ()):
        return boxes.classes
    order = range(len(boxes.classes)) if ids is None else positions_in(ids, sorted(ids)).tolist()
    return Catalog(tuple(order), tuple(map(str, boxes.classes.keys)))


def write_labels(boxes: BoxSet, folder: Path) -> list[str]:
    """Write a file for each image, and return the files' stems."""
    if isinstance(boxes, Truth) and boxes.ignored.any():
        warn(f"YOLO cannot mark objects as difficult or crowd, so {boxes.ignored.sum():,} of those are left out.")
        boxes = boxes.take(~boxes.ignored)
    corners = boxes.boxes.astype(np.float64) / (1 if boxes.normalised else known_sizes(boxes))
    values = from_corners(corners, "cxcywh")
    if isinstance(boxes, Truth):
        # Training drops a whole image for one number outside 0 to 1.
        outside = np.any((values < 0) | (values > 1), axis=1)
        values[outside] = np.abs(from_corners(corners[outside].clip(0, 1), "cxcywh"))
    ids = np.array(numbered(boxes).ids, np.int64)[boxes.labels]
    columns = [ids, *values.round(8).T]
    if isinstance(boxes, Detections):
        tracks = track_ids(boxes)
        columns += [boxes.scores, tracks] if np.any(tracks >= 0) else [boxes.scores]
    lines = as_lines(columns)
    stems = file_stems(boxes.images, boxes.source, reserved=["classes"])
    folder.mkdir(parents=True, exist_ok=True)
    for at, stem in enumerate(stems):
        write_text(folder / f"{stem}.txt", "".join(lines[boxes.rows_of(at)]))
    return stems


def write(boxes: BoxSet, path: Path) -> None:
    write_labels(boxes, path)
    classes = numbered(boxes)
    if classes.names and classes.ids:
        if broken := [name for name in classes.names if name.splitlines() != [name]]:
            raise BoxwiseError(
                f"The class name {broken[0]!r} does not fit on one line. Rename it with {setting('class_map')}."
            )
        names = dict(zip(classes.ids, classes.names, strict=True))
        write_text(path / "classes.txt", "".join(names.get(key, "") + "\n" for key in range(max(classes.ids) + 1)))
