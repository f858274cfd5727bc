"""Reading as much of a large table as fitting can use."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from boxwise._support.files import AnyPath
from boxwise._support.progress import remark
from boxwise.data.detections import Detections, Truth
from boxwise.stream.batches import batch_of
from boxwise.stream.outline import paired_outline
from boxwise.stream.running import Runner
from boxwise.stream.table import Table


def sample_table(
    table: Table, truth: AnyPath, most_boxes: int, seed: int, reading: Mapping[str, Any]
) -> tuple[Detections, Truth]:
    """Return a random sample of the labelled images, paired, with at most `most_boxes` unless two images have more."""
    outline, labelled = paired_outline(table, Runner(), truth, reading)
    shuffled = np.random.default_rng(seed).permutation(len(labelled.images))
    fitting = int(np.searchsorted(np.cumsum(outline.counts[shuffled]), most_boxes, "right"))
    places = np.sort(shuffled[: max(2, fitting)])
    found = batch_of(outline, places).load(outline.decoding)
    if len(places) < len(shuffled):
        remark(f"Reading a sample of {len(places):,} of the {len(shuffled):,} images, {most_boxes:,} boxes at most.")
    return found, replace(labelled.take_images(places), images=found.images, sizes=found.sizes)
