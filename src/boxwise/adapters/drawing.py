"""Boxes drawn on an image that has no labels: what NMS keeps, beside what a model keeps."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.spelling import setting
from boxwise._support.text import counted, printable
from boxwise.adapters.choosing import box_model
from boxwise.adapters.classes import ClassNames, names_by_id
from boxwise.adapters.finder import as_rgb
from boxwise.data.arrays import checked
from boxwise.ops.suppress import nms

# The threshold at which most detectors' own tools show boxes.
USUAL_SCORE = 0.25
# A smaller panel has no room for its title; a larger one only swells a notebook.
_SHORTEST_WIDTH, _LONGEST_SIDE = 480, 2000
_LONGEST_NAME = 24
# Bright enough for black letters, and to stand out on a photograph.
_PALETTE = ("#ffe119", "#3ddcff", "#ff7a59", "#7dff6b", "#ff8ae2", "#ffffff", "#8fb0ff", "#ffb347", "#5cffd0")


class Drawn(NamedTuple):
    """The boxes of one panel, in the image's pixels."""

    title: str
    boxes: np.ndarray
    scores: np.ndarray
    names: Sequence[str]


def draw(
    image: AnyPath | Image.Image | np.ndarray,
    boxes: Any,
    scores: Any,
    classes: Any = None,
    model: Any = None,
    *,
    names: ClassNames | None = None,
    detector_score: float = USUAL_SCORE,
    **keeping: Any,
) -> Image.Image:
    """Draw one image's boxes. With a model, draw what NMS keeps of them beside what the model keeps.

    The Pillow image that comes back shows in a notebook, and has `save`.

    Args:
        image: a file, a Pillow image, or a (height, width, 3) uint8 RGB array.
        boxes: the detector's raw boxes, `scores` and `classes`, as for a call of the model.
        model: a model, or its path.
        names: the detector's class names, in order or by id, where `classes` are integers.
        detector_score: the lowest score to draw of the boxes that no model has scored.
        keeping: keywords for the call of the model. With no threshold among them, it is that of the best F1.
    """
    pixels = as_rgb(image)
    boxes, scores, given = checked(boxes, scores, classes)
    known = {} if names is None else names_by_id(names)
    if model is None:
        if keeping:
            raise BoxwiseError(f"{setting(next(iter(keeping)))} is for a model. Give one, or use detector_score=.")
        return side_by_side(pixels, [detector_panel(boxes, scores, named(given, known), None, detector_score)])
    model = box_model(model)
    floor = shown_from(model, keeping)
    kept = model(boxes, scores, classes, pixels.shape[1::-1], **keeping | ({"min_score": floor} if floor else {}))
    detected, own = (
        dict(zip(each.ids or range(len(each)), map(str, each.keys), strict=True))
        for each in (model.detector_classes, model.catalog)
    )
    before = detector_panel(boxes, scores, named(given, known or detected), model, detector_score)
    return side_by_side(
        pixels,
        [
            before,
            model_panel(kept.boxes, kept.scores, named(kept.classes, own if model.catalog.names else known), floor),
        ],
    )


def named(classes: np.ndarray, names: dict[int, str]) -> list[str]:
    return [names.get(key, str(key)) for key in classes.tolist()]


def shown_from(model: Any, keeping: dict[str, Any]) -> float | None:
    """Return the threshold of the model's best F1, unless `keeping` sets one. Without labels it has none."""
    if keeping.get("min_score") is None and keeping.get("operating_point") is None:
        return model.operating_point("best F1").threshold if model.summary.images else USUAL_SCORE
    return None


def detector_panel(boxes: np.ndarray, scores: np.ndarray, names: Sequence[str], model: Any, floor: float) -> Drawn:
    """Return the boxes from `floor` up: all of them, or what the NMS that was tuned with a model keeps."""
    scores = scores if model is None else model.squash(scores)
    rows, title = np.flatnonzero(scores >= np.float32(floor)), "The detector"
    if model is not None:
        rows = rows[nms(boxes[rows], scores[rows], np.array(names)[rows], model.summary.tuned_nms.setting)]
        title = "Before: tuned NMS"
    return Drawn(f"{title}, from score {floor:.2g}", boxes[rows], scores[rows], [names[row] for row in rows.tolist()])


def model_panel(boxes: np.ndarray, scores: np.ndarray, names: Sequence[str], floor: float | None) -> Drawn:
    rows = np.flatnonzero(scores >= np.float32(floor or 0))
    title = "After: boxwise" + (f", from score {floor:.2g}" if floor else "")
    return Drawn(title, boxes[rows], scores[rows], [names[row] for row in rows.tolist()])


def side_by_side(pixels: np.ndarray, panels: Sequence[Drawn]) -> Image.Image:
    """Return a copy of the image for each panel, under its title and count of boxes."""
    height, width = pixels.shape[:2]
    scale = min(max(1, _SHORTEST_WIDTH / width), _LONGEST_SIDE / max(width, height))
    photo = Image.fromarray(pixels).resize((max(round(width * scale), 1), max(round(height * scale), 1)))
    column = max(photo.width, _SHORTEST_WIDTH)
    letters = column // 36
    bar, gap = 2 * letters, letters // 2
    picture = Image.new("RGB", (len(panels) * (column + gap) - gap, bar + photo.height), "white")
    colours = _colours({name for panel in panels for name in panel.names})
    for at, panel in enumerate(panels):
        title = f"{panel.title}: {counted(len(panel.scores), 'box', 'boxes')}"
        ImageDraw.Draw(picture).text((at * (column + gap) + gap, letters), title, "black", _font(letters), "lm")
        picture.paste(_marked(photo.copy(), panel, scale, colours), (at * (column + gap), bar))
    return picture


def _marked(photo: Image.Image, panel: Drawn, scale: float, colours: dict[str, str]) -> Image.Image:
    """Draw every box, and a label on each that has room for one, the best first."""
    pen, letters = ImageDraw.Draw(photo), max(11, max(photo.size) // 70)
    order = np.argsort(-panel.scores, kind="stable").tolist()
    corners = (
        np.sort((panel.boxes * scale).reshape(-1, 2, 2), axis=1).clip(0, np.subtract(photo.size, 1)).reshape(-1, 4)
    )
    for row in reversed(order):
        pen.rectangle(corners[row].tolist(), outline="black", width=letters // 5 + 1)
        pen.rectangle(corners[row].tolist(), outline=colours[panel.names[row]], width=letters // 5)
    covered, font, tall = np.zeros((photo.height, photo.width), bool), _font(letters), letters + 3
    for row in order:
        label = f"{printable(panel.names[row]).replace(chr(10), ' ')[:_LONGEST_NAME]} {panel.scores[row]:.2f}"
        wide = int(font.getlength(label)) + 4
        left, top = max(min(int(corners[row, 0]), photo.width - wide), 0), max(int(corners[row, 1]) - tall, 0)
        if not (room := covered[top : top + tall, left : left + wide]).any():
            room[:] = True
            pen.rectangle((left, top, left + wide, top + tall), colours[panel.names[row]])
            pen.text((left + 2, top + tall / 2), label, "black", font, "lm")
    return photo


def _colours(names: set[str]) -> dict[str, str]:
    """Give each class the colour that its name has in every picture or, if that is taken here, the next free one."""
    colours: dict[str, str] = {}
    for name in sorted(names):
        own = zlib.crc32(name.encode(errors="replace")) % len(_PALETTE)
        choices = _PALETTE[own:] + _PALETTE[:own]
        colours[name] = next((colour for colour in choices if colour not in colours.values()), choices[0])
    return colours


@lru_cache(maxsize=16)
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has little beyond ASCII.
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
