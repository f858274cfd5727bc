"""boxwise compare"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from boxwise._support.errors import BoxwiseError
from boxwise._support.text import printable
from boxwise.cli.grouping import GroupsOption, SameScenes
from boxwise.cli.options import Reading, TruthPath, reading_options
from boxwise.cli.sources import DetectionsPaths, one_or_several


@reading_options
def command(
    files: DetectionsPaths,
    truth: TruthPath,
    reading: Reading,
    models: Annotated[list[Path] | None, typer.Option("--model", help="A model to add. May be repeated.")] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Measure gains from this model, in place of tuned NMS.")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with status 1 if a --model is clearly worse.")] = False,
    groups: GroupsOption = "auto",
    same_scenes: SameScenes = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, with figures from 0 to 1.")] = False,
) -> None:
    """Score the input, each tuned hand-made method and any models in one table, with intervals."""
    from boxwise.layout.comparison import compare
    from boxwise.models import load

    if check and not models:
        raise BoxwiseError("--check has no model to check. Add --model.")
    layouts = {str(path): load(path, "layout") for path in models or []}
    reference = "tuned NMS"
    if against:
        reference = str(against) + " (--against)" * (str(against) in layouts)
        layouts = {reference: load(against, "layout")} | layouts
    newest = next(reversed(layouts.values()), None)
    found, labelled = reading.pair(one_or_several(files, newest), truth, newest)
    rows = compare(found, labelled, layouts, against=reference, groups=groups, same_scenes=same_scenes)
    if as_json:
        print(json.dumps([asdict(row) | {"clearly_worse": row.clearly_worse} for row in rows]))
        for line in [*rows.remarks, *(row.verdict for row in rows.judged)] if check else []:
            print(printable(line), file=sys.stderr)
    else:
        print(rows)
    if check and not rows.passed:
        raise typer.Exit(1)
