"""Reading and writing boxes. Each format has a file with `read` and `write`, imported when it is needed."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath, refuse_overwrite
from boxwise._support.progress import remark
from boxwise._support.reading_options import TRUTH_OPTIONS
from boxwise._support.settings import setting
from boxwise.data.detections import BoxSet, Detections, Truth
from boxwise.formats import converting
from boxwise.formats.converting import check_output as check_output
from boxwise.formats.preparing import Options as Options
from boxwise.formats.preparing import shows_options
from boxwise.formats.reading import Hints
from boxwise.formats.recognise import recognise
from boxwise.formats.reference import files_of
from boxwise.formats.reference import find_images as find_images
from boxwise.formats.registry import as_detections, as_truth, read_boxes
from boxwise.formats.settling import settle
from boxwise.formats.several import as_parts, is_several, pair_several, read_several
from boxwise.formats.splits import image_lists
from boxwise.formats.tiles import TILES, is_on_tiles


def _count_empty_boxes(boxes: BoxSet, refuse_most: bool = False) -> None:
    x1, y1, x2, y2 = boxes.boxes.T
    if not (count := np.count_nonzero((x2 <= x1) | (y2 <= y1))):
        return
    counted = f"{count:,} of the {len(boxes):,} boxes in {boxes.source} are inverted or empty"
    if refuse_most and count > max(5, len(boxes) / 2):
        raise BoxwiseError(
            f"{counted}. If their numbers are not what the format says, give {setting('box_format')}, such as xywh."
        )
    warn(f"{counted}, and overlap nothing.")


@shows_options
def read_detections(source: Any, **options: Any) -> Detections:
    """Read scored boxes from a file or folder of any format, or from a Polars or pandas frame.

    Boxes that are shares of an unknown image size stay `normalised`.
    A list of files, or a map from names to files, is read as that many sources.
    Listed files that are on different images are the parts of one detector's boxes.
    """
    given = Options(**options)
    if is_several(source) and not as_parts(source, given):
        return read_several(source, partial(_read_source, options))
    found = as_detections(source, given.hints)
    if is_on_tiles(found, given.format):
        remark(f"Reading each tile of {found.source} as an image. To join them, give {setting('format', TILES)}.")
    found = given.prepare(found)
    _count_empty_boxes(found, refuse_most=options.get("box_format") is None)
    return found


def _read_source(options: dict[str, Any], source: Any) -> Detections:
    found = as_detections(source, Options(**options).hints)
    # Names for ids are meant for the sources that have none.
    return read_detections(found, **options | ({} if found.classes.names is None else {"class_names": None}))


@partial(shows_options, only=TRUTH_OPTIONS)
def read_truth(source: Any, **options: Any) -> Truth:
    """Read labelled objects from a file or folder of any format, or from a Polars or pandas frame.

    Without `split`, a data.yaml gives its `val` images and a VOC folder all of its images.
    A list of files that are on different images is read as one truth.
    """
    if others := [name for name in options if name not in TRUTH_OPTIONS]:
        raise TypeError(f"read_truth() got an unexpected keyword argument {others[0]!r}")
    given = Options(**options)
    truth = given.named(given.sized(as_truth(source, given.truth_hints)))
    _count_empty_boxes(truth)
    return truth


@shows_options
def read_pair(detections: Any, truth: Any, **options: Any) -> tuple[Detections, Truth]:
    """Read detections and truth, and pair them. Without `split`, a data set gives the split that was detected.

    The classes' names need not match, as `fit` learns links between them. Evaluating such a pair is refused.
    """
    given, parts = Options(**options), None
    if is_several(detections) and not (parts := as_parts(detections, given, truth)):
        return pair_several(detections, lambda source: read_pair(source, truth, **options))
    found, settled = settle(parts or detections, truth, given)
    _count_empty_boxes(found)
    _count_empty_boxes(settled.truth)
    if settled.classes.objection and found.classes.names is None and not given.linking:
        raise BoxwiseError(settled.classes.objection)
    settled.warn()
    return settled.pair(found)


def write_detections(found: Detections, path: AnyPath, *, to: str | None = None) -> None:
    """Write in the format that `to` or the name says: coco, csv, parquet, jsonl, yolo, voc or mot."""
    converting.write_boxes(found, path, to)


def write_truth(truth: Truth, path: AnyPath, *, to: str | None = None) -> None:
    """Write in the format that `to` or the name says: coco, csv, parquet, jsonl, yolo, voc or mot."""
    converting.write_boxes(truth, path, to)


def to_frame(boxes: BoxSet) -> Any:
    """Return a Polars frame with a row for each box."""
    return import_module("boxwise.formats.frames").to_frame(boxes)


@shows_options
def convert(source: AnyPath, output: AnyPath, *, to: str | None = None, **options: Any) -> dict[str, BoxSet]:
    """Write detections or truth in another format, and return what was written, by split.

    A YOLO or VOC data set gets all the splits, unless one is named, and copies of the images where they can be found.
    """
    refuse_overwrite(output, source, options.get("images"))
    if Path(output).is_file() and Path(output).resolve().is_relative_to(Path(source).resolve()):
        raise BoxwiseError(f"{output} is part of the input, and would be lost. Choose another name for the output.")
    kind, given = check_output(output, to), Options(**options)

    def read(split: str | None) -> BoxSet:
        first_pixel = given.truth_pixels_from if given.pixels_from is None else given.pixels_from
        hints = Hints(
            None, split, given.box_format, given.format or given.truth_format, first_pixel, given.images_have_split
        )
        return replace(given, split=split).prepare(read_boxes(source, hints))

    boxes = read(given.split)
    source_kind, path = recognise(Path(source), None)
    names = import_module("boxwise.formats.yolo_set").DataSet(path).splits if source_kind == "yolo_set" else ["val"]
    if not converting.is_data_set(boxes, Path(output), kind):
        converting.write_boxes(boxes, output, to)
        return {given.split or (names[0] if source_kind == "yolo_set" else ""): boxes}
    splits = {given.split or names[0]: boxes}
    if given.split is None and source_kind == "voc" and path.is_dir():
        splits = converting.listed_splits(boxes, import_module("boxwise.formats.voc").split_lists(path))
    elif given.split is None and source_kind == "text" and path.is_dir() and len(lists := image_lists(path)) > 1:
        splits = converting.listed_splits(boxes, lists)
    elif given.split is None:
        splits = converting.with_one_class_list(splits | {name: read(name) for name in names[1:]})
    with_files = {}
    for name, part in splits.items():
        place = given.images if given.images and Path(given.images).is_dir() else source
        try:
            files = files_of(part.images, place, part.source, name if source_kind == "yolo_set" else None)
        except BoxwiseError as error:
            if place is not source:
                raise
            warn(f"{error} The labels are written without images.")
            files = None
        with_files[name] = (part if files is None else converting.measured(part, files), files)
    converting.write_data_set(with_files, Path(output), kind)
    return splits
