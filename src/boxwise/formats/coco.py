"""Reading COCO JSON: a list of results, or a whole data set whose annotations may carry scores."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.text import some
from boxwise.data.classes import positions_in
from boxwise.data.conventions import to_corners
from boxwise.data.detections import BoxSet, Catalog
from boxwise.formats.coco_columns import OWN_KEYS, Columns, Key, columns_of, decode_coco
from boxwise.formats.coco_output import write as write
from boxwise.formats.extras import TRACK, as_derived, track_column
from boxwise.formats.reading import LARGEST_ID, Hints, assemble, catalog_of_ids, utf8_bytes
from boxwise.formats.shapes import turned_extents
from boxwise.formats.splits import chosen_split
from boxwise.pairing.names import loose_stem


class Image(msgspec.Struct, gc=False):
    id: Key
    file_name: str | None = None
    coco_url: str | None = None  # LVIS has no file names.
    width: float | None = None
    height: float | None = None
    neg_category_ids: list[Key] | None = None
    not_exhaustive_category_ids: list[Key] | None = None


class Category(msgspec.Struct, gc=False):
    id: Key
    name: str | int | None = None


class CocoFile(msgspec.Struct):
    annotations: msgspec.Raw = msgspec.Raw(b"[]")
    images: list[Image] | None = None
    categories: list[Category] | None = None


def read_lists(path: Path) -> tuple[Catalog, np.ndarray, Catalog]:
    """Return a data set's images, their sizes and its classes, without parsing its boxes."""
    data = decode_coco(utf8_bytes(path), CocoFile | list[msgspec.Raw], path)
    if isinstance(data, list) or data.images is None:
        raise BoxwiseError(f"{path} has no list of images. Give the COCO file of the truth.")
    images, sizes, _ = _listed_images(data.images, path)
    return images, sizes, _listed_classes(data.categories or [], path)[0]


def read(path: Path, hints: Hints) -> BoxSet:
    content = utf8_bytes(path)
    if re.match(rb"\s*\[", content):
        first = re.match(rb"\s*\[\s*\{[^{}]*", content)
        if first and not all(key in first[0] for key in (b'"bbox"', b'"image_id"', b'"category_id"')):
            records = decode_coco(content, list[dict[str, Any]], path)
            if not {"image_id", "category_id"} <= records[0].keys():
                from boxwise.formats.frames import from_frame, from_records

                return from_frame(from_records(records), hints, str(path), lambda row: f"item {row + 1}")
        data, within = CocoFile(msgspec.Raw(content)), "$"
    else:
        data, within = decode_coco(content, CocoFile, path), "$.annotations"
        if data.images is None and len(data.annotations) == 2:
            raise BoxwiseError(f"{path} is JSON, but has no images or annotations. Export the boxes as COCO JSON.")
    chosen_split(path, hints)
    columns, of_objects = _columns(data.annotations, path, within, hints)
    corners = to_corners(columns["bbox"], hints.box_format or "xywh")
    if any(attributes := columns.get("attributes", ())):
        corners = turned_extents(corners, np.array(list(map(_rotation, attributes))), str(path))
    fields: dict[str, Any] = {"boxes": corners, "source": str(path), "extras": {}}
    scores = _scores(columns, of_objects, path) if len(corners) or data.images is not None else np.empty(0)
    if of_objects and len(corners):
        hints = replace(hints, scored=False)
        _refuse_federated(data, columns, path)
        areas = np.array(columns["area"], np.float64)
        # Some tools write an area of 0 for every box that has no mask.
        fields["areas"] = np.where(areas > 0, areas, (corners[:, 2:] - corners[:, :2]).clip(0).prod(axis=1))
        fields["ignored"] = np.array(columns["iscrowd"], bool)
    elif not of_objects:
        fields["extras"] = {key: _extra(key, columns[key], corners) for key in columns if key not in OWN_KEYS}
    if tracks := _tracks(columns):
        fields["extras"] = {key: column for key, column in fields["extras"].items() if key != "track_id"} | tracks
    if data.images is None:
        fields["images"], index = _result_images(columns)
    else:
        fields["extras"].pop("id", None)
        fields["images"], fields["sizes"], keys = _listed_images(data.images, path)
        index = _look_up(columns["image_id"], keys)
    if data.categories:
        fields["classes"], keys = _listed_classes(data.categories, path)
        fields["labels"] = _look_up(columns["category_id"], keys)
        if fields["labels"].min(initial=0) < 0:
            raise BoxwiseError(
                f"{path}: annotation {fields['labels'].argmin() + 1} has the category_id "
                f"{columns['category_id'][fields['labels'].argmin()]}, but its categories are {some(keys)}. "
                "Correct either."
            )
    else:
        fields["classes"], fields["labels"] = _result_classes(columns, fields["images"])
    return _without_orphans(index, hints, scores, fields)


def _rotation(attributes: Any) -> float:
    """CVAT writes a rotated box upright, with its angle among the attributes."""
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return float(degrees) if isinstance(degrees, int | float) and abs(degrees) <= 720 else 0.0


def _tracks(columns: Columns) -> dict[str, np.ndarray]:
    """CVAT writes the track id among the attributes."""
    if tracks := track_column(columns.get(TRACK) or columns.get("track_id", ())):
        return tracks
    attributes = columns.get("attributes", ())
    return track_column([each.get("track_id") if isinstance(each, dict) else None for each in attributes])


def _refuse_federated(data: CocoFile, columns: Columns, path: Path) -> None:
    """LVIS lists the classes that were looked for in each image. A box of another class there is no mistake."""
    images = [
        image for image in data.images or () if image.neg_category_ids is not None or image.not_exhaustive_category_ids
    ]
    present = set(zip(columns["image_id"], columns["category_id"], strict=True)) if images else set()
    for image in images:
        absent = set(image.neg_category_ids or ())
        unverified = (kind.id not in absent and (image.id, kind.id) not in present for kind in data.categories or ())
        if image.not_exhaustive_category_ids or any(unverified):
            raise BoxwiseError(
                f"{path} is labelled as LVIS is: in image {image.id}, some classes were not looked for, or not "
                "labelled in full, so right boxes would count as mistakes. Score it with LVIS's own tools, or keep "
                "fully labelled images and classes, and remove neg_category_ids and not_exhaustive_category_ids."
            )


def _columns(content: msgspec.Raw, path: Path, within: str, hints: Hints) -> tuple[Columns, bool]:
    """Return the boxes' columns, and whether they are of labelled objects."""
    if hints.scored is False or (hints.scored is None and within != "$"):
        columns = columns_of(content, path, within, of_objects=True)
        if hints.scored is False or None in columns["score"] or set(columns["score"]) <= {1}:
            return columns, True
    return columns_of(content, path, within, of_objects=False), False


def _scores(columns: Columns, of_objects: bool, path: Path) -> np.ndarray | None:
    if isinstance(scores := columns["score"], array):
        return np.asarray(scores) if scores else None
    # Truth that began as a detector's suggestions keeps their scores on the boxes that nobody touched.
    if of_objects or scores.count(None) == len(scores):
        return None
    raise BoxwiseError(f"{path}: box {scores.index(None) + 1} has no score, but others have. Add or remove it.")


def _extra(key: str, given: list[Any], corners: np.ndarray) -> Any:
    values = np.fromiter(given, object, len(given))
    if all(type(value) in (int, float) and abs(value) < 1e30 for value in given):
        return as_derived(key, values.astype(np.float64), corners) or values
    return values


def _tidy(key: Key) -> int | str:
    """Make one key of 7, 7.0 and "7"."""
    whole = re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key) if isinstance(key, str) else key % 1 == 0
    return int(key) if whole and abs(int(key)) < LARGEST_ID else str(key)


def _tidied(keys: list[Any]) -> list[Any]:
    plain = set(map(type, keys)) == {int} and min(keys) > -LARGEST_ID and max(keys) < LARGEST_ID
    return keys if plain else list(map(_tidy, keys))


def _look_up(keys: Sequence[Key], known: Sequence[int | str]) -> np.ndarray:
    where = positions_in(keys, known)
    return where if where.min(initial=0) >= 0 else positions_in(_tidied(list(keys)), known)


def _all_ids(keys: Sequence[Any]) -> tuple[int, ...] | None:
    return tuple(keys) if set(map(type, keys)) <= {int} and len(set(keys)) == len(keys) else None


def _distinct(entries: list[Any], path: Path, what: str) -> dict[int | str, Any]:
    keys = _tidied([entry.id for entry in entries])
    by_key = dict(zip(keys, entries, strict=True))
    for key, entry in zip(keys, entries, strict=True) if len(by_key) < len(keys) else ():
        if by_key[key] != entry:
            raise BoxwiseError(f"{path} gives the id {key} to two different {what}. Give each its own.")
    return by_key


def _listed_images(entries: list[Image], path: Path) -> tuple[Catalog, np.ndarray, list[int | str]]:
    by_key = _distinct(entries, path, "images")
    keys, ids = list(by_key), _all_ids(list(by_key))
    names = tuple([entry.file_name or entry.coco_url or str(key) for key, entry in by_key.items()])
    # Names that repeat, or that only repeat the ids, identify nothing.
    named = len(set(names)) == len(names) and any(name != str(key) for name, key in zip(names, keys, strict=True))
    names = names if named else tuple(map(str, keys))
    widths, heights = [entry.width or 0 for entry in by_key.values()], [entry.height or 0 for entry in by_key.values()]
    sizes = np.array([widths, heights]).T.clip(0)
    text_ids = tuple(keys) if ids is None else None
    return Catalog(ids, names if named or ids is None else None, text_ids, listed=True), sizes, keys


def _listed_classes(entries: list[Category], path: Path) -> tuple[Catalog, list[int | str]]:
    by_key = _distinct(entries, path, "categories")
    keys, ids = list(by_key), _all_ids(list(by_key))
    names = [str(key if entry.name is None else entry.name) for key, entry in by_key.items()]
    if ids is not None and names == list(map(str, ids)):
        return Catalog(ids), keys
    # Roboflow lists the project as category 0, often under a real class's name, which belongs to the later one.
    last = {name: at for at, name in enumerate(names)}
    return Catalog(ids, tuple(n if last[n] == at else f"{n} ({keys[at]})" for at, n in enumerate(names))), keys


def _grouped(keys: Sequence[Any], names: list[str | None]) -> tuple[list[int | str], list[str] | None, np.ndarray]:
    """Return the distinct keys, their names if all have one, and each row's position. Names outrank keys."""
    named = bool(names) and None not in names
    if not named and isinstance(keys, array):
        catalog, index = catalog_of_ids(np.asarray(keys))
        return _tidied(list(catalog.ids or ())), None, index
    labels: Sequence[Any] = names if named else keys
    distinct = dict(zip(labels, keys, strict=True))
    index, tidied = positions_in(labels, list(distinct)), _tidied(list(distinct.values()))
    if named:
        return tidied, list(distinct), index
    merged = sorted(set(tidied), key=None if _all_ids(tidied) else str)
    return merged, None, positions_in(tidied, merged)[index]


def _result_images(columns: Columns) -> tuple[Catalog, np.ndarray]:
    given, names = columns["image_id"], columns.get("file_name", [])
    if names and None not in names and len(set(zip(given, names, strict=True))) > len(set(names)):
        names = []
    keys, file_names, index = _grouped(given, names)
    ids = _all_ids(keys)
    file_names = file_names or (list(map(str, keys)) if ids is None else None)
    return Catalog(ids, file_names and tuple(file_names), tuple(keys) if ids is None else None), index  # type: ignore[arg-type]


def _result_classes(columns: Columns, images: Catalog) -> tuple[Catalog, np.ndarray]:
    keys, names, labels = _grouped(columns["category_id"], columns.get("category_name", []))
    ids = _all_ids(keys)
    if ids is None or names is not None:
        return Catalog(ids, tuple(names or map(str, keys))), labels
    # Ultralytics makes each image id from the file's name, and counts classes from 1 whatever the data set does.
    named = any(columns.get("file_name", [])[:1]) and not images.listed
    stems = zip(images.names or (), map(str, images.text_ids or images.ids or ()), strict=False)
    ultralytics = named and min(ids) >= 1 and all(loose_stem(name) == loose_stem(key) for name, key in stems)
    return Catalog(ids, counted_from=1 if ultralytics else None), labels


def _without_orphans(index: np.ndarray, hints: Hints, scores: np.ndarray | None, fields: dict[str, Any]) -> BoxSet:
    """Leave out annotations of unlisted images, as pycocotools does: people make subsets by cutting the list."""
    if index.min(initial=0) < 0:
        if index.max() < 0:
            raise BoxwiseError(f"{fields['source']}: no annotation has the id of a listed image. Correct the ids.")
        kept = np.flatnonzero(index >= 0)
        warn(
            f"{len(index) - len(kept):,} annotations of {fields['source']} belong to no listed image and are left out."
        )
        fields |= {name: fields[name][kept] for name in ("boxes", "labels", "areas", "ignored") if name in fields}
        fields["extras"] = {name: column[kept] for name, column in fields["extras"].items()}
        index, scores = index[kept], None if scores is None else scores[kept]
    return assemble(index, hints, scores, **fields)
