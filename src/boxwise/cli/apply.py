"""boxwise apply"""

from pathlib import Path
from typing import Annotated

import typer

from boxwise._support.text import printable
from boxwise.cli.options import (
    Goal,
    IfUnlike,
    IsVideo,
    Lookahead,
    MaxBoxes,
    MinScore,
    ModelPath,
    PerClass,
    Reading,
    Scheduler,
    reading_options,
)
from boxwise.cli.sources import DetectionsPaths, one_or_several


@reading_options
def command(
    model: ModelPath,
    files: DetectionsPaths,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write. The format follows the name.")],
    reading: Reading,
    min_score: MinScore = None,
    max_boxes: MaxBoxes = None,
    goal: Goal = None,
    per_class: PerClass = False,
    if_unlike: IfUnlike = "stop",
    video: IsVideo = None,
    lookahead: Lookahead = 0,
    scheduler: Scheduler = None,
) -> None:
    """Post-process a detector's boxes with a model, in place of NMS."""
    from boxwise._support.files import refuse_overwrite
    from boxwise.models import load
    from boxwise.stream import apply_file

    layout = load(model, "layout")
    detections = one_or_several(files, layout)
    refuse_overwrite(output, model, detections, reading.images)
    keeping = {"min_score": min_score, "max_boxes": max_boxes, "operating_point": goal, "per_class": per_class}
    keeping |= {"if_unlike": if_unlike, "video": video, "lookahead": lookahead}
    done = apply_file(layout, detections, output, reading=reading.keywords(), scheduler=scheduler, **keeping)
    images = f"{done.images:,} frames, with track ids" if done.tracked else f"{done.images:,} images"
    print(f"Kept {done.boxes_out:,} of {done.boxes_in:,} boxes in {images}: {printable(output)}")
    if goal and not per_class:
        point = layout.operating_point(goal, lookahead=lookahead if done.tracked else None)
        print(f"Threshold {point.threshold:g}: held-out precision {point.precision:.3f}, recall {point.recall:.3f}.")
