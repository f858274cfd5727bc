"""Text files with a row of numbers on each line, parsed all at once."""

from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import Catalog, offsets_of
from boxwise.formats.extras import short_decimals
from boxwise.formats.reading import utf8_bytes


class Words:
    """The words of some files. Empty lines and `#` comments are left out.

    Attributes:
        lines: the text of each row.
        files: (rows,) the position in `paths` of each row's file.
        starts, widths: (rows,) each row's span in `words`.
        tails: (rows,) how many numbers end each row.
        usual_tail: how many numbers end most rows, not counting a row's first word.
        difficult: (rows,) whether the row ended in the word `difficult`, which is taken off.
        expected: a sentence that ends every message.
    """

    def __init__(self, paths: Sequence[str | Path], separator: str = " ") -> None:
        """Spaces and tabs always separate words, and so does `separator`."""
        self.paths, self.separator, self.expected = paths, separator, ""
        contents = [_with_newlines(utf8_bytes(path)) for path in paths]
        self._first_lines = offsets_of(np.array([content.count(b"\n") + 1 for content in contents], np.int64))
        text = b"\n".join(contents).decode()
        lines = pl.Series([text]).str.split("\n").explode().str.strip_chars(f" \t\xa0\x1a{separator}")
        filled = (lines != "") & ~lines.str.starts_with("#")
        self.lines, self._line_numbers = lines.filter(filled), np.flatnonzero(filled.to_numpy())
        self.files = np.searchsorted(self._first_lines, self._line_numbers, "right") - 1
        self.difficult = self.lines.str.ends_with(" difficult").to_numpy()
        spaced = self.lines = self.lines.str.strip_suffix(" difficult") if self.difficult.any() else self.lines
        # A comma that separates nothing is a decimal mark.
        for old, new in {",": ".", "−": "-", "\t": " ", "\xa0": " ", '"': " ", separator: " "}.items():
            if old != new and old in text:
                spaced = spaced.str.replace_all(old, new, literal=True)
        split = spaced.str.split(" ")
        if (split.explode() == "").any():
            split = spaced.str.extract_all("[^ ]+")
        self.widths = split.list.len().to_numpy().astype(np.int64)
        self.starts = offsets_of(self.widths)[:-1]
        self.words = split.explode().drop_nulls()
        self.values = self.words.cast(pl.Float64, strict=False).to_numpy()
        texts, ends = np.flatnonzero(~np.isfinite(self.values)), self.starts + self.widths
        self.tails = np.minimum(ends - 1 - np.append(-1, texts)[np.searchsorted(texts, ends)], self.widths)
        self.usual_tail = int(np.bincount(np.minimum(self.tails, self.widths - 1).clip(0), minlength=1).argmax())

    def __len__(self) -> int:
        return len(self.widths)

    def take(self, rows: np.ndarray) -> "Words":
        part = copy(self)
        for name in ("lines", "files", "starts", "widths", "tails", "difficult", "_line_numbers"):
            setattr(part, name, getattr(self, name)[rows])
        return part

    def fault(self, row: int, problem: str) -> BoxwiseError:
        line = self._line_numbers[row] - self._first_lines[self.files[row]] + 1
        return BoxwiseError(
            f"{self.paths[self.files[row]]}, line {line}: {self.lines[row][:80]!r} {problem}. {self.expected}"
        )

    def require(self, good: np.ndarray, problem: str) -> None:
        """Stop at the first row that is not good."""
        if not good.all():
            raise self.fault(int(good.argmin()), problem)

    def numbers(self, at: int | np.ndarray) -> np.ndarray:
        """Return one word of each row as a number, or NaN. A negative `at` counts from the end."""
        place = np.where(at >= 0, at, self.widths + at)
        values = self.values.take(self.starts + place, mode="clip") if len(self.values) else np.zeros(len(self))
        return np.where((place >= 0) & (place < self.widths) & np.isfinite(values), values, np.nan)

    def column(self, at: int, name: str) -> np.ndarray:
        """As `numbers`, for rows that are wide enough, and refusing any word that is not a number."""
        values = self.values.take(self.starts + (at if at >= 0 else self.widths + at))
        self.require(np.isfinite(values), f"has a {name} that is not a number")
        return values

    def name_checks(self, count: int) -> Iterator[tuple[np.ndarray, str]]:
        """Check that each row is a class and then `count` numbers. A name may hold spaces, but not end in a number."""
        yield np.minimum(self.tails, self.widths - 1) == count, f"does not end in {count} numbers, as the others do"
        first = self.numbers(0)
        yield np.isnan(first) | (is_whole(first, 0, np.inf) & (self.widths == count + 1)), "does not start with a class"

    def names_before(self, count: int) -> tuple[Catalog, np.ndarray]:
        """Return the distinct texts that stand before the last `count` words, and each row's position among them."""
        if np.all(self.widths == count + 1) and not self.lines.str.contains(",", literal=True).any():
            texts = self.words.gather(self.starts)
        else:
            gap = rf'\s"{self.separator}'
            texts = self.lines.str.replace(f"([{gap}]+[^{gap}]+){{{count}}}[{gap}]*$", "").str.strip_chars('"')
        distinct = texts.unique().sort()
        return Catalog(names=tuple(distinct)), texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)

    def whole_column(self, at: int, name: str, least: int, most: int) -> np.ndarray:
        values = self.column(at, name)
        self.require(is_whole(values, least, most), f"has an impossible {name}")
        return values.astype(np.int64)

    def boxes(self, at: int) -> np.ndarray:
        return np.stack([self.column(at + side, "coordinate") for side in range(4)], axis=1)


def between(values: np.ndarray, least: float | np.ndarray, most: float) -> np.ndarray:
    return (values >= least) & (values <= most)


def is_whole(values: np.ndarray, least: float | np.ndarray, most: float) -> np.ndarray:
    return (values == np.floor(values)) & between(values, least, most)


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
