"""The checked arrays that models and hand-made methods work on."""

from typing import Any, NamedTuple

import numpy as np

from boxwise.data.detections import Detections
from boxwise.data.sources import sources_of, windows_of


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

    def span(self, first: int, stop: int) -> "Batch":
        return self._replace(offsets=self.offsets[first : stop + 1], sizes=self.sizes[first:stop])

    def take(self, rows: np.ndarray) -> "Batch":
        """Keep some rows, which are in the order of their images. Features are left out."""
        columns = self.boxes, self.scores, self.labels, self.sources, self.windows
        boxes, scores, labels, sources, windows = (None if each is None else each.take(rows, 0) for each in columns)
        offsets = np.searchsorted(rows, self.offsets)
        return Batch(boxes, scores, labels, offsets, self.sizes, None, sources, windows)  # type: ignore[arg-type]
