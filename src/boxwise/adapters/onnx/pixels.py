"""From an image to a network's input, as each family's own code does it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from PIL import Image

from boxwise._jit.compiling import inlined, kernel
from boxwise.adapters.raw import Frame, Size, size_of

_WHOLE = 2048


@dataclass(frozen=True)
class Colours:
    """What a network is given for an 8-bit value: `(value * rescale - mean) / std`, by channel."""

    rescale: float = 1 / 255
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    order: Literal["RGB", "BGR", "L"] = "RGB"

    @cached_property
    def levels(self) -> np.ndarray:
        """(channels, 256) the input for each value."""
        mean, std = (np.array(values)[: len(self.order), None] for values in (self.mean, self.std))
        return ((np.arange(256) * self.rescale - mean) / std).astype(np.float32)


COLOURS = {
    "rgb-1": Colours(),
    "bgr-1": Colours(order="BGR"),
    "rgb-255": Colours(rescale=1),
    "bgr-255": Colours(rescale=1, order="BGR"),
    "imagenet": Colours(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
}


@dataclass(frozen=True)
class Preparation:
    """How an image becomes an input. The defaults are Ultralytics'.

    Attributes:
        canvas: the input's size. For "proportional", the most that its shorter and its longer side may be.
        placing: scaled in proportion and padded, "centred" or in the top left "corner"; "stretched" to the canvas;
            or "proportional", with no padding.
        multiple: for a network that takes any size, the input's sides need only be multiples of this.
        smoothed: scale as Pillow does, and not as OpenCV does.
        grey: the 8-bit value of the padding.
    """

    canvas: Size
    placing: Literal["centred", "corner", "stretched", "proportional"] = "centred"
    colours: Colours = COLOURS["rgb-1"]
    multiple: int = 0
    smoothed: bool = False
    grey: int = 114

    @property
    def padding(self) -> np.ndarray:
        """(channels,) the border's value, as the network sees it."""
        return self.colours.levels[:, self.grey]

    def frame(self, size: Size) -> tuple[Frame, Size]:
        """Return where an image of this size lies in the input, and the input's size."""
        if self.placing == "stretched":
            return Frame(size, self.canvas), self.canvas
        if self.placing == "proportional":
            scale, step = min(self.canvas[0] / min(size), self.canvas[1] / max(size)), self.multiple or 1
            # The small addition keeps 799.9999 at 800.
            width, height = (max(int(side * scale + 1e-6) // step, 1) * step for side in size)
            return Frame(size, (width, height)), (width, height)
        width, height = Frame.letterboxed(size, self.canvas).extent
        spare_x, spare_y = self.canvas[0] - width, self.canvas[1] - height
        if self.multiple:
            spare_x, spare_y = spare_x % self.multiple, spare_y % self.multiple
        corner = (spare_x // 2, spare_y // 2) if self.placing == "centred" else (0, 0)
        return Frame(size, (width, height), corner), (width + spare_x, height + spare_y)

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, Frame]:
        """Return the (channels, height, width) input for an RGB image, and where the image lies in it."""
        frame, (width, height) = self.frame(size_of(image))
        if self.colours.order == "L":
            image = np.asarray(Image.fromarray(image).convert("L"))
        if self.smoothed:
            image = np.asarray(Image.fromarray(image).resize(frame.extent, Image.Resampling.BILINEAR))
        source = np.atleast_3d(image[..., ::-1] if self.colours.order == "BGR" else image)
        pixels = np.empty((source.shape[2], height, width), np.float32)
        pixels[:] = self.padding[:, None, None]
        _paint(np.require(source, requirements=("C", "W")), self.colours.levels, pixels, *frame.corner, *frame.extent)
        return pixels, frame


@inlined
def _between(at: int, scale: float) -> tuple[int, int]:
    """Return the source's pixel before the middle of the pixel `at`, and the weight of the next."""
    place = np.float32((at + 0.5) * scale - 0.5)
    return int(np.floor(place)), round((place - np.floor(place)) * _WHOLE)


@kernel
def _paint(
    source: np.ndarray, levels: np.ndarray, pixels: np.ndarray, left: int, top: int, width: int, height: int
) -> None:
    """Scale an 8-bit (rows, columns, channels) image into a rectangle of `pixels`.

    Pillow smooths as it shrinks. YOLO models are fed OpenCV's unsmoothed pixels. These are the same to the bit, since
    they are worked out as there: with weights in 2048ths, and in two steps that each cut off some bits.
    """
    rows, columns, channels = source.shape
    lefts, rights, shares = np.empty(width, np.uint32), np.empty(width, np.uint32), np.empty(width, np.int32)
    for x in range(width):
        first, shares[x] = _between(x, columns / width)
        lefts[x], rights[x] = max(first, 0), min(first + 1, columns - 1)
    for y in range(height):
        first, down = _between(y, rows / height)
        upper, lower = source[max(first, 0)], source[min(first + 1, rows - 1)]
        for channel in range(channels):
            line, level = pixels[channel, top + y, left:], levels[channel]
            for x in range(width):
                across = shares[x]
                above = upper[lefts[x], channel] * (_WHOLE - across) + upper[rights[x], channel] * across
                below = lower[lefts[x], channel] * (_WHOLE - across) + lower[rights[x], channel] * across
                quarters = ((_WHOLE - down) * (above >> 4) >> 16) + (down * (below >> 4) >> 16)
                line[x] = level[np.uint32((quarters + 2) >> 2)]
