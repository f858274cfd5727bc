"""boxwise compare"""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from boxwise._support.errors import BoxwiseError
from boxwise._support.text import printable
from boxwise.cli.detect import InputSize, LayoutName, Pixels, detector_keywords
from boxwise.cli.options import GroupsOption, Reading, SameScenes, TruthPath, reading_options
from boxwise.cli.sources import BoxesOrDetectors, one_or_several, without_clips


def _points(text: str) -> Any:
    return typer.Option(metavar="POINTS", help=f"Fail a model {text} Implies --check.")


@reading_options
def command(
    files: BoxesOrDetectors,
    truth: TruthPath,
    reading: Reading,
    models: Annotated[list[Path] | None, typer.Option("--model", help="A model to add. May be repeated.")] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Measure gains from this model, in place of tuned NMS.")
    ] = None,
    against_boxes: Annotated[
        list[Path] | None,
        typer.Option(metavar="OLD", help="That model's own detector, or its boxes. Repeat it for several sources."),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with status 1 if a --model fails the gate.")] = False,
    max_loss: Annotated[float | None, _points("that loses more AP, even by chance; 2 by default.")] = None,
    max_clear_loss: Annotated[float | None, _points("that clearly loses more AP; 0.5 by default.")] = None,
    max_class_loss: Annotated[float | None, _points("that loses more AP in one class; 10 by default.")] = None,
    class_objects: Annotated[
        int | None, typer.Option(metavar="N", help="Check each class that has this many objects; 30 by default.")
    ] = None,
    min_ap: Annotated[float | None, _points("with a lower AP than this, from 0 to 100.")] = None,
    groups: GroupsOption = "auto",
    same_scenes: SameScenes = False,
    input_size: InputSize = None,
    layout: LayoutName = None,
    pixels: Pixels = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, with figures from 0 to 1.")] = False,
) -> None:
    """Compare the AP of tuned NMS, Soft-NMS, box voting and any models, with 95% intervals."""
    from boxwise.layout.comparison import compare
    from boxwise.metrics.gate import Gate
    from boxwise.models import load
    from boxwise.workflow.inputs import Inputs

    points = {"max_loss": max_loss, "max_clear_loss": max_clear_loss, "max_class_loss": max_class_loss}
    limits: dict[str, Any] = {name: n / 100 for name, n in (points | {"min_ap": min_ap}).items() if n is not None}
    limits |= {} if class_objects is None else {"class_objects": class_objects}
    gate, check = Gate(**limits), check or bool(limits)
    # As a share, it would let every model pass.
    if min_ap and min_ap < 1:
        raise BoxwiseError(f"--min-ap is in points, from 0 to 100. For {min_ap:.0%}, give {100 * min_ap:g}.")
    if check and not models:
        raise BoxwiseError("--check has no model to check. Add --model.")
    if against_boxes and not against:
        raise BoxwiseError("--against-boxes is for the old model. Name that with --against.")
    layouts = {str(path): load(path, "layout") for path in models or []}
    reference = "tuned NMS"
    if against:
        reference = str(against) + " (--against)" * (str(against) in layouts)
        layouts = {reference: load(against, "layout")} | layouts
    newest, opening = next(reversed(layouts.values()), None), detector_keywords(input_size, layout, pixels)
    files, reading = without_clips(files, reading)
    new, old = Inputs(one_or_several(files, newest), truth, reading.keywords(), opening, model=newest), None
    if against_boxes:
        old = replace(new, detections=one_or_several(against_boxes, layouts[reference]), model=layouts[reference])
    (old if old and old.has_detector else new).refuse_idle_options()
    rows = compare(
        *new.pair(),
        layouts,
        against=reference,
        against_boxes=old.pair()[0] if old else None,
        gate=gate,
        groups=groups,
        same_scenes=same_scenes,
    )
    if as_json:
        print(json.dumps([asdict(row) | {"clearly_worse": row.clearly_worse} for row in rows]))
        for line in [*rows.remarks, *(row.verdict for row in rows.judged), rows.outcome] if check else []:
            print(printable(line), file=sys.stderr)
    else:
        print(f"{rows}\n\n{rows.outcome}" if check else rows)
    if check and not rows.passed:
        raise typer.Exit(1)
