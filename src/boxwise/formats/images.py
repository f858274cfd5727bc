"""Image files: finding them, measuring them, and opening them the way up that they are shown."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boxwise._support.errors import BoxwiseError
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
    from PIL import ImageOps

    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if not image.mode.startswith(("I", "F")):
            image.info.pop("transparency", None)
            return np.array(image if image.mode == "RGB" else image.convert("RGB"))
        # Pillow's own conversion clips deep grey images at 255.
        grey = np.nan_to_num(np.asarray(image, np.float32))
        scale = 1 / 256 if image.mode != "F" else 255 if grey.max() <= 1 else 1
        return np.repeat((grey * scale).clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)
