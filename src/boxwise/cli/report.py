"""boxwise report"""

from pathlib import Path
from typing import Annotated

import typer

from boxwise._support.text import printable
from boxwise.cli.detect import InputSize, LayoutName, Pixels, detector_keywords
from boxwise.cli.options import GroupsOption, Reading, SameScenes, TruthPath, reading_options
from boxwise.cli.sources import BoxesOrDetectors, one_or_several, without_clips


@reading_options
def command(
    model_path: Annotated[Path, typer.Argument(metavar="MODEL", help="A layout model or a joint model.")],
    files: BoxesOrDetectors,
    truth: TruthPath,
    reading: Reading,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PAGE", help="The page.")] = Path("report.html"),
    groups: GroupsOption = "auto",
    same_scenes: SameScenes = False,
    input_size: InputSize = None,
    layout: LayoutName = None,
    pixels: Pixels = None,
) -> None:
    """Write one web page on what a model changes on labelled images, and why.

    With --images, the page includes some of the photographs. A joint model needs them; if it finds its own
    candidates, give their folder in place of DETECTIONS.
    """
    from dataclasses import replace

    from boxwise._support.files import refuse_overwrite
    from boxwise.models import load
    from boxwise.report.page import check_path, write_report
    from boxwise.report.wording import fitted_warning, grouping, verdict
    from boxwise.workflow.inputs import Inputs

    model = load(model_path, None)
    files, reading = without_clips(files, reading)
    detections = one_or_several(files, model)
    refuse_overwrite(output, model_path, detections, truth, reading.images)
    check_path(output)
    if not getattr(model, "needs_candidates", True):
        reading = replace(reading, images=reading.images or (files[0] if not files[0].is_file() else None))
        found, labelled = None, reading.truth(truth)
    else:
        opening = detector_keywords(input_size, layout, pixels)
        inputs = Inputs(detections, truth, reading.keywords(), opening, model=model)
        inputs.refuse_idle_options()
        found, labelled = inputs.pair()
    study = write_report(
        model, found, labelled, output, reading.images, split=reading.split, groups=groups, same_scenes=same_scenes
    )
    remarks = fitted_warning(study), grouping(study), f"Wrote {output}."
    print(verdict(study), *map(printable, filter(None, remarks)), sep="\n")
