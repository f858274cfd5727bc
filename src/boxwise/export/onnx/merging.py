"""The stage before pruning in a learned model of several sources, in the graph."""

from dataclasses import replace
from functools import reduce

import numpy as np

from boxwise.data.sources import EVERYWHERE
from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.operators import first_alike, scattered, spread, totals
from boxwise.export.onnx.pairs import touching
from boxwise.export.onnx.sources import size_seen
from boxwise.export.onnx.suppress import survives
from boxwise.export.onnx.wires import FLOAT, INT, Wire, floats, take
from boxwise.ops.geometry import Box
from boxwise.runtime.learned.merging import JOINING_IOU, JOINING_ROUNDS, LEADER_IOU, agreement, placed, source_score
from boxwise.runtime.learned.subjects import Item, Provenance


def merged_views(found: BoxWires, size: Wire, source_scores: np.ndarray) -> tuple[BoxWires, BoxWires]:
    """Return the boxes, joined and calibrated and with their origins, and then the views. Boxes come best first.

    A view's box is its window, and its score is its channel.
    """
    window = found.window or tuple(spread(edge, found.count) for edge in EVERYWHERE)
    origin = placed(found.box, window, size_seen(window, size))
    source_rows = origin.on_tile.astype(INT) + (0 if found.sources is None else 2 * found.sources)
    *weights, channels = (take(column, source_rows) for column in source_scores.T)
    firsts = first_alike(source_rows, *found.window or ())
    leads = survives(found, floats([LEADER_IOU]), found.labels * found.count + firsts)
    origin, box = (
        origin._replace(channel=channels, leads=leads.astype(FLOAT), joined=spread(0.0, found.count)),
        found.box,
    )
    if found.window is not None:
        leaders = np.flatnonzero(leads)
        edges, joined = _joined(replace(found, origin=origin)[leaders])
        box = tuple(scattered(old, leaders, new) for old, new in zip(box, edges, strict=True))
        origin = origin._replace(joined=scattered(origin.joined, leaders, joined))
    scores = source_score(Item(found.box, found.scores, 0, 0, origin), weights)
    views = replace(found, box=window, scores=channels).only(firsts == found.places)
    return replace(found, box=box, scores=scores, origin=origin).sorted(), views


def _joined(leaders: BoxWires) -> tuple[Box, Wire]:
    """Move each cut edge out to that of the leader which best continues it, along a chain. Say which boxes moved."""
    owners, places = touching(leaders, leaders, same_class=True)
    own, other = leaders[owners], leaders[places]
    assert own.window and other.window and own.origin
    agreeing = agreement(own.box, own.window, other.box, other.window)
    eligible = (agreeing > JOINING_IOU) & reduce(np.bitwise_or, map(np.not_equal, own.window, other.window))
    edges, moved = [], []
    for edge in range(4):
        beyond = (other.box[edge] - own.window[edge]) * (1.0 if edge > 1 else -1.0) > 0.0
        merit = np.where(eligible & beyond & Provenance(*own.origin).is_cut(edge), agreeing * other.scores, 0.0)
        best = totals(merit, owners, leaders.count, "max")
        partners = totals(np.where(merit == best[owners], places, 0), owners, leaders.count, "max").astype(INT)
        partners = np.where(best > 0.0, partners, leaders.places)
        for _ in range(JOINING_ROUNDS):
            partners = partners[partners]
        edges.append(leaders.box[edge][partners])
        moved.append(best > 0.0)
    return (edges[0], edges[1], edges[2], edges[3]), reduce(np.bitwise_or, moved)
