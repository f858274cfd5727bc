"""From the classes that a user passes to a model's labels."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxwise._jit.compiling import inlined, kernel
from boxwise._support.errors import BoxwiseError
from boxwise.data.arrays import INT64, plain
from boxwise.data.detections import Catalog, Detections
from boxwise.pairing.names import match_class_names, positions_in, some

# What data sets, transformers and Ultralytics call a class that was given no name.
_PLACEHOLDER = re.compile(r"(?:LABEL_|class_?)?(\d{1,18})")


def numbers_in(names: Sequence[str]) -> tuple[int, ...]:
    """Return the number that each name stands for, or nothing unless all of them are mere numbers."""
    numbers = tuple(int(match[1]) for name in names if (match := _PLACEHOLDER.fullmatch(name)))
    return numbers if len(set(numbers)) == len(names) else ()


@inlined
def last_at_most(ordered: np.ndarray, first: int, stop: int, key: int) -> int:
    """Return the last position from `first` to before `stop` whose item is at most `key`, or else `first`."""
    remaining = stop - first
    while remaining > 1:
        half = remaining >> 1
        first += half * (ordered[np.uint64(first + half)] <= key)
        remaining -= half
    return first


@kernel
def labels_of_ids(ids: np.ndarray, known: np.ndarray, labels: np.ndarray) -> bool:
    """Fill `labels` from `known`, a row of sorted ids over a row of their labels. Say if all ids were there."""
    all_known = True
    first, last = known[0, 0], np.uint64(known.shape[1] - 1)
    for at in range(len(ids)):
        # Ids mostly count up without gaps, which makes this first guess right.
        place = min(np.uint64(ids[at] - first), last)
        if known[0, place] != ids[at]:
            place = np.uint64(last_at_most(known[0], np.int64(0), known.shape[1], ids[at]))
            all_known &= known[0, place] == ids[at]
        labels[at] = known[1, place]
    return all_known


def _ids_of(catalog: Catalog) -> Sequence[int]:
    return range(len(catalog)) if catalog.ids is None else catalog.ids


def _nested(some_ids: Sequence[int], others: Sequence[int]) -> bool:
    return len(set(some_ids) & set(others)) == min(len(some_ids), len(others)) > 0


def _places(given: Catalog, known: Catalog) -> np.ndarray:
    if given.names is not None and known.names is not None:
        return match_class_names(given.names, known.names)
    if given.ids is not None:
        return positions_in(given.ids, _ids_of(known))
    return positions_in(given.keys, [str(key) for key in _ids_of(known)])


class ClassMap:
    """A label is a position in the model's catalog. Classes that it lacks get labels of their own past its end.

    `aliases` has for each class of the catalog what the user's options made of it; several may share one.
    `bare_ids` are those of the fitted detections, if they had no names. The catalog's names are then the truth's.
    """

    def __init__(self, catalog: Catalog, aliases: Catalog | None = None, bare_ids: Sequence[int] = ()) -> None:
        self.catalog, self._aliases, self._bare_ids = catalog, aliases, bare_ids
        # The catalog may also hold classes that only the truth has.
        self.detected_ids = bare_ids or catalog.ids or ()
        ids = np.array(_ids_of(catalog), np.int64)
        self.known_ids = np.array([np.sort(ids), np.argsort(ids)])
        self._by_name = {name: label for label, name in enumerate(catalog.names or ())}

    def of_array(self, classes: np.ndarray) -> np.ndarray:
        """Return the int32 label of each box, from integers or names."""
        kind = classes.dtype.kind
        if kind == "f" and not np.all((np.abs(classes) < 2**53) & (classes == np.floor(classes))):
            raise BoxwiseError("A class is not a whole number. Check that scores and classes are not swapped.")
        if kind in "iubf":
            labels = np.empty(len(classes), np.int32)
            if labels_of_ids(plain(classes, INT64), self.known_ids, labels):
                return labels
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

    def _labels(self, given: Catalog) -> np.ndarray:
        labels = _places(given, self.catalog)
        if self._aliases is not None:
            aliased = _places(given, self._aliases)
            # Classes that have been through the options again go by their aliases first.
            first, second = (aliased, labels) if given.renaming else (labels, aliased)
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
        labels, shared = self.of_catalog(found.classes), Catalog.of(self._aliases.keys)[1]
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
