"""The checked arrays that models and hand-made methods work on: many images' in Python, and one's in a kernel."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.workspace import Workspace, empty
from boxwise.data.detections import Detections
from boxwise.data.sources import sources_of, windows_of

NO_SOURCES, NO_WINDOWS = np.empty(0, np.int64), np.empty((0, 4), np.float32)


class Batch(NamedTuple):
    """Checked images. Image `i` has the rows `offsets[i]:offsets[i + 1]` and the size `sizes[i]`.

    Labels are positions in the model's catalog, or past its end. `features` is the user's array with
    a row for each box, if any. `sources` are int32 positions among the model's sources, or None where it has
    only one. `windows` is (boxes, 4) float32, or None where every box comes from the whole image.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    offsets: np.ndarray
    sizes: np.ndarray
    features: Any = None
    sources: np.ndarray | None = None
    windows: np.ndarray | None = None

    @classmethod
    def of(cls, found: Detections, labels: np.ndarray | None = None) -> "Batch":
        """Take detections as `SourceMap.settled` returns them."""
        labels = found.labels if labels is None else labels
        features, sources = found.extras.get("features"), sources_of(found).index
        return cls(found.boxes, found.scores, labels, found.offsets, found.sizes, features, sources, windows_of(found))

    def image(self, at: int) -> "ImageBoxes":
        rows = slice(self.offsets[at], self.offsets[at + 1])
        sources = NO_SOURCES if self.sources is None else self.sources[rows].astype(np.int64)
        windows = NO_WINDOWS if self.windows is None else self.windows[rows]
        columns = self.boxes[rows], self.scores[rows], self.labels[rows], np.arange(rows.start, rows.stop)
        return ImageBoxes(*columns, sources, windows, self.sizes[at])

    def images(self) -> Iterator["ImageBoxes"]:
        return map(self.image, range(len(self.sizes)))

    def span(self, first: int, stop: int) -> "Batch":
        return self._replace(offsets=self.offsets[first : stop + 1], sizes=self.sizes[first:stop])

    def take(self, rows: np.ndarray) -> "Batch":
        """Keep some rows, which are in the order of their images. Features are left out."""
        columns = self.boxes, self.scores, self.labels, self.sources, self.windows
        boxes, scores, labels, sources, windows = (None if each is None else each.take(rows, 0) for each in columns)
        offsets = np.searchsorted(rows, self.offsets)
        return Batch(boxes, scores, labels, offsets, self.sizes, None, sources, windows)  # type: ignore[arg-type]


class ImageBoxes(NamedTuple):
    """One image's boxes between two stages. `rows` are the input's. `sources` and `windows` may be empty."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    rows: np.ndarray
    sources: np.ndarray
    windows: np.ndarray
    size: np.ndarray


@inlined
def with_boxes(found: ImageBoxes, boxes: np.ndarray, scores: np.ndarray) -> ImageBoxes:
    return ImageBoxes(boxes, scores, found.labels, found.rows, found.sources, found.windows, found.size)


@step
def picked(work: Workspace, found: ImageBoxes, places: np.ndarray) -> ImageBoxes:
    """Return copies of the boxes at these places."""
    count = len(places)
    boxes, scores = empty(work, (count, 4), np.float32), empty(work, count, np.float32)
    labels, rows = empty(work, count, np.int32), empty(work, count, np.int64)
    sources = empty(work, count if len(found.sources) else 0, np.int64)
    windows = empty(work, (count if len(found.windows) else 0, 4), np.float32)
    for at in range(count):
        new, old = np.uint64(at), np.uint64(places[at])
        scores[new], labels[new], rows[new] = found.scores[old], found.labels[old], found.rows[old]
        for edge in range(4):
            boxes[new, edge] = found.boxes[old, edge]
    for at in range(len(sources)):
        sources[at] = found.sources[places[at]]
    for at in range(len(windows)):
        for edge in range(4):
            windows[at, edge] = found.windows[places[at], edge]
    return ImageBoxes(boxes, scores, labels, rows, sources, windows, found.size)
