"""Decoding COCO's list of boxes into a column for each key."""

import re
import struct
from array import array
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.formats.documents import decode

Key = int | float | str
# `bbox` is (boxes, 4). Ids and scores are arrays where they are plain numbers; all else is a list, with None for gaps.
Columns = dict[str, Any]

# The objects of so many boxes stay in the processor's cache, and their memory serves the next block.
_BLOCK = 1024
_OPTIONAL = {"file_name": str | None, "category_name": str | None}
_OF_OBJECTS = _OPTIONAL | {"area": float | None, "iscrowd": bool | float | None, "attributes": Any}
_OF_OBJECTS |= {"track_id": Any}


class CocoRow(msgspec.Struct, gc=False):
    image_id: Key
    category_id: Key
    bbox: tuple[float, float, float, float]
    score: float | None = None


OWN_KEYS = (*CocoRow.__struct_fields__, *_OPTIONAL)


def decode_coco(content: Any, kind: Any, path: Path, within: str = "$") -> Any:
    advice = "Each box needs an image_id, a category_id and a bbox of four numbers, and each detection a score"
    return decode(content, kind, path, "COCO JSON", advice, within)


def columns_of(content: Any, path: Path, within: str, of_objects: bool) -> Columns:
    """Keep every key of detections. Of objects, skip those that are not used, such as masks."""
    items = decode_coco(content, list[msgspec.Raw], path, within)
    keys = tuple(_OF_OBJECTS)
    # The first boxes nearly always have all the keys.
    for seen in (items[:_BLOCK], items):
        with suppress(msgspec.MsgspecError):
            keys = keys if of_objects else _further_keys(seen, path)
            return _decode_blocks(items, keys, _row_type(keys, of_objects))
    # Decoding all at once fails too, and says where in the file.
    decode_coco(content, list[_row_type(keys, of_objects)], path, within)  # type: ignore[misc]
    raise BoxwiseError(f"{path} is not COCO JSON. Write it again.")


def _further_keys(items: list[msgspec.Raw], path: Path) -> tuple[str, ...]:
    records = msgspec.json.decode(msgspec.json.encode(items), type=list[dict[str, msgspec.Raw]])
    keys = tuple(key for key in dict.fromkeys(chain.from_iterable(records)) if key not in CocoRow.__struct_fields__)
    if len(keys) > 1000 or re.search(r'["\\\x00-\x1f]', "".join(keys)):
        raise BoxwiseError(f"{path}: its boxes have over 1,000 keys, or a key with quotes or control characters.")
    return keys


@cache
def _row_type(keys: tuple[str, ...], of_objects: bool) -> Any:
    names, types = {f"key{at}": key for at, key in enumerate(keys)}, _OF_OBJECTS if of_objects else _OPTIONAL
    fields: list[Any] = [(name, types.get(key, Any), None) for name, key in names.items()]
    return msgspec.defstruct(
        "Box", fields, bases=(CocoRow,), rename=names.get, forbid_unknown_fields=not of_objects, gc=False
    )


def _decode_blocks(items: list[msgspec.Raw], keys: tuple[str, ...], row_type: Any) -> Columns:
    decoder = msgspec.json.Decoder(list[row_type], strict=False)
    boxes = np.empty((len(items), 4), order="F")
    columns: Columns = {"image_id": array("q"), "category_id": array("q"), "bbox": boxes, "score": array("d")}
    columns |= {key: [] for key in keys}
    for first in range(0, len(items), _BLOCK):
        rows = decoder.decode(msgspec.json.encode(items[first : first + _BLOCK]))
        # Reading the fields one by one takes three times as long.
        for key, values in zip(columns, zip(*map(msgspec.structs.astuple, rows), strict=True), strict=True):
            if key == "bbox":
                boxes[first : first + _BLOCK] = np.fromiter(chain.from_iterable(values), float).reshape(-1, 4)
            else:
                columns[key] = _extended(columns[key], values)
    return columns


def _extended(column: Any, values: tuple[Any, ...]) -> Any:
    if isinstance(column, array):
        with suppress(struct.error):
            column.frombytes(struct.pack(f"{len(values)}{column.typecode}", *values))
            return column
        column = column.tolist()
    column += values
    return column
