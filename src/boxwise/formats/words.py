"""Text files with a row of numbers on each line, parsed all at once. YOLO, VOC results and MOT share this."""

import codecs
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import offsets_of
from boxwise.formats.extras import short_decimals
from boxwise.formats.reading import as_text, read_bytes


class Words:
    """The words of some files. Empty lines and `#` comments are left out.

    Attributes:
        lines: the text of each row.
        files: (rows,) the position in `paths` of each row's file.
        starts, widths: (rows,) each row's span in `words`.
    """

    def __init__(self, paths: Sequence[str | Path], expected: str, separator: str = " ") -> None:
        """Spaces and tabs always separate words, and so does `separator`. `expected` ends every message."""
        self.paths, self.expected = paths, expected
        contents = [_with_newlines(read_bytes(path).removeprefix(codecs.BOM_UTF8)) for path in paths]
        self._first_lines = offsets_of(np.array([content.count(b"\n") + 1 for content in contents], np.int64))
        try:
            text = b"\n".join(contents).decode()
        except UnicodeDecodeError:
            text = "\n".join(map(as_text, contents, paths))
        lines = pl.Series([text]).str.split("\n").explode().str.strip_chars(f" \t\xa0\x1a{separator}")
        filled = (lines != "") & ~lines.str.starts_with("#")
        self.lines, self._line_numbers = lines.filter(filled), np.flatnonzero(filled.to_numpy())
        self.files = np.searchsorted(self._first_lines, self._line_numbers, "right") - 1
        spaced = self.lines
        # A comma that separates nothing is a decimal mark.
        for old, new in {",": ".", "\t": " ", '"': " ", separator: " "}.items():
            if old != new and old in text:
                spaced = spaced.str.replace_all(old, new, literal=True)
        split = spaced.str.split(" ")
        if (split.explode() == "").any():
            split = spaced.str.extract_all("[^ ]+")
        self.widths = split.list.len().to_numpy().astype(np.int64)
        self.starts = offsets_of(self.widths)[:-1]
        self.words = split.explode().drop_nulls()
        self._values = self.words.cast(pl.Float64, strict=False).to_numpy()

    def __len__(self) -> int:
        return len(self.widths)

    def require(self, good: np.ndarray, problem: str) -> None:
        """Stop at the first row that is not good."""
        if good.all():
            return
        row = int(good.argmin())
        line = self._line_numbers[row] - self._first_lines[self.files[row]] + 1
        raise BoxwiseError(
            f"{self.paths[self.files[row]]}, line {line}: {self.lines[row][:80]!r} {problem}. {self.expected}"
        )

    def all_numbers(self) -> np.ndarray:
        """Return every word as a number."""
        finite = np.isfinite(self._values)
        if not finite.all():
            rows = np.repeat(np.arange(len(self)), self.widths)
            self.require(np.bincount(rows[~finite], minlength=len(self)) == 0, "holds a word that is not a number")
        return self._values

    def column(self, at: int, name: str) -> np.ndarray:
        """Return one number of each row, counting from the end if `at` is negative. The rows must be wide enough."""
        values = self._values.take(self.starts + (at if at >= 0 else self.widths + at))
        self.require(np.isfinite(values), f"has a {name} that is not a number")
        return values

    def whole_column(self, at: int, name: str, least: int, most: int) -> np.ndarray:
        values = self.column(at, name)
        self.require((values == np.floor(values)) & (values >= least) & (values <= most), f"has an impossible {name}")
        return values.astype(np.int64)

    def boxes(self, at: int) -> np.ndarray:
        return np.stack([self.column(at + side, "coordinate") for side in range(4)], axis=1)


def _with_newlines(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def as_lines(columns: Sequence[np.ndarray | pl.Series], separator: str = " ") -> list[str]:
    """Return a line of text for each row, with its newline."""

    def text(column: np.ndarray | pl.Series) -> pl.Series:
        if isinstance(column, pl.Series):
            return column
        values = short_decimals(column) if column.dtype == np.float32 else column
        return pl.Series(values).cast(pl.String).str.strip_suffix(".0")

    frame = pl.DataFrame({str(at): text(column) for at, column in enumerate(columns)})
    return frame.select(pl.concat_str(pl.all(), separator=separator) + "\n").to_series().to_list()
