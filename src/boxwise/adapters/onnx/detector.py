"""An exported detector, from images to raw boxes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise._support.settings import either
from boxwise._support.threads import thread_count
from boxwise.adapters.classes import ClassNames, catalog_of, names_by_id
from boxwise.adapters.finder import BoxFinder, checked_size
from boxwise.adapters.onnx import description
from boxwise.adapters.onnx.forms import detr, yolo
from boxwise.adapters.onnx.forms.base import OutputLayout
from boxwise.adapters.onnx.pixels import COLOURS, Preparation
from boxwise.adapters.onnx.session import Outputs, Session
from boxwise.adapters.onnx.whole import METADATA_KEY, already_final
from boxwise.adapters.raw import Frame, RawBoxes, Size, choose_raw
from boxwise.data.origin import Origin


class Detector(BoxFinder):
    """An ONNX detector. Calling it on an image gives that image's `RawBoxes`, in pixels.

    Args:
        names: the class names, in order or by id, in place of the export's own.
        size: the input's width and height, for an export that leaves them free.
        layout: the output layout, where the export leaves it in doubt.
        pixels: how the input's values are scaled, in place of what is usual for the layout: rgb-1, bgr-1, rgb-255,
            bgr-255 or imagenet.
        threads: how many threads work on one image; all by default.
    """

    runs_side_by_side = True

    def __init__(
        self,
        path: AnyPath,
        *,
        names: ClassNames | None = None,
        size: Size | int | None = None,
        layout: str | None = None,
        pixels: str | None = None,
        threads: int | None = None,
    ) -> None:
        if layout not in (None, *yolo.NAMES, *detr.NAMES):
            raise BoxwiseError(f"There is no layout {layout}. Give one of {', '.join(yolo.NAMES + detr.NAMES)}.")
        if pixels not in (None, *COLOURS):
            raise BoxwiseError(f"There is no scaling of pixels called {pixels}. Give one of {', '.join(COLOURS)}.")
        self.path = Path(path)
        self._session = session = Session(self.path, threads or thread_count())
        if METADATA_KEY in session.metadata:
            raise already_final(path)
        told = description.from_metadata(self.path, session.metadata)
        if is_detr := detr.is_detr(session.output_names):
            told = description.with_detr_clues(self.path, told)
        if names is not None:
            told = replace(told, names=names_by_id(names))
        canvas = self._canvas(checked_size(size, path), told)
        found = self._as_detr(told, canvas, layout) if is_detr else self._as_yolo(told, canvas, layout)
        self.output_layout, self.layout, self.names = found, found.name, told.names
        self.classes, self.origin = catalog_of(told.names, found.classes), _origin(found, told)
        if names is not None:
            self.rename(names, path)
        self.batch, self.resizable = session.batch, session.size is None
        self.colours_guessed = found.colours_guessed and not (pixels or session.takes_bytes or session.channels == 1)
        self.preparation = found.preparation
        self.input_size = found.preparation.frame((640, 640))[1] if is_detr else found.preparation.canvas
        if pixels or session.takes_bytes:
            self.scale_pixels(pixels or ("bgr-255" if found.preparation.colours.order == "BGR" else "rgb-255"))
        if session.channels == 1:
            self.preparation = replace(self.preparation, colours=replace(self.preparation.colours, order="L"))
        if told.has_nms:
            warn(
                f"{path} has NMS inside, so its boxes are not raw and boxwise has less to work with. "
                "Export it again with no nms argument at all: for YOLO26, nms=False would pick its other head."
            )

    def scale_pixels(self, name: str) -> None:
        """Feed the network from now on as `pixels=` would."""
        self.preparation = replace(self.preparation, colours=COLOURS[name])
        self.origin = replace(self.origin, pixels=name)

    def run(self, images: Sequence[np.ndarray], size: Size | None = None) -> list[RawBoxes]:
        prepare = self.preparation if size in (None, self.input_size) else self._resized(size)
        found = []
        for first in range(0, len(images), self.batch):
            prepared = map(prepare, images[first : first + self.batch])
            # Inputs of a free size differ in shape, and only like ones share a run.
            for _, alike in groupby(prepared, lambda pair: pair[0].shape):
                inputs, frames = zip(*alike, strict=True)
                outputs = self.outputs(list(inputs))
                with self._naming_the_file():
                    found += [self.decoded(output, frame) for output, frame in zip(outputs, frames, strict=True)]
        return found

    def _resized(self, size: Size | None) -> Preparation:
        usual = self.preparation
        width, height = self._canvas(checked_size(size, self.path), description.Description()) or usual.canvas
        if usual.placing == "proportional":
            return replace(usual, canvas=(min(width, height), usual.canvas[1] * min(width, height) // usual.canvas[0]))
        return replace(usual, canvas=_rounded_up((width, height), usual.multiple or 32))

    def _canvas(self, asked: Size | None, told: description.Description) -> Size | None:
        if asked and (fixed := self._session.size) not in (None, asked):
            raise BoxwiseError(
                f"{self.path} was exported for the width and height {fixed} alone. "
                f"Leave out {either('size=', '--input-size')}, or export it with a free size."
            )
        return checked_size(self._session.size or asked or told.size, self.path)

    def _as_yolo(self, told: description.Description, canvas: Size | None, asked: str | None) -> OutputLayout:
        if canvas is None:
            raise BoxwiseError(
                f"{self.path} takes images of any size and does not say which it was trained at. "
                f"Give that size, as in {either('size=640', '--input-size 640')}."
            )
        # Every YOLO's coarsest stride divides 64.
        stride = 0 if self._session.size else told.stride if told.stride > 0 else 64
        canvas = _rounded_up(canvas, stride or 1)
        outputs = self.on_blank(canvas)
        with self._naming_the_file():
            return yolo.recognise(outputs, told, Preparation(canvas, multiple=stride), asked)

    def _as_detr(self, told: description.Description, canvas: Size | None, asked: str | None) -> OutputLayout:
        stretched = told.preparation and told.preparation.placing == "stretched" and told.preparation.canvas
        outputs = self.on_blank(canvas or stretched or (640, 640))
        with self._naming_the_file():
            return detr.recognise(outputs, told, canvas, asked)

    def on_blank(self, size: Size) -> Outputs:
        return self.outputs([np.full((self._session.channels, size[1], size[0]), 0.45, np.float32)])[0]

    def outputs(self, inputs: list[np.ndarray]) -> list[Outputs]:
        return self._session.run(inputs)

    def decoded(self, outputs: Outputs, frame: Frame) -> RawBoxes:
        layout = self.output_layout
        raw = (Frame(frame.size) if layout.in_shares else frame).to_image(choose_raw(layout.read(outputs)))
        if raw.classes.max(initial=0) >= (layout.classes or np.inf):
            raise BoxwiseError(f"it gave a class id outside its {layout.classes} classes. Check the class names.")
        return raw

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except BoxwiseError as error:
            raise BoxwiseError(f"{self.path}: {error}") from error


def _rounded_up(size: Size, multiple: int) -> Size:
    return size[0] + -size[0] % multiple, size[1] + -size[1] % multiple


def _origin(layout: OutputLayout, told: description.Description) -> Origin:
    side = None if layout.preparation.placing == "proportional" else max(layout.preparation.canvas)
    if "detr" in layout.name:
        return Origin("detr", "nms-free", side)
    if layout.name == "deepstream":
        # It wraps detectors of many families.
        return Origin(input_size=side)
    if layout.name == "end-to-end":
        return Origin("yolo", "nms" if told.has_nms else "nms-free" if told.end_to_end else None, side)
    return Origin("yolo" if layout.name == "yolov8" else layout.name, "raw", side)
