"""The arguments and options for reading and matching, which all commands share."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxwise._support.errors import BoxwiseError

if TYPE_CHECKING:
    from boxwise.data.detections import Detections, Truth

DetectionsPath = Annotated[
    Path, typer.Argument(metavar="DETECTIONS", help="Scored boxes: COCO JSON, a table, or YOLO, VOC or MOT files.")
]
TruthPath = Annotated[
    Path, typer.Argument(metavar="TRUTH", help="Labels: COCO JSON, a data.yaml, a table, or a labelling tool's export.")
]


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def parse_size(text: str, option: str, may_be_square: bool = False) -> tuple[int, int]:
    sides = text.lower().replace("×", "x").split("x")
    if not 2 - may_be_square <= len(sides) <= 2 or not all(side.isdecimal() and int(side) for side in sides):
        raise BoxwiseError(f"{option} is {text!r}. Write it like 640x480, for width and height.")
    return int(sides[0]), int(sides[-1])


@dataclass(frozen=True)
class Reading:
    """What the user says about the input. Each field is an option, and a keyword of `read_detections`."""

    images: Annotated[
        Path | None, _option("PATH", "A folder of images, COCO file or data.yaml that supplies sizes and ids.")
    ] = None
    image_size: Annotated[str | None, _option("WxH", "The size of every image whose size is unknown.")] = None
    split: Annotated[str | None, _option("NAME", "The split of a YOLO or VOC data set, such as val or test.")] = None
    box_format: Annotated[
        str | None, _option("FORMAT", "What the detections' four numbers are: xyxy, xywh, cxcywh or yxyx.")
    ] = None
    class_names: Annotated[
        str | None, _option("FILE", "Names for class ids: a data.yaml, COCO file or list, or coco80 or coco91.")
    ] = None
    class_offset: Annotated[int | None, _option("N", "Add this to the detections' class ids.")] = None
    class_map: Annotated[list[str] | None, _option("OLD=NEW", "Rename a detected class. May be repeated.")] = None
    image_offset: Annotated[int | None, _option("N", "Add this to the detections' image ids.")] = None
    extra_images: Annotated[
        str | None, _option("WHAT", "ignore or empty: detected images that the truth lacks, where that is in doubt.")
    ] = None
    format: Annotated[str | None, _option("NAME", "The detections' format, where several would fit.")] = None
    truth_format: Annotated[str | None, _option("NAME", "The truth's format, where several would fit.")] = None
    pixels_from: Annotated[int | None, _option("0|1", "The first pixel's number in VOC or MOT detections.")] = None
    truth_pixels_from: Annotated[int | None, _option("0|1", "The first pixel's number in VOC or MOT truth.")] = None

    def keywords(self) -> dict[str, Any]:
        """Return the options as `read_detections` and `read_pair` take them."""
        options = asdict(self)
        if self.image_size is not None:
            options["image_size"] = parse_size(self.image_size, "--image-size")
        if self.class_map:
            if wrong := [entry for entry in self.class_map if "=" not in entry]:
                raise BoxwiseError(f"--class-map is {wrong[0]!r}. Write it like motorcycle=motorbike.")
            options["class_map"] = dict(entry.split("=", 1) for entry in self.class_map)
        return options

    def detections(self, path: Any) -> "Detections":
        from boxwise.formats import read_detections

        return read_detections(path, **self.keywords())

    def truth(self, path: Path) -> "Truth":
        from boxwise.formats import read_truth

        options = self.keywords()
        return read_truth(path, **{name: options[name] for name in read_truth.__kwdefaults__ or ()})

    def pair(self, detections: Any, truth: Path, model: Any = None) -> tuple["Detections", "Truth"]:
        """Read both, and bring them to the same images, classes and units. A model supplies what it remembers."""
        from boxwise.formats import read_pair
        from boxwise.stream.as_fitted import as_fitted

        return read_pair(detections, truth, **as_fitted(model, detections, self.keywords()), linking=True)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `reading` with one option for each field of `Reading` that it lacks."""
    own = {name: given for name, given in inspect.signature(command).parameters.items() if name != "reading"}
    added = [
        inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for field in fields(Reading)
        if field.name not in own
    ]

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        reading = Reading(**{option.name: arguments.pop(option.name) for option in added})
        command(**arguments, reading=reading)

    parameters = [*own.values(), *added]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options
