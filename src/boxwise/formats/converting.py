"""Writing boxes in any format, and turning a whole data set into another, with its splits and images."""

import re
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath, staged
from boxwise.data.classes import positions_in
from boxwise.data.detections import BoxSet, Truth
from boxwise.formats.images import image_sizes
from boxwise.formats.reading import collector_paused
from boxwise.formats.recognise import output_format
from boxwise.formats.splits import listed
from boxwise.pairing.moving import with_sizes
from boxwise.pairing.names import match_image_names, without_suffix

# Each split's boxes, and its image files if they are at hand.
Splits = Mapping[str, tuple[Any, list[Path] | None]]


def check_output(path: AnyPath, to: str | None = None) -> str:
    """Return the format that would be written, or refuse the name before any long work is done."""
    path = Path(path)
    kind = output_format(path, to)
    folder = path.absolute().parent if kind == "yolo_set" else path
    if folder.is_dir() and any(folder.iterdir()):
        raise BoxwiseError(f"The folder {folder} already holds files, which could be lost. Choose a new folder.")
    if path.is_file() and (kind in ("yolo", "voc") or (kind == "mot" and path.suffix.lower() != ".txt")):
        raise BoxwiseError(f"{path} is a file, and this format needs a folder. Choose another name.")
    return kind


def is_data_set(boxes: BoxSet, path: Path, kind: str) -> bool:
    """Whether the output has room for splits and images."""
    return kind == "yolo_set" or (isinstance(boxes, Truth) and kind in ("yolo", "voc") and path.name != "Annotations")


def write_boxes(boxes: BoxSet, path: AnyPath, to: str | None = None) -> None:
    path, kind = Path(path), check_output(path, to)
    if is_data_set(boxes, path, kind):
        write_data_set({"val": (boxes, None)}, path, kind)
        return
    with staged(path) as draft, collector_paused():
        if kind == "voc" and isinstance(boxes, Truth):
            import_module("boxwise.formats.voc").write_annotations(boxes, draft)
        else:
            import_module(f"boxwise.formats.{'voc_results' if kind == 'voc' else kind}").write(boxes, draft)


def write_data_set(splits: Splits, path: Path, kind: str) -> None:
    if odd := [name for name in splits if not re.fullmatch(r"\w[\w .-]*", name)]:
        raise BoxwiseError(f"The split {odd[0]!r} cannot name a folder. Rename it.")
    from boxwise.formats import voc, yolo_set

    with staged(path.absolute().parent if kind == "yolo_set" else path) as draft:
        if kind == "voc":
            voc.write_splits(splits, draft)
        else:
            yolo_set.write_splits(splits, draft / (path.name if kind == "yolo_set" else "data.yaml"))


def listed_splits(whole: BoxSet, lists: Mapping[str, Path]) -> dict[str, BoxSet]:
    """Cut a VOC or Darknet data set into its splits. They keep one list of classes, so that their ids agree."""
    stems = [without_suffix(name) for name in whole.images.names or ()]
    members = {}
    for name, file in lists.items():
        where = match_image_names(listed(file), stems, str(file), whole.source)
        if where.min(initial=0) < 0:
            warn(f"{file} lists {np.sum(where < 0):,} images that the data set lacks; they are left out.")
        if where.max(initial=-1) >= 0:
            members[name] = np.unique(where[where >= 0])
    if {"train", "val"} <= members.keys() and set(members.get("trainval", ())) <= {*members["train"], *members["val"]}:
        members.pop("trainval", None)
    unlisted = np.setdiff1d(np.arange(len(stems)), np.concatenate([[], *members.values()]))
    if len(unlisted):
        members["unlisted" if members else "val"] = unlisted
    return {name: whole.take_images(images) for name, images in members.items()}


def with_one_class_list(splits: dict[str, Any]) -> dict[str, Any]:
    """Give splits that were read one by one the same classes. Only ids without names can differ between them."""
    if len({boxes.classes for boxes in splits.values()}) <= 1:
        return splits
    ids = tuple(sorted({key for boxes in splits.values() for key in boxes.classes.ids}))
    return {
        name: replace(
            boxes, classes=replace(boxes.classes, ids=ids), labels=positions_in(boxes.classes.ids, ids)[boxes.labels]
        )
        for name, boxes in splits.items()
    }


def measured(boxes: BoxSet, files: list[Path]) -> BoxSet:
    """Measure the images whose size is unknown."""
    unknown = np.flatnonzero(~boxes.sizes.all(axis=1))
    return with_sizes(boxes, unknown, image_sizes([files[at] for at in unknown]))
