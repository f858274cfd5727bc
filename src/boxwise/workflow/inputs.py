"""A job's input: files of boxes as they are, and detectors run over the labelled images."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxwise._support.errors import BoxwiseError
from boxwise._support.spelling import either, setting
from boxwise.adapters.opening import is_detector
from boxwise.formats.several import by_name, is_several


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _runs(source: Any) -> bool:
    return _is_path(source) and is_detector(source)


@dataclass(frozen=True)
class Inputs:
    """One or several detectors or sets of boxes, with any labels.

    Attributes:
        reading: keywords of `read_pair`.
        opening, viewing: keywords of `detect`, which say how to open a detector and which views to run.
    """

    detections: Any
    truth: Any
    reading: dict[str, Any]
    opening: dict[str, Any]
    viewing: dict[str, Any]

    def __post_init__(self) -> None:
        if not self.has_detector and any(value is not None for value in self.viewing.values()):
            raise BoxwiseError("Views need a detector to run. Give that in place of its boxes, or leave them out.")
        if not self.has_detector and any(value is not None for value in self.opening.values()):
            options = either("size=, layout= and pixels=", "--input-size, --layout and --pixels")
            raise BoxwiseError(f"{options} are for a detector, not boxes. Leave them out.")

    @property
    def has_detector(self) -> bool:
        given = self.detections if is_several(self.detections) else [self.detections]
        return any(map(_runs, given.values() if isinstance(given, Mapping) else given))

    @property
    def images(self) -> Any:
        """Where a detector finds the images."""
        if not (self.reading.get("images") or _is_path(self.truth)):
            raise BoxwiseError(f"A detector needs the labelled images. Give their folder, with {setting('images')}.")
        return self.reading.get("images") or self.truth

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which to read `boxes` and the truth."""
        # A YOLO set means its val split already. A whole VOC set would include the detector's training images.
        is_voc = _is_path(self.truth) and Path(self.truth, "ImageSets", "Main", "val.txt").is_file()
        return self.reading | {"split": self.reading.get("split") or ("val" if is_voc and self.has_detector else None)}

    def boxes(self) -> Any:
        """Return the detections, with each detector's raw boxes in its place."""
        if self.has_detector and is_several(self.detections):
            return {name: self._boxes_of(source) for name, source in by_name(self.detections).items()}
        return self._boxes_of(self.detections)

    def _boxes_of(self, source: Any) -> Any:
        if not _runs(source):
            return source
        from boxwise.adapters.detecting import detect, without_boxes

        if self.truth is None and not self.reading.get("images"):
            return without_boxes(source, **self.opening)
        return detect(
            source, self.images, split=self.options["split"], labels=self.truth, **self.opening, **self.viewing
        )
