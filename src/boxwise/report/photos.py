"""The photographs behind the boxes. A report is still worth having without some of them."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.text import some
from boxwise.formats import find_images
from boxwise.formats.images import open_image
from boxwise.pairing.images import usual_lookup
from boxwise.report.study import Study


def photo_files(study: Study, images: Sequence[int]) -> dict[int, Path]:
    """Return the files of those of some images that the study's folder has."""
    if study.images is None:
        return {}
    try:
        known, files = find_images(study.images, study.split)
    except BoxwiseError:
        # A COCO file is also given just for its sizes and ids.
        if not Path(study.images).is_file():
            raise
        warn(f"The photographs are not beside {study.images}, so boxes are drawn on blank frames.")
        return {}
    catalog = study.truth.images
    places = usual_lookup(catalog, known, study.truth.source, str(study.images)).places(catalog)
    if lacking := [catalog.keys[image] for image in dict.fromkeys(images) if places[image] < 0]:
        warn(f"{study.images} lacks {some(lacking)}, so their boxes are drawn on blank frames.")
    return {image: files[places[image]] for image in images if places[image] >= 0}


def open_photo(path: Path | None) -> np.ndarray | None:
    try:
        return None if path is None else open_image(path)
    except BoxwiseError as error:
        warn(f"{error} Its boxes are drawn on a blank frame.")
        return None


def as_data_url(photo: np.ndarray, shares: np.ndarray, longest: int) -> str:
    """Return the part of a photograph at these shares of left, top, width and height, as a JPEG of bounded size."""
    corner, size = shares.reshape(2, 2) * photo.shape[1::-1]
    scaled = np.maximum(size * min(1, longest / size.max()), 1).round().astype(int).tolist()
    box = (*corner, *np.minimum(corner + size, photo.shape[1::-1]))
    part, file = Image.fromarray(photo).resize(tuple(scaled), box=box, reducing_gap=3), BytesIO()
    part.save(file, "JPEG", quality=82)
    return f"data:image/jpeg;base64,{b64encode(file.getvalue()).decode()}"
