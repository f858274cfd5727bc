"""The max-margin model in the graph."""

from dataclasses import replace

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.keeping import Depth
from boxwise.export.onnx.operators import RULED_OUT, look_up
from boxwise.export.onnx.search import greedy_search, same_box
from boxwise.export.onnx.suppress import survives
from boxwise.runtime.calibration import WORTH_SEARCHING
from boxwise.runtime.linear import BIAS, GIVEN, SCORE, UNTIL_NO_GAIN, Linear, pruning_ious, score_feature


def max_margin_gains(found: BoxWires, scorer: Linear, depth: Depth) -> BoxWires:
    """Return the candidates, with gains for scores. `found` comes best first, with the detector's own scores."""
    if scorer.local.shape[1] > GIVEN:
        raise BoxwiseError(
            "The model was fitted with features for each box, and a graph has no input for them. "
            "Fit it again without features."
        )
    if scorer.ranking != "greedy":
        raise BoxwiseError(
            "The model ranks by max-marginals, whose exact search has no form in ONNX. "
            f"Fit it again with {setting('ranking', 'greedy')}."
        )
    kept = found.only(survives(found, pruning_ious(scorer.learned, scorer.nms_iou)))
    slope, bias = (look_up(scorer.local[:, column], kept.labels) for column in (SCORE, BIAS))
    worth = (kept.places < scorer.room) | (scorer.squash(kept.scores) >= WORTH_SEARCHING)
    searched = worth & look_up(scorer.learned, kept.labels)
    kept = replace(kept, scores=score_feature(kept.scores, scorer.squash) * slope + bias)
    windows, rest = kept.only(searched), kept.only(~searched & (worth | depth.reaches(kept.places, kept.scores)))
    gains = greedy_search(windows, windows.scores, [], scorer.table, UNTIL_NO_GAIN)
    best_label = np.where(same_box(windows[:, None].box, windows.box), gains, 2 * RULED_OUT).argmax(axis=1)
    return replace(windows, scores=np.where(best_label == windows.places, gains, RULED_OUT)).joined(rest)
