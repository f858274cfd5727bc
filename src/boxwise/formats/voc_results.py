"""Pascal VOC result files: one for each class, with a line `image score xmin ymin xmax ymax` for each box."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from os.path import basename, splitext
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.data.conventions import LARGEST_SHARE, to_corners
from boxwise.data.detections import BoxSet, Catalog, Detections
from boxwise.formats.folders import write_text
from boxwise.formats.grammar import Check, TextFormat
from boxwise.formats.listing import Listing
from boxwise.formats.pixel_count import pixel_count
from boxwise.formats.reading import Hints, assemble
from boxwise.formats.voc import pixel_indices
from boxwise.formats.words import Words, as_lines, is_whole
from boxwise.pairing.names import IMAGE_SUFFIXES, without_suffix

_PREFIX = re.compile(r"^(comp\d_([0-9a-f-]{36}_)?)?det_[A-Za-z0-9]+_")


class NameLikeness(IntEnum):
    """How much some names look like those of images, and not of classes."""

    WORDS = 0
    SMALL_NUMBERS = 1
    SHARED_START = 2
    NUMBERED = 3
    FILE_NAMES = 4


def _likeness(names: Sequence[str]) -> NameLikeness:
    def most(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, name.lower())) for name in names) > len(names)

    # The second is a table without a header, whose lines start with an image and a class.
    if most(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b|^[^\s,;]*\d\d[\s,;]"):
        return NameLikeness.FILE_NAMES
    if most(r"^(0|[1-9]\d?\d?)(\.0*)?$"):
        return NameLikeness.SMALL_NUMBERS
    if most(r"\d"):
        return NameLikeness.NUMBERED
    return (
        NameLikeness.SHARED_START if len(names) > 2 and len({name[:3] for name in names}) == 1 else NameLikeness.WORDS
    )


def _file_names(listing: Listing) -> list[str]:
    return [unquote(_PREFIX.sub("", splitext(basename(file))[0])) for file in listing.files]


def has_prefix(listing: Listing) -> bool:
    return bool(listing.files) and all(_PREFIX.match(basename(file)) for file in listing.files)


def _both_likenesses(words: Words, listing: Listing) -> tuple[NameLikeness, NameLikeness]:
    """Per-image files have lines of the same shape. Only the names say which are images: first words, or files."""
    firsts = words.names_before(min(words.usual_tail, 5))[0].names or ()
    return _likeness(firsts[:200]), _likeness(_file_names(replace(listing, files=listing.files[:200])))


def first_words_are_images(words: Words, listing: Listing) -> bool:
    firsts, files = _both_likenesses(words, listing)
    if has_prefix(listing):
        named_as_files = not set(words.names_before(5)[0].keys).isdisjoint(_file_names(listing))
        return firsts > NameLikeness.WORDS or not (named_as_files or files >= NameLikeness.SHARED_START)
    return firsts == NameLikeness.FILE_NAMES or (firsts >= NameLikeness.SHARED_START and files == NameLikeness.WORDS)


def _checks(words: Words) -> Iterator[Check]:
    # An image's name may hold spaces, and end in a whole number.
    spaced = (words.tails == 6) & (words.widths > 6) & is_whole(words.numbers(-6), 0, np.inf)
    yield words.widths >= 6, "is too short"
    yield (np.minimum(words.tails, words.widths - 1) == 5) | spaced, "does not end in five numbers"


def _doubt(words: Words, listing: Listing, hints: Hints) -> str:
    if np.mean(np.abs(words.boxes(-4)).max(axis=1) < LARGEST_SHARE) >= 0.5:
        return "its boxes are not in pixels"
    if np.mean((words.numbers(-1) <= 1) & (words.numbers(-5) > 1)) > 0.5:
        return "its scores come last"
    if np.mean((words.widths == 7) & words.lines.str.contains(r"^\S*[0-9.]\S*\s+\p{L}").to_numpy()) > 0.5:
        return "its lines have both an image and a class, as in a table, which needs a header"
    if has_prefix(listing):
        return ""
    if np.mean(words.widths > 6) > 0.5 or list(listing.names) == [""]:
        return "it is not named like comp4_det_test_CLASS.txt"
    firsts, files = _both_likenesses(words, listing)
    by_image = files > firsts and (firsts < NameLikeness.SHARED_START or files == NameLikeness.FILE_NAMES)
    return "its files are named after images" if by_image or listing.images else ""


def _read(words: Words, listing: Listing, hints: Hints) -> BoxSet:
    names = tuple(_file_names(listing))
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise BoxwiseError(
            f"{listing.source} has two files for the class {twice[0]}. Keep one run's files in a folder."
        )
    values = words.boxes(-4)
    first, counting = pixel_count(values[:, :2], hints, listing.source)
    corners = to_corners(values - np.array([first, first, 0, 0]), hints.box_format or "xyxy")
    images, index = words.names_before(5)
    fields = {"images": images, "classes": Catalog(names=names), "labels": words.files, "source": listing.source}
    return assemble(index, hints, words.column(-5, "score"), boxes=corners, normalised=False, **fields, **counting)


FORMAT = TextFormat(
    "voc-results",
    "Pascal VOC results",
    "A line of VOC results is: image, score, xmin, ymin, xmax, ymax.",
    _checks,
    _read,
    _doubt,
)


def write(found: Detections, path: Path) -> None:
    names = [without_suffix(str(key)) for key in found.images.keys]
    if len(set(names)) < len(names) or any(re.search(r"^[\s#]|^$|[\r\n]|\s$", name) for name in names):
        raise BoxwiseError(
            f"{found.source}: some image names differ only in their suffix, or cannot start a line of VOC results. "
            "Rename them, or write a table or COCO JSON."
        )
    images = pl.Series(names, dtype=pl.String).gather(found.image_index)
    lines = np.array(as_lines([images, found.scores, *pixel_indices(found).T]), object)
    order = np.argsort(found.labels, kind="stable")
    cuts = np.searchsorted(found.labels[order], np.arange(len(found.classes) + 1))
    path.mkdir()
    for at, key in enumerate(found.classes.keys):
        name = re.sub(r'[\x00-\x1f<>:"|?*/\\%]', lambda match: quote(match[0], safe=""), str(key))
        file = path / f"comp4_det_test_{name}.txt"
        if file.exists():
            raise BoxwiseError(f"Two classes would be written to {file.name}. Rename one with {setting('class_map')}.")
        write_text(file, "".join(lines[order[cuts[at] : cuts[at + 1]]]))
