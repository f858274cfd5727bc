"""The options for reading, from which both the library's keywords and the commands' options are made.

They are not in `formats`, because a command's help must not load NumPy.
"""

# ruff: noqa: RUF009 (`_option` returns a field)

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from boxwise._support.files import AnyPath


def _option(metavar: str, text: str, typed: Any = str, of_truth: bool = False) -> Any:
    """`typed` is what a command takes in its place. Options `of_truth` also apply to a truth that is read alone."""
    return field(default=None, metadata={"metavar": metavar, "help": text, "typed": typed, "of_truth": of_truth})


@dataclass(frozen=True)
class ReadingOptions:
    """What the user says about the input."""

    images: AnyPath | None = _option(
        "PATH", "A folder of images, COCO file or data.yaml that supplies sizes and ids.", Path, of_truth=True
    )
    image_size: tuple[float, float] | None = _option(
        "WxH", "The width and height of every image whose size is unknown.", of_truth=True
    )
    split: str | None = _option("NAME", "The split of a data set, such as val or test.", of_truth=True)
    box_format: str | None = _option("FORMAT", "What the detections' four numbers are: xyxy, xywh, cxcywh or yxyx.")
    class_names: AnyPath | Sequence[str] | Mapping[int, str] | None = _option(
        "FILE", "Names for class ids: a data.yaml, COCO file or list, or coco80 or coco91.", of_truth=True
    )
    class_offset: int | None = _option("N", "Add this to the detections' class ids.", int)
    class_map: Mapping[Any, Any] | None = _option("OLD=NEW", "New names or ids for detected classes.", list[str])
    image_offset: int | None = _option("N", "Add this to the detections' image ids or frame numbers.", int)
    extra_images: str | None = _option(
        "WHAT", "ignore or empty: detected images that the truth lacks, where that is in doubt."
    )
    format: str | None = _option("NAME", "The detections' format, where several would fit.")
    truth_format: str | None = _option("NAME", "The truth's format, where several would fit.", of_truth=True)
    pixels_from: int | None = _option("0|1", "The first pixel's number in VOC or MOT detections.", int)
    truth_pixels_from: int | None = _option("0|1", "The first pixel's number in VOC or MOT truth.", int, of_truth=True)


TRUTH_OPTIONS = tuple(option.name for option in fields(ReadingOptions) if option.metadata["of_truth"])
