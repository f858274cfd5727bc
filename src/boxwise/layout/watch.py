"""Warning of a stream of single images that are unlike the fitted ones."""

import math

import numpy as np

from boxwise._support.errors import warn
from boxwise.data.arrays import as_labels
from boxwise.data.batch import Batch
from boxwise.data.detections import offsets_of
from boxwise.data.scales import Squash
from boxwise.data.sources import EVERYWHERE
from boxwise.data.views import WHOLE
from boxwise.layout.unlike import Evidence, mismatch

# After the first images it takes one now and then, which costs little and finds other objects in a video.
_IMAGES_WATCHED, _IMAGES_BETWEEN = 40, 125


class Watch:
    """Judges images a few dozen at a time, until it has warned once. Threads may share one."""

    def __init__(self, evidence: Evidence, squash: Squash) -> None:
        self._evidence, self._squash = evidence, squash
        self._seen: list[tuple[np.ndarray, ...]] = []
        self._rest, self._pause = 0 if evidence.sightings else math.inf, 0

    def is_due(self) -> bool:
        """Count one image, and say whether `see` wants it."""
        self._rest -= 1
        return self._rest < 0

    def see(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        labels: np.ndarray,
        sources: np.ndarray | None,
        windows: np.ndarray | None,
    ) -> None:
        """Note one image. `sources` are names."""
        seen, count = self._seen, len(scores)
        if not count:
            return
        sources = np.full(count, WHOLE) if sources is None else sources
        windows = np.broadcast_to(EVERYWHERE, (count, 4)) if windows is None else windows
        # Copies, since callers reuse their arrays.
        seen.append(tuple(map(np.array, (boxes, scores, labels, sources, windows))))
        self._rest = max(self._rest, self._pause)
        if len(seen) < _IMAGES_WATCHED or seen is not self._seen:
            return
        self._seen, self._pause, seen = [], _IMAGES_BETWEEN, seen[:_IMAGES_WATCHED]
        boxes, scores, labels, sources, windows = map(np.concatenate, zip(*seen, strict=True))
        names, index = np.unique(sources, return_inverse=True)
        offsets, sizes = offsets_of(np.array([len(image[0]) for image in seen])), np.zeros((len(seen), 2), "f4")
        batch = Batch(boxes.astype("f4"), scores.astype("f4"), as_labels(labels), offsets, sizes, None, index, windows)
        if causes := self._evidence.causes_in(batch, names.tolist(), self._squash):
            self._rest = math.inf
            warn(f"{mismatch('that of many calls', causes)} The model may do worse than NMS: fit one on such boxes.")
