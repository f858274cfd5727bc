"""Parquet tables, in one file or a folder of parts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from boxwise.data.detections import BoxSet, Catalog, Detections
from boxwise.data.origin import Origin
from boxwise.formats.frames import from_frame, to_frame
from boxwise.formats.images import files_under
from boxwise.formats.reading import LARGEST_ID, Hints
from boxwise.pairing.moving import moved
from boxwise.pairing.names import positions_in

SUFFIXES = (".parquet", ".pq")
_KEY = "boxwise"


class Lists(msgspec.Struct):
    """What rows cannot hold: every class and image in order, and the detector. Kept in the footer."""

    classes: Catalog
    images: Catalog | None = None
    sizes: list[tuple[float, float]] = []
    origin: Origin | None = None


def parts_of(path: Path) -> list[Path]:
    """Return the file itself, or a folder's parts in order."""
    return [path / name for name in files_under(path, SUFFIXES)] if path.is_dir() else [path]


def footer(boxes: BoxSet, with_images: bool = True) -> dict[str, str]:
    """Return the metadata that keeps the lists of classes and images."""
    classes, images = (Catalog(catalog.ids, catalog.names) for catalog in (boxes.classes, boxes.images))
    lists = Lists(classes, images, boxes.sizes.tolist()) if with_images else Lists(classes)
    lists.origin = getattr(boxes, "origin", None)
    return {_KEY: msgspec.json.encode(lists).decode()}


def read_lists(path: Path) -> Lists | None:
    with open(path, "rb") as file:
        text = pl.read_parquet_metadata(file).get(_KEY)
    if text is None:
        return None
    lists = msgspec.json.decode(text, type=Lists)
    ids = (*(lists.classes.ids or ()), *((lists.images and lists.images.ids) or ()))
    return lists if max(map(abs, ids), default=0) < LARGEST_ID else None


def read(path: Path, hints: Hints) -> BoxSet:
    parts = parts_of(path)
    frame = pl.concat([pl.read_parquet(part, glob=False) for part in parts], how="diagonal_relaxed")
    return with_lists(from_frame(frame, hints, str(path)), [lists for part in parts if (lists := read_lists(part))])


def with_lists(boxes: BoxSet, lists: Sequence[Lists]) -> BoxSet:
    """Restore the classes and images that the parts' footers list. Lists that the rows contradict are ignored."""
    if not lists:
        return boxes
    if isinstance(boxes, Detections) and (origin := lists[0].origin) and all(p.origin == origin for p in lists):
        boxes = replace(boxes, origin=origin)
    classes, _ = _joined([part.classes for part in lists])
    if (where := _places(boxes.classes, classes)) is not None:
        boxes = replace(boxes, classes=classes, labels=where.take(boxes.labels))
    images, first = _joined([part.images for part in lists if part.images is not None])
    sizes = np.array([size for part in lists for size in part.sizes]).reshape(-1, 2)
    if len(images) and len(sizes) > first.max() and (where := _places(boxes.images, images)) is not None:
        boxes = moved(boxes, where, images=images, sizes=sizes[first])
    return boxes


def _entries(catalog: Catalog) -> list[tuple[int | None, str | None]]:
    blanks = [None] * len(catalog)
    return list(zip(catalog.ids or blanks, catalog.names or blanks, strict=True))


def _joined(catalogs: Sequence[Catalog]) -> tuple[Catalog, np.ndarray]:
    """Return the distinct entries of some catalogs, and where each first stands in their concatenation."""
    first: dict[tuple[int | None, str | None], int] = {}
    for at, entry in enumerate(entry for catalog in catalogs for entry in _entries(catalog)):
        first.setdefault(entry, at)
    ids, names = zip(*first, strict=True) if first else ((), (None,))
    joined = Catalog(None if None in ids else ids, None if None in names else names)
    return joined, np.array(list(first.values()), np.int64)


def _places(seen: Catalog, listed: Catalog) -> np.ndarray | None:
    where = positions_in(_entries(seen), _entries(listed))
    return where if where.min(initial=0) >= 0 else None


def write(boxes: BoxSet, path: Path) -> None:
    with path.open("wb") as file:
        to_frame(boxes).write_parquet(file, metadata=footer(boxes))
