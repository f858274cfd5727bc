"""LabelMe's JSON files, one for each image, in continuous pixels."""

import math
from pathlib import Path

import msgspec

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import BoxSet, Catalog
from boxwise.formats.documents import decode
from boxwise.formats.images import files_under
from boxwise.formats.reading import Hints, image_name, utf8_bytes
from boxwise.formats.shapes import Shapes, extent
from boxwise.formats.splits import chosen_split, split_folders

_EXPECTED = "LabelMe JSON", "Each file needs shapes, each with a label and points. Move other JSON files elsewhere"
_WITHOUT_BOX = ("point", "points", "line", "linestrip", "cuboid")
# The second is X-AnyLabeling's name.
_ROTATED = ("oriented_rectangle", "rotation")


class Shape(msgspec.Struct, gc=False):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    score: float | None = None
    difficult: bool | None = None


class Sheet(msgspec.Struct, rename="camel", gc=False):
    shapes: list[Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def read(path: Path, hints: Hints) -> BoxSet:
    path = path / (chosen_split(path, hints, split_folders(path, hints.split)) or "")
    files = {name[:-5]: f"{path}/{name}" for name in files_under(path, [".json"])} or {path.stem: str(path)}
    shapes = Shapes(str(path))
    for name, file in files.items():
        sheet = decode(utf8_bytes(file), Sheet, file, *_EXPECTED)
        image = shapes.add_image(image_name(name, sheet.image_path or ""), sheet.image_width, sheet.image_height)
        for number, shape in enumerate(sheet.shapes, 1):
            kind, points = (shape.shape_type or "polygon").strip().lower(), shape.points
            if kind in _WITHOUT_BOX:
                shapes.skipped[kind] += 1
                continue
            if kind not in ("rectangle", "polygon", "circle", "mask", *_ROTATED):
                raise BoxwiseError(f"{file}, shape {number}: the shape_type {kind[:80]!r} is unknown. Correct it.")
            if len(points) < 2:
                raise BoxwiseError(f"{file}, shape {number}: the {kind} has too few points. Draw it again.")
            if kind == "circle":
                (x, y), radius = points[0], math.dist(*points[:2])
                points = [(x - radius, y - radius), (x + radius, y + radius)]
            x1, y1, x2, y2 = extent(points)
            shapes.rotated += kind in (*_ROTATED, "rectangle") and len(points) == 4 and (x1, y1) not in points
            # A mask's two points are its first and last pixel.
            corners = (x1, y1, x2 + 1, y2 + 1) if kind == "mask" else (x1, y1, x2, y2)
            group = shape.group_id if kind in ("polygon", "mask") else None
            shapes.add(
                image, str(shape.label), corners, score=shape.score, difficult=bool(shape.difficult), group=group
            )
    # LabelMe saves no file for an image on which nothing was drawn.
    return shapes.boxes(hints, ignore="__ignore__", images=Catalog(names=tuple(shapes.names), mentioned=True))
