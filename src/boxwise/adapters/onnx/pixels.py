"""From an image to a network's input, as each family's own code does it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from boxwise._jit.compiling import kernel
from boxwise.adapters.raw import Frame, Size, size_of

_PADDING_GREY = 114


@dataclass(frozen=True)
class YoloInput:
    """Ultralytics' preparation: bilinear scaling without smoothing, grey borders, values from 0 to 1.

    Attributes:
        stride: for a network that takes any size, pad only up to a multiple of this. 0 fills the canvas.
        stretch: fill the canvas with the image, out of proportion.
    """

    canvas: Size
    stride: int = 0
    stretch: bool = False
    grey: bool = False

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, Frame]:
        """Return the (channels, height, width) input, and where the image lies in it."""
        size = size_of(image)
        width, height = self.canvas if self.stretch else Frame.letterboxed(size, self.canvas).extent
        spare_x, spare_y = self.canvas[0] - width, self.canvas[1] - height
        if self.stride:
            spare_x, spare_y = spare_x % self.stride, spare_y % self.stride
        source = np.array(Image.fromarray(image).convert("L"))[..., None] if self.grey else image
        pixels = np.full((source.shape[2], height + spare_y, width + spare_x), _PADDING_GREY / 255, np.float32)
        _paint(source, pixels, spare_x // 2, spare_y // 2, width, height)
        return pixels, Frame(size, (width, height), (spare_x // 2, spare_y // 2))


@kernel
def _paint(source: np.ndarray, pixels: np.ndarray, left: int, top: int, width: int, height: int) -> None:
    """Scale an 8-bit (rows, columns, channels) image into a rectangle of `pixels`.

    Pillow smooths as it shrinks. YOLO models are trained on OpenCV's unsmoothed pixels, which these match.
    """
    rows, columns, channels = source.shape
    lefts, rights = np.empty(width, np.uint32), np.empty(width, np.uint32)
    shares = np.empty(width, np.float32)
    for x in range(width):
        place = max((x + 0.5) * columns / width - 0.5, 0.0)
        lefts[x], rights[x], shares[x] = int(place), min(int(place) + 1, columns - 1), place - int(place)
    for y in range(height):
        place = max((y + 0.5) * rows / height - 0.5, 0.0)
        upper, lower, down = source[int(place)], source[min(int(place) + 1, rows - 1)], np.float32(place - int(place))
        for channel in range(channels):
            line = pixels[channel, top + y, left:]
            for x in range(width):
                a, b = np.float32(upper[lefts[x], channel]), np.float32(upper[rights[x], channel])
                c, d = np.float32(lower[lefts[x], channel]), np.float32(lower[rights[x], channel])
                above, below = a + (b - a) * shares[x], c + (d - c) * shares[x]
                line[x] = np.floor(above + (below - above) * down + np.float32(0.5)) / np.float32(255)


@dataclass(frozen=True)
class DetrInput:
    """The DETR family's preparation: smoothed scaling, then `(value * rescale - mean) / std`.

    Attributes:
        canvas: the size to stretch to.
        edges: in its place, the most that the shorter and the longer side may be, scaled in proportion.
        multiple: round the sides scaled in proportion down to a multiple of this.
    """

    canvas: Size | None
    edges: tuple[int, int] = (800, 1333)
    rescale: float = 1 / 255
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    multiple: int = 1

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, Frame]:
        """Return the (channels, height, width) input, and where the image lies in it."""
        size = size_of(image)
        extent = self.canvas or self._in_proportion(size)
        scaled = np.asarray(Image.fromarray(image).resize(extent, Image.Resampling.BILINEAR))
        pixels = scaled.transpose(2, 0, 1).astype(np.float32, order="C")
        for plane, mean, std in zip(pixels, self.mean, self.std, strict=True):
            plane *= self.rescale / std
            plane -= mean / std
        return pixels, Frame(size, extent)

    def _in_proportion(self, size: Size) -> Size:
        scale = min(self.edges[0] / min(size), self.edges[1] / max(size))
        # The small addition keeps 799.9999 at 800.
        width, height = (max(int(side * scale + 1e-6) // self.multiple, 1) * self.multiple for side in size)
        return width, height
