"""A compiled scanner for large lists of COCO results, which fills arrays straight from the file's bytes.

It accepts only flat objects with the usual keys, and gives up on anything else without saying why.
"""

import mmap
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from boxwise._jit.compiling import inlined, kernel
from boxwise._support.threads import in_threads

_CHUNK_BYTES = 1 << 20
_SHORTEST_ROW = len('{"image_id":1,"category_id":1,"bbox":[1,1,1,1],"score":1}')
_BETWEEN_ROWS = re.compile(rb"\}\s*,\s*(\{)")
_KEYS = np.array([list(f'"{key}"'.encode().ljust(16, b"\0")) for key in
                  ("image_id", "category_id", "bbox", "score", "file_name", "category_name")], np.uint8)  # fmt: skip
_IMAGE, _CLASS, _BOX, _SCORE, _FILE_NAME, _CLASS_NAME = range(6)
_REQUIRED = 0b1111
_POWERS = 10.0 ** np.arange(64)
_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO, _E = b'"\\,:-+.0e'
_OPEN_ROW, _CLOSE_ROW, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
# A position past any file. Every later step then reads 0, and so fails too.
_FAILED = 1 << 60


@inlined
def _byte(text: np.ndarray, at: int) -> int:
    return np.int64(text[np.uint64(at)]) if np.uint64(at) < np.uint64(len(text)) else 0  # type: ignore[return-value]


@inlined
def _skip_space(text: np.ndarray, at: int) -> int:
    byte = _byte(text, at)
    while byte <= 32 and (byte == 32 or byte == 10 or byte == 13 or byte == 9):
        at += 1
        byte = _byte(text, at)
    return at


@inlined
def _past(text: np.ndarray, at: int, mark: int) -> int:
    """Return the position after `mark` and the space around it."""
    at = _skip_space(text, at)
    return _skip_space(text, at + 1) if _byte(text, at) == mark else _FAILED


@inlined
def _past_string(text: np.ndarray, at: int) -> int:
    if _byte(text, at) != _QUOTE:
        return _FAILED
    at += 1
    while _byte(text, at) >= 32 and _byte(text, at) != _QUOTE:
        at += 2 if _byte(text, at) == _BACKSLASH else 1
    return at + 1 if _byte(text, at) == _QUOTE else _FAILED


@inlined
def _digits(text: np.ndarray, at: int, value: int) -> tuple[int, int, int]:
    """Append one or more digits to `value` while it has room. Return the end, the value, and how many were taken."""
    start, taken = at, 0
    digit = _byte(text, at) - _ZERO
    while digit >= 0 and digit <= 9:
        if value < 10**17:
            value = value * 10 + digit
            taken += 1
        at += 1
        digit = _byte(text, at) - _ZERO
    return at if at > start else _FAILED, value, taken


@inlined
def _whole(text: np.ndarray, at: int) -> tuple[int, int]:
    """Read an integer without sign that fits, and that has no leading zero."""
    end, value, taken = _digits(text, at, 0)
    return end if end - at == taken and (taken == 1 or _byte(text, at) != _ZERO) else _FAILED, value


@inlined
def _number(text: np.ndarray, at: int) -> tuple[int, float]:
    negative = _byte(text, at) == _MINUS
    at, digits = _whole(text, at + negative)
    decimals = 0
    if _byte(text, at) == _POINT:
        at, digits, decimals = _digits(text, at + 1, digits)
    if _byte(text, at) | 32 == _E:
        sign = _byte(text, at + 1)
        at, exponent, _ = _digits(text, at + 1 + ((sign == _MINUS) | (sign == _PLUS)), 0)
        decimals += exponent if sign == _MINUS else -exponent
    if abs(decimals) >= len(_POWERS):
        return _FAILED, 0.0
    value = digits / _POWERS[decimals] if decimals >= 0 else digits * _POWERS[-decimals]
    return at, -value if negative else value


@inlined
def _key(text: np.ndarray, at: int) -> tuple[int, int]:
    """Return the position after a known key, and which it is."""
    letter = _byte(text, at + 1)
    key = 0
    while key < _FILE_NAME and _KEYS[key, 1] != letter:
        key += 1
    if key == _CLASS and _byte(text, at + 10) != _KEYS[_CLASS, 10]:
        key = _CLASS_NAME
    length = 0
    while _KEYS[key, length]:
        if _byte(text, at + length) != _KEYS[key, length]:
            return _FAILED, key
        length += 1
    return at + length, key


@inlined
def _same(text: np.ndarray, start: int, stop: int, other: int, other_stop: int) -> bool:
    if stop - start != other_stop - other:
        return False
    differences = 0
    for step in range(stop - start):
        differences |= _byte(text, start + step) ^ _byte(text, other + step)
    return differences == 0


@kernel
def _scan_chunk(
    text: np.ndarray,
    at: int,
    stop: int,
    add_sides: bool,
    boxes: np.ndarray,
    scores: np.ndarray,
    class_ids: np.ndarray,
    starts: np.ndarray,
    new_image: np.ndarray,
) -> int:
    """Read the rows from `at` up to the one at `stop`, or to the list's end. Return their count, or -1."""
    image = name = (0, 0)
    for row in range(len(scores)):
        last_image, last_name, name = image, name, (0, 0)
        starts[row] = at
        seen, mark = 0, _OPEN_ROW
        while at < _FAILED and (mark == _OPEN_ROW or _byte(text, at) != _CLOSE_ROW):
            at, key = _key(text, _past(text, at, mark))
            at = value = _past(text, at, _COLON)
            seen, mark = seen | 1 << key, _COMMA
            if key == _BOX:
                left = top = 0.0
                for side in range(4):
                    at, number = _number(text, _past(text, at, _COMMA if side else _OPEN_LIST))
                    boxes[row, side] = number + (left if side == 2 else top if side == 3 else 0.0)
                    if add_sides and side < 2:
                        left, top = (number, top) if side == 0 else (left, number)
                at = _past(text, at, _CLOSE_LIST)
            elif key == _SCORE:
                at, scores[row] = _number(text, at)
            elif key == _CLASS:
                at, class_ids[row] = _whole(text, at)
            else:
                at = _whole(text, at)[0] if key == _IMAGE and _byte(text, at) != _QUOTE else _past_string(text, at)
                image, name = (value, at) if key == _IMAGE else image, (value, at) if key == _FILE_NAME else name
            at = _skip_space(text, at)
        if at >= _FAILED or seen & _REQUIRED != _REQUIRED:
            return -1
        same = _same(text, image[0], image[1], last_image[0], last_image[1])
        new_image[row] = not (same and _same(text, name[0], name[1], last_name[0], last_name[1]))
        at = _skip_space(text, at + 1)
        if _byte(text, at) == _CLOSE_LIST:
            return row + 1 if _skip_space(text, at + 1) == stop == len(text) else -1
        at = _past(text, at, _COMMA)
        if at >= stop:
            return row + 1 if at == stop < len(text) else -1
    return -1


@dataclass(frozen=True)
class Scan:
    """One item per box, but for `run_starts`: the rows whose image differs from that of the row before."""

    content: mmap.mmap
    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    starts: np.ndarray
    run_starts: np.ndarray

    def text_of(self, rows: np.ndarray) -> bytes:
        """Return a JSON list of just these rows."""
        last = len(self.starts) - 1
        stops = np.where(rows < last, self.starts[np.minimum(rows + 1, last)], len(self.content))
        spans = zip(self.starts[rows].tolist(), stops.tolist(), strict=True)
        return b"[" + b",".join(self.content[start:stop].rstrip(b",] \t\r\n") for start, stop in spans) + b"]"


def scan_results(path: Path, corners_from_sides: bool) -> Scan | None:
    """Scan a list of results in threads. With `corners_from_sides`, `x y w h` comes back as `x1 y1 x2 y2`."""
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if (opening := re.match(rb"\s*\[\s*(\{)", content)) is None:
        return None
    # A cut that falls inside a string makes the chunk before it fail, since that cannot end there.
    cuts = [opening.start(1)]
    while between := _BETWEEN_ROWS.search(content, cuts[-1] + _CHUNK_BYTES, cuts[-1] + 2 * _CHUNK_BYTES):
        cuts.append(between.start(1))
    text = np.frombuffer(content, np.uint8)
    failed = False

    def scan(span: tuple[int, int]) -> list[np.ndarray]:
        nonlocal failed
        room = (span[1] - span[0]) // _SHORTEST_ROW + 1
        columns: list[np.ndarray] = [np.empty((room, 4), np.float32)]
        columns += [np.empty(room, dtype) for dtype in (np.float32, np.int64, np.int64, np.bool_)]
        count = -1 if failed else _scan_chunk(text, *span, corners_from_sides, *columns)
        if count < 0:
            failed = True
        return [column[:count] for column in columns]

    parts = in_threads(scan, pairwise([*cuts, len(text)]))
    if failed:
        return None
    boxes, scores, class_ids, starts, new_image = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Scan(content, boxes, scores, class_ids, starts, np.flatnonzero(new_image))
