"""The JSON that Darknet's detector writes with `-out`: a list of frames, with boxes as shares of the image."""

import re
from pathlib import Path

import msgspec

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import BoxSet, Catalog
from boxwise.formats.documents import decode
from boxwise.formats.reading import Hints, utf8_bytes
from boxwise.formats.shapes import Shapes

_EXPECTED = "Darknet's JSON", "Each object needs a name, relative_coordinates and a confidence"


class Place(msgspec.Struct, gc=False):
    center_x: float
    center_y: float
    width: float
    height: float


class Finding(msgspec.Struct, gc=False):
    class_id: int
    name: str
    relative_coordinates: Place
    confidence: float


class Shot(msgspec.Struct, gc=False):
    frame_id: int
    objects: list[Finding]
    filename: str | None = None


def _escaped(entry: re.Match[bytes]) -> bytes:
    r"""Darknet does not escape the backslashes of a Windows path, so `data\new` holds no newline."""
    is_escaped = b"\\" not in re.sub(rb"\\([\\/]|u[0-9a-fA-F]{4})", b"", entry[2])
    return entry[0] if is_escaped else entry[1] + entry[2].replace(b"\\", b"\\\\")


def read(path: Path, hints: Hints) -> BoxSet:
    shots = decode(re.sub(rb'("filename"\s*:\s*")([^"\n]*)', _escaped, utf8_bytes(path)), list[Shot], path, *_EXPECTED)
    shapes, names = Shapes(str(path)), dict[int, str]()
    for shot in shots:
        image = shapes.add_image(shot.filename or str(shot.frame_id), 0, 0)
        for found in shot.objects:
            x, y, width, height = msgspec.structs.astuple(found.relative_coordinates)
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            shapes.add(image, found.name, corners, score=found.confidence)
            if (name := names.setdefault(found.class_id, found.name.strip())) != found.name.strip():
                raise BoxwiseError(f"{path} calls class {found.class_id} both {name} and {found.name}. Correct one.")
    classes = Catalog(tuple(sorted(names)), tuple(names[key] for key in sorted(names)), counted_from=0)
    # Scores are not optional here, so these cannot pass for truth.
    return shapes.boxes(
        Hints(scored=True), classes if len(set(names.values())) == len(names) else None, normalised=True
    )
