"""Label Studio's exports JSON and JSON-MIN: a list of tasks, with shapes in per cent of the image."""

import base64
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.text import some
from boxwise.data.detections import BoxSet, Catalog
from boxwise.data.timeline import FROM_1, VIDEO_SUFFIXES, frame_name, video_name
from boxwise.formats.documents import decode
from boxwise.formats.reading import MAX_FRAMES, Hints, labelled_frames, utf8_bytes
from boxwise.formats.shapes import Shapes, extent
from boxwise.formats.splits import chosen_split
from boxwise.pairing.names import IMAGE_SUFFIXES
from boxwise.pairing.respelling import UPLOAD_PREFIX

_EXPECTED = "Label Studio's JSON", "Export the project as JSON, which is a list of tasks"
_LABELS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_WITHOUT_AREA = ("keypoint", "brush", "bitmask", "video", "vector")
_PLACE = ("x", "y", "width", "height")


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
    model_version: str | float | None = None
    created_at: str | float | None = None
    updated_at: str | float | None = None


class Task(msgspec.Struct, gc=False):
    data: dict[str, Any] | None = None
    # Plain numbers are the ids of submissions that the export left out.
    annotations: list[Submission | int] = []
    completions: list[Submission | int] = []
    predictions: list[Submission | int] = []


def read(path: Path, hints: Hints) -> BoxSet:
    chosen_split(path, hints)
    content = utf8_bytes(path)
    tasks = decode(content, list[Task], path, *_EXPECTED)
    if any(task.data is None for task in tasks):
        tasks = _of_flat_rows(decode(content, list[dict[str, Any]], path, *_EXPECTED))
    predicted = bool(hints.scored) or (hints.scored is None and not any(t.annotations or t.completions for t in tasks))
    predicted = predicted and any(task.predictions for task in tasks)
    if predicted:
        _keep_one_model(tasks, path)
    chosen = [(task, _submissions(task, predicted)) for task in tasks]
    if unlabelled := sum(not submissions for _, submissions in chosen):
        if unlabelled == len(tasks):
            raise BoxwiseError(f"No task of {path} has annotations. Submit some in Label Studio, and export again.")
        warn(f"{unlabelled:,} tasks of {path} were skipped or not labelled yet, and are left out.")
    if several := sum(len(submissions) > 1 for _, submissions in chosen):
        warn(f"{several:,} tasks of {path} were labelled more than once. Taking the ground truth, or else the latest.")
    chosen = [(task, submissions) for task, submissions in chosen if submissions]
    shapes, videos = Shapes(str(path)), 0
    for name, (_, submissions) in zip(_image_names([task for task, _ in chosen], path), chosen, strict=True):
        best = max(
            submissions[::-1], key=lambda each: (bool(each.ground_truth), str(each.updated_at or each.created_at))
        )
        try:
            is_video = name.lower().endswith(VIDEO_SUFFIXES) or any("sequence" in r.value for r in best.result or ())
            (_add_video if is_video else _add_task)(shapes, name, best.result or [])
            videos += is_video
        except BoxwiseError:
            raise
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            problem = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed ({str(error)[:200]})"
            raise BoxwiseError(f"{path}: a shape in {name} {problem}. Correct it, or export again.") from error
    boxes = shapes.boxes(hints, images=Catalog(names=tuple(shapes.names), frames=FROM_1 * (videos == len(chosen))))
    sizes = np.tile(boxes.sizes, 2)[boxes.image_index]
    if sizes.all():
        return boxes
    # Videos and many predictions state no size. Their shapes are shares of the image, and so all must be.
    return replace(boxes, boxes=boxes.boxes / np.where(sizes > 0, sizes, 1), normalised=True)


def _keep_one_model(tasks: list[Task], path: Path) -> None:
    """Keep the predictions of the model version that has the most tasks, or else of the latest."""
    made = [(at, each) for at, task in enumerate(tasks) for each in task.predictions if isinstance(each, Submission)]
    if not made:
        raise BoxwiseError(
            f"{path} has only the ids of its predictions, and not their boxes. Get the predictions from Label "
            "Studio's /api/predictions, and put them in place of the ids."
        )
    counts = Counter(version for _, version in {(at, each.model_version) for at, each in made})
    latest_first = sorted((each for _, each in made), key=lambda each: str(each.created_at))[::-1]
    version = max((each.model_version for each in latest_first), key=counts.__getitem__)
    if len(counts) > 1:
        warn(f"{path} has predictions of the model versions {some(sorted(map(str, counts)))}. Taking only {version}.")
    for task in tasks:
        task.predictions = [each for each in _submissions(task, True) if each.model_version == version]


def _submissions(task: Task, predicted: bool) -> list[Submission]:
    given = task.predictions if predicted else task.annotations or task.completions
    return [each for each in given if isinstance(each, Submission) and not (each.was_cancelled or each.skipped)]


def _of_flat_rows(rows: list[dict[str, Any]]) -> list[Task]:
    """JSON-MIN has a row for each annotation, with the task's data and a list of shapes for each control."""
    tasks: dict[str, Task] = {}
    for at, row in enumerate(rows):
        regions = [each for name, items in row.items() if isinstance(items, list) for each in _of_control(name, items)]
        task = tasks.setdefault(str(row.get("id", at)), Task(row))
        if regions or row.get("annotation_id") is not None:
            task.annotations.append(Submission(regions, updated_at=str(row.get("updated_at"))))
    return list(tasks.values())


def _of_control(name: str, items: list[Any]) -> list[Region]:
    """A shape stands under each control that says something of it, without its id. Its place serves as one."""
    regions, seen = [], Counter[str]()
    for item in items:
        if isinstance(item, dict) and item.keys() & {"original_width", "x", "points", "sequence"}:
            seen[place := str([item.get(key) for key in (*_PLACE, "rotation", "points", "sequence")])] += 1
            size = item.get("original_width"), item.get("original_height")
            regions.append(Region(item, "", f"{place}{seen[place]}", name, "", *size))
    return regions


def _stored_place(url: str) -> str:
    """A file in cloud storage is served through an address that holds its own, in base64."""
    if served := re.search(r"[?&]fileuri=([^&]+)", url):
        url = unquote(served[1])
        with suppress(ValueError):
            return url if "://" in url else base64.urlsafe_b64decode(url + "==").decode()
    return unquote(url.rpartition("?d=")[2].partition("?")[0])


def _image_names(tasks: list[Task], path: Path) -> list[str]:
    """Name images as they were called before Label Studio got them, as far as that tells them apart."""
    stored = []
    for task in tasks:
        texts = {key: value for key, value in (task.data or {}).items() if isinstance(value, str)}
        places = {key: _stored_place(text) for key, text in texts.items()}
        images = [place for place in places.values() if place.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES)]
        if not (place := places.get("image") or (images[0] if len(images) == 1 else places.get("video"))):
            raise BoxwiseError(f"{path}: cannot tell a task's image among its data {list(texts)[:8]}. Call it image.")
        stored.append(place.rpartition("/")[2] if "/data/upload/" in place or place[:7] == "upload/" else place)
    given = [UPLOAD_PREFIX.sub("", name) if UPLOAD_PREFIX.match(name) and "/" not in name else name for name in stored]
    uses = Counter(given)
    return [name if uses[name] == 1 else whole for name, whole in zip(given, stored, strict=True)]


def _add_task(shapes: Shapes, name: str, regions: list[Region]) -> None:
    drawn = [region for region in regions if "x" in region.value or "points" in region.value or region.original_width]
    if len({region.to_name for region in drawn}) > 1:
        raise BoxwiseError(f"{shapes.source}: the task of {name} has shapes on several images. Give each its own task.")
    image = shapes.add_image(name, *_size(drawn))
    for first, value in _whole_regions(regions):
        if first.type.startswith(_WITHOUT_AREA) or ("x" in value and "height" not in value and "radiusX" not in value):
            shapes.skipped[first.type or "keypoint"] += 1
        elif "x" in value or "points" in value:
            _add_shape(shapes, image, first, value)


def _whole_regions(regions: list[Region]) -> list[tuple[Region, dict[str, Any]]]:
    """Return each shape with all that its controls say. Their results share the shape's id."""
    whole: dict[object, tuple[Region, dict[str, Any]]] = {}
    for at, region in enumerate(regions):
        key = at if region.id is None else (region.id, region.value.get("x"))
        first, value = whole.get(key, (region, {}))
        whole[key] = first, region.value | value
    return list(whole.values())


def _add_shape(shapes: Shapes, image: int, region: Region, value: dict[str, Any], track: int = -1) -> None:
    width, height = shapes.sizes[image]
    if not width and float(value.get("rotation") or 0) % 180:
        raise BoxwiseError(
            f"{shapes.source}: a shape in {shapes.names[image]} is rotated, so its extent depends on the image's "
            "size, which is not stated. Add original_width and original_height to its result, or draw it upright."
        )
    labels = next(filter(None, map(value.get, _LABELS)), [region.from_name])
    score = value.get("score") if region.score is None else region.score
    outline = _outline(value, (width or 1) / 100, (height or 1) / 100)
    for label in [labels] if isinstance(labels, str) else labels:
        shapes.add(image, str(label), score=None if score is None else float(score), track=track, **outline)


def _add_video(shapes: Shapes, name: str, regions: list[Region]) -> None:
    """Add a video's frames, which count from 1. A task without tracks does not say how many it has."""
    tracks = []
    for first, value in _whole_regions(regions):
        if keys := value.get("sequence"):
            if all("height" in key for key in keys):
                tracks.append((first, value))
            else:
                shapes.skipped[first.type or "keypoint"] += 1
    ends = [
        end
        for _, value in tracks
        for end in (value.get("framesCount") or 0, *(key["frame"] for key in value["sequence"]))
    ]
    if (length := int(max(map(float, ends), default=0))) > MAX_FRAMES:
        raise BoxwiseError(f"{shapes.source}: {name} has over {MAX_FRAMES:,} frames, which is the limit. Cut it up.")
    places = [_interpolated(value["sequence"], length) for _, value in tracks]
    frames = labelled_frames(np.arange(1, length + 1), np.array([*set().union(*places)]), shapes.source).tolist()
    images = {frame: shapes.add_image(frame_name(video_name(name), frame), *_size(regions)) for frame in frames}
    for track, ((first, value), by_frame) in enumerate(zip(tracks, places, strict=True), 1):
        for frame, place in by_frame.items():
            _add_shape(shapes, images[frame], first, value | place, track)


def _interpolated(keys: list[dict[str, Any]], length: int) -> dict[int, dict[str, float]]:
    """Return a track's place in each frame that shows it.

    From a key frame that is `enabled`, it moves evenly to the next or, after the last, stays to the video's end.
    """
    keys = sorted(keys, key=lambda key: float(key["frame"]))
    at, enabled = (
        np.array([key["frame"] for key in keys], float),
        np.array([bool(key.get("enabled", True)) for key in keys]),
    )
    frames = np.arange(max(1, math.ceil(at[0])), length + 1)
    latest = np.searchsorted(at, frames, "right") - 1
    frames = frames[enabled[latest] | (at[latest] == frames)]
    columns = [[float(key[name]) for key in keys] for name in _PLACE]
    columns.append(np.unwrap([float(key.get("rotation") or 0) for key in keys], period=360).tolist())
    rows = np.column_stack([np.interp(frames, at, column) for column in columns]).tolist()
    return {
        frame: dict(zip((*_PLACE, "rotation"), row, strict=True))
        for frame, row in zip(frames.tolist(), rows, strict=True)
    }


def _size(regions: list[Region]) -> tuple[float, float]:
    sizes = ((region.original_width, region.original_height) for region in regions)
    return next(((float(width), float(height)) for width, height in sizes if width and height), (0, 0))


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
