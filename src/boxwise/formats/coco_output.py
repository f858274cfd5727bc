"""Writing COCO JSON."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from boxwise.data.conventions import from_corners, in_pixels
from boxwise.data.detections import BoxSet, Detections, Truth
from boxwise.formats.extras import TRACK, current_extras, short_decimals, track_column


def write(boxes: BoxSet, path: Path) -> None:
    """Write a list of results where detections have the ids that one needs, and otherwise a whole data set."""
    boxes = in_pixels(boxes)
    images, classes = boxes.images, boxes.classes
    own_ids = images.text_ids or images.ids
    image_ids, class_ids = own_ids or range(1, len(images) + 1), classes.ids or range(1, len(classes) + 1)
    sides = from_corners(short_decimals(boxes.boxes), "xywh").round(10)
    columns: dict[str, Any] = {
        "image_id": np.array(image_ids, object)[boxes.image_index],
        "category_id": np.array(class_ids, object)[boxes.labels],
        "bbox": sides,
    }
    if isinstance(boxes, Detections):
        columns["score"] = boxes.scores
    as_results = "score" in columns and None not in (own_ids, classes.ids) and not images.listed
    if as_results:
        # Ids alone would tie the file to one truth.
        if images.names is not None and images.names != tuple(map(str, image_ids)):
            columns["file_name"] = np.array(images.names, object)[boxes.image_index]
        if classes.names is not None:
            columns["category_name"] = np.array(classes.names, object)[boxes.labels]
    else:
        columns = {"id": np.arange(1, len(boxes) + 1)} | columns
        if isinstance(boxes, Truth):
            columns |= {"area": boxes.areas, "iscrowd": boxes.ignored.astype(int)}
        elif "area" not in boxes.extras:
            columns["area"] = (sides[:, 2] * sides[:, 3]).round(4)
    extras = current_extras(boxes)
    if track_column(extras.get(TRACK, ())):
        extras["track_id"] = extras.pop(TRACK)
    content: Any = _records(columns | {name: extra for name, extra in extras.items() if name not in columns})
    if not as_results:
        listed = [
            {"id": key, "file_name": str(name)} | ({"width": round(width), "height": round(height)} if width else {})
            for key, name, (width, height) in zip(image_ids, images.keys, boxes.sizes.tolist(), strict=True)
        ]
        named = [{"id": key, "name": str(name)} for key, name in zip(class_ids, classes.keys, strict=True)]
        content = {"info": {}, "images": listed, "categories": named, "annotations": content}
    path.write_bytes(msgspec.json.encode(content, enc_hook=str))


def _records(columns: dict[str, Any]) -> list[Any]:
    def values(column: Any) -> list[Any]:
        if not isinstance(column, np.ndarray):
            return column.to_list()
        return (short_decimals(column) if column.dtype == np.float32 else column).tolist()

    # Structs encode several times faster than dicts, but their keys cannot hold characters that need escapes.
    keys = {
        f"field{at}": "".join(c if c >= " " and c not in '"\\' else "_" for c in name)
        for at, name in enumerate(columns)
    }
    # A key that only some rows had is left out of the others again.
    record = msgspec.defstruct("Record", [(key, Any, None) for key in keys], rename=keys, omit_defaults=True, gc=False)
    return list(map(record, *map(values, columns.values())))
