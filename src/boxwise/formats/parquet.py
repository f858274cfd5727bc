"""Parquet tables, in one file or a folder of parts."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from boxwise._support.errors import BoxwiseError
from boxwise.data.classes import positions_in
from boxwise.data.detections import BoxSet, Catalog, Detections, offsets_of
from boxwise.data.origin import Origin
from boxwise.formats.columns import find_roles
from boxwise.formats.frames import from_frame, to_frame
from boxwise.formats.images import files_under
from boxwise.formats.reading import LARGEST_ID, Hints
from boxwise.pairing.moving import moved

SUFFIXES = (".parquet", ".pq")
_KEY = "boxwise"
_TEXT = pa.string(), pa.large_string()
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Lists(msgspec.Struct):
    """What rows cannot hold: every class and image in order, and the detector. Kept in the footer."""

    classes: Catalog
    images: Catalog | None = None
    sizes: list[tuple[float, float]] = []
    origin: Origin | None = None


@dataclass(frozen=True)
class ParquetPart:
    """A file of a table. `partition` holds the columns that its folders' names give, such as class=dog."""

    file: Path
    partition: pl.DataFrame

    def __len__(self) -> int:
        return pq.read_metadata(self.file).num_rows

    def read(self, first: int = 0, stop: int | None = None) -> pl.DataFrame:
        """Return a run of rows. PyArrow decodes them, since Polars can abort the process on a damaged page."""
        metadata = pq.read_metadata(self.file)
        # Names repeat, so reading them as dictionaries saves a third of the time.
        texts = [column.name for column in metadata.schema.to_arrow_schema() if column.type in _TEXT]
        names = [name for name in find_roles(texts).values() if metadata.schema.names.count(name) == 1]
        with pq.ParquetFile(
            self.file, metadata=metadata, read_dictionary=names, page_checksum_verification=True
        ) as stored:
            lengths = [stored.metadata.row_group(at).num_rows for at in range(stored.num_row_groups)]
            offsets = offsets_of(np.array(lengths, np.int64))
            stop = int(offsets[-1]) if stop is None else stop
            groups = np.flatnonzero(np.minimum(offsets[1:], stop) > np.maximum(offsets[:-1], first)).tolist()
            table = stored.read_row_groups(groups)
        table = table.slice(first - offsets[groups[0]], stop - first) if groups else table
        table.validate(full=True)
        rows = pl.DataFrame(table.drop_columns(names))
        for name in sorted(names, key=table.column_names.index):
            rows.insert_column(table.column_names.index(name), _texts(table[name]).alias(name))
        added = (given for given in self.partition if given.name not in rows.columns)
        return rows.with_columns(pl.lit(given[0], given.dtype).alias(given.name) for given in added)


def _texts(column: pa.ChunkedArray) -> pl.Series:
    """Polars would make categories of a dictionary, which are slow to turn into text."""
    # Not `combine_chunks`, which imports pandas where there is no chunk.
    parts = (pl.Series(part.dictionary).gather(pl.Series(part.indices)) for part in column.chunks)
    return pl.concat([pl.Series(dtype=pl.String), *parts], rechunk=True)


def parts_of(path: Path) -> list[ParquetPart]:
    """Return the file itself, or a folder's parts in order."""
    if not path.is_dir():
        return [ParquetPart(path, pl.DataFrame())]
    if (path / "_delta_log").is_dir():
        raise BoxwiseError(f"{path} is a Delta table, whose old files hold deleted rows. Write it as plain Parquet.")
    # As in Spark and Hive, a name that starts with _ marks unfinished work or notes.
    names = [name for name in files_under(path, SUFFIXES) if not re.search(r"(^|/)_[^/=]*(/|$)", name)]
    if not names:
        raise BoxwiseError(f"{path} has no finished Parquet parts. Wait for the job that writes it, or run it again.")
    # A link to another part is no further part.
    names = sorted(
        {
            os.path.realpath(path / name): name
            for name in sorted(names, key=lambda name: not (path / name).is_symlink())
        }.values()
    )
    settings = [
        {unquote(key): unquote(value) for key, value in re.findall("([^/=]+)=([^/]*)/", name)} for name in names
    ]
    partitions = pl.DataFrame(_partition_column(key, settings) for key in dict.fromkeys(chain.from_iterable(settings)))
    return [ParquetPart(path / name, partitions[at : at + 1]) for at, name in enumerate(names)]


def _partition_column(key: str, settings: list[dict[str, str]]) -> pl.Series:
    texts = pl.Series(key, [None if given.get(key) == _NO_VALUE else given.get(key) for given in settings], pl.String)
    numbered = texts.str.contains("^(0|-?[1-9][0-9]{0,17})$").all() and not key.lower().endswith("name")
    return texts.cast(pl.Int64) if numbered else texts


def footer(boxes: BoxSet, with_images: bool = True) -> dict[str, str]:
    """Return the metadata that keeps the lists of classes and images."""
    classes, images = (Catalog(catalog.ids, catalog.names) for catalog in (boxes.classes, boxes.images))
    lists = Lists(classes, images, boxes.sizes.tolist()) if with_images else Lists(classes)
    lists.origin = getattr(boxes, "origin", None)
    return {_KEY: msgspec.json.encode(lists).decode()}


def read_lists(path: Path) -> Lists | None:
    if (text := (pq.read_metadata(path).metadata or {}).get(_KEY.encode())) is None:
        return None
    lists = msgspec.json.decode(text, type=Lists)
    ids = (*(lists.classes.ids or ()), *((lists.images and lists.images.ids) or ()))
    return lists if max(map(abs, ids), default=0) < LARGEST_ID else None


def read(path: Path, hints: Hints) -> BoxSet:
    parts = parts_of(path)
    frame = pl.concat([part.read() for part in parts], how="diagonal_relaxed")
    return with_lists(
        from_frame(frame, hints, str(path)), [lists for part in parts if (lists := read_lists(part.file))]
    )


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
        boxes = moved(boxes, where, images=replace(images, frames=boxes.images.frames), sizes=sizes[first])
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
