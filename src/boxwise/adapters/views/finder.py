"""A detector that takes several looks at each image."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from threading import Semaphore
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise._support.threads import in_threads
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.raw import RawBoxes, Size, size_of
from boxwise.adapters.views.looks import Look, looks_at
from boxwise.data.origin import Views
from boxwise.runtime.fitted import Fitted


class ViewFinder(BoxFinder):
    """Gives each image's raw boxes view by view, with sources and windows. It holds `at_once` batches of views."""

    resizable = False

    def __init__(self, finder: BoxFinder, views: Views, at_once: int = 1) -> None:
        self._finder, self.views = finder, views
        self._at_once = at_once if finder.runs_side_by_side else 1
        self.names, self.classes, self.input_size = finder.names, finder.classes, finder.input_size
        self.origin, self.runs_side_by_side = replace(finder.origin, views=views), finder.runs_side_by_side
        # The tiles of one image fill a batch, and such images may be huge.
        self.batch = 1 if "tiles" in views.names else finder.batch

    def run(self, images: Sequence[np.ndarray], size: Size | None = None) -> list[RawBoxes]:
        finder = self._finder
        parts: list[list[RawBoxes]] = [[] for _ in images]
        looks = [
            (at, look)
            for at, image in enumerate(images)
            for look in looks_at(size_of(image), self.views, finder.input_size, finder.resizable)
        ]
        batches, turn = [], Semaphore(self._at_once)
        for input_size in dict.fromkeys(look.size for _, look in looks):
            alike = [(at, look) for at, look in looks if look.size == input_size]
            batches += [alike[first : first + finder.batch] for first in range(0, len(alike), finder.batch)]

        def run(batch: list[tuple[int, Look]]) -> list[RawBoxes]:
            with turn:
                return finder.run(
                    [np.ascontiguousarray(look.pixels(images[at])) for at, look in batch], batch[0][1].size
                )

        found = in_threads(run, batches) if self._at_once > 1 else map(run, batches)
        for (at, look), raw in zip(chain(*batches), chain(*found), strict=True):
            parts[at].append(look.placed(raw, size_of(images[at])))
        return list(map(_joined, parts))


def _joined(parts: list[RawBoxes]) -> RawBoxes:
    columns = (name for name in RawBoxes._fields if name not in ("size", "tracks"))
    joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
    return parts[0]._replace(**joined)


def views_for(model: Fitted | None, names: Any, tile_size: Size | int | None, overlap: float | None) -> Views:
    """Return the views to run: those asked for, and by default the model's. A model can do with fewer than it knows."""
    if model is None:
        return Views.of(names, tile_size, overlap)
    sources = model.sources
    if sources.views is None and sources.names:
        raise BoxwiseError(
            f"The model merges {', '.join(sources.names)}, which are not views of one detector. "
            "Save each source's raw boxes, and then apply the model to them all."
        )
    fitted = sources.views or Views()
    views = Views.of(names, tile_size, overlap, fitted)
    if unknown := set(views.names) - set(fitted.names):
        raise BoxwiseError(
            f"The model was fitted without the view {min(unknown)}. Fit it with {setting('views', str(views))}."
        )
    # Where the fit found one source best alone, the other passes would be thrown away.
    if names is None and model.left_out:
        return views.giving(set(sources.names) - set(model.left_out))
    return views


def with_views(finder: BoxFinder, views: Views, model: Fitted | None, at_once: int = 1) -> BoxFinder:
    return ViewFinder(finder, views, at_once) if views.names or (model and model.sources) else finder
