"""Recognising the images that a model was fitted on, their copies, and other frames of their scenes."""

import zlib
from collections.abc import Iterable

import numpy as np

from boxwise.data.detections import Truth
from boxwise.data.groups import Groups
from boxwise.grouping.families import Kinship, Names
from boxwise.grouping.likeness import Likeness, components
from boxwise.grouping.sketch import Sketch
from boxwise.pairing.names import loose_stem
from boxwise.runtime.summary import FittedImages

# Each costs a model file some 25 bytes.
_MOST_SKETCHED = 5000
_STEPS = 4095


def fitted_images(truth: Truth, groups: Groups) -> FittedImages:
    names, sketch = Names(truth.images.keys), Sketch.of(truth)
    shared: set[object] = set(names.exported.values())
    # A model for the same scenes is meant for their later frames.
    if groups.same_scenes:
        sketch = sketch.take(np.arange(0))
    elif groups.basis:
        shared |= set(Kinship.of(names, sketch.traits(), truth).keys.values())
    sketched = sketch.boxes[:: len(sketch.boxes) // _MOST_SKETCHED + 1]
    marks = np.union1d(fingerprints(truth), _checksums(map(repr, shared)))
    return FittedImages(marks, np.rint(sketched * _STEPS).astype(np.uint16))


def share_fitted_on(fitted: FittedImages, truth: Truth) -> float:
    """Return the share of the truth's labelled images that are fitted ones, or in a group with one."""
    labelled = np.flatnonzero(truth.counts)
    if not len(labelled):
        return 0.0
    truth = truth.take_images(labelled)
    names, count = Names(truth.images.keys), len(labelled)
    seen = np.isin(fingerprints(truth), fitted.marks)
    originals: list = [names.exported.get(at) for at in range(count)]
    for keys in [originals] + [names.families(dropped) for dropped in range(1, names.depth + 2)]:
        seen |= np.isin(_checksums(map(repr, keys)), fitted.marks)
    if seen.all() or not len(fitted.objects):
        return float(seen.mean())
    ours, theirs = Sketch.of(truth), fitted.objects.astype(np.float32) / _STEPS
    both = Sketch(np.vstack([ours.boxes, theirs]), np.vstack([ours.used, theirs.any(axis=2)]))
    links, certain = Likeness(both).links()
    # A link by chance would condemn a whole sequence, so only certain ones cross from the fitted images.
    scenes = components(len(both.used), links[:, certain | (links < count).all(axis=0)])
    seen |= np.isin(scenes[:count], scenes[count:])
    return float(seen.mean())


def fingerprints(truth: Truth) -> np.ndarray:
    """Return a number for each labelled image, from its name and where its objects lie, in any format."""
    sums = [np.bincount(truth.image_index, edges, len(truth.images)) for edges in truth.boxes.T]
    # Coarse, and with cell borders that whole pixels do not fall on, so that a format's rounding does not matter.
    cells = ((np.transpose(sums) / np.maximum(truth.counts, 1)[:, None] + 0.3) // 16.0137).tolist()
    marks = zip(truth.images.keys, truth.counts.tolist(), cells, strict=True)
    return _checksums(f"{loose_stem(str(key))} {count} {cell}" for key, count, cell in marks if count)


def _checksums(texts: Iterable[str]) -> np.ndarray:
    return np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.int64)
