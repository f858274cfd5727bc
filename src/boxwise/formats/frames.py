"""Polars and pandas frames, with one row per box. Every table format passes through here."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.text import some
from boxwise.data.conventions import to_corners
from boxwise.data.detections import BoxSet, Catalog, Detections, Truth
from boxwise.data.timeline import UNSTATED, VIDEO_SUFFIXES
from boxwise.formats.columns import find_box, find_roles, is_angle, plain
from boxwise.formats.extras import TRACK, as_derived, current_extras
from boxwise.formats.reading import Hints, assemble, catalog_of_ids
from boxwise.formats.splits import chosen_split

# No leading zero: 0001 is a file's stem. A trailing .0 comes from a detector's float tensor.
WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})(\.0+)?$"
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0", "": "0"}


@dataclass
class _Cells:
    """A frame, and how to point at its cells in a message."""

    frame: pl.DataFrame
    source: str
    place: Callable[[int], str]
    rows: np.ndarray | None = None
    used: set[str | None] = field(default_factory=set)

    def refuse(self, column: pl.Series, bad: Any, problem: str) -> BoxwiseError:
        if not len(column):
            return BoxwiseError(f"{self.source}: the column {column.name} has the type {column.dtype}. Correct it.")
        row = int(np.argmax(np.asarray(bad)))
        value = "empty" if column[row] is None else repr(column[row])[:80]
        place = self.place(row if self.rows is None else int(self.rows[row]))
        return BoxwiseError(f"{self.source}, {place}: {column.name} is {value}, {problem}. Correct or remove that row.")

    def keep(self, mask: pl.Series) -> None:
        self.frame, self.rows = self.frame.filter(mask), np.flatnonzero(mask.to_numpy())

    def numbers(self, column: pl.Series, empty: float | None = None) -> np.ndarray:
        if column.dtype.is_nested():
            raise self.refuse(column, [True], "which is not a number")
        values = column if column.dtype.is_float() else column.cast(pl.Float64, strict=False)
        if column.dtype == pl.String and values.has_nulls():
            values = column.str.strip_chars().cast(pl.Float64, strict=False)
        array = values.to_numpy()
        if empty is not None and column.has_nulls():
            array = np.where(column.is_null().to_numpy(), empty, array)
        if not np.isfinite(array).all():
            raise self.refuse(column, ~np.isfinite(array), "which is not a number")
        return array

    def catalog(self, name: str, partner: str | None) -> tuple[Catalog, np.ndarray]:
        """Return the distinct images or classes, and each row's position among them.

        A partner column joins in where one of the two has ids, the other has names, and they agree one to one.
        """
        catalog, index = self._distinct(self.frame[name])
        self.used.add(name)
        if partner is None or self.frame[partner].has_nulls() or self.frame[partner].dtype.is_nested():
            return catalog, index
        both = [(catalog, index), self._distinct(self.frame[partner])]
        (numbered, by_id), (named, by_name) = both if catalog.names is None else both[::-1]
        if not len(index):
            self.used.add(partner)
        if numbered.ids is None or named.names is None or len(numbered) != len(named):
            return catalog, index
        partners = np.zeros(len(numbered), np.int64)
        partners[by_id] = by_name
        if not np.array_equal(partners[by_id], by_name):
            # Tables that were joined from several runs reuse ids. The names still tell the rows apart.
            return catalog, index
        self.used.add(partner)
        return Catalog(numbered.ids, named.take(partners).names), by_id

    def _distinct(self, column: pl.Series) -> tuple[Catalog, np.ndarray]:
        if column.has_nulls() or column.dtype.is_nested():
            raise self.refuse(column, column.is_null(), "but must be a name or an id")
        if column.dtype.is_numeric():
            values = column.to_numpy() if column.dtype.is_integer() else self.numbers(column)
            if np.all(np.abs(values) < 2**62) and (column.dtype.is_integer() or not np.any(values % 1)):
                return catalog_of_ids(values.astype(np.int64, copy=False))
        text = column.cast(pl.String)
        distinct = text.unique().sort()
        if len(distinct) and not distinct[0]:
            raise self.refuse(column, text == "", "but must be a name or an id")
        index = text.cast(pl.Enum(distinct)).to_physical().to_numpy()
        if distinct.str.contains(WHOLE_NUMBER).all() and not plain(column.name).endswith("name"):
            catalog, merged = Catalog.of(distinct.str.replace(r"\.0+$", "").cast(pl.Int64).to_numpy())
            return catalog, merged[index]
        return Catalog(names=tuple(distinct.to_list())), index


def from_frame(
    frame: Any,
    hints: Hints = Hints(scored=True),  # noqa: B008
    source: str = "the table",
    place: Callable[[int], str] = lambda row: f"row {row + 1}",
) -> BoxSet:
    """Return a frame's detections, or its truth where it has no scores. `place` words a row's position."""
    frame = with_track_column(frame if isinstance(frame, pl.DataFrame) else _from_pandas(frame))
    roles, box = find_roles(frame.columns), find_box(frame.columns)
    if box is None or "image" not in roles:
        missing = "the box" if box is None else "the image"
        raise BoxwiseError(
            f"{source} has no column for {missing} among: {some(frame.columns, 12)}. "
            "Name the columns image, class, score, x1, y1, x2, y2; the truth has no score."
        )
    box_format, box_names = box
    cells = _Cells(frame, source, place) if hints.scored else _of_split(frame, roles, hints, source, place)
    frame = cells.frame
    images, image_index = _images(cells, roles)
    sizes = np.zeros((len(images), 2))
    if size_names := _size_columns(cells, roles, box, image_index):
        for axis, name in enumerate(size_names):
            sizes[image_index, axis] = cells.numbers(frame[name], empty=0)
    if frame[box_names[0]].has_nulls():
        # A row with an image alone stands for an image without boxes.
        said = [*box_names, *(roles[role] for role in ("class", "score") if role in roles)]
        cells.keep(frame.select(pl.any_horizontal(pl.col(name).is_not_null() for name in said)).to_series())
        frame, image_index = cells.frame, image_index[cells.rows]
    values, box_format = _box_values(cells, box_names, box_format)
    corners = to_corners(values, hints.box_format or box_format)
    one_class = Catalog((0,), stand_in=True), np.zeros(len(frame), np.int32)
    classes, labels = cells.catalog(roles["class"], roles.get("class_id")) if "class" in roles else one_class
    scores = _scores(cells, roles, hints)
    used = cells.used | {roles.get("score"), *box_names, *size_names}
    if hints.scored is False:
        images = replace(images, mentioned=True)
    fields: dict[str, Any] = {}
    if scores is None or hints.scored is False:
        used |= {roles.get("ignored"), roles.get("area")}
        if "ignored" in roles:
            # Open Images writes -1 where it did not record the flag.
            flags = frame[roles["ignored"]].cast(pl.String).str.to_lowercase().replace(_TRUTHS)
            fields["ignored"] = cells.numbers(flags, empty=0) > 0
        if "area" in roles:
            fields["areas"] = cells.numbers(frame[roles["area"]])
    extras = {column.name: _extra(column, corners) for column in frame.iter_columns() if column.name not in used}
    _refuse_angles(extras, source, box_format)
    if "class" not in roles:
        _doubt_one_class(extras, image_index, source)
    fields |= {"images": images, "classes": classes, "sizes": sizes, "extras": extras, "source": source}
    return assemble(image_index, hints, scores, boxes=corners, labels=labels, **fields)


def _of_split(
    frame: pl.DataFrame, roles: dict[str, str], hints: Hints, source: str, place: Callable[[int], str]
) -> _Cells:
    splits = frame[roles["split"]].cast(pl.String) if hints.split and "split" in roles else pl.Series(dtype=pl.String)
    if (split := chosen_split(Path(source), hints, splits.drop_nulls().unique().sort())) is None:
        return _Cells(frame, source, place)
    rows = (splits == split).arg_true()
    return _Cells(frame[rows], source, lambda row: place(rows[row]))


def with_track_column(frame: pl.DataFrame) -> pl.DataFrame:
    """Give a numeric column of track ids its usual name and type."""
    name = find_roles(frame.columns).get("track")
    if name is None or not frame[name].dtype.is_numeric() or (name != TRACK and TRACK in frame.columns):
        return frame
    return frame.with_columns(pl.col(name).cast(pl.Int64, strict=False).fill_null(-1)).rename({name: TRACK})


def _images(cells: _Cells, roles: dict[str, str]) -> tuple[Catalog, np.ndarray]:
    """Return the images, and each row's position among them. Frame 17 of lane.mp4 is called `lane.mp4/17`."""
    video, frame = roles.get("video"), roles["image"]
    if "frame" in roles and _names_videos(cells.frame[roles["image"]]):
        video, frame = roles["image"], roles["frame"]
    elif not plain(frame).startswith("frame"):
        return cells.catalog(roles["image"], roles.get("image_id"))
    if video is None or cells.frame[video].is_null().all():
        images, index = cells.catalog(frame, roles.get("image_id"))
        return replace(images, frames=UNSTATED if images.names is None else ""), index
    (videos, by_video), (frames, by_frame) = cells.catalog(video, None), cells.catalog(frame, None)
    pairs, index = catalog_of_ids(by_video.astype(np.int64) * len(frames) + by_frame)
    parts = (divmod(pair, len(frames)) for pair in pairs.ids or ())
    names = tuple(f"{videos.keys[one]}/{frames.keys[other]}" for one, other in parts)
    return Catalog(names=names, frames=UNSTATED if all(str(key).isdecimal() for key in frames.keys) else ""), index


def _names_videos(column: pl.Series) -> bool:
    return any(str(first).lower().endswith(VIDEO_SUFFIXES) for first in column.head(1))


def corners_and_scores(
    frame: pl.DataFrame, hints: Hints, source: str, place: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return just the numbers of a frame in which every row has a box and a score."""
    cells, box = _Cells(frame, source, place), find_box(frame.columns)
    assert box is not None
    values, box_format = _box_values(cells, box[1], box[0])
    return to_corners(values, hints.box_format or box_format), cells.numbers(frame[find_roles(frame.columns)["score"]])


def _scores(cells: _Cells, roles: dict[str, str], hints: Hints) -> np.ndarray | None:
    """Truth may have a score column too: an empty one or, in Open Images, one that is always 1."""
    if "score" not in roles:
        return None
    column = cells.frame[roles["score"]]
    if len(column) and (column.is_null().all() or (column.dtype.is_float() and column.is_nan().all())):
        return None
    scores = cells.numbers(column)
    labelled = {"labelname", "source"} <= set(map(plain, cells.frame.columns)) and not hints.scored
    return None if labelled and len(scores) and np.all(scores == 1) else scores


def _refuse_angles(extras: dict[str, Any], source: str, box_format: str) -> None:
    """Stop at a column that turns the boxes. Its unit and its pivot differ from tool to tool."""
    for name, column in extras.items():
        if is_angle(name) and isinstance(column, pl.Series) and column.dtype.is_numeric() and (column != 0).any():
            problem = f"{source} has the column {name}, but boxwise works on upright boxes"
            if box_format == "xyxy":
                warn(f"{problem}. The corners are taken as they stand.")
            else:
                raise BoxwiseError(
                    f"{problem}. Give their upright extents, or rename the column if it does not turn them."
                )


def _doubt_one_class(extras: dict[str, Any], image_index: np.ndarray, source: str) -> None:
    """Point out a column that could be the class: one of a few words, which differ within an image."""
    same_image = image_index[1:] == image_index[:-1]
    for name, column in extras.items():
        is_text = isinstance(column, pl.Series) and column.dtype in (pl.String, pl.Categorical, pl.Enum)
        few = is_text and name != "source" and 2 * column.n_unique() <= len(column)
        if few and np.any(column[1:].ne_missing(column[:-1]).to_numpy() & same_image):
            warn(f"{source} has no class column, so all is one class. If {name} holds the classes, call it class.")


def _from_pandas(frame: Any) -> pl.DataFrame:
    # Column by column, because Polars' own conversion needs PyArrow.
    def converted(name: str, column: Any) -> pl.Series:
        if isinstance(column.dtype, np.dtype) and column.dtype != object:
            return pl.Series(name, column.to_numpy(), nan_to_null=True)
        values = column.astype(object).where(column.notna(), None)
        return pl.Series(name, [item.tolist() if hasattr(item, "tolist") else item for item in values], strict=False)

    frame = frame.reset_index() if any(frame.index.names) else frame
    return pl.DataFrame([converted(str(name), column) for name, column in frame.items()])


def from_records(records: list[dict[str, Any]]) -> pl.DataFrame:
    """Return a frame of decoded JSON objects. Boxes and other nested values become JSON text or flat columns."""
    columns: dict[str, list[Any]] = {
        key: [record.get(key) for record in records] for key in dict.fromkeys(chain.from_iterable(records))
    }
    if (
        (box := find_box(list(columns)))
        and len(box[1]) == 1
        and all(isinstance(item, dict) for item in columns[box[1][0]])
    ):
        return pl.concat([from_records(columns.pop(box[1][0])), _flat(columns)], how="horizontal")
    return _flat(columns)


def _flat(columns: dict[str, list[Any]]) -> pl.DataFrame:
    return pl.DataFrame([_of_json(name, values) for name, values in columns.items()])


def _size_columns(cells: _Cells, roles: dict[str, str], box: tuple[str, list[str]], images: np.ndarray) -> list[str]:
    """Bare `width` and `height` beside a whole box are the image's, unless they restate the box."""
    if "image_width" in roles and "image_height" in roles:
        return [roles["image_width"], roles["image_height"]]
    spare = {plain(name): name for name in cells.frame.columns if name not in box[1]}
    if "width" not in spare or "height" not in spare:
        return []
    names = [spare["width"], spare["height"]]
    if cells.frame.select(*names, image=images).n_unique() > len(np.bincount(images)):
        return []
    boxed = _Cells(cells.frame, cells.source, cells.place)
    boxed.keep(cells.frame[box[1][0]].is_not_null())
    corners = to_corners(*_box_values(boxed, box[1], box[0]))
    return [] if all(as_derived(name, boxed.numbers(boxed.frame[name], 0), corners) for name in names) else names


def _box_values(cells: _Cells, names: list[str], box_format: str) -> tuple[np.ndarray, str]:
    """Return (rows, 4) values and their format, from four columns or from one of lists or records."""
    columns = [cells.frame[name] for name in names]
    if len(columns) == 1:
        whole = columns[0]
        if isinstance(whole.dtype, pl.Struct) and (inner := find_box(whole.struct.fields)) and len(inner[1]) == 4:
            box_format, columns = inner[0], [whole.struct.field(name) for name in inner[1]]
        else:
            parts = whole.arr.to_list() if isinstance(whole.dtype, pl.Array) else whole
            if not parts.dtype.is_nested():
                parts = parts.cast(pl.String).str.extract_all(r"[^\s,;\[\]()]+")
            if not isinstance(parts.dtype, pl.List):
                raise cells.refuse(whole, [True], "which is not four numbers")
            if (wrong := parts.list.len().fill_null(0) != 4).any():
                raise cells.refuse(whole, wrong, "which is not four numbers")
            columns = [parts.list.get(at) for at in range(4)]
    return np.stack([cells.numbers(column) for column in columns], axis=1), box_format


def _extra(column: pl.Series, corners: np.ndarray) -> Any:
    if column.name == TRACK and column.dtype.is_numeric():
        return column.to_numpy()
    if column.dtype.is_integer() or column.dtype.is_float():
        return as_derived(column.name, column.to_numpy(), corners) or column
    return column


def to_frame(boxes: BoxSet) -> pl.DataFrame:
    """Return `image class score x1 y1 x2 y2`, then any ids beside names, image sizes and extra columns."""
    image_index = boxes.image_index
    image, *image_id = _key_columns("image", boxes.images, image_index)
    label, *class_id = _key_columns("class", boxes.classes, boxes.labels)
    columns = [image, label]
    if isinstance(boxes, Detections):
        columns.append(pl.Series("score", boxes.scores))
    columns += [pl.Series(name, boxes.boxes[:, at]) for at, name in enumerate(("x1", "y1", "x2", "y2"))]
    columns += [*image_id, *class_id, *_size_series(boxes, image_index)]
    if isinstance(boxes, Truth):
        if boxes.ignored.any():
            columns.append(pl.Series("ignored", boxes.ignored))
        if not np.allclose(boxes.areas, np.prod(boxes.boxes[:, 2:] - boxes.boxes[:, :2], axis=1), rtol=1e-3):
            columns.append(pl.Series("area", boxes.areas))
    taken = {column.name for column in columns}
    extras = [_series(name, column) for name, column in current_extras(boxes).items() if name not in taken]
    return pl.DataFrame(columns + extras)


def empty_images(boxes: BoxSet) -> pl.DataFrame:
    """Return one row for each image without boxes, with the image's columns alone."""
    empty = np.flatnonzero(boxes.counts == 0)
    return pl.DataFrame([*_key_columns("image", boxes.images, empty), *_size_series(boxes, empty)])


def _key_columns(role: str, catalog: Catalog, index: np.ndarray) -> list[pl.Series]:
    if catalog.names is None:
        return [pl.Series(role, catalog.ids or (), pl.Int64).gather(index)]
    names = pl.Series(role, catalog.names, pl.String)
    numeric = names.str.contains(WHOLE_NUMBER)
    if numeric.any() and (role == "class" or numeric.all()):
        # Under the bare heading, these could be read back as ids. An image's id still finds its file.
        names = names.alias(f"{role}_name")
    ids = [] if catalog.ids is None else [pl.Series(f"{role}_id", catalog.ids, pl.Int64)]
    return [column.gather(index) for column in (names, *ids)]


def _size_series(boxes: BoxSet, index: np.ndarray) -> list[pl.Series]:
    if not boxes.sizes.any():
        return []
    sizes = boxes.sizes if np.any(boxes.sizes % 1) else boxes.sizes.astype(np.int64)
    return [pl.Series(name, sizes[:, at].take(index)) for at, name in enumerate(("image_width", "image_height"))]


def _series(name: str, column: Any) -> pl.Series:
    is_json = isinstance(column, np.ndarray) and column.dtype == object
    return _of_json(name, column.tolist()) if is_json else pl.Series(name, column)


def _of_json(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    for dtype, fitting in ((pl.String, {str}), (pl.Boolean, {bool}), (pl.Int64, {int}), (pl.Float64, {int, float})):
        if kinds <= fitting:
            with suppress(TypeError, OverflowError):
                return pl.Series(name, values, dtype)
    # JSON values of mixed shapes have no column type.
    texts = [item if item is None or type(item) is str else msgspec.json.encode(item).decode() for item in values]
    return pl.Series(name, texts, pl.String)
