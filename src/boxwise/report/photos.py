"""The photographs behind the boxes. A report is still worth having without some of them."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise._support.text import some
from boxwise.adapters.clips import Load
from boxwise.adapters.footage import are_clips, footage_of
from boxwise.data.detections import Truth
from boxwise.formats import read_truth
from boxwise.formats.recognise import recognise
from boxwise.formats.yolo_set import DataSet
from boxwise.grouping.fitted import fingerprints
from boxwise.pairing.images import usual_lookup
from boxwise.report.runs import quietly


def photo_files(truth: Truth, images: Sequence[int], folder: AnyPath | None, split: str | None) -> dict[int, Load]:
    """Return what opens those of some images that a folder, a data set or a video has."""
    if folder is None:
        return {}
    try:
        footage = footage_of(folder, split)
    except BoxwiseError:
        # A COCO file is also given just for its sizes and ids.
        if are_clips(folder) or not Path(folder).is_file():
            raise
        warn(f"The photographs are not beside {folder}, so boxes are drawn on blank frames.")
        return {}
    places = usual_lookup(truth.images, footage.images, truth.source, str(folder)).places(truth.images)
    if lacking := [truth.images.keys[image] for image in dict.fromkeys(images) if places[image] < 0]:
        warn(f"{folder} lacks {some(lacking)}, so their boxes are drawn on blank frames.")
    loads = dict(footage.read(sorted({places[image] for image in images} - {-1}), quiet=True))
    return {image: loads[places[image]] for image in images if places[image] in loads}


def split_holding(truth: Truth, images: AnyPath | None) -> str | None:
    """Return the split of `images` that has the truth's labels, or None if it has no such split.

    Names would not do: splits may number their images alike, and the boxes would land on other photographs.
    """
    with suppress(BoxwiseError), quietly():
        kind, path = ("", Path()) if images is None or are_clips(images) else recognise(Path(images), False)
        for split in DataSet(path).splits if kind == "yolo_set" else ():
            with suppress(BoxwiseError):
                marks = fingerprints(truth)
                if 2 * np.isin(marks, fingerprints(read_truth(path, split=split))).sum() > len(marks):
                    return split
    return None


def open_photo(load: Load | None) -> np.ndarray | None:
    try:
        return None if load is None else load()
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
