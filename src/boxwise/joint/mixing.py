"""Kernel weights that are not learned. Row k is for class k; column 0 is the whole image, j + 1 class j's region."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.text import some
from boxwise.data.classes import match_class_names
from boxwise.data.detections import Catalog

WEIGHTINGS = ("separate", "uniform", "cooccurrence", "correlation", "learned")
_EXAMPLE = "dog: {dog: 0.6, person: 0.2, image: 0.2}"


def whole_image_name(classes: Catalog) -> str:
    return "whole image" if "image" in classes.keys else "image"


def fixed_weights(name: str, present: np.ndarray) -> np.ndarray:
    """Return the weights of a named rule, given which classes each image holds.

    The rules that count classes say nothing of the whole image; it gets as much as the class's own region.
    """
    count = present.shape[1]
    together = present.T.astype(float) @ present / len(present)
    often = together.diagonal()
    spread = np.sqrt(often * (1 - often))
    regions = {
        "separate": np.eye(count),
        "uniform": np.ones((count, count)),
        "cooccurrence": together / often[:, None].clip(1e-12),
        # That two classes avoid each other says as much as that they meet.
        "correlation": abs(together - np.outer(often, often)) / np.outer(spread, spread).clip(1e-12),
    }[name]
    np.fill_diagonal(regions, 1)
    weights = np.column_stack([np.full(count, name != "separate"), regions])
    return weights / weights.sum(axis=1, keepdims=True)


def read_weights(path: AnyPath) -> dict[str, dict[str, float]]:
    """Read a YAML or JSON file that maps each class to the weights of its inputs."""
    if not Path(path).is_file():
        raise BoxwiseError(
            f"{path} is neither a file of weights nor one of {', '.join(WEIGHTINGS)}. Give one of those."
        )
    try:
        # BaseLoader keeps every name as text, where YAML would make a class called "no" into False.
        content = yaml.load(Path(path).read_bytes().replace(b"\t", b" "), yaml.BaseLoader)
        return {
            key: {name: float(weight) for name, weight in row.items()}
            for key, row in msgspec.convert(content, dict[str, dict[str, str]]).items()
        }
    except (yaml.YAMLError, ValueError, msgspec.ValidationError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise BoxwiseError(f"{path} is not a file of weights ({problem}). Write lines like {_EXAMPLE}") from error


def given_weights(given: Mapping[Any, Mapping[Any, float]], classes: Catalog, source: str) -> np.ndarray:
    """Return a user's weights, each row scaled to sum to 1. A class that is not listed uses its own region alone."""
    columns = (whole_image_name(classes), *map(str, classes.keys))
    weights = np.eye(len(classes), len(columns), 1)

    def positions(keys: Mapping[Any, Any], known: tuple[str, ...]) -> np.ndarray:
        where = match_class_names(list(map(str, keys)), known)
        if where.min(initial=0) < 0:
            raise BoxwiseError(f"{source} names {list(keys)[where.argmin()]}. Use only these: {some(known, 30)}")
        return where

    for label, (key, row) in zip(positions(given, columns[1:]), given.items(), strict=True):
        values = np.array(list(row.values()), float)
        if not (np.all(values >= 0) and 0 < values.sum() < np.inf):
            raise BoxwiseError(f"{source}: the weights of {key} must be 0 or more, and not all 0. Correct them.")
        weights[label] = np.bincount(positions(row, columns), values / values.sum(), len(columns))
    return weights
