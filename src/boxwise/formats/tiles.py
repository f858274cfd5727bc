"""YOLO predictions on tiles that SAHI saved, each with its window in its name: `field_0_512_640_1152.txt`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import BoxSet, Catalog, Detections
from boxwise.data.origin import SMALLEST_TILE, SOURCE_OF
from boxwise.data.sources import SOURCE, source_column, window_columns
from boxwise.pairing.names import without_suffix

# The format's name.
TILES = "yolo-tiles"
_TILE = re.compile("(.+)" + 4 * "_(0|[1-9][0-9]{0,6})")


def _window(name: str) -> tuple[str, list[int]] | None:
    if not (tile := _TILE.fullmatch(without_suffix(name))):
        return None
    x1, y1, x2, y2 = edges = [int(edge) for edge in tile.groups()[1:]]
    return (tile[1], edges) if min(x2 - x1, y2 - y1) >= SMALLEST_TILE else None


def are_tiles(images: Catalog) -> bool:
    return bool(images.names) and all(map(_window, images.names or ()))


def is_on_tiles(found: Detections, given_format: str | None) -> bool:
    """Whether these were read from YOLO files, by default, that could be read as tiles."""
    from_files = found.images.mentioned and os.path.isdir(found.source)
    return given_format is None and found.normalised and from_files and are_tiles(found.images)


def on_whole_images(found: BoxSet) -> Detections:
    """Move boxes that are shares of their tiles into the pixels of the images that those were cut from."""
    if not isinstance(found, Detections) or not are_tiles(found.images):
        raise BoxwiseError(
            f"{found.source} is not of detections on tiles. Each line needs a score, and each file a name like "
            "field_0_512_640_1152.txt, with the image's name and the tile's corners."
        )
    names, edges = zip(*filter(None, map(_window, found.images.names or ())), strict=True)
    images, owners = Catalog.of(names)
    windows = np.array(edges, np.float32)[found.image_index]
    extras = {SOURCE: source_column([SOURCE_OF["tiles"]], np.zeros(len(found), int))} | window_columns(windows)
    return Detections.from_rows(
        owners[found.image_index],
        boxes=found.boxes * np.tile(windows[:, 2:] - windows[:, :2], 2) + np.tile(windows[:, :2], 2),
        scores=found.scores,
        labels=found.labels,
        classes=found.classes,
        images=replace(images, names=_without_positions(images.names or ()), mentioned=True),
        extras=extras,
        source=found.source,
    )


def _without_positions(names: Sequence[str]) -> tuple[str, ...]:
    """Slicing a COCO set adds each image's position to its name. Unlike that of IMG_1, it tells no images apart."""
    parts = [numbered.groups() for name in names if (numbered := re.fullmatch("(.+)_(0|[1-9][0-9]*)", name))]
    stems, places = {stem for stem, _ in parts}, {int(place) for _, place in parts}
    added = len(stems) == len(places) == len(names) and max(places) < 2 * len(names) - 1
    return tuple(stem for stem, _ in parts) if added else tuple(names)
