"""Cutting a table into batches of whole images, wherever their rows lie."""

import io
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise.data.conventions import in_pixels
from boxwise.data.detections import Detections, offsets_of
from boxwise.formats.frames import corners_and_scores
from boxwise.stream.outline import FIRST, LABEL, PLACE, STOP, Decoding, Outline
from boxwise.stream.running import Crew
from boxwise.stream.table import ORDINAL, Table

# Reading the table more often than this costs more than dealing its rows out on disk once.
_MOST_READINGS = 3


@dataclass(frozen=True)
class InTable:
    """Rows that lie among `first:stop` of the table. `places` maps the columns of their images to PLACE."""

    places: pl.DataFrame
    first: int
    stop: int

    def read(self, table: Table) -> pl.DataFrame:
        frames = []
        for chunk in table.chunks(self.first, self.stop) or [(0, 0)]:
            rows = table.read(*chunk).filter(table.has_box)
            keys, runs = table.keys("image"), table.image_runs(rows)
            heads = rows.select(keys)[runs[:-1]].join(
                self.places, keys, "left", nulls_equal=True, maintain_order="left"
            )
            places = np.repeat(heads[PLACE].fill_null(-1).to_numpy(), np.diff(runs))
            frames.append(rows.with_columns(pl.Series(PLACE, places)).filter(pl.col(PLACE) >= 0))
        return pl.concat(frames)


@dataclass(frozen=True)
class InSpill:
    """Rows that were dealt out to scratch files: for each file, the first and the stop byte."""

    files: list[Path]
    spans: np.ndarray

    def read(self, table: Table) -> pl.DataFrame:
        frames = []
        for path, (first, stop) in zip(self.files, self.spans.tolist(), strict=True):
            if stop > first:
                with path.open("rb") as file:
                    file.seek(first)
                    frames.append(pl.read_ipc_stream(io.BytesIO(file.read(stop - first))))
        return pl.concat(frames, rechunk=True)


@dataclass(frozen=True)
class Portion:
    """Some of the outline's images. `places` are their rising positions, and `listing` has them without boxes."""

    places: np.ndarray
    listing: Detections
    rows: InTable | InSpill

    def load(self, decoding: Decoding) -> Detections:
        table = decoding.table
        rows = self.rows.read(table)
        if not len(rows):
            return self.listing
        rows = rows.join(decoding.classes, table.keys("class"), "left", nulls_equal=True, maintain_order="left")
        if not rows[PLACE].is_sorted():
            rows = rows[np.argsort(rows[PLACE].to_numpy(), kind="stable")]
        boxes, scores = corners_and_scores(
            rows, decoding.hints, table.source, lambda row: f"row {rows[ORDINAL][row] + 1}"
        )
        found = replace(
            self.listing,
            boxes=boxes,
            scores=scores,
            labels=rows[LABEL].to_numpy(),
            offsets=np.append(np.searchsorted(rows[PLACE].to_numpy(), self.places), len(rows)),
            extras={
                name: rows[name] if derived is None else replace(derived, length=len(rows))
                for name, derived in decoding.extras.items()
            },
            normalised=decoding.normalised,
        )
        return in_pixels(found)


class Batches:
    """All of an outline's images, in order. A table in another order is first dealt out to files in `scratch`."""

    def __init__(self, outline: Outline, runner: Crew, scratch: Path) -> None:
        table, offsets = outline.decoding.table, offsets_of(outline.counts)
        inner = np.searchsorted(offsets, np.arange(table.batch_rows, offsets[-1], table.batch_rows))
        self._cuts = np.unique([0, *inner, len(offsets) - 1])
        self._listing = outline.listing
        ends = np.searchsorted(outline.images[PLACE].to_numpy(), self._cuts).tolist()
        direct = [_in_table(outline.images[first:stop]) for first, stop in pairwise(ends)]
        self._rows: list[InTable | InSpill] = list(direct)
        if sum(rows.stop - rows.first for rows in direct) > _MOST_READINGS * len(table):
            chunks, shared = table.chunks(), (table, _in_table(outline.images).places, self._cuts, scratch)
            files, bounds = zip(*runner.map("Gathering images", _deal_out, shared, chunks, len(chunks)), strict=True)
            paths, spans = list(files), np.stack(bounds)
            for at, rows in enumerate(direct):
                if len(rows.places):
                    self._rows[at] = InSpill(paths, spans[:, at : at + 2])

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Portion]:
        for (first, stop), rows in zip(pairwise(self._cuts), self._rows, strict=True):
            places = np.arange(first, stop)
            yield Portion(places, self._listing.take_images(places), rows)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a folder that is removed afterwards, by default in the system's temporary folder.

    Workers may run as another user, so anyone who knows the folder's random name can write there. The folder around
    it cannot be listed, which keeps that name among those who were told it.
    """
    with tempfile.TemporaryDirectory(prefix=".boxwise-", dir=parent, ignore_cleanup_errors=True) as outer:
        folder = Path(outer, uuid.uuid4().hex)
        folder.mkdir()
        # Some shared file systems have no modes.
        with suppress(OSError):
            folder.chmod(0o777)
            folder.parent.chmod(0o711)
        yield folder


def load_images(outline: Outline, places: np.ndarray) -> Detections:
    """Return the images at these rising positions."""
    rows = _in_table(outline.images.filter(pl.col(PLACE).is_in(places.tolist())))
    return Portion(places, outline.listing.take_images(places), rows).load(outline.decoding)


def _in_table(images: pl.DataFrame) -> InTable:
    first, stop = images.select(pl.min(FIRST), pl.max(STOP)).fill_null(0).row(0)
    return InTable(images[:, : images.get_column_index(PLACE) + 1], first, stop)


def _deal_out(shared: tuple[Table, pl.DataFrame, np.ndarray, Path], chunk: tuple[int, int]) -> tuple[Path, np.ndarray]:
    """Write a chunk's rows to one file, batch after batch. Return the file and the offset of each batch."""
    table, places, cuts, scratch = shared
    rows = InTable(places, *chunk).read(table).sort(PLACE, maintain_order=True)
    # A task that a cluster runs twice must not write to the same file.
    path, offsets = scratch / uuid.uuid4().hex, [0]
    try:
        with path.open("wb") as file:
            with suppress(OSError):
                path.chmod(0o644)
            for first, stop in pairwise(np.searchsorted(rows[PLACE].to_numpy(), cuts).tolist()):
                if stop > first:
                    # Gathered, since a slice would carry the text of all rows with it.
                    file.write(rows[np.arange(first, stop)].write_ipc_stream(None, compression="lz4").getbuffer())
                offsets.append(file.tell())
    except OSError as error:
        raise BoxwiseError(
            f"Cannot write scratch files in {scratch.parent}: {error.strerror}. Free some space there. "
            "On a cluster, every worker must see that folder: it is the output's, or TMPDIR for eval."
        ) from error
    return path, np.array(offsets)
