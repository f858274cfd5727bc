"""What every kind of detector offers, once it is open."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from PIL.Image import Image

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise.adapters.classes import ClassNames, catalog_of, names_by_id
from boxwise.adapters.raw import RawBoxes, Size
from boxwise.data.detections import Catalog
from boxwise.data.origin import Origin
from boxwise.formats.images import open_image, upright_rgb

MAX_INPUT_SIDE = 16_384


class BoxFinder(ABC):
    """A detector that gives raw boxes. It may be called from several threads.

    Attributes:
        names: the class names, by id.
        classes: the same as a catalog, which is empty where not even their count is known.
        input_size: the width and height that it is run at, unless told otherwise.
        resizable: it can be run at other sizes.
        batch: how many images it is best given at once.
        runs_side_by_side: several runs at the same time are quicker than one after another.
    """

    names: dict[int, str]
    classes: Catalog
    origin: Origin
    input_size: Size
    resizable = True
    batch = 1
    runs_side_by_side = False

    @abstractmethod
    def run(self, images: Sequence[np.ndarray], size: Size | None = None) -> list[RawBoxes]:
        """Return the raw boxes of (height, width, 3) uint8 RGB arrays of any shapes, each in its own pixels."""

    def rename(self, names: ClassNames, detector: object) -> None:
        """Put these class names, in order or by id, in place of the detector's own."""
        named = names_by_id(names)
        if max(named, default=-1) + 1 != len(self.classes) > 0:
            raise BoxwiseError(f"{detector} has {len(self.classes)} classes, not {len(names)}. Give a name for each.")
        self.names, self.classes = named, catalog_of(named)

    def __call__(self, image: AnyPath | Image | np.ndarray) -> RawBoxes:
        """Run on an image file, a Pillow image, or a (height, width, 3) uint8 RGB array."""
        return self.run([as_rgb(image)])[0]


def as_rgb(image: AnyPath | Image | np.ndarray) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return open_image(image)
    pixels = upright_rgb(image.copy(), "A Pillow image") if isinstance(image, Image) else np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise BoxwiseError(f"The image is {pixels.dtype} of shape {pixels.shape}. Give height × width × 3 uint8 RGB.")
    return pixels


def checked_size(size: Size | int | None, detector: object) -> Size | None:
    if size is None:
        return None
    width, height = (size, size) if isinstance(size, int) else size
    if not 0 < min(width, height) <= max(width, height) <= MAX_INPUT_SIDE:
        raise BoxwiseError(f"The input size of {detector} is {size}. Give sides from 1 to {MAX_INPUT_SIDE:,}.")
    return width, height
