"""Checking settings, and naming them in messages: as keywords in the library, and as options while a command runs."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from boxwise._support.errors import BoxwiseError

# Not a context variable, since a command's worker threads raise errors too.
_in_command = False


@contextmanager
def as_command() -> Iterator[None]:
    """Spell settings as options inside this block."""
    global _in_command
    before, _in_command = _in_command, True
    try:
        yield
    finally:
        _in_command = before


def either(library: str, command: str) -> str:
    """Return the words for whoever reads the message, where `setting` cannot derive one from the other."""
    return command if _in_command else library


def setting(keyword: str, value: object = None) -> str:
    """Return `max_boxes=` or `--max-boxes`; with a value, `box_format='xywh'` or `--box-format xywh`."""
    option = "--" + keyword.replace("_", "-")
    if value is None:
        return either(f"{keyword}=", option)
    return either(f"{keyword}={value!r}", option if value is True else f"{option} {value}")


def one_of(keyword: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise BoxwiseError(f"{setting(keyword)} is {value!r}. Choose from {', '.join(choices)}.")
    return value


def number(keyword: str, value: Any) -> float:
    """Accept any number but NaN, from Python, NumPy or a tensor. Text is refused, even where it spells one."""
    try:
        if not isinstance(value, str | bytes) and (result := float(value)) == result:
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise BoxwiseError(f"{setting(keyword)} is {value!r}. Give a number.")


def whole_number(keyword: str, value: Any, lowest: int) -> int:
    if (result := number(keyword, value)) < lowest or result % 1:
        raise BoxwiseError(f"{setting(keyword)} is {value}. Give a whole number, {lowest} or more.")
    return int(value)
