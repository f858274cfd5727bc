"""What all readers share."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise.data.detections import BoxSet, Catalog, Detections, Truth
from boxwise.pairing.conventions import are_shares
from boxwise.pairing.names import plain_class, positions_in, some

# Ids are kept as int64, with room to add an offset.
LARGEST_ID = 2**62


@dataclass(frozen=True)
class Hints:
    """What the caller knows that a file may not say. `scored` is None where either kind is welcome."""

    scored: bool | None = None
    split: str | None = None
    box_format: str | None = None


def read_bytes(path: Path | str, limit: int | None = None) -> bytes:
    """Read a file, or refuse one of more than `limit` bytes."""
    with open(path, "rb", buffering=0) as file:
        if limit is not None and file.seek(0, 2) > limit:
            raise BoxwiseError(f"{path} is over the limit of {limit >> 20} MB for its format. Check the path.")
        file.seek(0)
        return file.read()


def as_text(content: bytes, path: Path | str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BoxwiseError(f"{path}, line {line}: the text's encoding is not UTF-8. Save the file as UTF-8.") from error


def no_such_split(path: Path, split: str, known: Sequence[str]) -> BoxwiseError:
    choice = f"Choose from {some(known, 8)}" if known else "Leave --split out"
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
        # By module, so that Polars need not be imported. Its panics are not even Exceptions.
        if not type(error).__module__.startswith(("polars", "pyo3", "msgspec")):
            raise
        reason = (str(error).splitlines() or [""])[0][:200]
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


def assemble(image_index: np.ndarray, hints: Hints, scores: np.ndarray | None, **fields: Any) -> BoxSet:
    """Build detections where there are scores, and truth where there are none."""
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
