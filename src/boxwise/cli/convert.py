"""boxwise convert"""

from pathlib import Path
from typing import Annotated

import typer

from boxwise._support.text import printable
from boxwise.cli.options import Reading, reading_options


@reading_options
def command(
    source: Annotated[Path, typer.Argument(metavar="IN", help="Detections or truth, in any format.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="A .json, .csv, .tsv, .parquet, .jsonl or .txt (MOT) file, or a new folder."
        ),
    ],
    reading: Reading,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="FORMAT", help="coco, csv, parquet, jsonl, yolo, voc or mot. A folder is yolo by default."
        ),
    ] = None,
) -> None:
    """Write detections or truth in another format. A YOLO or VOC folder gets the splits and images too."""
    from boxwise.formats import convert

    for split, boxes in convert(source, output, to=to, **reading.keywords()).items():
        part = f" ({split})" if split else ""
        print(printable(f"Wrote {len(boxes):,} boxes in {len(boxes.images):,} images to {output}{part}."))
