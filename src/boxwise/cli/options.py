"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import Field, asdict, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxwise._support.errors import BoxwiseError
from boxwise._support.reading_options import TRUTH_OPTIONS, ReadingOptions

if TYPE_CHECKING:
    from boxwise.data.detections import Detections, Truth

DetectionsPath = Annotated[
    Path, typer.Argument(metavar="DETECTIONS", help="Scored boxes: COCO JSON, a table, or YOLO, VOC or MOT files.")
]
TruthPath = Annotated[
    Path,
    typer.Argument(metavar="TRUTH", help="Ground truth: COCO JSON, a data.yaml, a table or a labelling tool's export."),
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from boxwise fit.")]
MinScore = Annotated[float | None, typer.Option(metavar="S", help="The confidence threshold: drop boxes below this.")]
MaxBoxes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Keep at most this many boxes in an image.")]
Goal = Annotated[
    str | None,
    typer.Option("--operating-point", metavar="GOAL", help='"best F1", "precision at least P" or "recall at least R".'),
]
PerClass = Annotated[bool, typer.Option("--per-class", help="Meet the operating point in each class.")]
IfUnlike = Annotated[
    str, typer.Option(metavar="WHAT", help="On another detector's boxes: stop, nms (tuned NMS) or model (go on).")
]
IsVideo = Annotated[
    bool | None,
    typer.Option("--video/--no-video", help="Whether the images are frames, to track in. By default their boxes tell."),
]
Lookahead = Annotated[int, typer.Option(min=0, metavar="N", help="On video, also use the next N frames.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers. For Parquet input.")
]


def parse_size(text: str, option: str, may_be_square: bool = False) -> tuple[int, int]:
    sides = text.lower().replace("×", "x").split("x")
    if not 2 - may_be_square <= len(sides) <= 2 or not all(side.isdecimal() and int(side) for side in sides):
        raise BoxwiseError(f"{option} is {text!r}. Write it like 640x480, for width and height.")
    return int(sides[0]), int(sides[-1])


def _parse_class_map(entries: list[str]) -> dict[str, str]:
    if wrong := [entry for entry in entries if "=" not in entry]:
        raise BoxwiseError(f"--class-map is {wrong[0]!r}. Write it like motorcycle=motorbike.")
    return dict(entry.split("=", 1) for entry in entries)


class Reading(ReadingOptions):
    """Reads files with a command's options."""

    def keywords(self) -> dict[str, Any]:
        """Return the options as `read_detections` and `read_pair` take them."""
        return asdict(self)

    def detections(self, path: Any) -> "Detections":
        from boxwise.formats import read_detections

        return read_detections(path, **self.keywords())

    def truth(self, path: Path) -> "Truth":
        from boxwise.formats import read_truth

        return read_truth(path, **{name: getattr(self, name) for name in TRUTH_OPTIONS})


def _parameter(option: Field) -> inspect.Parameter:
    typed, metavar, text = (option.metadata[key] for key in ("typed", "metavar", "help"))
    text += " May be repeated." if typed == list[str] else ""
    annotation: Any = Annotated[typed | None, typer.Option(metavar=metavar, help=text, show_default=False)]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `reading` with one option for each field of `Reading` that it lacks."""
    own = {name: given for name, given in inspect.signature(command).parameters.items() if name != "reading"}
    added = [_parameter(option) for option in fields(Reading) if option.name not in own]

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {option.name: arguments.pop(option.name) for option in added}
        if given.get("image_size") is not None:
            given["image_size"] = parse_size(given["image_size"], "--image-size")
        if given.get("class_map"):
            given["class_map"] = _parse_class_map(given["class_map"])
        command(**arguments, reading=Reading(**given))

    parameters = [*own.values(), *added]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


GroupsOption = Annotated[
    str, typer.Option(metavar="HOW", help="Which images belong together: auto, off, a column, or a pattern in names.")
]
SameScenes = Annotated[
    bool, typer.Option("--same-scenes", help="For a fixed camera: hold out stretches of time, not whole videos.")
]
EmptyImages = Annotated[
    str | None,
    typer.Option(metavar="WHAT", help="What images without labels are, if in doubt: unlabelled or background."),
]
