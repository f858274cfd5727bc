"""A job's input: files of boxes as they are, and detectors run over the labelled images."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import either, setting
from boxwise.adapters.footage import Clips, Footage, are_clips, footage_of, truth_if_any
from boxwise.adapters.opening import is_detector
from boxwise.data.detections import Detections, Truth
from boxwise.data.origin import Origin
from boxwise.formats import read_pair
from boxwise.formats.several import by_name, is_several
from boxwise.formats.splits import lists_validation
from boxwise.layout.model import LayoutModel
from boxwise.pairing.joining import join_parts
from boxwise.stream.as_fitted import as_fitted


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
        model: a fitted model, whose detectors are run and whose files are read as they were for its fit.
    """

    detections: Any
    truth: Any
    reading: dict[str, Any]
    opening: dict[str, Any]
    viewing: dict[str, Any] = field(default_factory=dict)
    model: Any = None

    def refuse_idle_options(self) -> None:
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
    def truths(self) -> list[Any]:
        return list(self.truth) if isinstance(self.truth, list | tuple) else [self.truth]

    @cached_property
    def _clips(self) -> Footage | None:
        """The videos that stand in place of images. With labels on few frames, only those and their context."""
        if not are_clips(self.reading.get("images")):
            return None
        split, every = self.reading.get("split"), self.reading.get("extra_images") == "empty"
        clips = cast(Clips, footage_of(self.reading["images"], split))
        truth = None if every or self.truth is None else truth_if_any(self.truth, split)
        return clips if truth is None else clips.near(truth)

    @property
    def images(self) -> list[Any]:
        """The places where a detector finds the images."""
        if not (self.reading.get("images") or all(map(_is_path, self.truths))):
            raise BoxwiseError(f"A detector needs the labelled images. Give their folder, with {setting('images')}.")
        return [self._clips or self.reading["images"]] if self.reading.get("images") else self.truths

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which to read `boxes` and the truth."""
        # A YOLO set means its val split already. A whole VOC or Darknet set has the detector's training images too.
        listed = self.has_detector and all(_is_path(each) and lists_validation(Path(each)) for each in self.truths)
        split = self.reading.get("split") or ("val" if listed else None)
        # Frames come with their names and sizes.
        return self.reading | {"split": split} | ({"images": None} if are_clips(self.reading.get("images")) else {})

    def pair(self) -> tuple[Detections, Truth]:
        """Return the boxes and the truth, paired."""
        boxes = self.boxes()
        return read_pair(boxes, self.truth, **as_fitted(self.model, boxes, self.options) | {"linking": True})

    def boxes(self) -> Any:
        """Return the detections, with each detector's raw boxes in its place."""
        is_layout = isinstance(self.model, LayoutModel)
        fitted = self.model.origin if is_layout else Origin()
        if self.has_detector and is_several(self.detections):
            origins, named = dict(fitted.sources), by_name(self.detections)
            return {name: self._boxes_of(source, origins.get(name, Origin())) for name, source in named.items()}
        return self._boxes_of(self.detections, replace(fitted, views=self.model.sources.views if is_layout else None))

    def _boxes_of(self, source: Any, fitted: Origin) -> Any:
        if not _runs(source):
            return source
        from boxwise.adapters.detecting import detect, without_boxes

        if self.truth is None and not self.reading.get("images"):
            return without_boxes(source, **self.opening)
        keywords = self.opening | self.viewing
        if (views := fitted.views) and views.names:
            tiling = {"tile_size": views.tile_size, "overlap": views.overlap} if "tiles" in views.names else {}
            keywords |= {"views": views.names} | tiling
        if Path(source).suffix.lower() == ".onnx":
            keywords["pixels"] = keywords.get("pixels") or fitted.pixels
        parts = []
        for images, labels in zip(self.images, self.truths, strict=False):
            parts.append(detect(source, images, split=self.options["split"], labels=labels, **keywords))
            # The first labels settle how pixels are scaled.
            keywords["pixels"] = keywords.get("pixels") or parts[0].origin.pixels
        return parts[0] if len(parts) == 1 else join_parts(parts)
