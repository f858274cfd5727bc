"""Label Studio's exports JSON and JSON-MIN: a list of tasks, with shapes in per cent of the image."""

import math
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from boxwise._support.errors import BoxwiseError, warn
from boxwise.data.detections import BoxSet
from boxwise.formats.documents import decode
from boxwise.formats.reading import Hints, utf8_bytes
from boxwise.formats.shapes import Shapes, extent
from boxwise.pairing.names import IMAGE_SUFFIXES
from boxwise.pairing.respelling import UPLOAD_PREFIX

_EXPECTED = "Label Studio's JSON", "Export the project as JSON, which is a list of tasks"
_LABELS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_WITHOUT_AREA = ("keypoint", "brush", "bitmask", "video", "vector")


class Region(msgspec.Struct, gc=False):
    value: dict[str, Any] = {}
    type: str = ""
    id: str | int | None = None
    from_name: str = ""
    to_name: str = ""
    original_width: float | None = None
    original_height: float | None = None
    score: float | None = None


class Submission(msgspec.Struct, gc=False):
    """One person's or one model's work on a task."""

    result: list[Region] | None = None
    was_cancelled: bool | None = None
    skipped: bool | None = None
    ground_truth: bool | None = None
    created_at: str | float | None = None
    updated_at: str | float | None = None


class Task(msgspec.Struct, gc=False):
    data: dict[str, Any] | None = None
    # Plain numbers are the ids of submissions that the export left out.
    annotations: list[Submission | int] = []
    completions: list[Submission | int] = []
    predictions: list[Submission | int] = []


def read(path: Path, hints: Hints) -> BoxSet:
    content = utf8_bytes(path)
    tasks = decode(content, list[Task], path, *_EXPECTED)
    if any(task.data is None for task in tasks):
        tasks = _of_flat_rows(decode(content, list[dict[str, Any]], path, *_EXPECTED))
    predicted = bool(hints.scored) or (hints.scored is None and not any(t.annotations or t.completions for t in tasks))
    predicted = predicted and any(task.predictions for task in tasks)
    chosen = [(task, _submissions(task, predicted)) for task in tasks]
    if unlabelled := sum(not submissions for _, submissions in chosen):
        if unlabelled == len(tasks):
            raise BoxwiseError(f"No task of {path} has annotations. Submit some in Label Studio, and export again.")
        warn(f"{unlabelled:,} tasks of {path} were skipped or not labelled yet, and are left out.")
    if several := sum(len(submissions) > 1 for _, submissions in chosen):
        warn(f"{several:,} tasks of {path} were labelled more than once. Taking the ground truth, or else the latest.")
    chosen = [(task, submissions) for task, submissions in chosen if submissions]
    shapes = Shapes(str(path))
    for name, (_, submissions) in zip(_image_names([task for task, _ in chosen], path), chosen, strict=True):
        best = max(
            submissions[::-1], key=lambda each: (bool(each.ground_truth), str(each.updated_at or each.created_at))
        )
        try:
            _add_task(shapes, name, best.result or [])
        except BoxwiseError:
            raise
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            problem = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed ({str(error)[:200]})"
            raise BoxwiseError(f"{path}: a shape in {name} {problem}. Correct it, or export again.") from error
    return shapes.boxes(hints)


def _submissions(task: Task, predicted: bool) -> list[Submission]:
    given = task.predictions if predicted else task.annotations or task.completions
    return [each for each in given if isinstance(each, Submission) and not (each.was_cancelled or each.skipped)]


def _of_flat_rows(rows: list[dict[str, Any]]) -> list[Task]:
    """JSON-MIN has a row for each annotation, with the task's data and a list of shapes for each control."""
    tasks: dict[str, Task] = {}
    for at, row in enumerate(rows):
        lists = {name: items for name, items in row.items() if isinstance(items, list)}
        regions = [
            Region(item, "", None, name, "", item["original_width"], item.get("original_height"))
            for name, items in lists.items()
            for item in items
            if isinstance(item, dict) and "original_width" in item
        ]
        task = tasks.setdefault(str(row.get("id", at)), Task(row))
        if regions or row.get("annotation_id") is not None:
            task.annotations.append(Submission(regions, updated_at=str(row.get("updated_at"))))
    return list(tasks.values())


def _image_names(tasks: list[Task], path: Path) -> list[str]:
    """Name images as they were called before Label Studio got them, as far as that tells them apart."""
    stored = []
    for task in tasks:
        texts = {key: value for key, value in (task.data or {}).items() if isinstance(value, str)}
        places = {key: unquote(text.rpartition("?d=")[2].partition("?")[0]) for key, text in texts.items()}
        images = [place for place in places.values() if place.lower().endswith(IMAGE_SUFFIXES)]
        if not (place := places.get("image") or (images[0] if len(images) == 1 else None)):
            raise BoxwiseError(f"{path}: cannot tell a task's image among its data {list(texts)[:8]}. Call it image.")
        stored.append(place.rpartition("/")[2] if "/data/upload/" in place or place[:7] == "upload/" else place)
    given = [UPLOAD_PREFIX.sub("", name) if UPLOAD_PREFIX.match(name) and "/" not in name else name for name in stored]
    uses = Counter(given)
    return [name if uses[name] == 1 else whole for name, whole in zip(given, stored, strict=True)]


def _add_task(shapes: Shapes, name: str, regions: list[Region]) -> None:
    drawn = [region for region in regions if "x" in region.value or "points" in region.value or region.original_width]
    if len({region.to_name for region in drawn}) > 1:
        raise BoxwiseError(f"{shapes.source}: the task of {name} has shapes on several images. Give each its own task.")
    size = next(((r.original_width, r.original_height) for r in drawn if r.original_width and r.original_height), None)
    image = shapes.add_image(name, *map(float, size or (0, 0)))
    # A shape and the labels that a second control gave it share an id.
    parts: dict[object, list[Region]] = {}
    for at, region in enumerate(regions):
        parts.setdefault((region.id, region.value.get("x")) if region.id is not None else at, []).append(region)
    for same in parts.values():
        first, value = same[0], same[0].value
        for other in same[1:]:
            value = other.value | value
        if first.type.startswith(_WITHOUT_AREA) or ("x" in value and "height" not in value and "radiusX" not in value):
            shapes.skipped[first.type or "keypoint"] += 1
        elif "x" in value or "points" in value:
            if size is None:
                raise KeyError("original_width")
            labels = next(filter(None, map(value.get, _LABELS)), [first.from_name])
            score = value.get("score") if first.score is None else first.score
            outline = _outline(value, size[0] / 100, size[1] / 100)
            for label in [labels] if isinstance(labels, str) else labels:
                shapes.add(image, str(label), score=None if score is None else float(score), **outline)


def _outline(value: dict[str, Any], across: float, down: float) -> dict[str, Any]:
    """`across` and `down` are the pixels in one per cent."""
    if "points" in value:
        return {"corners": extent([(float(x) * across, float(y) * down) for x, y in value["points"]])}
    x, y, degrees = float(value["x"]) * across, float(value["y"]) * down, float(value.get("rotation") or 0)
    if oval := "radiusX" in value:
        wide, high = float(value["radiusX"]) * across, float(value["radiusY"]) * down
    else:
        # A rectangle turns clockwise about its first corner, which is at x, y.
        wide, high = float(value["width"]) * across / 2, float(value["height"]) * down / 2
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        x, y = x + wide * cos - high * sin, y + wide * sin + high * cos
    wide, high = abs(wide), abs(high)
    return {"corners": (x - wide, y - high, x + wide, y + high), "degrees": degrees, "oval": oval}
