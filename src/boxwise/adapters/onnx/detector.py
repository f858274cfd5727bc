"""An exported detector, from images to raw boxes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Semaphore
from typing import Any

import numpy as np
from PIL.Image import Image

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise._support.progress import progress
from boxwise._support.threads import in_threads, thread_count
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.classes import ClassNames, catalog_of, names_by_id
from boxwise.adapters.collecting import Images, collected, image_files
from boxwise.adapters.onnx import description, layouts
from boxwise.adapters.onnx.pixels import DetrInput, YoloInput
from boxwise.adapters.onnx.session import Outputs, Session
from boxwise.adapters.raw import Frame, RawBoxes, Size
from boxwise.data.detections import Detections
from boxwise.formats.images import open_image

MAX_INPUT_SIDE = 16_384
# An image to a core beats all cores on one image, but each image in flight holds the network's activations.
_MOST_IMAGES_AT_ONCE = 8


class Detector:
    """An ONNX detector. Calling it on an image gives that image's `RawBoxes`, in pixels.

    Args:
        names: the class names, in order or by id, in place of the export's own.
        size: the input's width and height, for an export that leaves them free.
        layout: the output layout, where the export leaves it in doubt.
        threads: how many threads work on one image; all by default.
    """

    def __init__(
        self,
        path: AnyPath,
        *,
        names: ClassNames | None = None,
        size: Size | int | None = None,
        layout: str | None = None,
        threads: int | None = None,
    ) -> None:
        if layout not in (None, *layouts.YOLO_LAYOUTS, *layouts.DETR_LAYOUTS):
            known = ", ".join(layouts.YOLO_LAYOUTS + layouts.DETR_LAYOUTS)
            raise BoxwiseError(f"There is no layout {layout}. Give one of {known}.")
        self.path = Path(path)
        self._session = session = Session(self.path, threads or thread_count())
        told = description.from_metadata(self.path, session.metadata)
        is_detr = layouts.is_detr(session.output_names)
        if is_detr:
            beside = description.from_configs(self.path)
            told = replace(beside, names=told.names or beside.names, size=told.size)
        if names is not None:
            told = replace(told, names=names_by_id(names))
        canvas = self._canvas(size, told)
        self._layout = self._as_detr(told, canvas, layout) if is_detr else self._as_yolo(told, canvas, layout)
        self.layout, self.names = self._layout.name, told.names
        if names is not None and max(told.names, default=-1) + 1 != self._layout.classes > 0:
            raise BoxwiseError(f"{path} has {self._layout.classes} classes, not {len(names)}. Give a name for each.")
        if told.has_nms:
            warn(
                f"{path} has NMS inside, so its boxes are not raw and boxwise has less to work with. "
                "Export it again without nms=True."
            )

    def __call__(self, image: AnyPath | Image | np.ndarray) -> RawBoxes:
        """Run on an image file, a Pillow image, or a (height, width, 3) uint8 RGB array."""
        return self._run([_as_rgb(image)])[0]

    def _canvas(self, asked: Size | int | None, told: description.Description) -> Size | None:
        asked = (asked, asked) if isinstance(asked, int) else asked and (asked[0], asked[1])
        if asked and (fixed := self._session.size) not in (None, asked):
            raise BoxwiseError(
                f"{self.path} was exported for the width and height {fixed} alone. Leave out --input-size."
            )
        canvas = self._session.size or asked or told.size
        if canvas and not 0 < min(canvas) <= max(canvas) <= MAX_INPUT_SIDE:
            raise BoxwiseError(f"The input size of {self.path} is {canvas}. Give sides from 1 to {MAX_INPUT_SIDE:,}.")
        return canvas

    def _as_yolo(self, told: description.Description, canvas: Size | None, asked: str | None) -> layouts.OutputLayout:
        if canvas is None:
            raise BoxwiseError(
                f"{self.path} takes images of any size and does not say which it was trained at. "
                "Run boxwise detect with that size, as in --input-size 640."
            )
        # Every YOLO's coarsest stride divides 64.
        stride = 0 if self._session.size else told.stride if told.stride > 0 else 64
        if stride:
            canvas = (canvas[0] + -canvas[0] % stride, canvas[1] + -canvas[1] % stride)
        prepare = YoloInput(canvas, stride, grey=self._session.channels == 1)
        outputs = self._on_blank(canvas)
        with self._naming_the_file():
            return layouts.yolo_layout(outputs, told, prepare, asked)

    def _as_detr(self, told: description.Description, canvas: Size | None, asked: str | None) -> layouts.OutputLayout:
        outputs = self._on_blank(canvas or (told.preparation or DetrInput(None)).canvas or (640, 640))
        with self._naming_the_file():
            return layouts.detr_layout(outputs, told, canvas, asked)

    def _on_blank(self, size: Size) -> Outputs:
        return self._session.run([np.full((self._session.channels, size[1], size[0]), 0.45, np.float32)])[0]

    def _run(self, images: Sequence[np.ndarray]) -> list[RawBoxes]:
        inputs, frames = zip(*map(self._layout.prepare, images), strict=True)
        outputs = self._session.run(list(inputs))
        with self._naming_the_file():
            return [self._decoded(output, frame) for output, frame in zip(outputs, frames, strict=True)]

    def _decoded(self, outputs: Outputs, frame: Frame) -> RawBoxes:
        raw = (Frame(frame.size) if self._layout.in_shares else frame).to_image(self._layout.decode(outputs))
        if np.any((raw.classes < 0) | (raw.classes >= (self._layout.classes or np.inf))):
            raise BoxwiseError(f"it gave a class id outside its {self._layout.classes} classes. Check the class names.")
        return raw

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except BoxwiseError as error:
            raise BoxwiseError(f"{self.path}: {error}") from error


def _as_rgb(image: AnyPath | Image | np.ndarray) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return open_image(image)
    pixels = np.asarray(image.convert("RGB") if isinstance(image, Image) else image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise BoxwiseError(f"The image is {pixels.dtype} of shape {pixels.shape}. Give height × width × 3 uint8 RGB.")
    return np.require(pixels, requirements=("C", "W"))


def detect(
    detector: AnyPath,
    images: Images,
    *,
    model: Any = None,
    split: str | None = None,
    names: ClassNames | None = None,
    size: Size | int | None = None,
    layout: str | None = None,
    **keeping: Any,
) -> Detections:
    """Return an ONNX detector's raw boxes for a folder of images, a list of files, or a `data.yaml`'s split.

    With a boxwise `model`, or its path, return what that keeps of them. Further keywords, such as
    `min_score` and `operating_point`, go to the model.
    """
    if model is None and any(keeping.values()):
        given = next(name for name, value in keeping.items() if value).replace("_", "-")
        raise BoxwiseError(f"--{given} applies to a model's output, and raw boxes are never cut. Add --model.")
    catalog, paths = image_files(images, split)
    at_once = min(thread_count(), len(paths), _MOST_IMAGES_AT_ONCE)
    # ONNX Runtime counts the calling thread as one of its own.
    opened = Detector(detector, names=names, size=size, layout=layout, threads=thread_count() - at_once + 1)
    # Images of a free size differ in shape, and cannot share a batch.
    batch = opened._session.batch if opened._session.size else 1
    turn = Semaphore(at_once)
    classes = catalog_of(opened.names, opened._layout.classes)
    choose = None if model is None else Chooser(model, classes, **keeping)

    def run(first: int) -> list[RawBoxes]:
        with turn:
            found = opened._run([open_image(path) for path in paths[first : first + batch]])
        advance(len(found))
        return [choose(raw, None, None) for raw in found] if choose else found

    with progress("Detecting", len(paths)) as advance:
        results = [result for part in in_threads(run, range(0, len(paths), batch)) for result in part]
    return collected(results, catalog, classes, f"the boxes of {detector}")
