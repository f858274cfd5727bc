"""Folders of YOLO text files: labels or predictions, one file for each image."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise.data.detections import MAX_CLASSES, BoxSet, Catalog, Detections, Truth
from boxwise.formats.extras import track_ids
from boxwise.formats.folders import file_stems, write_text
from boxwise.formats.images import files_under, image_sizes
from boxwise.formats.reading import Hints, as_text, assemble, catalog_of_ids, no_such_split, read_bytes
from boxwise.formats.recognise import box_files
from boxwise.formats.words import Words, as_lines
from boxwise.pairing.conventions import LARGEST_SHARE, from_corners, known_sizes, to_corners
from boxwise.pairing.names import IMAGE_SUFFIXES, positions_in, without_suffix

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_EXPECTED = "A YOLO line is: class id, centre x, centre y, width, height (or a polygon), and last any score."


def swap_folder(path: str, old: str, new: str) -> str:
    """Replace the last folder called `old`: this is how YOLO gets from images to labels."""
    return f"/{new}/".join(f"{path}/".rsplit(f"/{old}/", 1))[:-1]


def read_names(path: Path) -> Catalog:
    """Read one class name a line. An empty line leaves its id unused."""
    lines = as_text(read_bytes(path), path).splitlines()
    named = {at: line.strip() for at, line in enumerate(lines) if line.strip()}
    return Catalog(tuple(named), tuple(named.values()), counted_from=0)


def images_of(folder: Path) -> tuple[Path, list[str]]:
    """Return the folder of the images that these labels belong to, and their names in it."""
    for place in (Path(swap_folder(folder.absolute().as_posix(), "labels", "images")), folder):
        if names := files_under(place, IMAGE_SUFFIXES):
            return place, names
    return folder, []


def split_folder(path: Path, split: str | None) -> Path:
    """Return the folder that holds the text files, given it or a folder above it."""
    path = path / "labels" if (path / "labels").is_dir() else path
    if split is not None and (path / split).is_dir():
        return split_folder(path / split, None)
    if split is not None and (known := [name for name in ("train", "val", "valid", "test") if (path / name).is_dir()]):
        raise no_such_split(path, split, known)
    return path


def read(path: Path, hints: Hints, classes: Catalog | None = None, keypoints: int | None = None) -> BoxSet:
    folder = split_folder(path, hints.split)
    texts = {name[:-4]: f"{folder}/{name}" for name in box_files(folder)}
    lists = [folder / name for name in _NAME_LISTS]
    image_folder, names = (folder, []) if hints.scored else images_of(folder)
    if not hints.scored:
        lists += [folder.absolute().parent / name for name in _NAME_LISTS]
    classes = classes or next((read_names(file) for file in lists if file.is_file()), None)
    if texts.keys().isdisjoint(map(without_suffix, names)):
        return read_labels(list(texts.values()), list(texts), hints, str(path), classes, keypoints)
    labels = [texts.get(without_suffix(name)) for name in names]
    boxes = read_labels(labels, names, hints, str(path), classes, keypoints)
    return replace(boxes, sizes=image_sizes([f"{image_folder}/{name}" for name in names]))


def read_labels(
    files: Sequence[str | None],
    images: Sequence[str],
    hints: Hints,
    source: str,
    classes: Catalog | None,
    keypoints: int | None = None,
) -> BoxSet:
    """Read each image's file, if it has one. `keypoints` is how many numbers a pose adds to a line."""
    owners = np.array([at for at, file in enumerate(files) if file is not None], np.int64)
    words = Words([file for file in files if file is not None], _EXPECTED)
    words.require(words.widths >= 5, "is too short")
    values = words.all_numbers()
    ids = words.whole_column(0, "class id", 0, MAX_CLASSES)
    seen, labels = catalog_of_ids(ids)
    if classes is None:
        classes = Catalog(seen.ids, counted_from=0)
    else:
        labels = positions_in(seen.ids or (), classes.ids or ())[labels]
        words.require(labels >= 0, f"has a class id that is not among the data set's {len(classes)} classes")
    fields = _boxes_and_scores(words, values, hints, keypoints)
    # Names without a suffix come from the label files alone, and an image without objects needs no file.
    mentioned = not (images and images[0].lower().endswith(IMAGE_SUFFIXES))
    fields |= {
        "labels": labels,
        "classes": classes,
        "images": Catalog(names=tuple(images), mentioned=mentioned),
        "source": source,
    }
    small = _are_small(fields["boxes"])
    normalised = not len(words) or bool(small.mean() > 0.5)
    words.require(small | (not normalised), "is in pixels, but the other lines are shares of the image")
    return assemble(owners[words.files], hints, normalised=normalised, **fields)


def _are_small(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] < LARGEST_SHARE) & (boxes[:, 3] < LARGEST_SHARE)


def _boxes_and_scores(words: Words, values: np.ndarray, hints: Hints, keypoints: int | None) -> dict[str, Any]:
    """Ultralytics writes a box, a polygon or a box with keypoints; then any score; then any track id."""
    if not len(words):
        return {"boxes": np.empty((0, 4)), "scores": None}
    widths, starts, last = words.widths, words.starts, words.column(-1, "number")
    first_four, extras = words.boxes(1), {}
    counting = widths.min() > 5 and np.all((last >= 1) & (last < 2**31) & (last == np.floor(last)))
    if (
        counting
        and _are_small(first_four).all()
        and (last.max() > 1 or np.all(widths == 7))
        and hints.scored is not False
    ):
        widths, extras = widths - 1, {"track_id": last.astype(np.int64)}
    if keypoints is None:
        keypoints = _keypoint_count(words, values, widths)
    if keypoints:
        widths = np.where(widths >= 5 + keypoints, widths - keypoints, widths)
    scored = widths % 2 == 0
    words.require(scored == (scored.mean() > 0.5), "has one number more or less than the other lines")
    scores = values.take(starts + words.widths - 1 - len(extras)) if scored[0] else None
    box_format = hints.box_format or "cxcywh"
    corners = to_corners(first_four, box_format)
    if len(words) > 3 and np.all(words.widths == 6) and not extras and _inside(corners) < 0.75:
        # Some evaluation tools put the score before the box.
        later = to_corners(words.boxes(2), box_format)
        if _inside(later) > 0.98:
            corners, scores = later, first_four[:, 0]
    if len(polygons := np.flatnonzero(widths > 6)):
        points = (widths[polygons] - 1) // 2
        firsts = np.cumsum(points) - points
        xs = np.repeat(starts[polygons] + 1 - 2 * firsts, points) + 2 * np.arange(points.sum())
        for side, (extreme, axis) in enumerate([(np.minimum, 0), (np.minimum, 1), (np.maximum, 0), (np.maximum, 1)]):
            corners[polygons, side] = extreme.reduceat(values.take(xs + axis), firsts)
    return {"boxes": corners, "scores": scores, "extras": extras}


def _inside(corners: np.ndarray) -> float:
    """Return the share of boxes that lie within their image, judged by the first few."""
    return float(np.mean(np.all(np.abs(corners[:2000] - 0.5) <= 0.52, axis=1)))


def _keypoint_count(words: Words, values: np.ndarray, widths: np.ndarray) -> int:
    """Tell poses from polygons: their lines are equally long, and the points spread over the box before them."""
    width = int(widths[0])
    if width < 8 or np.any(widths != width):
        return 0
    rows = values.reshape(len(words), -1)[:2000, :width]
    for per_point in (3, 2):
        count = (width - 5) // per_point * per_point
        if width - 5 - count > 1:
            continue
        points = rows[:, 5 : 5 + count].reshape(len(rows), -1, per_point)[..., :2]
        with np.errstate(all="ignore"):
            # 1 is the box's edge. A hidden point is written as 0 0.
            reach = (2 * np.abs(points - rows[:, None, 1:3]) / rows[:, None, 3:5]).max(axis=2)
            reach = np.where(points.any(axis=2), reach, 0).max(axis=1)
        if np.mean((reach < 1.2) & (reach > 0.4)) > 0.8:
            return count
    return 0


def numbered(boxes: BoxSet) -> Catalog:
    """Return the class ids to write. Detections keep theirs; named truth is counted from 0, as training needs."""
    ids, names = boxes.classes.ids, boxes.classes.names
    keep = ids is not None and (isinstance(boxes, Detections) or names is None)
    if keep and all(0 <= key < MAX_CLASSES for key in ids or ()):
        return boxes.classes
    order = range(len(boxes.classes)) if ids is None else positions_in(ids, sorted(ids)).tolist()
    return Catalog(tuple(order), tuple(map(str, boxes.classes.keys)))


def write_labels(boxes: BoxSet, folder: Path) -> list[str]:
    """Write a file for each image, and return the files' stems."""
    if isinstance(boxes, Truth) and boxes.ignored.any():
        warn(f"YOLO cannot mark objects as difficult or crowd, so {boxes.ignored.sum():,} of those are left out.")
        boxes = boxes.take(~boxes.ignored)
    corners = boxes.boxes.astype(np.float64) / (1 if boxes.normalised else known_sizes(boxes))
    values = from_corners(corners, "cxcywh")
    if isinstance(boxes, Truth):
        # Training drops a whole image for one number outside 0 to 1.
        outside = np.any((values < 0) | (values > 1), axis=1)
        values[outside] = np.abs(from_corners(corners[outside].clip(0, 1), "cxcywh"))
    ids = np.array(numbered(boxes).ids, np.int64)[boxes.labels]
    columns = [ids, *values.round(8).T]
    if isinstance(boxes, Detections):
        tracks = track_ids(boxes)
        columns += [boxes.scores, tracks] if np.all(tracks >= 1) else [boxes.scores]
    lines = as_lines(columns)
    stems = file_stems(boxes, reserved=["classes"])
    folder.mkdir(parents=True, exist_ok=True)
    for at, stem in enumerate(stems):
        write_text(folder / f"{stem}.txt", "".join(lines[boxes.rows_of(at)]))
    return stems


def write(boxes: BoxSet, path: Path) -> None:
    write_labels(boxes, path)
    classes = numbered(boxes)
    if classes.names and classes.ids:
        if broken := [name for name in classes.names if name.splitlines() != [name]]:
            raise BoxwiseError(f"The class name {broken[0]!r} does not fit on one line. Rename it with --class-map.")
        names = dict(zip(classes.ids, classes.names, strict=True))
        write_text(path / "classes.txt", "".join(names.get(key, "") + "\n" for key in range(max(classes.ids) + 1)))
