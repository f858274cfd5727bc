"""The argument and options that say which of a model's boxes to keep."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from boxwise fit.")]
MinScore = Annotated[float | None, typer.Option(metavar="S", help="Drop boxes whose probability is below this.")]
MaxBoxes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Keep at most this many boxes in an image.")]
Goal = Annotated[
    str | None,
    typer.Option("--operating-point", metavar="GOAL", help='"best F1", "precision at least P" or "recall at least R".'),
]
PerClass = Annotated[bool, typer.Option("--per-class", help="Meet the operating point in each class.")]
IfUnlike = Annotated[
    str, typer.Option(metavar="WHAT", help="With another detector's boxes: stop, use the tuned nms, or use the model.")
]
