"""From the sources and windows that a user passes to those that a model or a method was fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from boxwise._jit.compiling import bare_kernel
from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import either
from boxwise.data.arrays import as_array
from boxwise.data.batch import Batch
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.data.origin import SMALLEST_TILE, WHOLE, Views
from boxwise.data.scales import Squash, are_probabilities, without_overshoot
from boxwise.data.sources import (
    EVERYWHERE,
    MAX_SOURCES,
    SOURCE,
    WINDOW,
    differs_within_images,
    filled_windows,
    source_column,
    sources_of,
    window_columns,
    windows_of,
)

# Detectors' boxes reach a little past what they saw. So many that miss it altogether are in other coordinates.
_MOST_OUTSIDE_WINDOW = 0.05


@dataclass(frozen=True)
class Scale:
    """How a source's scores become probabilities: divided by `unit`, then through `squash`."""

    unit: float = 1.0
    squash: Squash = Squash()  # noqa: RUF009

    @classmethod
    def fit(cls, found: Detections, truth: Truth) -> "Scale":
        # Logits and margins go below zero, and stay far under 20.
        percentages = are_probabilities(found.scores / 100) and found.scores.max() > 20
        return cls(100.0) if percentages else cls(1.0, Squash.fit(found, truth))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return self.squash(scores / np.float32(self.unit))


@dataclass(frozen=True)
class SourceMap:
    """The sources of the fitted detections. The default stands for one source, and is false.

    Attributes:
        names: in the order of the files, or else sorted; empty for one source.
        scales: one for each name.
        windows: whether some boxes came from tiles.
        tiled: the names of the sources that looked at tiles.
        numberings: as in `Detections`.
        views: how to run a detector to get these sources; None where they are not one detector's views.
    """

    names: tuple[str, ...] = ()
    scales: tuple[Scale, ...] = ()
    windows: bool = False
    tiled: tuple[str, ...] = ()
    numberings: dict[str, dict[str, str]] = field(default_factory=dict, hash=False)
    views: Views | None = None

    def __post_init__(self) -> None:
        if not len(self.scales) == len(set(self.names)) == len(self.names) <= MAX_SOURCES:
            raise ValueError("its sources and their scales do not agree")

    def __bool__(self) -> bool:
        return bool(self.names) or self.windows

    @classmethod
    def fit(cls, found: Detections, truth: Truth) -> "SourceMap":
        """Decide on paired data."""
        (names, index), windows = sources_of(found), windows_of(found)
        on_tile = np.zeros(len(found), bool)
        if windows is not None and len(found):
            _refuse_boxes_outside(found.boxes, windows, found.source)
            on_tile = (windows[:, 0] > 0) | (windows[:, 1] > 0)
        if index is None or not differs_within_images(found, index):
            return cls(windows=bool(on_tile.any()))
        used = np.flatnonzero(np.bincount(index)).tolist()
        if len(used) > MAX_SOURCES:
            raise BoxwiseError(
                f"{found.source} has {len(used):,} sources; the limit is {MAX_SOURCES}. Give all tiles one source, and "
                f"each its window. If the column {SOURCE} means something else, rename it."
            )
        bare = replace(found, extras={})
        scales = tuple(Scale.fit(bare.take(index == at), truth) for at in used)
        tiled = tuple(names[at] for at in used if on_tile[index == at].any())
        kept = tuple(names[at] for at in used)
        views = found.origin.views or Views(tile_size=None if windows is None else _one_size(windows[on_tile]))
        views = views.giving(kept)
        return cls(
            kept, scales, bool(tiled), tiled, found.numberings, views if set(views.sources) == set(kept) else None
        )

    def unscaled(self) -> "SourceMap":
        """Return the map for detections that are settled already."""
        return replace(self, scales=(Scale(),) * len(self.names), numberings={})

    def settled(self, found: Detections) -> Detections:
        """Return the detections with just these sources, in this order, and with their scores as probabilities."""
        if not self and found.extras.keys().isdisjoint((SOURCE, *WINDOW)):
            return found
        extras = {name: column for name, column in found.extras.items() if name not in (SOURCE, *WINDOW)}
        scores, index, windows = found.scores, None, windows_of(found) if self.windows else None
        if self.names:
            index = self._positions(*sources_of(found), len(found), found.source)
            scores, extras[SOURCE] = self._scaled(scores, index, found.source), source_column(self.names, index)
            # Detections with these very numberings have been through them.
            if self.numberings not in ({}, found.numberings) and len(found):
                classes, labels = self._named(found.classes, found.labels, index, found.pairing is not None)
                found = replace(found, classes=classes, labels=labels, numberings=self.numberings)
        if windows is None:
            self._refuse_tiles_without_windows(index, found.source)
        else:
            _refuse_boxes_outside(found.boxes, windows, found.source)
        return replace(found, scores=scores, extras=extras | ({} if windows is None else window_columns(windows)))

    def given(self, count: int, sources: Any, windows: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Shape what a user passed for one image. Integers are positions in `names`, unless they are names."""
        index = self._index(sources, count) if self.names else None
        if not self and sources is not None and len(set(as_array(sources, "sources").ravel().tolist())) > 1:
            raise BoxwiseError("The model was fitted on one source, but the call has several. Fit one on them all.")
        if windows is not None:
            passed, windows = windows, np.empty((count, 4), np.float32)
            try:
                windows[:] = as_array(passed, "windows") if count else 0
            except (TypeError, ValueError) as error:
                raise BoxwiseError(f"Give windows the shape ({count}, 4): x1 y1 x2 y2 for each box.") from error
            return index, windows if self.windows else None
        self._refuse_tiles_without_windows(index, "The call")
        return index, None

    def one_image(self, batch: Batch) -> Batch:
        """As `settled`, for one image whose sources and windows are as `given`."""
        if batch.sources is not None:
            batch = batch._replace(scores=self._scaled(batch.scores, self._in_range(batch.sources), "The call"))
        if batch.windows is not None:
            _refuse_boxes_outside(batch.boxes, filled_windows(batch.windows, "The call"), "The call")
        return batch

    def class_names(self, classes: np.ndarray, sources: Any) -> np.ndarray:
        """Return one image's classes by name, where the sources number them differently."""
        if classes.ndim != 1 or not len(classes):
            return classes
        index = self._in_range(self._index(sources, len(classes)))
        catalog, labels = self._named(*Catalog.of(classes), index, paired=False)
        return np.array(catalog.keys)[labels]

    def _named(
        self, classes: Catalog, labels: np.ndarray, index: np.ndarray, paired: bool
    ) -> tuple[Catalog, np.ndarray]:
        keys = list(map(str, classes.keys))
        table = np.array([[self.numberings.get(name, {}).get(key, key) for key in keys] for name in self.names])
        if paired:
            # Paired detections must keep the catalog that they share with the truth.
            places = {key.casefold(): at for at, key in enumerate(keys)} | {key: at for at, key in enumerate(keys)}
            moved = [
                [places.get(name, places.get(name.casefold(), at)) for at, name in enumerate(row)] for row in table
            ]
            return classes, np.array(moved)[index, labels]
        used = table != np.array(keys)
        used[index, labels] = True
        names = np.unique(table[used])
        return Catalog(names=tuple(names.tolist())), np.searchsorted(names, table)[index, labels]

    def _index(self, sources: Any, count: int) -> np.ndarray:
        """Return the positions of the sources that a user passed for one image."""
        if sources is None or not count:
            return self._positions((), None, count, "The call")
        keys = as_array(sources, "sources")
        if keys.shape != (count,):
            if keys.ndim:
                raise BoxwiseError(
                    f"There are {count} boxes, but sources has the shape {keys.shape}. Give one per box."
                )
            keys = keys.repeat(count)
        if keys.dtype.kind in "iu" and not self._named_by_numbers:
            return keys
        # Boxes come source by source, so that few names need looking up.
        is_new = np.ones(count, bool)
        np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
        return self._positions(list(map(str, keys[is_new].tolist())), is_new.cumsum() - 1, count, "The call")

    def _in_range(self, index: np.ndarray) -> np.ndarray:
        if not 0 <= index.min(initial=0) <= index.max(initial=0) < len(self.names):
            raise BoxwiseError(f"A source's number must be a position among {', '.join(self.names)}, from 0.")
        return index

    @cached_property
    def _named_by_numbers(self) -> bool:
        return any(name.isdecimal() for name in self.names)

    def _positions(self, names: Sequence[str], index: np.ndarray | None, count: int, source: str) -> np.ndarray:
        if index is None:
            if count and WHOLE not in self.names:
                how = either("Pass sources=, or add a column source", "Give each file as NAME=FILE")
                raise BoxwiseError(f"{source} does not say which of {', '.join(self.names)} each box is from. {how}.")
            return np.full(count, self.names.index(WHOLE) if count else 0, np.int32)
        positions = np.array([self.names.index(name) if name in self.names else -1 for name in names], np.int32)[index]
        if positions.min(initial=0) < 0:
            raise BoxwiseError(
                f"{source} has the source {names[index[positions.argmin()]][:80]!r}, but the model was fitted on "
                f"{', '.join(self.names)}. Use those names{either('', ', as in NAME=FILE')}, or fit it again."
            )
        return positions

    def _scaled(self, scores: np.ndarray, index: np.ndarray, source: str) -> np.ndarray:
        scaled = scores.copy()
        for at, scale in enumerate(self.scales):
            if scale != Scale():
                scaled[index == at] = scale(scores[index == at])
        if not are_probabilities(scaled):
            row = np.argmin(np.abs(without_overshoot(scaled) - 0.5) <= 0.5)
            raise BoxwiseError(
                f"{source} has the score {scores[row]:g} from {self.names[index[row]]}, whose fitted scores ran from 0 "
                f"to {self.scales[index[row]].unit:g}. Check which source is which."
            )
        return without_overshoot(scaled)

    def _refuse_tiles_without_windows(self, index: np.ndarray | None, source: str) -> None:
        if index is not None and any(np.any(index == self.names.index(name)) for name in self.tiled):
            how = either("Pass windows=, or add", "Add")
            raise BoxwiseError(f"{source} has boxes of tiles, but no windows. {how} the columns {', '.join(WINDOW)}.")


def _one_size(windows: np.ndarray) -> tuple[int, int] | None:
    sides = windows[:, 2:] - windows[:, :2]
    alike = len(sides) and np.all(sides == sides[0]) and SMALLEST_TILE <= sides.min() <= sides.max() < EVERYWHERE[2] / 2
    return (int(sides[0, 0]), int(sides[0, 1])) if alike else None


def _refuse_boxes_outside(boxes: np.ndarray, windows: np.ndarray, source: str) -> None:
    if count := count_astray(boxes, windows):
        raise BoxwiseError(
            f"{source} has {count:,} boxes that lie outside their windows. Give both as x1 y1 x2 y2 in the whole "
            "image's pixels: add each tile's corner to its boxes."
        )


@bare_kernel
def count_astray(boxes: np.ndarray, windows: np.ndarray) -> int:
    """Return how many boxes lie outside their windows, if too many do, and else 0."""
    count = 0
    for row in range(len(windows)):
        before = (max(boxes[row, 2], 0) < windows[row, 0]) | (max(boxes[row, 3], 0) < windows[row, 1])
        count += before | (boxes[row, 0] > windows[row, 2]) | (boxes[row, 1] > windows[row, 3])
    return count if count > 2 + _MOST_OUTSIDE_WINDOW * len(boxes) else 0
