"""The one way from a class's id or name to its label, which is its position in a catalog."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.text import some
from boxwise.data.detections import Catalog, Detections

# What data sets, transformers and Ultralytics call a class that was given no name.
_PLACEHOLDER = re.compile(r"(?:LABEL_|class_?)?(\d{1,18})")


def numbers_in(names: Sequence[str]) -> tuple[int, ...]:
    """Return the number that each name stands for, or nothing unless all of them are mere numbers."""
    numbers = tuple(int(match[1]) for name in names if (match := _PLACEHOLDER.fullmatch(name)))
    return numbers if len(set(numbers)) == len(names) else ()


def _nested(some_ids: Sequence[int], others: Sequence[int]) -> bool:
    return len(set(some_ids) & set(others)) == min(len(some_ids), len(others)) > 0


def _places(given: Catalog, known: Catalog) -> np.ndarray:
    if given.names is not None and known.names is not None:
        return match_class_names(given.names, known.names)
    if given.ids is not None:
        return positions_in(given.ids, known.numbers)
    return positions_in(given.keys, [str(key) for key in known.numbers])


def whole_ids(classes: np.ndarray) -> np.ndarray:
    """Return numbers as int64 ids."""
    if classes.dtype.kind == "f" and not np.all((np.abs(classes) < 2**53) & (classes == np.floor(classes))):
        raise BoxwiseError("A class is not a whole number. Check that scores and classes are not swapped.")
    return classes.astype(np.int64, copy=False)


def id_table(ids: Sequence[int] | np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a row of sorted ids over a row of their labels: the form in which kernels and graphs look classes up."""
    order = np.argsort(ids)
    return np.array([np.array(ids, np.int64)[order], labels[order]], np.int64)


class ClassMap:
    """A label is a position in the model's catalog. Classes that it lacks get labels of their own past its end.

    `aliases` has for each class of the catalog what the user's options made of it; several may share one.
    `bare_ids` are those of the fitted detections, if they had no names. The catalog's names are then the truth's.
    """

    def __init__(self, catalog: Catalog, aliases: Catalog | None = None, bare_ids: Sequence[int] = ()) -> None:
        self.catalog, self._aliases, self._bare_ids = catalog, aliases, bare_ids
        # The catalog may also hold classes that only the truth has.
        self.detected_ids = bare_ids or catalog.ids or ()
        self.known_ids = id_table(catalog.numbers, np.arange(len(catalog)))
        self._by_name = {name: label for label, name in enumerate(catalog.names or ())}
        self.keys = {*catalog.numbers, *self._by_name}

    def of_array(self, classes: np.ndarray) -> np.ndarray:
        """Return the int32 label of each box, from integers or names."""
        if classes.dtype.kind in "iubf":
            classes = whole_ids(classes)
        else:
            try:
                return np.array([self._by_name[name] for name in classes.tolist()], np.int32)
            except (KeyError, TypeError):
                classes = classes.astype(str)
        catalog, positions = Catalog.of(classes)
        return self._labels(catalog)[positions]

    def of_catalog(self, given: Catalog) -> np.ndarray:
        """Return the int32 label of each class: by name where both sides have names, else by id."""
        return self._labels(self.as_fitted(given))

    def of_boxes(self, found: Detections) -> np.ndarray:
        """As `of_catalog`, for classes that may have been through the user's options."""
        return self._labels(self.as_fitted(found.classes), renamed=found.renaming is not None)

    def as_fitted(self, given: Catalog) -> Catalog:
        """Spell a detector's classes as its fitted files did, which may have had its names as ids, or lacked them."""
        known = self.catalog
        if known.ids is None:
            numbers = numbers_in(known.names or ())
            if given.names is None and _nested(numbers, given.ids or ()):
                names = dict(zip(numbers, known.names or (), strict=True))
                return replace(given, names=tuple(names.get(key, str(key)) for key in given.ids or ()))
        elif given.names is not None and (known.names is None or self._bare_ids):
            has_all_ids = set(self.detected_ids) <= set(given.ids or ())
            if not has_all_ids and _nested(numbers := numbers_in(given.names), self.detected_ids):
                return self.named(Catalog(numbers))
            by_name = match_class_names(given.names, known.names or ())
            by_id, shared = positions_in(given.ids or (), known.ids), by_name >= 0
            if self._bare_ids and has_all_ids and np.array_equal(by_name[shared], by_id[shared]):
                return self.named(Catalog(given.ids))
        return given

    def running(self, detector: Catalog) -> np.ndarray:
        """Return the labels of a detector's classes, which it lists from id 0 up. Refuse one with other classes."""
        given, fitted = self.as_fitted(detector), self.catalog
        if given.names is not None and fitted.names is not None:
            places = match_class_names(given.names, fitted.names)
            if (shared := np.flatnonzero(places >= 0)).size:
                # Where the shared names have the same ids, the ids also serve classes that were renamed for the fit.
                ids = np.take(fitted.numbers, places[shared]), np.take(given.numbers, shared)
                by_id = None not in (fitted.ids, given.ids) and self._aliases is None and np.array_equal(*ids)
                return self._labels(Catalog(given.ids) if by_id else given)
        elif fitted.ids is None:
            raise BoxwiseError(
                f"The model knows its classes by name ({some(fitted.keys)}), and the detector has no names. "
                "Give its class names, as at fitting."
            )
        elif not len(given) or set(self.detected_ids) <= set(given.ids or ()):
            return self._labels(given)
        raise BoxwiseError(
            f"The model was fitted on the classes {some(fitted.keys)}, and the detector has {some(given.keys)}. "
            "Fit a model on this detector's raw boxes."
        )

    def _labels(self, given: Catalog, renamed: bool = False) -> np.ndarray:
        labels = _places(given, self.catalog)
        if self._aliases is not None:
            aliased = _places(given, self._aliases)
            # Classes that have been through the options again go by their aliases first.
            first, second = (aliased, labels) if renamed else (labels, aliased)
            # An id means another class before an offset than after it, so only names are tried both ways.
            labels = first if given.names is None else np.where(first < 0, second, first)
        return np.where(labels < 0, len(self.catalog) + np.arange(len(labels)), labels).astype(np.int32)

    @property
    def merges(self) -> bool:
        """Whether several classes share an alias."""
        return self._aliases is not None and len(set(self._aliases.keys)) < len(self._aliases)

    def merged(self, found: Detections) -> Detections:
        """Return the boxes with one class for each alias, as the fitted ones were."""
        if self._aliases is None or not self.merges:
            return found
        labels, shared = self.of_boxes(found), Catalog.of(self._aliases.keys)[1]
        classes, places = Catalog.of(np.where(labels < len(shared), shared.take(labels, mode="clip"), labels))
        return replace(found, classes=classes, labels=places[found.labels])

    def named(self, given: Catalog) -> Catalog:
        """Give classes that have only ids the names that the model knows them by."""
        if given.names is not None or self.catalog.names is None:
            return given
        names, labels = self.catalog.names, self.of_catalog(given).tolist()
        keys = zip(labels, given.keys, strict=True)
        return Catalog(given.ids, tuple(names[label] if label < len(names) else str(key) for label, key in keys))

    def label(self, key: str | int) -> int:
        """Return the label of one class that the model must have."""
        label = int(self.of_array(np.array([key]))[0])
        if label >= len(self.catalog):
            raise BoxwiseError(f"The model has no class {key!r}. Use one of its classes: {some(self.catalog.keys, 20)}")
        return label


def extended(classes: Catalog, more: Catalog) -> Catalog:
    """Add classes. They keep their ids where those are free."""
    if not len(more):
        return classes
    ids = classes.ids
    if ids is not None:
        unused = max([*ids, *(more.ids or ())]) + 1
        wished = more.ids or (ids[0],) * len(more)
        ids += tuple(unused + at if key in ids else key for at, key in enumerate(wished))
    return replace(classes, ids=ids, names=classes.names and classes.names + tuple(map(str, more.keys)))


def in_classes(kept: Detections, classes: Catalog) -> Detections:
    """Return the boxes of these classes, labelled by them. Classes go by name, or else by id."""
    if kept.classes == classes:
        return kept
    labels = ClassMap(classes).of_catalog(kept.classes)[kept.labels]
    rows = np.flatnonzero(labels < len(classes))
    return kept.take(rows, labels=labels[rows], classes=classes)


def positions_in(keys: Sequence[Any], known: Sequence[Any]) -> np.ndarray:
    """Return each key's position in `known`, or -1."""
    places = dict(zip(known, range(len(known)), strict=True))
    return np.fromiter(map(places.get, keys, repeat(-1)), np.int64, len(keys))


def match_class_names(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Return each class's position in `known`, or -1. Case, spaces and underscores count only where they must."""
    where = positions_in(names, known)
    free = set(range(len(known))) - set(where.tolist())
    loose = _unique(plain_class, {at: known[at] for at in free})
    for key, at in _unique(plain_class, {at: names[at] for at in np.flatnonzero(where < 0).tolist()}).items():
        where[at] = loose.get(key, -1)
    return where


def plain_class(name: str) -> str:
    """A class's name without case and separators. A single letter keeps its case, for detectors of text."""
    text = re.sub(r"\s|(?<=\w)[_-](?=\w)", "", unicodedata.normalize("NFKC", name))
    return text.casefold() if len(text) > 1 else text


def _unique(key: Callable[[str], str], names: dict[int, str]) -> dict[str, int]:
    """Map each key that only one name has to that name's position."""
    groups: dict[str, list[int]] = {}
    for at, name in names.items():
        groups.setdefault(key(name), []).append(at)
    return {shared: group[0] for shared, group in groups.items() if len(group) == 1}
