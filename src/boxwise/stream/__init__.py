"""Applying, scoring and sampling Parquet tables that are larger than memory, here or on a Dask cluster.

Each function takes any input. It streams large Parquet, and gives the result that reading it whole would give.
`reading` holds keywords of `read_detections`. The streaming modules, and Polars, are imported only when needed.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath, refuse_overwrite
from boxwise.data.conventions import in_pixels
from boxwise.data.detections import Detections, Truth
from boxwise.formats import check_output, read_detections, read_pair, write_detections
from boxwise.formats.images import files_under
from boxwise.formats.reading import failures_worded
from boxwise.formats.recognise import recognise
from boxwise.layout.model import LayoutModel
from boxwise.metrics.evaluation import Scoring
from boxwise.metrics.result import Evaluation
from boxwise.pairing import pair
from boxwise.runtime.applying import stand_in, takes_as_video
from boxwise.stream.as_fitted import as_fitted, numbered

if TYPE_CHECKING:
    from boxwise.stream.table import Table

# Smaller tables are quicker to read whole.
MOST_ROWS_READ_WHOLE = 2_000_000


class Applied(NamedTuple):
    images: int
    boxes_in: int
    boxes_out: int
    tracked: bool = False


def apply_file(
    model: Any,
    source: AnyPath | Mapping[str, AnyPath],
    output: AnyPath,
    *,
    reading: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Applied:
    """Write `model.apply(detections, **options)` to `output`. Output other than Parquet or CSV must fit in memory."""
    refuse_overwrite(output, source)
    kind = check_output(output)
    if kind == "parquet" and not isinstance(source, Mapping) and _is_among_parts(Path(output), Path(source)):
        raise BoxwiseError(
            f"{output} is inside {source}, where it would replace or join the parts. Write it elsewhere."
        )
    reading = as_fitted(model, source, reading or {})
    if table := _large_table(source, MOST_ROWS_READ_WHOLE, scheduler):
        from boxwise.stream.applying import apply_table

        return Applied(*apply_table(model, table, Path(output), kind, reading, scheduler, options))
    found = in_pixels(read_detections(source, **reading))
    tracked = False
    if isinstance(model, LayoutModel):
        model = stand_in(model.fitted, found, options.get("if_unlike", "stop")) or model
    if isinstance(model, LayoutModel):
        tracked = takes_as_video(model.fitted, found, options.get("video"), options.get("lookahead", 0))
        options |= {"if_unlike": "model", "video": tracked}
    kept = numbered(model, reading).apply(found, **options)
    write_detections(kept, output)
    return Applied(len(found.images), len(found), len(kept), tracked)


def _is_among_parts(output: Path, folder: Path) -> bool:
    """The folder may reach its parts, and the output its place, through links."""
    parts = [folder / name for name in files_under(folder, [".parquet", ".pq"])]
    homes = {home.resolve() for home in {folder, *(part.parent for part in parts)}}
    places = {*output.resolve().parents, output.absolute().parent.resolve()}
    return not homes.isdisjoint(places) or output.resolve() in map(Path.resolve, parts)


def evaluate_file(
    detections: AnyPath,
    truth: AnyPath,
    *,
    reading: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Evaluation:
    """Return `evaluate(detections, truth, **options)`. The truth must fit in memory."""
    scoring = Scoring.of(**options)
    if table := _large_table(detections, MOST_ROWS_READ_WHOLE, scheduler):
        from boxwise.stream.scoring import evaluate_table

        return scoring.in_passes(lambda part: evaluate_table(table, truth, part, reading or {}, scheduler))
    return scoring.evaluate(*pair(*read_pair(detections, truth, **reading or {})))


def read_for_fit(
    detections: Any, truth: AnyPath, *, reading: Mapping[str, Any] | None = None, seed: int = 0
) -> tuple[Detections, Truth]:
    """Read and pair both. Of Parquet with more boxes than `fit` uses, read a random sample of it."""
    from boxwise.training.fit_input import MAX_FIT_BOXES

    reading = {**(reading or {}), "linking": True}
    if table := _large_table(detections, MAX_FIT_BOXES):
        from boxwise.stream.sampling import sample_table

        return sample_table(table, truth, MAX_FIT_BOXES, seed, reading)
    return read_pair(detections, truth, **reading)


def _large_table(source: object, most_rows: int, scheduler: str | None = None) -> "Table | None":
    """Open `source` if it is to be streamed: if it is Parquet of more than `most_rows`, or is for a cluster."""
    if not isinstance(source, str | os.PathLike):
        if scheduler:
            raise BoxwiseError("A cluster reads one Parquet table. Put the sources in one, with a column source.")
        return None
    with failures_worded(source):
        kind, path = recognise(Path(source), True)
    if kind == "parquet":
        from boxwise.stream.table import open_table

        return open_table(path, 0 if scheduler else most_rows)
    if scheduler:
        raise BoxwiseError(f"A cluster reads Parquet only. First run: boxwise convert {source} -o NAME.parquet")
    return None
