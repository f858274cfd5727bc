"""From a file of detections, through a model, to a file."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from boxwise._support.files import staged
from boxwise.data.detections import Detections, offsets_of
from boxwise.data.timeline import Timeline
from boxwise.formats import parquet, write_detections
from boxwise.formats.delimited import spreadsheet_safe
from boxwise.formats.extras import Derived
from boxwise.formats.frames import to_frame
from boxwise.layout.model import LayoutModel
from boxwise.runtime.applying import stand_in, takes_as_video
from boxwise.stream.as_fitted import numbered
from boxwise.stream.batches import Batches, Portion, scratch_folder
from boxwise.stream.outline import Decoding, outline_of
from boxwise.stream.running import runner_on
from boxwise.stream.table import Table
from boxwise.stream.tracking import tracked_batches


def apply_table(
    model: Any,
    table: Table,
    output: Path,
    kind: str,
    reading: Mapping[str, Any],
    scheduler: str | None,
    options: dict[str, Any],
) -> tuple[int, int, int, bool]:
    """Write the output in the format `kind`. Return the fields of `Applied`."""
    with runner_on(scheduler) as runner, _scratch_beside(output) as scratch:
        is_layout, video = isinstance(model, LayoutModel), options.get("video")
        outline = outline_of(table, runner, reading, probe=is_layout and video is None)
        lookahead = options.get("lookahead", 0)
        video = is_layout and takes_as_video(model.fitted, outline.listing, video, lookahead, outline.is_video)
        order = Timeline.of(outline.listing.images).order if video else None
        batches = Batches(outline if order is None else outline.reordered(order), runner, scratch)
        if is_layout:
            # Settled once and here, so that all batches fare alike, and warnings do not end in a worker's log.
            for first in islice(batches, 1):
                model = stand_in(model.fitted, first.load(outline.decoding), options.get("if_unlike", "stop")) or model
            options = options | {"if_unlike": "model", "video": video}
        named = numbered(model, reading)
        example, tracked = named.apply(outline.listing, **options), bool(video) and isinstance(model, LayoutModel)
        if tracked:
            results = tracked_batches(model.fitted, outline, batches, runner, **options)
            results = results if named is model else map(named.reading.numbered, results)
        else:
            results = runner.map("Applying", _apply, (outline.decoding, named, options), batches, len(batches))
        if kind in ("parquet", "delimited"):
            with staged(output) as draft:
                written = (
                    _write_csv(results, example, draft)
                    if kind == "delimited"
                    else _write_parquet(results, example, draft)
                )
        else:
            kept = _joined(list(results), example)
            if order is not None:
                kept = replace(kept.take_images(np.argsort(order)), images=example.images, sizes=example.sizes)
            write_detections(kept, output)
            written = len(kept)
    return len(example.images), int(outline.counts.sum()), written, tracked


def _scratch_beside(output: Path) -> AbstractContextManager[Path]:
    # The system's temporary folder is often small, or in memory. A data.yaml stands for its whole folder.
    return scratch_folder(
        next(folder for folder in output.absolute().parents[output.suffix in (".yaml", ".yml") :] if folder.is_dir())
    )


def _apply(shared: tuple[Decoding, Any, dict[str, Any]], batch: Portion) -> Detections:
    decoding, model, options = shared
    return model.apply(batch.load(decoding), **options)


def _write_csv(results: Iterable[Detections], example: Detections, path: Path) -> int:
    written = 0
    with path.open("wb") as file:
        for frame in _frames(results, example):
            separator = "\t" if path.suffix.lower() == ".tsv" else ","
            file.write(spreadsheet_safe(frame).write_csv(separator=separator, include_header=not file.tell()).encode())
            written += len(frame)
    return written


def _write_parquet(results: Iterable[Detections], example: Detections, path: Path) -> int:
    # Polars cannot append to a Parquet file.
    header, written = to_frame(example), 0
    # Coordinates and scores seldom repeat.
    repeating = [column.name for column in header if not column.dtype.is_float()]
    with pq.ParquetWriter(path, header.to_arrow().schema, compression="zstd", use_dictionary=repeating) as file:
        file.add_key_value_metadata(parquet.footer(example))
        for frame in _frames(results, example):
            file.write_table(frame.to_arrow())
            written += len(frame)
    return written


def _frames(results: Iterable[Detections], example: Detections) -> Iterator[pl.DataFrame]:
    """Give all batches the same columns. One may lack the image sizes, or head its image names differently."""
    schema = to_frame(example).schema
    for kept in results:
        frame = to_frame(kept)
        frame = frame.rename({frame.columns[0]: schema.names()[0]})
        filled = (frame.get_column(name, default=pl.zeros(len(frame), eager=True)) for name in schema)
        yield pl.DataFrame(dict(zip(schema, filled, strict=True))).cast(schema)


def _joined(parts: list[Detections], example: Detections) -> Detections:
    def extra(name: str) -> Any:
        columns = [part.extras[name] for part in parts]
        if isinstance(columns[0], Derived):
            return replace(columns[0], length=sum(map(len, columns)))
        return pl.concat(map(pl.Series, columns))

    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("boxes", "scores", "labels", "counts")
    }
    return replace(
        example,
        offsets=offsets_of(columns.pop("counts")),
        extras={name: extra(name) for name in example.extras},
        **columns,
    )
