"""Checking the values of keywords, with one wording for all."""

from collections.abc import Collection
from typing import Any

from boxwise._support.errors import BoxwiseError
from boxwise._support.spelling import setting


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
