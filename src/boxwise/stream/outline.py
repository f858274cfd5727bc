"""A first pass over a table, which keeps just enough of it to settle what holds for the whole.

The outline is the table's first rows, the best row of each image, and a row of each class. It goes through
the ordinary readers, so names, ids, units and options mean what they would in the whole table.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, MAX_CLASSES, BoxSet, Catalog, Detections, Truth
from boxwise.data.timeline import Timeline
from boxwise.formats import Options, read_detections, read_pair
from boxwise.formats.extras import Derived
from boxwise.formats.frames import from_frame
from boxwise.formats.parquet import read_lists, with_lists
from boxwise.formats.reading import Hints, failures_worded
from boxwise.runtime.video.footage import is_video, probes_in
from boxwise.stream.running import Crew
from boxwise.stream.table import ORDINAL, Table

# Columns: an image's position in the outline, a class's, and the rows among which an image's boxes lie.
PLACE, LABEL = "__place__", "__code__"
FIRST, STOP, BOXES = "__first__", "__stop__", "__count__"
_MERIT = "__merit__"
# Whole images, as evidence for the checks that compare boxes with the truth or with other columns.
_HEAD_ROWS = 50_000
# Parquet is decoded in groups of about this many rows.
_ROWS_WORTH_SKIPPING = 250_000


@dataclass(frozen=True)
class Decoding:
    """What turns any rows of a table into detections. `classes` maps the class columns to LABEL."""

    table: Table
    classes: pl.DataFrame
    hints: Hints
    normalised: bool
    extras: dict[str, Derived | None]


@dataclass(frozen=True)
class Outline:
    """`listing` has all images and classes, no boxes. `images` maps image columns to PLACE, FIRST, STOP and BOXES.

    Attributes:
        is_video: the images are frames. It is known only if the table was probed.
        context: the outline of the paired detections' context.
    """

    listing: Detections
    images: pl.DataFrame
    decoding: Decoding
    is_video: bool = False
    context: "Outline | None" = None

    @property
    def counts(self) -> np.ndarray:
        """The number of boxes that the table has in each image."""
        return np.bincount(self.images[PLACE], self.images[BOXES], len(self.listing.images)).astype(np.int64)

    def reordered(self, order: np.ndarray) -> "Outline":
        """Put the images at these positions, which are all, in this order."""
        places = pl.Series(PLACE, np.argsort(order)[self.images[PLACE].to_numpy()], pl.Int32)
        return replace(
            self, listing=self.listing.take_images(order), images=self.images.with_columns(places).sort(PLACE)
        )


def outline_of(table: Table, runner: Crew, reading: Mapping[str, Any], probe: bool = False) -> Outline:
    """Return the outline as `read_detections` would leave it."""
    survey = _Survey(table, runner, Options(**reading), probe)
    return survey.outline(read_detections(survey.raw, **reading))


def paired_outline(
    table: Table, runner: Crew, truth: AnyPath, reading: Mapping[str, Any], probe: bool = False
) -> tuple[Outline, Truth]:
    """Return the outline and the truth as `read_pair` would leave them."""
    survey = _Survey(table, runner, Options(**reading), probe)
    found, labelled = read_pair(survey.raw, truth, **reading)
    context = survey.outline(found.context[0]) if found.context else None
    return replace(survey.outline(replace(found, context=())), context=context), labelled


class _Survey:
    """With `probe`, it also takes in all the rows of the images that tell video from photographs."""

    def __init__(self, table: Table, runner: Crew, options: Options, probe: bool) -> None:
        self.table, self.options, self.is_video = table, options, False
        with failures_worded(table.source):
            self.rows, self.extents = _rows_and_extents(table, runner)
            self._lists = [lists for part in table.parts if (lists := read_lists(part.file))]
            self.raw = self._read()
            if probe:
                self._probe(runner)

    def _read(self) -> Detections:
        table, rows = self.table, self.rows
        raw = from_frame(rows, self.options.hints, table.source, lambda at: f"row {rows[ORDINAL][at] + 1}")
        raw = replace(raw, classes=Catalog((0,), stand_in=True)) if table.classless else raw
        # Warnings count the boxes that they see.
        return cast(Detections, replace(with_lists(raw, self._lists), source=f"{table.source} (sampled)"))

    def _probe(self, runner: Crew) -> None:
        found = self.options.prepare(self.raw)
        if found.images.frames or not len(probes := probes_in(Timeline.of(found.images), found.counts > 0)):
            self.is_video = is_video(found)
            return
        images = self._images(found).filter(pl.col(PLACE).is_in(probes.ravel().tolist())).sort(FIRST)
        firsts, stops = images[FIRST].to_numpy(), images[STOP].cum_max().to_numpy()
        apart = firsts[1:] > stops[:-1] + _ROWS_WORTH_SKIPPING
        runs = zip(firsts[np.append(True, apart)].tolist(), stops[np.append(apart, True)].tolist(), strict=True)
        chunks = [chunk for run in runs for chunk in self.table.chunks(*run)]
        shared = self.table, images.select(self.table.keys("image"))
        probed = runner.map("Looking for video", _rows_of, shared, chunks, len(chunks))
        self.rows = pl.concat([self.rows, *probed]).unique(ORDINAL).sort(ORDINAL)
        self.raw = self._read()
        self.is_video = is_video(self.options.prepare(self.raw))

    def _images(self, found: Detections) -> pl.DataFrame:
        images = self._lookup(found, "image", PLACE, found.image_index)
        return images.join(self.extents, self.table.keys("image"), nulls_equal=True).sort(PLACE)

    def outline(self, found: Detections) -> Outline:
        """See where the readers put each row of `raw`, to which they did what gave `found`."""
        # A class's only row may have gone with its image. Options that drop no rows number the classes alike.
        names = None if self.raw.classes.ids is None else self.options.class_names
        renamed = replace(self.options, images=None, class_names=names).prepare(self.raw)
        classes = self._lookup(renamed, "class", LABEL, renamed.labels)
        extras = {name: column for name, column in found.extras.items() if name != ORDINAL}
        derived = {name: column if isinstance(column, Derived) else None for name, column in extras.items()}
        decoding = Decoding(self.table, classes, self.options.hints, self.raw.normalised, derived)
        listing = replace(found, extras=extras, source=self.table.source, normalised=False).take(np.empty(0, np.int64))
        return Outline(listing, self._images(found), decoding, self.is_video)

    def _lookup(self, boxes: BoxSet, role: str, name: str, values: np.ndarray) -> pl.DataFrame:
        rows = np.searchsorted(self.rows[ORDINAL].to_numpy(), np.asarray(boxes.extras[ORDINAL]))
        return self.rows.select(self.table.keys(role))[rows].with_columns(pl.Series(name, values, pl.Int32)).unique()


def _rows_and_extents(table: Table, runner: Crew) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the outline's rows, and where each image's boxes lie."""
    chunks = table.chunks()
    examples = Pile(lambda rows: _examples(table, rows))
    extents = Pile(lambda rows: _merged_extents(table, rows))
    for rows, spans in runner.map("Listing images", _survey_chunk, table, chunks, len(chunks)):
        examples.add(rows)
        extents.add(spans)
    spans = extents.total()
    if (spans[BOXES] > MAX_BOXES_PER_IMAGE).any():
        image, *_, boxes = spans.sort(BOXES).row(-1)
        raise BoxwiseError(
            f"{table.source}: image {image} has {boxes:,} boxes; the limit is {MAX_BOXES_PER_IMAGE:,}. "
            "Check which column holds the image."
        )
    head = table.read(0, min(_HEAD_ROWS, table.batch_rows, len(table)))
    return pl.concat([head, examples.total().filter(pl.col(ORDINAL) >= len(head)).sort(ORDINAL)]), spans


def _survey_chunk(table: Table, chunk: tuple[int, int]) -> tuple[pl.DataFrame, pl.DataFrame]:
    rows = table.read(*chunk)
    runs, boxes = table.image_runs(rows), rows.select(table.has_box).to_series().to_numpy()
    ends = {FIRST: chunk[0] + runs[:-1], STOP: chunk[0] + runs[1:], BOXES: np.add.reduceat(boxes, runs[:-1], dtype=int)}
    extents = rows.select(table.keys("image"))[runs[:-1]].hstack(pl.DataFrame(ends))
    merits = rows.select(_merit(table)).to_series().to_numpy()
    wanted = merits == np.repeat(np.maximum.reduceat(merits, runs[:-1]), np.diff(runs))
    classes = rows.group_by(table.keys("class")).agg(pl.min(ORDINAL))
    wanted[classes[ORDINAL].to_numpy() - chunk[0]] = True
    return _detached(_examples(table, rows.filter(wanted))), _detached(_merged_extents(table, extents))


def _rows_of(shared: tuple[Table, pl.DataFrame], chunk: tuple[int, int]) -> pl.DataFrame:
    table, images = shared
    return _detached(table.read(*chunk).join(images, images.columns, "semi", nulls_equal=True))


def _detached(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the text of a few rows. They point into their chunk's text, and would keep all of it in memory."""
    return rows.with_columns(
        pl.Series(column.name, column.to_list(), pl.String) for column in rows if column.dtype == pl.String
    )


def _merit(table: Table) -> pl.Expr:
    # A row with a bad score wins, so that it is refused before any long work; one without a box loses.
    score = pl.col(table.roles["score"]).cast(pl.Float64, strict=False).fill_nan(np.inf).fill_null(np.inf)
    return pl.when(table.has_box).then(score).otherwise(-np.inf)


def _examples(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the best of these rows for each image and for each class."""
    merits = rows.with_columns(_merit(table).alias(_MERIT), pl.int_range(pl.len()).alias(ORDINAL))
    best = pl.col(ORDINAL).get(pl.col(_MERIT).arg_max())
    images, classes = (merits.group_by(table.keys(role)).agg(best)[ORDINAL] for role in ("image", "class"))
    if len(classes) > MAX_CLASSES + 1:
        raise BoxwiseError(
            f"{table.source} has over {MAX_CLASSES:,} classes, the limit. Check which column holds the class."
        )
    return rows[pl.concat([images, classes]).unique().sort()]


def _merged_extents(table: Table, extents: pl.DataFrame) -> pl.DataFrame:
    return extents.group_by(table.keys("image")).agg(pl.min(FIRST), pl.max(STOP), pl.sum(BOXES))


class Pile:
    """Frames that `merge` can shrink. They are merged whenever they have doubled, which keeps the cost linear."""

    def __init__(self, merge: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self._merge = merge
        self._frames: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame)
        if sum(map(len, self._frames)) > 2 * len(self._frames[0]):
            self.total()

    def total(self) -> pl.DataFrame:
        self._frames = [self._merge(pl.concat(self._frames))]
        return self._frames[0]
