"""What all readers share."""

import codecs
import gc
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, library_reason, warn
from boxwise._support.settings import setting
from boxwise._support.text import some
from boxwise.data.classes import plain_class, positions_in
from boxwise.data.conventions import are_shares
from boxwise.data.detections import BoxSet, Catalog, Detections, Truth
from boxwise.pairing.names import stem, without_suffix

# Ids are kept as int64, with room to add an offset.
LARGEST_ID = 2**62
MAX_FRAMES = 2_000_000
_FEWEST_SCATTERED_FRAMES = 5

# Bytes that are no UTF-8 are what Excel and Notepad save on Western Windows.
codecs.register_error("boxwise", lambda error: (error.object[error.start : error.end].decode("cp1252"), error.end))  # type: ignore[attr-defined, union-attr, unused-ignore]


@dataclass(frozen=True)
class Hints:
    """What the caller knows that a file may not say. `scored` is None where either kind is welcome."""

    scored: bool | None = None
    split: str | None = None
    box_format: str | None = None
    format: str | None = None
    pixels_from: int | None = None
    images_have_split: bool = False

    @property
    def format_keyword(self) -> str:
        return "truth_format" if self.scored is False else "format"


class Ambiguous(BoxwiseError):
    """Several formats accept an input. `keyword` is the setting that chooses among `formats`."""

    def __init__(self, message: str, keyword: str = "format", formats: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.keyword, self.formats = keyword, formats


def read_bytes(path: Path | str, limit: int | None = None) -> bytes:
    """Read a file, or refuse one of more than `limit` bytes."""
    with open(path, "rb", buffering=0) as file:
        if limit is not None and file.seek(0, 2) > limit:
            raise BoxwiseError(f"{path} is over the limit of {limit >> 20} MB for its format. Check the path.")
        file.seek(0)
        return file.read()


def as_text(content: bytes, path: Path | str) -> str:
    try:
        return content.decode(json.detect_encoding(content), "boxwise")
    except UnicodeDecodeError as error:
        raise BoxwiseError(f"{path} is not in UTF-8, UTF-16 or Windows-1252. Save the file as UTF-8.") from error


def utf8_bytes(path: Path | str) -> bytes:
    """Return a text file as parsers want it: in UTF-8, without a byte-order mark."""
    content = read_bytes(path)
    return content if content.isascii() and b"\0" not in content[:2] else as_text(content, path).encode()


def head_of(path: Path | str) -> bytes:
    with open(path, "rb") as file:
        return file.read(1 << 16)


def head_text(path: Path | str) -> str:
    head = head_of(path)
    return head.decode(json.detect_encoding(head), "replace")


def first_line(path: Path | str) -> str:
    lines = (line.strip() for line in head_text(path).splitlines())
    return next((line[:100_000] for line in lines if line and not line.startswith("#")), "")


def no_such_split(path: Path, split: str, known: Sequence[str]) -> BoxwiseError:
    choice = f"Choose from {some(known, 8)}" if known else f"Leave {setting('split')} out"
    return BoxwiseError(f"{path} has no split named {split!r}. {choice}.")


def read_lines(path: Path) -> list[str]:
    """Return the lines that hold anything, stripped."""
    return [line.strip() for line in as_text(read_bytes(path), path).splitlines() if line.strip()]


@contextmanager
def failures_worded(source: object) -> Iterator[None]:
    """Name the file in errors from the system, and from the libraries that parse it."""
    try:
        # Overflow and the like leave values that the data types refuse, with their place.
        with np.errstate(all="ignore"):
            yield
    except OSError as error:
        place = error.filename or source
        raise BoxwiseError(f"Cannot read {place}: {error.strerror or error}. Check the path and the file.") from error
    except BaseException as error:
        if (reason := library_reason(error)) is None:
            raise
        raise BoxwiseError(f"{source} is damaged, or is not a table of boxes ({reason}). Write it again.") from error


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsers make millions of containers and no cycles; searching those for garbage doubles their time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def catalog_of_ids(ids: np.ndarray) -> tuple[Catalog, np.ndarray]:
    """`Catalog.of` for integers, without sorting one item per box."""
    if not len(ids):
        return Catalog(ids=()), np.empty(0, np.int32)
    low, high = int(ids.min()), int(ids.max())
    if low < 0 or high > 4 * len(ids) + 1000:
        starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]]))
        catalog, positions = Catalog.of(ids[starts])
        return catalog, np.repeat(positions, np.diff(starts, append=len(ids)))
    used = np.bincount(ids) > 0
    return Catalog(ids=tuple(np.flatnonzero(used).tolist())), (np.cumsum(used, dtype=np.int32) - 1).take(ids)


def _one_spelling(classes: Catalog, labels: np.ndarray, source: str) -> tuple[Catalog, np.ndarray]:
    """Where each box spells out its class, `Person` among many a `person` is a slip. The commonest spelling wins."""
    names = classes.names or ()
    plain = [plain_class(name) for name in names]
    if len(set(plain)) == len(names):
        return classes, labels
    chosen = {plain[at]: names[at] for at in np.argsort(np.bincount(labels, minlength=len(names)), kind="stable")}
    slips = [f"{name!r} as {chosen[key]!r}" for name, key in zip(names, plain, strict=True) if name != chosen[key]]
    warn(f"{source} spells a class in several ways. Reading {some(slips)}.")
    kept = tuple(name for name, key in zip(names, plain, strict=True) if name == chosen[key])
    return Catalog(names=kept), positions_in([chosen[key] for key in plain], kept)[labels]


def image_name(file_stem: str, stated: str) -> str:
    """Name an image after its label file, since the name inside goes stale on renaming. That gives only the suffix."""
    return (
        file_stem + stated[len(without_suffix(stated)) :] if stem(stated) == file_stem.rpartition("/")[2] else file_stem
    )


def labelled_frames(frames: np.ndarray, with_objects: np.ndarray, source: str) -> np.ndarray:
    """Return those of a video's sorted frames that were labelled, for formats that cannot say.

    Objects outlast a frame. Where no frame with objects follows another, the frames between were passed over.
    """
    has_objects = np.isin(frames, with_objects)
    if has_objects.sum() < _FEWEST_SCATTERED_FRAMES or np.any(has_objects[1:] & has_objects[:-1]):
        return frames
    warn(f"{source} has objects on {has_objects.sum():,} scattered frames. The others are taken as unlabelled.")
    return frames[has_objects]


def ignored_in_every_class(
    marker: str | int, classes: Catalog, labels: np.ndarray, scored: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    """Replace each box of the class `marker` with an ignored one of each other class; in detections, with none.

    Return the old row of each new one, and the new classes, labels and flags.
    """
    if marker not in classes.keys:
        return np.arange(len(labels)), {"classes": classes, "labels": labels, "ignored": np.zeros(len(labels), bool)}
    gone = classes.keys.index(marker)
    others = classes.take([at for at in range(len(classes)) if at != gone])
    objects, regions = np.flatnonzero(labels != gone), np.flatnonzero((labels == gone) & (not scored))
    rows = np.concatenate([objects, np.repeat(regions, len(others))])
    labels = np.concatenate([labels[objects] - (labels[objects] > gone), np.tile(np.arange(len(others)), len(regions))])
    return rows, {"classes": others, "labels": labels, "ignored": np.arange(len(rows)) >= len(objects)}


def _refuse_blurred_boxes(corners: np.ndarray, source: str) -> None:
    """Boxes are kept as float32, whose seven digits do not hold small boxes on a map."""
    sample = corners[:: 1 + len(corners) // 1000]
    sides = sample[:, 2:] - sample[:, :2]
    blurred = np.any((sides > 0) & (sides < 100 * np.spacing(np.abs(sample[:, 2:]).astype(np.float32))), axis=1)
    if blurred.sum() > 0.2 * len(sample):
        raise BoxwiseError(
            f"{source} has boxes like {sample[blurred.argmax()].tolist()}, too small for their distance from 0 to "
            "survive as 32-bit numbers. If these are degrees or map coordinates, turn them into pixels of their images."
        )


def assemble(image_index: np.ndarray, hints: Hints, scores: np.ndarray | None, **fields: Any) -> BoxSet:
    """Build detections where there are scores, and truth where there are none."""
    _refuse_blurred_boxes(fields["boxes"], fields["source"])
    fields.setdefault("normalised", are_shares(fields["boxes"]))
    if fields["classes"].ids is None:
        fields["classes"], fields["labels"] = _one_spelling(fields["classes"], fields["labels"], fields["source"])
    if not len(image_index):
        scores = np.empty(0) if hints.scored or (hints.scored is None and scores is not None) else None
    # Some labelling tools give every object a score of 1.
    if scores is None or (hints.scored is False and np.all(scores == 1)):
        return Truth.from_rows(image_index, **fields)
    for name in ("ignored", "areas"):
        fields.pop(name, None)
    return Detections.from_rows(image_index, scores=scores, **fields)
