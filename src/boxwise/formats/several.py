"""Several files of detections, each of them a source."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.spelling import either, setting
from boxwise.data.detections import Detections, Truth
from boxwise.data.sources import MAX_SOURCES
from boxwise.pairing import pair
from boxwise.pairing.classes import in_detected_classes, in_labelled_classes, with_renamings
from boxwise.pairing.joining import join_sources

_SEPARATORS = r"[-_. /\\]"


def is_several(source: Any) -> bool:
    """Say whether this is a list of paths, or a map from sources' names to whatever can be read."""
    items = source.values() if isinstance(source, Mapping) else source if isinstance(source, list | tuple) else ()
    readable = [isinstance(item, str | os.PathLike | Detections) or hasattr(item, "columns") for item in items]
    return bool(readable) and all(readable)


def read_several(source: Any, read: Callable[[Any], Detections]) -> Detections:
    return join_sources({name: read(item) for name, item in by_name(source).items()})


def pair_several(source: Any, read_pair: Callable[[Any], tuple[Detections, Truth]]) -> tuple[Detections, Truth]:
    """Pair each source with the truth, which settles what its own class ids mean, and then join them."""
    try:
        pairs = {name: read_pair(item) for name, item in by_name(source).items()}
    except BoxwiseError as error:
        if not re.search(r"(offset|box.format)\b", str(error)):
            raise
        raise BoxwiseError(f"{error} That applies to every source: to correct one, first convert it.") from error
    truth = max((truth for _, truth in pairs.values()), key=lambda truth: len(truth.images))
    numbered = [np.array(each.classes.ids)[each.labels] for _, each in pairs.values() if each.classes.names is None]
    if any(not np.array_equal(ids, numbered[0]) for ids in numbered):
        raise BoxwiseError(
            f"The sources number their classes differently, and {truth.source} has no names to match them by. "
            f"Give each file names, with boxwise convert and {setting('class_names')}."
        )
    parts = {name: in_detected_classes(found) for name, (found, _) in pairs.items()}
    joined = join_sources(parts)
    joined = replace(joined, classes=with_renamings(joined.classes, [part.classes for part in parts.values()]))
    return pair(joined, truth if numbered else in_labelled_classes(truth), linking=True)


def by_name(source: Any) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    if not all(isinstance(item, str | os.PathLike) for item in source):
        raise BoxwiseError("Only files name their sources. Give a map from each source's name to its boxes.")
    return dict(zip(source_names(list(map(Path, source))), source, strict=True))


def source_names(paths: Sequence[Path], known: Sequence[str] = ()) -> list[str]:
    """Name files as sources: by the part of their paths that tells them apart, or else as a model knows them."""
    if len(paths) > MAX_SOURCES:
        raise BoxwiseError(f"{len(paths):,} files are too many sources; the limit is {MAX_SOURCES}. Give their folder.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise BoxwiseError("One file of detections is given twice. Give each once.")
    own = _distinct_parts(paths)
    if not known or set(own) <= set(known):
        return own
    # The files for use are seldom called what those for the fit were: yolo-test.json follows yolo-val.json.
    matched = [max((name for name in known if _mentions(path, name)), key=len, default=None) for path in paths]
    matched = [name if matched.count(name) == 1 else None for name in matched]
    free = [name for name in known if name not in matched]
    if None not in matched:
        return list(map(str, matched))
    how = either("a map from names to files", "each file as NAME=FILE")
    if matched.count(None) != len(free):
        raise BoxwiseError(
            f"{paths[matched.index(None)]} is none of the model's sources, {', '.join(known)}. Give {how}."
        )
    names = [name or free.pop(0) for name in matched]
    taken = ", ".join(f"{path} as {name}" for path, name, sure in zip(paths, names, matched, strict=True) if not sure)
    warn(f"Taking {taken}, in the order of the fit. To say which is which, give {how}.")
    return names


def _mentions(path: Path, name: str) -> bool:
    return bool(re.search(rf"(^|{_SEPARATORS}){re.escape(name)}($|{_SEPARATORS})", str(path)))


def _distinct_parts(paths: Sequence[Path]) -> list[str]:
    """Use the files' stems, or else the nearest folders that differ, without the words that all share at the ends."""
    levels = [[path.stem, *reversed(path.absolute().parts[:-1])] for path in paths]
    for level in (*zip(*levels, strict=False), [path.suffix[1:] for path in paths]):
        words = [re.split(f"({_SEPARATORS})", name) for name in level]
        for end in (0, -1):
            while len(words) > 1 and all(words) and len({each[end] for each in words}) == 1:
                words = [each[1:] if end == 0 else each[:-1] for each in words]
        names = ["".join(each) for each in words]
        if all(names) and len(set(names)) == len(names):
            # A bare number could be taken for a position.
            return list(level) if any(map(str.isdecimal, names)) else names
    return [f"source{at + 1}" for at in range(len(paths))]
