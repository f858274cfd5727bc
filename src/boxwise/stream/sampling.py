"""As much of a large table as `fit` uses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from boxwise._support.files import AnyPath
from boxwise._support.progress import remark
from boxwise.data.detections import Detections, Truth
from boxwise.data.timeline import CONTEXT_FRAMES, Timeline
from boxwise.runtime.video.footage import frame_keys
from boxwise.stream.batches import load_images
from boxwise.stream.outline import Outline, paired_outline
from boxwise.stream.running import Crew
from boxwise.stream.table import Table

# Long enough that most frames of a stretch have their context in it.
_STRETCH_FRAMES = 5 * CONTEXT_FRAMES


def sample_table(
    table: Table, truth: AnyPath, most_boxes: int, seed: int, reading: Mapping[str, Any]
) -> tuple[Detections, Truth]:
    """Return a random sample of the labelled images, paired, with at most `most_boxes` unless two images have more.

    Video is sampled in stretches, and the unlabelled frames around them may hold as many boxes again.
    """
    outline, labelled = paired_outline(table, Crew(), truth, reading, probe=True)
    rng = np.random.default_rng(seed)
    if outline.is_video:
        places, context = _stretches(outline, most_boxes, rng)
    else:
        places, context = _within(rng.permutation(len(labelled.images)), outline.counts, most_boxes), ()
    found = replace(load_images(outline, places), context=context)
    if len(places) < (count := len(labelled.images)):
        remark(f"Reading a sample of {len(places):,} of the {count:,} images, {most_boxes:,} boxes at most.")
    return found, replace(labelled.take_images(places), images=found.images, sizes=found.sizes)


def _within(shuffled: np.ndarray, costs: np.ndarray, budget: int) -> np.ndarray:
    return np.sort(shuffled[: max(2, int(np.searchsorted(np.cumsum(costs[shuffled]), budget, "right")))])


def _stretches(
    outline: Outline, most_boxes: int, rng: np.random.Generator
) -> tuple[np.ndarray, tuple[Detections, ...]]:
    """Return the places of the labelled frames in some stretches of time, and their context."""
    parts, count = [outline, *filter(None, [outline.context])], len(outline.listing.images)
    timeline = Timeline.of(frame_keys(*(part.listing for part in parts)))
    spans = np.column_stack([timeline.sequences, timeline.frames // _STRETCH_FRAMES])
    stretches = np.unique(spans, axis=0, return_inverse=True)[1].ravel()
    boxes = np.concatenate([part.counts for part in parts]) * timeline.near(np.arange(count))
    own, around = (np.bincount(stretches[side], boxes[side], len(spans)) for side in (np.s_[:count], np.s_[count:]))
    chosen = _within(rng.permutation(np.unique(stretches[:count])), np.maximum(own, around), most_boxes)
    places = np.flatnonzero(np.isin(stretches[:count], chosen))
    near = np.flatnonzero(timeline.near(places)[count:])
    return places, (load_images(outline.context, near),) if outline.context and len(near) else ()
