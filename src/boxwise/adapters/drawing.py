"""Boxes drawn on an image that has no labels: what NMS keeps, beside what a model keeps."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.settings import setting
from boxwise._support.text import counted, printable
from boxwise.adapters.classes import ClassNames, names_by_id
from boxwise.adapters.finder import as_rgb
from boxwise.data.arrays import checked
from boxwise.ops.suppress import nms
from boxwise.runtime.call import call
from boxwise.runtime.file import fitted_of
from boxwise.runtime.fitted import Fitted

# The threshold at which most detectors' own tools show boxes.
USUAL_SCORE = 0.25
# A smaller panel has no room for its title; a larger one only swells a notebook.
_SHORTEST_WIDTH, _LONGEST_SIDE = 480, 2000
_LONGEST_NAME = 24
# Bright enough for black letters, and to stand out on a photograph.
_PALETTE = ("#ffe119", "#3ddcff", "#ff7a59", "#7dff6b", "#ff8ae2", "#ffffff", "#8fb0ff", "#ffb347", "#5cffd0")
_BLACK = 0, 0, 0

Colour = tuple[int, ...]
# Left, top, right and bottom.
Frame = tuple[int, int, int, int]


class Drawn(NamedTuple):
    """The boxes of one panel, in the image's pixels. A box with a track id has that id's colour, not its class's."""

    title: str
    boxes: np.ndarray
    scores: np.ndarray
    names: Sequence[str]
    tracks: np.ndarray | None = None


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
    fitted = fitted_of(model)
    of_call = {name: keeping.pop(name) for name in ("features", "sources", "windows", "if_unlike") if name in keeping}
    if floor := shown_from(fitted, keeping):
        keeping["min_score"] = floor
    kept = call(fitted, fitted.cut(**keeping), boxes, scores, classes, pixels.shape[1::-1], **of_call)
    detected, own = fitted.links.detector.by_number, fitted.catalog.by_number
    before = detector_panel(boxes, scores, named(given, known or detected), fitted, detector_score)
    return side_by_side(
        pixels,
        [
            before,
            model_panel(kept.boxes, kept.scores, named(kept.classes, own if fitted.catalog.names else known), floor),
        ],
    )


def named(classes: np.ndarray, names: dict[int, str]) -> list[str]:
    return [names.get(key, str(key)) for key in classes.tolist()]


def shown_from(model: Fitted, keeping: dict[str, Any]) -> float | None:
    """Return the threshold of the model's best F1, unless `keeping` sets one. Without labels it has none."""
    if keeping.get("min_score") is None and keeping.get("operating_point") is None:
        return model.counts.point("best F1").threshold if model.summary.images else USUAL_SCORE
    return None


def detector_panel(
    boxes: np.ndarray, scores: np.ndarray, names: Sequence[str], model: Fitted | None, floor: float
) -> Drawn:
    """Return the boxes from `floor` up: all of them, or what the NMS that was tuned with a model keeps."""
    scores = scores if model is None else model.squash(scores)
    rows, title = np.flatnonzero(scores >= np.float32(floor)), "The detector"
    if model is not None:
        rows = rows[nms(boxes[rows], scores[rows], np.array(names)[rows], model.summary.tuned_nms.setting)]
        title = "Before: tuned NMS"
    return Drawn(f"{title}, from score {floor:.2g}", boxes[rows], scores[rows], [names[row] for row in rows.tolist()])


def model_panel(
    boxes: np.ndarray, scores: np.ndarray, names: Sequence[str], floor: float | None, tracks: np.ndarray | None = None
) -> Drawn:
    rows = np.flatnonzero(scores >= np.float32(floor or 0))
    title = "After: boxwise" + (f", from score {floor:.2g}" if floor else "")
    shown = [names[row] for row in rows.tolist()]
    return Drawn(title, boxes[rows], scores[rows], shown, None if tracks is None else tracks[rows])


def marked(pixels: np.ndarray, panel: Drawn) -> np.ndarray:
    """Return a copy of the image with the boxes on it, at its own size and with no title."""
    picture = Image.fromarray(pixels)
    _mark(ImageDraw.Draw(picture), (0, 0, *picture.size), panel, 1, _colours(set(panel.names)))
    return np.asarray(picture)


def side_by_side(pixels: np.ndarray, panels: Sequence[Drawn]) -> Image.Image:
    """Return a copy of the image for each panel, under its title and count of boxes."""
    height, width = pixels.shape[:2]
    scale = min(max(1, _SHORTEST_WIDTH / width), _LONGEST_SIDE / max(width, height))
    if scale != 1:
        width, height = max(round(width * scale), 1), max(round(height * scale), 1)
        pixels = np.asarray(Image.fromarray(pixels).resize((width, height)))
    column = max(width, _SHORTEST_WIDTH)
    letters = column // 36
    bar, gap = 2 * letters, letters // 2
    lefts = range(0, len(panels) * (column + gap), column + gap)
    sheet = np.full((bar + height, lefts[-1] + column, 3), 255, np.uint8)
    for left in lefts:
        sheet[bar:, left : left + width] = pixels
    picture = Image.fromarray(sheet)
    pen, colours = ImageDraw.Draw(picture), _colours({name for panel in panels for name in panel.names})
    for left, panel in zip(lefts, panels, strict=True):
        title = _lettering(f"{panel.title}: {counted(len(panel.scores), 'box', 'boxes')}", letters)
        pen.bitmap((left + gap, (bar - title.height + 1) // 2), title, _BLACK)
        _mark(pen, (left, bar, left + width, bar + height), panel, scale, colours)
    return picture


def _mark(pen: ImageDraw.ImageDraw, frame: Frame, panel: Drawn, scale: float, colours: dict[str, Colour]) -> None:
    """Draw every box on the photograph in `frame`, and a label on each that has room for one, the best first."""
    x, y, right, bottom = frame
    letters, order = max(11, max(right - x, bottom - y) // 70), np.argsort(-panel.scores, kind="stable")
    corners = np.sort((panel.boxes[order] * scale).reshape(-1, 2, 2), axis=1).clip(0, (right - x - 1, bottom - y - 1))
    boxes = (corners.astype(np.int64) + frame[:2]).reshape(-1, 4).tolist()
    shown = {name: printable(name).replace("\n", " ")[:_LONGEST_NAME] + " " for name in set(panel.names)}
    marks = []
    for box, row in zip(boxes, order.tolist(), strict=True):
        name, track = panel.names[row], -1 if panel.tracks is None else int(panel.tracks[row])
        colour, text = (colours[name], shown[name]) if track < 0 else (_track_colour(track), f"{shown[name]}#{track} ")
        marks.append((box, colour, text, float(panel.scores[row])))
    for box, colour, *_ in reversed(marks):
        pen.rectangle(box, None, _BLACK, letters // 5 + 1)
        pen.rectangle(box, None, colour, letters // 5)
    has_ids = panel.tracks is not None and (panel.tracks >= 0).any()
    covered, tall = np.zeros((bottom, right), bool), letters + 3
    for box, colour, text, score in marks:
        words, number = _lettering(text, letters), _lettering(f"{score:.2f}", letters)
        wide = words.width + number.width + 4
        left, top = max(min(box[0], right - wide), x), max(box[1] - tall, y)
        # An id matters more than a class that its colour shows, so it gets a second chance, under its box.
        if has_ids and covered[top : top + tall, left : left + wide].any():
            top = min(box[3], bottom - tall)
        if not np.count_nonzero(room := covered[top : top + tall, left : left + wide]):
            room[:] = True
            pen.rectangle((left, top, left + wide, top + tall), colour)
            top += (tall - words.height + 1) // 2
            pen.bitmap((left + 2, top), words, _BLACK)
            pen.bitmap((left + 2 + words.width, top), number, _BLACK)


def _track_colour(track: int) -> Colour:
    # Steps of the golden angle keep the hues of any few consecutive ids apart.
    return ImageColor.getrgb(f"hsl({track * 137.508 % 360:.0f}, 100%, 65%)")


def _colours(names: set[str]) -> dict[str, Colour]:
    """Give each class the colour that its name has in every picture or, if that is taken here, the next free one."""
    colours: dict[str, str] = {}
    for name in sorted(names):
        own = zlib.crc32(name.encode(errors="replace")) % len(_PALETTE)
        choices = _PALETTE[own:] + _PALETTE[:own]
        colours[name] = next((colour for colour in choices if colour not in colours.values()), choices[0])
    return {name: ImageColor.getrgb(colour) for name, colour in colours.items()}


@lru_cache(maxsize=1024)
def _lettering(text: str, size: int) -> Image.Image:
    """Return a line of text as a mask. Setting type is the slow part of drawing, and names and scores recur."""
    font = _font(size)
    mask = Image.new("L", (round(font.getlength(text)), sum(font.getmetrics())))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask


@lru_cache(maxsize=16)
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has little beyond ASCII.
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
