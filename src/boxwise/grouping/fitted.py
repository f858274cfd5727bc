"""Recognising the images that a model was fitted on."""

import zlib

import numpy as np

from boxwise.data.detections import Truth
from boxwise.pairing.names import loose_stem


class RemembersImages:
    """A model that can tell whether it was fitted on some images."""

    _fingerprints: np.ndarray

    def share_fitted_on(self, truth: Truth) -> float:
        """Return the share of the truth's labelled images that the model was fitted on."""
        marks = fingerprints(truth)
        return float(np.isin(marks, self._fingerprints).mean()) if len(marks) else 0.0


def fingerprints(truth: Truth) -> np.ndarray:
    """Return a number for each labelled image, from its name and where its objects lie, in any format."""
    sums = [np.bincount(truth.image_index, edges, len(truth.images)) for edges in truth.boxes.T]
    # Coarse, and with cell borders that whole pixels do not fall on, so that a format's rounding does not matter.
    cells = ((np.transpose(sums) / np.maximum(truth.counts, 1)[:, None] + 0.3) // 16.0137).tolist()
    marks = zip(truth.images.keys, truth.counts.tolist(), cells, strict=True)
    texts = (f"{loose_stem(str(key))} {count} {cell}" for key, count, cell in marks if count)
    return np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.int64)
