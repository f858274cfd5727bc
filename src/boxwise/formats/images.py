"""Image files: finding them, measuring them, and opening them the way up that they are shown."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise.pairing.names import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES

if TYPE_CHECKING:
    from PIL.Image import Image

# Just under the count at which Pillow itself refuses a file.
MAX_PIXELS = 175_000_000
# Pillow would otherwise pick a decoder by content, and some of those start other programs.
_DECODERS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")
_ORIENTATION_TAG = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
# With fewer of the 256 levels, an image looks blank. Thermal cameras' raw counts fill about ten.
_FEWEST_LEVELS = 32


def files_under(folder: AnyPath, suffixes: Sequence[str]) -> list[str]:
    """Return the sorted relative paths of files with these suffixes, at any depth, without hidden ones."""
    names: list[str] = []
    endings, seen = tuple(suffixes), set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        names += [prefix + name for name in files if name.lower().endswith(endings) and name[0] != "."]
    return sorted(names)


def list_images(path: AnyPath) -> list[Path]:
    """Return the image files in a folder and its subfolders, sorted; or the one file given."""
    path = Path(path)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise BoxwiseError(f"{path} does not exist. Give a folder of images.")
    if not (names := files_under(path, IMAGE_SUFFIXES)):
        raise BoxwiseError(f"{path} holds no images ({' '.join(IMAGE_SUFFIXES)}). Give the folder that has them.")
    return [path / name for name in names]


@contextmanager
def _opened(path: AnyPath) -> Iterator["Image"]:
    from PIL import Image

    if os.fspath(path).lower().endswith(UNREADABLE_SUFFIXES):
        raise BoxwiseError(f"{path} is of an image type that boxwise cannot read. Convert it to JPEG or PNG.")
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels, which is the limit. Cut it into tiles."
    try:
        with Image.open(path, formats=_DECODERS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise BoxwiseError(too_large) from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise BoxwiseError(f"Cannot open the image {path}: {error.strerror}. Check the path.") from error
    except Exception as error:
        # Pillow's decoders report damage with almost any exception.
        raise BoxwiseError(f"{path} is not an image, or is damaged ({error}). Replace or remove it.") from error


def image_size(path: AnyPath) -> tuple[int, int]:
    """Return the upright width and height, from the file's header."""
    with _opened(path) as image:
        # Pillow turns a TIFF's size itself, and would decode a whole PNG to look for a missing tag.
        tagged = image.format != "TIFF" and ("exif" in image.info or "xmp" in image.info)
        turned = tagged and image.getexif().get(_ORIENTATION_TAG) in _QUARTER_TURNS
        return (image.height, image.width) if turned else image.size


def image_sizes(paths: Sequence[AnyPath]) -> np.ndarray:
    """Return (images, 2) upright widths and heights."""
    return np.array([image_size(path) for path in paths], np.float32).reshape(-1, 2)


def open_image(path: AnyPath) -> np.ndarray:
    """Return an image as upright (height, width, 3) uint8 RGB. Transparency is dropped, as OpenCV drops it."""
    with _opened(path) as image:
        return upright_rgb(image, f"An image in {Path(path).absolute().parent}")


def upright_rgb(image: "Image", what: str) -> np.ndarray:
    """As `open_image`, for a Pillow image, which this changes. A warning calls it `what`."""
    from PIL import ImageOps

    ImageOps.exif_transpose(image, in_place=True)
    # Pillow's own conversion clips deep grey images at 255.
    if image.mode.startswith(("I", "F")):
        return np.repeat(_in_8_bits(np.asarray(image), what)[..., None], 3, axis=2)
    image.info.pop("transparency", None)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _in_8_bits(grey: np.ndarray, what: str) -> np.ndarray:
    """Keep the upper 8 of 16 bits, as OpenCV does, or floats from 0 to 1 or 255. Stretch what that would ruin."""
    known = grey[np.isfinite(grey)]
    scale = 1 / 256 if grey.dtype.kind != "f" else 255 if known.max(initial=0) <= 1 else 1
    # Dead pixels and borders without data lie at the ends of the 16 bits.
    inner = known[(known != 0) & (known != 65535)]
    low, high = next(((float(x.min()), float(x.max())) for x in (inner, known) if x.size and x.min() < x.max()), (0, 0))
    if low == high or (-1 < low * scale <= high * scale - _FEWEST_LEVELS and high * scale < 256):
        low = 0
    else:
        scale = 255 / (high - low)
        warn(
            f"{what} has 16- or 32-bit values that would be blank or clipped in 8 bits, as raw thermal images are. "
            "Each such image is stretched from its lowest to its highest value. "
            "If the detector was trained on another conversion, convert the images that way first."
        )
    return np.nan_to_num((grey.astype(np.float32) - low) * scale).clip(0, 255).astype(np.uint8)
