"""A Parquet file, or a folder of parts, as one table that is read a run of rows at a time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import offsets_of
from boxwise.formats.columns import find_box, find_roles
from boxwise.formats.frames import from_frame, with_track_column
from boxwise.formats.parquet import ParquetPart, parts_of
from boxwise.formats.reading import failures_worded

BATCH_ROWS = 500_000
# The column that numbers the rows of the whole table.
ORDINAL = "__ordinal__"


@dataclass(frozen=True)
class Table:
    """Part `i` has the rows `offsets[i]:offsets[i + 1]`. `header` has no rows, and the columns of all parts.

    A `classless` table is read with a class column of zeros.
    """

    source: str
    parts: list[ParquetPart]
    offsets: np.ndarray
    header: pl.DataFrame
    roles: dict[str, str]
    box_columns: list[str]
    batch_rows: int
    classless: bool

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def keys(self, role: str) -> list[str]:
        """Return the columns that together identify an image, or a class."""
        in_time = ("video", "frame") if role == "image" else ()
        return [self.roles[name] for name in (role, f"{role}_id", *in_time) if name in self.roles]

    @property
    def has_box(self) -> pl.Expr:
        """False for a row that only lists an image."""
        said = [*self.box_columns, self.roles["class"], self.roles["score"]]
        return pl.any_horizontal(pl.col(name).is_not_null() for name in said)

    def image_runs(self, rows: pl.DataFrame) -> np.ndarray:
        """Return the offsets of the runs of rows that share an image. Hashing a name once a run is far quicker."""
        changes = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in self.keys("image"))
        starts = rows.select(changes | (pl.int_range(pl.len()) == 0)).to_series().arg_true()
        return np.append(starts.to_numpy().astype(np.int64), len(rows))

    def chunks(self, first: int = 0, stop: int | None = None) -> list[tuple[int, int]]:
        """Cut a run of rows into runs that fit in memory."""
        stop = len(self) if stop is None else stop
        return [(start, min(start + self.batch_rows, stop)) for start in range(first, stop, self.batch_rows)]

    def read(self, first: int, stop: int) -> pl.DataFrame:
        frames = [self.header]
        for at in range(np.searchsorted(self.offsets, first, "right") - 1, np.searchsorted(self.offsets, stop)):
            start, end = np.clip([first, stop], self.offsets[at], self.offsets[at + 1]) - self.offsets[at]
            with failures_worded(self.parts[at].file):
                frames.append(self.parts[at].read(int(start), int(end)))
        frame = with_track_column(pl.concat(frames, how="diagonal_relaxed"))
        if len(frame) != stop - first:
            raise BoxwiseError(f"{self.source} changed while it was being read. Run again once it is complete.")
        if self.classless:
            frame = frame.with_columns(pl.when(pl.col(self.box_columns[0]).is_not_null()).then(0).alias("class"))
        # Categories are numbered afresh in each process.
        keys = [*self.keys("image"), *self.keys("class")]
        texts = [name for name in keys if frame.schema[name] in (pl.Categorical, pl.Enum)]
        return frame.with_columns(pl.col(texts).cast(pl.String), pl.int_range(first, stop).alias(ORDINAL))


def open_table(source: Path, most_rows: int) -> Table | None:
    """Open a table of detections, unless it has no more than `most_rows` rows."""
    # Links are kept: a worker may know the path that the user gave, and not the place that it leads to here.
    parts, headers, lengths = parts_of(source.absolute()), [], []
    for part in parts:
        with failures_worded(part.file):
            headers.append(part.read(0, 0))
            lengths.append(len(part))
    if sum(lengths) <= most_rows:
        return None
    with failures_worded(source):
        header = pl.concat(headers, how="diagonal_relaxed")
    from_frame(header, source=str(source))
    roles, box = find_roles(header.columns), find_box(header.columns)
    if "score" not in roles or box is None:
        raise BoxwiseError(f"{source} has no column of scores. Name it score, and give the truth second.")
    offsets, classless = offsets_of(np.array(lengths)), "class" not in roles
    return Table(str(source), parts, offsets, header, {"class": "class"} | roles, box[1], BATCH_ROWS, classless)
