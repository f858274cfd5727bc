"""The hand-made methods in the graph, as `Layout` runs them where learning did not help."""

from dataclasses import replace
from typing import Any

import numpy as np

from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.keeping import Depth
from boxwise.export.onnx.operators import look_up, sigmoid
from boxwise.export.onnx.sources import size_seen
from boxwise.export.onnx.suppress import clusters, soft_nms, survives, voted
from boxwise.export.onnx.wires import GraphArray, Wire, floats, take
from boxwise.ops.fusion import fused_score
from boxwise.ops.seams import seam_factor
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.learned.features import log_odds


def hand_made_gains(found: BoxWires, size: Wire, method: HandMade, model: Fitted, depth: Depth) -> BoxWires:
    """Return the method's boxes, with gains for scores. `found` comes best first."""
    depth = Depth(depth.most, sigmoid(depth.exempt), sigmoid(depth.floor))
    kept, nms = _run(method, found, size, depth), model.summary.tuned_nms
    if method != nms:
        tuned_on, plain = np.append(model.counts.objects > 0, False), _run(nms, found, size, depth)
        kept = kept.only(look_up(tuned_on, kept.labels)).joined(plain.only(~look_up(tuned_on, plain.labels)))
    return replace(kept, scores=log_odds(kept.scores))


def _run(method: HandMade, found: BoxWires, size: Wire, depth: Depth) -> BoxWires:
    if method.merges:
        found = _weighed(method, found, size)
    if method.fuse:
        kept = _fused(method, found)
    elif method.method == "soft":
        kept = soft_nms(found, method.setting, depth)
    else:
        groups = found.labels if method.method == "nms" else found.labels * 0
        kept = found.only(survives(found, floats([method.setting]), groups))
    kept = kept.only(depth.reaches(kept.places, kept.scores))
    return voted(kept, found, method.vote) if method.vote and not method.fuse else kept


def _weighed(method: HandMade, found: BoxWires, size: Wire) -> BoxWires:
    factors: Any = 1.0
    if method.weights and found.sources is not None:
        factors = take(floats(method.weights), found.sources)
        factors += factors.max() <= 0.0
    if found.window is not None and min(method.seam, method.tiles) < 1:
        factors *= seam_factor(found.box, found.window, size_seen(found.window, size), method.seam, method.tiles)
    if not isinstance(factors, GraphArray):
        return found
    return replace(found, scores=found.scores * factors).only(factors > 0.0).sorted()


def _fused(method: HandMade, found: BoxWires) -> BoxWires:
    count = max(len(method.sources.names), 1)
    sources = found.labels * 0 if found.sources is None else found.sources
    present = (sources == np.arange(count)[:, None]).max(axis=1)
    weight = (present * floats([weight or 1 for weight in method.weights or [1] * count])).sum()
    kept = found.only(survives(found, floats([method.setting]), found.labels * count + sources))
    means, members = clusters(kept, method.fuse or 0)
    scores = fused_score(means.scores, np.maximum(members, 1.0), present.sum(), weight)
    return replace(means, scores=np.minimum(scores, 1.0)).only(members > 0.0).sorted()
