"""Several files of detections: each of them a source, or each a part of one detector's boxes."""

import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import either, setting
from boxwise.data.classes import positions_in
from boxwise.data.detections import Detections, Truth
from boxwise.data.sources import MAX_SOURCES, SOURCE
from boxwise.formats.preparing import Options
from boxwise.formats.reading import Hints, failures_worded, head_text
from boxwise.formats.registry import as_detections, as_truth, is_readable, read_boxes
from boxwise.pairing import pair
from boxwise.pairing.classes import in_detected_classes, in_labelled_classes, joint_renaming
from boxwise.pairing.images import usual_lookup
from boxwise.pairing.joining import join_sources

_SEPARATORS = r"[-_. /\\]"


def is_several(source: Any) -> bool:
    """Say whether this is a list of paths, or a map from sources' names to whatever can be read."""
    items = source.values() if isinstance(source, Mapping) else source if isinstance(source, list | tuple) else ()
    return bool(items) and all(map(is_readable, items))


def is_truth(path: Path) -> bool:
    """Say whether a file or folder can be read, and holds boxes without scores."""
    with warnings.catch_warnings(action="ignore"), suppress(BoxwiseError):
        boxes = read_boxes(path, Hints())
        return isinstance(boxes, Truth) and len(boxes) > 0
    return False


def as_parts(files: Any, given: Options, truths: Any = None) -> list[Any] | None:
    """Return a list of files that are on different images, ready to be read as one. Return None for sources."""
    if isinstance(files, Mapping) or len(files) < 2:
        return None
    own_truths = truths if isinstance(truths, list | tuple) and len(truths) == len(files) else [None] * len(files)
    parts, earlier = [], list[Detections]()
    # What is wrong with a file is told when it is read for use.
    with warnings.catch_warnings(action="ignore"), suppress(BoxwiseError):
        labelled = set() if truths is None else set(as_truth(truths, given.truth_hints).images.keys)
        for file, truth in zip(files, own_truths, strict=True):
            found = as_detections(file, given.hints)
            # Results that have ids alone mean those of their own COCO file, and the next one starts from 1 again.
            if truth is not None and found.images.names is None:
                known = as_truth(truth, given.truth_hints).images
                if (where := positions_in(found.images.keys, known.ids or ())).min(initial=0) >= 0:
                    file = found = replace(found, images=known.take(where))
            if any(_on_same_images(found, other, labelled) for other in earlier):
                return None
            parts.append(file)
            earlier.append(found)
        return parts
    return None


def _on_same_images(found: Detections, other: Detections, labelled: set) -> bool:
    """Say whether most images are shared. Parts that repeat only a few are refused when they are joined."""
    if not len(found) or not len(other) or (found.images.names is None) != (other.images.names is None):
        return True
    # Only the truth can tell that a/1.jpg and b/1.jpg are two images, and not one that was kept in two places.
    ours, theirs = (labelled.intersection(part.images.keys) for part in (found, other))
    if ours and theirs:
        return 2 * len(ours & theirs) >= min(len(ours), len(theirs))
    where = usual_lookup(found.images, other.images, found.source, other.source).places(found.images)
    return 2 * int(np.sum(where >= 0)) >= min(len(found.images), len(other.images))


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
    joined = replace(joined, renaming=joint_renaming(joined.classes, list(parts.values())))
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
    matched = [_mentioned(path, known) for path in paths]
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


def lone_source(path: Path, known: Sequence[str]) -> str | None:
    """Return the source that a file's path names, unless the file has a column that says."""
    if (name := _mentioned(path, known)) is None or not path.exists():
        return None
    with failures_worded(path):
        if path.suffix.lower() in (".parquet", ".pq") or (path.is_dir() and any(path.rglob("*.parquet"))):
            columns = import_module("boxwise.formats.parquet").parts_of(path)[0].read(0, 0).columns
        else:
            columns = re.findall(r"\w+", head_text(path)[:1000]) if path.is_file() else []
    return None if SOURCE in columns else name


def _mentioned(path: Path, known: Sequence[str]) -> str | None:
    """The file's own name outranks its folders', and a longer name one that it holds."""
    return max(
        (name for name in known if _mentions(path, name)),
        key=lambda name: (_mentions(Path(path.name), name), len(name)),
        default=None,
    )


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
