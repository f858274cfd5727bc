"""Pascal VOC result files: one for each class, with a line `image score xmin ymin xmax ymax` for each box."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import BoxSet, Catalog, Detections
from boxwise.formats.folders import write_text
from boxwise.formats.reading import Hints, assemble
from boxwise.formats.recognise import VOC_RESULTS_PREFIX, box_files
from boxwise.formats.voc import pixel_indices
from boxwise.formats.words import Words, as_lines
from boxwise.pairing.conventions import to_corners
from boxwise.pairing.names import without_suffix


def read(path: Path, hints: Hints) -> BoxSet:
    files = [path / name for name in box_files(path)] if path.is_dir() else [path]
    names = tuple(unquote(VOC_RESULTS_PREFIX.sub("", file.stem)) for file in files)
    if twice := [name for name in names if names.count(name) > 1]:
        raise BoxwiseError(f"{path} has two result files for the class {twice[0]}. Keep one run's files in a folder.")
    words = Words(files, "A line of VOC results is: image, score, xmin, ymin, xmax, ymax.")
    words.require(words.widths >= 6, "is too short")
    # An image's name may hold spaces.
    images = words.lines.str.replace(r"(\s+\S+){5}$", "")
    distinct = images.unique().sort()
    corners = to_corners(words.boxes(-4) - np.array([1, 1, 0, 0]), hints.box_format or "xyxy")
    fields = {"images": Catalog(names=tuple(distinct)), "classes": Catalog(names=names), "source": str(path)}
    index = images.cast(pl.Enum(distinct)).to_physical().to_numpy()
    return assemble(
        index, hints, words.column(-5, "score"), boxes=corners, labels=words.files, normalised=False, **fields
    )


def write(found: Detections, path: Path) -> None:
    names = [without_suffix(str(key)) for key in found.images.keys]
    if len(set(names)) < len(names) or any(re.search(r"^[\s#]|^$|[\r\n]|\s$", name) for name in names):
        raise BoxwiseError(
            f"{found.source}: some image names differ only in their suffix, or cannot start a line of VOC results. "
            "Rename them, or write a table or COCO JSON."
        )
    images = pl.Series(names, dtype=pl.String).gather(found.image_index)
    lines = np.array(as_lines([images, found.scores, *pixel_indices(found).T]), object)
    order = np.argsort(found.labels, kind="stable")
    cuts = np.searchsorted(found.labels[order], np.arange(len(found.classes) + 1))
    path.mkdir()
    for at, key in enumerate(found.classes.keys):
        name = re.sub(r'[\x00-\x1f<>:"|?*/\\%]', lambda match: quote(match[0], safe=""), str(key))
        file = path / f"comp4_det_test_{name}.txt"
        if file.exists():
            raise BoxwiseError(f"Two classes would be written to {file.name}. Rename one with --class-map.")
        write_text(file, "".join(lines[order[cuts[at] : cuts[at + 1]]]))
