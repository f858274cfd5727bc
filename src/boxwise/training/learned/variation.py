"""The fitted images, varied as they may come in use."""

from dataclasses import dataclass, replace

import numpy as np

from boxwise.data.batch import Batch
from boxwise.data.detections import Detections, Truth
from boxwise.data.sources import MAX_SOURCES, sources_of
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.learned.merging import NO_SOURCE_SCORES, merged_batch

# A trace of this many boxes takes some tens of megabytes.
_BOXES_PER_CHUNK = 50_000
_SHARE_WITHOUT_SIZE = 0.25
_SHARE_CUT, _SHARE_SUPPRESSED = 0.5, 0.125
_SHARE_LACKING_A_SOURCE = 0.25
_LOWEST_CUT, _HIGHEST_CUT = 0.02, 0.4
# A copy repeats its original's objects, so it is weaker evidence than a new image.
_WEIGHT_OF_COPY = 0.2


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


def _past_nms(found: Detections, nms: HandMade) -> Detections:
    """Each view has its own NMS, as in a slicing library."""
    batch = Batch.of(found)
    if batch.sources is None and batch.windows is None:
        return nms.apply(found, len(found) or 1)
    source_scores = np.zeros((2 * MAX_SOURCES, NO_SOURCE_SCORES.shape[1]), np.float32)
    return found.take(merged_batch(batch, source_scores)[1].leads > 0)


def varied(
    found: Detections, truth: Truth, weights: np.ndarray, nms: HandMade, rng: np.random.Generator
) -> list[Chunk]:
    """Return the images, with copies of some that are cut at a higher score, past NMS, or short of a source.

    A share lose their size.
    """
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
            replace(suppressed, found=_past_nms(suppressed.found, nms)),
        ]
        if (source_count := len(sources_of(found).names)) > 1:
            fewer = copy.only(rng.random(count) < _SHARE_LACKING_A_SOURCE)
            missing = rng.integers(0, source_count, len(fewer.origins))[fewer.found.image_index]
            chunks.append(replace(fewer, found=fewer.found.take(sources_of(fewer.found).index != missing)))
    return chunks
