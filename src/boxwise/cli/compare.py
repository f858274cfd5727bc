"""boxwise compare"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxwise.cli.options import Reading, TruthPath, reading_options
from boxwise.cli.sources import DetectionsPaths, one_or_several
from boxwise.cli.text import print_table

if TYPE_CHECKING:
    from boxwise.baselines.comparison import Row


@reading_options
def command(
    files: DetectionsPaths,
    truth: TruthPath,
    reading: Reading,
    models: Annotated[list[Path] | None, typer.Option("--model", help="A model to add. May be repeated.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, with figures from 0 to 1.")] = False,
) -> None:
    """Score the input, each tuned hand-made rule and any models, in one table."""
    from boxwise.baselines.comparison import compare
    from boxwise.models import load_layout

    layouts = {str(path): load_layout(path) for path in models or []}
    detections = one_or_several(files, next(iter(layouts.values()), None))
    rows = compare(*reading.pair(detections, truth), layouts)
    if as_json:
        print(json.dumps([asdict(row) for row in rows]))
    else:
        print_comparison(rows)


def print_comparison(rows: "list[Row]") -> None:
    nms = next(row for row in rows if row.method == "tuned NMS")
    print_table(
        ("method", "", "AP", "AP50", "AP75", "AP over NMS"),
        (
            (
                row.method,
                row.note,
                *(f"{100 * ap:.2f}" for ap in (row.AP, row.AP50, row.AP75)),
                f"{100 * (row.AP - nms.AP):+.2f}",
            )
            for row in rows
        ),
        text_columns=2,
    )
