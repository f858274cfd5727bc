"""CSV and TSV tables, as programs and spreadsheets write them."""

import csv
import re
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise._support.text import some
from boxwise.data.detections import BoxSet, Truth
from boxwise.formats.columns import find_box, find_roles
from boxwise.formats.frames import empty_images, from_frame, to_frame
from boxwise.formats.reading import Hints, utf8_bytes

_SEPARATORS = ",;\t| "
_MOST_TITLE_LINES = 50
_HEAD_BYTES = 1 << 16
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = r"'*[=+\-@\t\r]"
_DECIMAL = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?$"


def find_header(text: str) -> tuple[int, str, list[str]] | None:
    """Return how many lines precede the header, the separator, and the column names."""
    for skipped, line in enumerate(text.replace("\r", "").split("\n")[:_MOST_TITLE_LINES]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
            names = [cell.strip() for cell in cells]
            if len(names) > 2 and find_box(names) and find_roles(names):
                return skipped, separator, names
    return None


def read(path: Path, hints: Hints) -> BoxSet:
    content = utf8_bytes(path)
    if b"\n" not in content[:_HEAD_BYTES]:
        content = content.replace(b"\r", b"\n")
    head = content[:_HEAD_BYTES].decode(errors="ignore")
    if (header := find_header(head)) is None:
        raise BoxwiseError(
            f"{path} has no header row that names a box's columns; it starts with {head[:60]!r}. "
            "Start it with the line image,class,score,x1,y1,x2,y2; the truth has no score."
        )
    skipped, separator, names = header
    names = [re.sub(f"^'({_FORMULA})", r"\1", name) for name in names]
    roles, box = find_roles(names), (find_box(names) or ("", []))[1]
    numeric = [roles[role] for role in ("score", "image_width", "image_height") if role in roles]
    numeric += box if len(box) == 4 else []
    keys = [roles[role] for role in ("image", "class", "image_id", "class_id") if role in roles]
    frame = _named(_cells(content, path, skipped, separator, [name in numeric for name in names]), names, path)

    # Empty rows, and the header again where files were joined end to end.
    blank = pl.all_horizontal(pl.all().is_null())
    if frame[box[0]].dtype == pl.String:
        blank |= pl.col(box[0]).eq_missing(box[0])
    filled = ~frame.select(blank).to_series()
    frame, rows = frame.filter(filled), np.flatnonzero(filled.to_numpy())
    if numeric and frame[numeric[0]].dtype == pl.String:
        _refuse_mixed_marks(pl.DataFrame(frame[name] for name in numeric), separator, path)
    frame = pl.DataFrame(
        _numbers(column) if column.name in numeric else _text(column, column.name in keys, separator)
        for column in frame.iter_columns()
    )
    return from_frame(frame, hints, str(path), lambda row: f"row {rows[row] + skipped + 2}")


def _cells(content: bytes, path: Path, skipped: int, separator: str, numeric: list[bool]) -> pl.DataFrame:
    """Return the cells below the header. The numeric columns come as numbers if all are plain, and else as text."""
    width = len(numeric)
    # One column more than the header has, to catch rows that are too long.
    header = separator.join(map(str, range(width + 1))).encode()
    table = b"\n".join([header, *content.split(b"\n", skipped + 1)[skipped + 1 :]])
    parse = partial(pl.read_csv, table, separator=separator, infer_schema=False, truncate_ragged_lines=True)
    try:
        try:
            frame = parse(schema_overrides={str(at): pl.Float64 for at in range(width) if numeric[at]})
        except pl.exceptions.ComputeError:
            frame = parse()
    except pl.exceptions.PolarsError as error:
        raise BoxwiseError(f"{path} has a stray quotation mark. Close it, or double it within quotes.") from error
    stripped = pl.col(pl.String).str.strip_chars(" \xa0\r")
    frame = frame.with_columns(pl.when(stripped != "").then(stripped))
    if (spilled := frame[:, width].is_not_null()).any():
        raise BoxwiseError(
            f"{path}, row {(spilled.arg_max() or 0) + skipped + 2}: more cells than the header's {width}. "
            f"Put quotes around any cell that holds the separator {separator!r}."
        )
    return frame[:, :width]


def _named(frame: pl.DataFrame, names: list[str], path: Path) -> pl.DataFrame:
    """Name the columns. One without a name is pandas' index, or a spreadsheet's spare column."""
    named = [name for name in names if name]
    if twice := [name for name in named if named.count(name) > 1]:
        raise BoxwiseError(f"{path} has two columns named {twice[0]}. Rename or remove one.")
    return pl.DataFrame(column.alias(name) for name, column in zip(names, frame.iter_columns(), strict=True) if name)


def _refuse_mixed_marks(numbers: pl.DataFrame, separator: str, path: Path) -> None:
    """Stop where a comma or a point might group thousands."""
    cells = pl.concat([column.alias("") for column in numbers.iter_columns()])
    with_comma = cells.filter(cells.str.contains(r"[0-9],[0-9]"))
    grouped = with_comma.str.contains(r"^-?[1-9][0-9]{0,2},[0-9]{3}$").all() and separator != ";"
    if len(with_comma) and (grouped or cells.str.contains(r"[0-9]\.[0-9]").any()):
        examples = some([with_comma[0], *cells.filter(cells.str.contains(r"[0-9]\.[0-9]")).head(1)])
        raise BoxwiseError(
            f"{path}: in numbers like {examples}, the marks could be for decimals or thousands. "
            "Save the numbers without thousands separators, and with one kind of decimal mark."
        )


def _numbers(column: pl.Series) -> pl.Series:
    """Parse numbers, with decimal commas and per cent signs. What will not parse stays text, to be quoted later."""
    values = column.cast(pl.Float64, strict=False)
    if values.null_count() == column.null_count():
        return values
    text = column.str.replace("−", "-").str.replace_all("[\xa0\u202f]", "").str.strip_chars_end("% ")
    values = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    if values.null_count() > column.null_count():
        return column.zip_with(values.is_null(), values.cast(pl.String))
    return (values / 100).zip_with(column.str.ends_with("%").fill_null(False), values)


def _text(column: pl.Series, is_key: bool, separator: str) -> pl.Series:
    """Undo the guard against formulas, and give an extra column of plain numbers its type."""
    dotted = column.str.replace(",", ".", literal=True) if separator == ";" else column
    if not is_key and column.null_count() < len(column) and dotted.str.contains(_DECIMAL).all():
        whole = dotted.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == column.null_count() else dotted.cast(pl.Float64)
    return column.str.replace(f"^'({_FORMULA})", "$1") if column.str.starts_with("'").any() else column


def spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a frame that CSV can hold, in which no text is a formula."""

    def safe(column: pl.Series) -> pl.Series:
        name = re.sub(f"^({_FORMULA})", r"'\1", column.name)
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            texts = [None if item is None else msgspec.json.encode(item).decode() for item in column.to_list()]
            column = pl.Series(texts, dtype=pl.String)
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
            if column.str.contains(f"^{_FORMULA}").any():
                column = column.str.replace(f"^({_FORMULA})", "'$1")
        return column.alias(name)

    return pl.DataFrame(safe(column) for column in frame.iter_columns())


def all_rows(boxes: BoxSet) -> pl.DataFrame:
    """Return a row for each box and, in truth, for each image without any, since a box found there is a mistake."""
    frame = to_frame(boxes)
    return pl.concat([frame, empty_images(boxes)], how="diagonal") if isinstance(boxes, Truth) else frame


def write(boxes: BoxSet, path: Path) -> None:
    with path.open("wb") as file:
        spreadsheet_safe(all_rows(boxes)).write_csv(file, separator="\t" if path.suffix.lower() == ".tsv" else ",")
