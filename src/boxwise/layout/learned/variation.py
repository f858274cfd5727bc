"""The fitted images, varied as they may come in use."""

from dataclasses import dataclass, replace

import numpy as np

from boxwise.baselines.hand_made import HandMade
from boxwise.data.detections import Detections, Truth

# A trace of this many boxes takes some tens of megabytes.
_BOXES_PER_CHUNK = 50_000
_SHARE_WITHOUT_SIZE = 0.25
_SHARE_CUT, _SHARE_SUPPRESSED = 0.5, 0.125
_LOWEST_CUT, _HIGHEST_CUT = 0.02, 0.4
# A copy repeats its original's objects, so it is weaker evidence than a new image.
_WEIGHT_OF_COPY = 0.4


@dataclass(frozen=True)
class Chunk:
    """Some training images. `origins` is the fitted image that each was made from, and `weights` what each counts."""

    found: Detections
    truth: Truth
    origins: np.ndarray
    weights: np.ndarray

    def only(self, fitted: np.ndarray) -> "Chunk":
        """Keep the images whose origin is in a mask."""
        images = np.flatnonzero(fitted[self.origins])
        return Chunk(
            self.found.take_images(images), self.truth.take_images(images), self.origins[images], self.weights[images]
        )


def varied(
    found: Detections, truth: Truth, weights: np.ndarray, nms: HandMade, rng: np.random.Generator
) -> list[Chunk]:
    """Return the images, with copies of some that are cut at a higher score, or past NMS. A share lose their size."""
    count = len(found.images)
    found = replace(found, sizes=found.sizes * (rng.random(count) >= _SHARE_WITHOUT_SIZE)[:, None])
    everything, parts = Chunk(found, truth, np.arange(count), weights), np.cumsum(found.counts) // _BOXES_PER_CHUNK
    chunks = []
    for part in np.unique(parts):
        whole = everything.only(parts == part)
        copy = replace(whole, weights=_WEIGHT_OF_COPY * whole.weights)
        cut, suppressed = (copy.only(rng.random(count) < share) for share in (_SHARE_CUT, _SHARE_SUPPRESSED))
        floors = np.exp(rng.uniform(np.log(_LOWEST_CUT), np.log(_HIGHEST_CUT), len(cut.origins)))[cut.found.image_index]
        chunks += [
            whole,
            replace(cut, found=cut.found.take(cut.found.scores >= floors)),
            replace(suppressed, found=nms.apply(suppressed.found, len(found))),
        ]
    return chunks
