"""Groups that the user gives."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise._support.text import some
from boxwise.data.detections import BoxSet, Detections, Truth
from boxwise.grouping.families import numbered


class _Listing(msgspec.Struct):
    images: list[dict[str, Any]]


def given_groups(groups: Any, found: Detections | None, truth: Truth) -> tuple[np.ndarray, str]:
    """Return each image's group, from a column, a pattern or a mapping, and where that came from in words."""
    keys = truth.images.keys
    sides = [boxes for boxes in (truth, found) if boxes is not None]
    columns = sorted({name for boxes in sides for name in boxes.extras})
    values: list[Any]
    if isinstance(groups, Mapping):
        ids = truth.images.ids or keys
        values, basis = [groups.get(key, groups.get(id_)) for key, id_ in zip(keys, ids, strict=True)], "as given"
    elif not isinstance(groups, str):
        raise BoxwiseError(
            f'{setting("groups")} is a {type(groups).__name__}. Give "auto", "off", a column, a pattern, '
            "or a dict from each image to its group."
        )
    elif groups in columns:
        values, basis = [None] * len(keys), f"by the column {groups}"
        for boxes in sides[::-1]:
            _fill_from_column(values, boxes, groups)
    elif by_id := _field_of_images(truth.source, groups):
        values, basis = [by_id.get(str(id_)) for id_ in truth.images.ids or keys], f"by the field {groups}"
    else:
        values, basis = _matches(groups, keys), f"by the pattern {groups}"
    if all(value is None for value in values):
        raise BoxwiseError(
            f"{setting('groups')} gives no image a group: {str(groups)[:80]!r} fits none of the names ({some(keys)})"
            f" and is no column{f' (there are {some(columns, 10)})' if columns else ''}. "
            "Give a column, or a regular expression such as '^(.*)_' for the part of a name that a group shares."
        )
    return numbered([at if value is None else str(value) for at, value in enumerate(values)]), basis


def _fill_from_column(values: list[Any], boxes: BoxSet, name: str) -> None:
    if name not in boxes.extras:
        return
    if not hasattr(boxes.extras[name], "__iter__"):
        raise BoxwiseError(f"The column {name} of {boxes.source} is a measure of each box. Give one that names groups.")
    seen: dict[int, str] = {}
    for image, value in zip(boxes.image_index.tolist(), boxes.extras[name], strict=True):
        if (text := str(value)) in ("None", "nan", ""):
            continue
        if seen.setdefault(image, text) != text:
            raise BoxwiseError(
                f"{boxes.source}: the image {boxes.images.keys[image]} has both {seen[image]} and {text} in the column "
                f"{name}. An image belongs to one group, so give a column that is the same for all its boxes."
            )
        values[image] = text


def _field_of_images(source: str, name: str) -> dict[Any, Any]:
    """Return a field of a COCO file's images, such as `video_id`, by image id. Readers keep no such field."""
    if not source.lower().endswith(".json") or not name.isidentifier():
        return {}
    try:
        images = msgspec.json.decode(Path(source).read_text("utf-8-sig"), type=_Listing).images
    except (OSError, UnicodeError, msgspec.DecodeError):
        return {}
    return {str(image.get("id")): image[name] for image in images if name in image}


def _matches(pattern: str, keys: tuple) -> list[Any]:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise BoxwiseError(
            f"{setting('groups')} is {pattern!r}, which is no column and no regular expression ({error}). "
            "Write it like '^(.*)_', for the part of a name that a group shares."
        ) from error
    return [(match.groups() or match[0]) if (match := search(str(key))) else None for key in keys]
