"""JSON Lines: a table with one object on each line."""

from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import BoxSet
from boxwise.formats.delimited import all_rows
from boxwise.formats.frames import from_frame, from_records
from boxwise.formats.reading import Hints, as_text, read_bytes

_NO_ROWS = pl.DataFrame(schema=dict.fromkeys(["image", "class", "score", "x1", "y1", "x2", "y2"], pl.Int64))


def read(path: Path, hints: Hints) -> BoxSet:
    lines = as_text(read_bytes(path), path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    records = []
    for number in numbers:
        try:
            records.append(decode(lines[number - 1]))
        except (msgspec.DecodeError, RecursionError) as error:
            raise BoxwiseError(f"{path}, line {number}: {error}. Put one JSON object on each line.") from error
    return from_frame(
        from_records(records) if records else _NO_ROWS, hints, str(path), lambda row: f"line {numbers[row]}"
    )


def write(boxes: BoxSet, path: Path) -> None:
    with path.open("wb") as file:
        all_rows(boxes).write_ndjson(file)
