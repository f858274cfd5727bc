"""Sources and windows in the graph."""

from dataclasses import replace

import numpy as np

from boxwise.data.source_map import SourceMap
from boxwise.data.sources import EVERYWHERE
from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.wires import Wire, select
from boxwise.ops.geometry import Box


def settled(found: BoxWires, fitted: SourceMap) -> BoxWires:
    """Turn each source's scores into probabilities, and an empty window, such as NaN or zeros, into the whole image."""
    if found.sources is not None and len(set(fitted.scales)) > 1:
        scores = sum(np.where(found.sources == at, scale(found.scores), 0.0) for at, scale in enumerate(fitted.scales))
        found = replace(found, scores=scores)
    elif fitted.scales:
        found = replace(found, scores=fitted.scales[0](found.scores))
    if found.window is not None:
        sound = found.window[2] > found.window[0]
        found = replace(found, window=tuple(map(select, [sound] * 4, found.window, EVERYWHERE)))
    return found


def size_seen(window: Box, size: Wire) -> tuple[Wire, Wire]:
    """Return the image's width and height. Where they are unknown, it ends where its windows do."""
    ends = (np.where(window[2] < EVERYWHERE[2], window[axis + 2], 0.0).max() for axis in range(2))
    width, height = (np.where(size[0] > 0.0, size[axis], end) for axis, end in enumerate(ends))
    return width, height
