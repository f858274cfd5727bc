"""NMS, Soft-NMS, box voting and fusion in the graph. Boxes come best first."""

from dataclasses import replace
from typing import Any

import numpy as np
import spox.opset.ai.onnx.v18 as op

from boxwise.export.onnx.boxes import BoxWires, four_rows
from boxwise.export.onnx.keeping import Depth
from boxwise.export.onnx.operators import counting, look_up, numbered, repeat, scattered, spread, totals
from boxwise.export.onnx.pairs import touching, upright
from boxwise.export.onnx.wires import FLOAT, Wire, concatenate, floats, node
from boxwise.ops.geometry import TINY, area, iou
from boxwise.ops.suppress import decay

_EVERY_BOX = np.array([2**31 - 1])


def survives(found: BoxWires, ious: np.ndarray, groups: Wire | None = None) -> Wire:
    """Say which boxes NMS keeps within each group, by default each label. `ious` is by label, as `look_up` takes it.

    Each group has its own row of scores. Shifting the groups apart, the usual way, would round the coordinates.
    """
    groups, places = numbered(found.labels if groups is None else groups), found.places
    member = groups == counting(groups.max() + 1)[:, None]
    boxes, kept = np.stack(upright(found.box), axis=1)[None], spread(0.0, found.count)
    # Ranks, for runtimes break ties between scores in different ways.
    merit = (found.count - places).astype(FLOAT)
    for threshold in (distinct := np.unique(ious.astype(np.float32))):
        own = merit if len(distinct) == 1 else merit * look_up(floats(ious == threshold), found.labels)
        # OpenVINO also drops a box at the threshold itself, which whole coordinates often reach.
        above = np.minimum(np.nextafter(threshold, floats([2])), 1)
        if threshold < 1:
            chosen = node(op.non_max_suppression, boxes, (member * own)[None], _EVERY_BOX, above, floats([0.5]))
            # The best box is always kept, and keeps this list from being empty.
            chosen = concatenate([chosen[:, 2], [0]])[: found.count]
            kept = scattered(kept, chosen, spread(1.0, chosen.side()))
        else:
            kept = kept + own
    # A box without area overlaps nothing, but OpenCV takes any two such boxes to be the same.
    return (kept > 0) | (area(upright(found.box)) <= 0.0)


def soft_nms(found: BoxWires, sigma: float, depth: Depth) -> BoxWires:
    """Return the best boxes, with their lowered scores."""

    def step(turn: Wire, scores: Wire, waiting: Wire) -> tuple[Wire, ...]:
        best = (scores * waiting + (waiting - 1.0)).argmax(keepdims=True)
        chosen, waiting = found[best], scattered(waiting, best, floats([0]))
        overlap = np.where(found.labels == chosen.labels, iou(chosen.box, found.box), 0.0)
        return depth.reaches(turn, scores[best]), scores * decay(overlap * waiting, sigma), waiting

    scores, waiting = repeat(step, (found.scores, spread(1.0, found.count)), found.count)
    return replace(found, scores=scores).only(waiting <= 0.0).sorted()


def clusters(found: BoxWires, threshold: float) -> tuple[BoxWires, Wire]:
    """Gather boxes as weighted boxes fusion does. A cluster lives in the place of its best box.

    Returns each place's mean box with its sum of scores, and its count of boxes.
    """
    edges, counts = np.stack(found.box), (found.scores > 0.0) & (area(found.box) > 0.0)
    scores = found.scores * counts

    def step(turn: Wire, means: Wire, summed: Wire, members: Wire) -> tuple[Any, ...]:
        own = found[turn]
        overlaps: Wire = np.where(found.labels == own.labels, iou(own.box, four_rows(means)), 0.0)
        best = overlaps.argmax(keepdims=True)
        home = np.where(overlaps[best] > threshold, best, turn)
        summed = scattered(summed, home, scores[turn], "add")
        share = (found.places == home) * (scores[turn] / np.maximum(summed[home], TINY))
        return True, means + (edges[:, turn] - means) * share, summed, scattered(members, home, counts[turn], "add")

    means, summed, members = repeat(step, (edges * 0.0, scores * 0.0, spread(0.0, found.count)), found.count)
    return replace(found, box=four_rows(means), scores=summed), members


def voted(kept: BoxWires, found: BoxWires, threshold: float) -> BoxWires:
    """Move each kept box to the score-weighted mean of its class's boxes at the IoU `threshold` or more."""
    owners, places = touching(kept, found, same_class=True)
    own, other = kept[owners], found[places]
    weight = np.where(iou(own.box, other.box) >= max(threshold, TINY), other.scores, 0.0)
    mass = np.maximum(totals(weight, owners, kept.count), TINY)
    pulls = (totals(weight * (to - at), owners, kept.count) for at, to in zip(own.box, other.box, strict=True))
    return replace(kept, box=tuple(edge + pull / mass for edge, pull in zip(kept.box, pulls, strict=True)))
