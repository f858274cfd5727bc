"""Which of a model's boxes the graph gives, and with what scores."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from boxwise.data.detections import MAX_BOXES_PER_IMAGE
from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.operators import RULED_OUT, look_up, sigmoid
from boxwise.export.onnx.rules import obeying
from boxwise.export.onnx.wires import Wire
from boxwise.runtime.calibration import Cut
from boxwise.runtime.fitted import Fitted

# What rounding may cost a gain.
_SLACK = 1e-3


class Depth(NamedTuple):
    """How far down a model looks: at its first `most` boxes, and any that score `exempt`, but never below `floor`."""

    most: int
    exempt: float
    floor: float

    def reaches(self, place: Wire, score: Wire) -> Wire:
        return ((place < self.most) | (score >= self.exempt)) & (score >= self.floor)


@dataclass(frozen=True)
class Keeping:
    """The options of a call, as a graph has them built in.

    `options` are its keywords, and `cut` is what the model makes of them, in finite numbers.
    """

    options: dict[str, Any]
    cut: Cut

    @classmethod
    def of(cls, model: Fitted, **options: Any) -> "Keeping":
        cut = model.cut(**options)
        return cls(options, cut._replace(floors=cut.floors.clip(-1, 2), exempt=min(cut.exempt, 2.0)))

    def depth(self, model: Fitted) -> Depth:
        """Return the depth in terms of gains."""
        scores = self.cut.exempt, self.cut.floors.min()
        return Depth(self.cut.depth, *(_gain_for(score, model.knots) - _SLACK for score in scores))


def _gain_for(probability: float, knots: np.ndarray) -> float:
    """Undo the calibration."""
    if not 0 < probability < 1 - _SLACK:
        return RULED_OUT if probability <= 0 else -RULED_OUT if probability > 1 else _gain_for(1 - 2 * _SLACK, knots)
    log_odds = np.log(probability / (1 - probability))
    piece = np.clip(np.searchsorted(knots[1], log_odds) - 1, 0, knots.shape[1] - 2)
    width, rise = np.diff(knots)[:, piece]
    return float(knots[0, piece] + (log_odds - knots[1, piece]) * width / rise)


def finished(ranked: BoxWires, model: Fitted, keeping: Keeping) -> BoxWires:
    """From boxes with gains for scores to those that are kept, best first, with their probabilities."""
    ranked = replace(ranked, scores=np.where(ranked.rows >= 0, ranked.scores, RULED_OUT)).sorted()
    scores = probabilities(ranked.scores, model.knots)
    wanted = (ranked.scores > RULED_OUT / 2) & (scores >= look_up(keeping.cut.floors, ranked.labels))
    if model.rule_table.drops_boxes:
        wanted &= obeying(ranked, model.rule_table)
    if keeping.cut.limit < MAX_BOXES_PER_IMAGE:
        wanted &= (wanted.cumsum() <= keeping.cut.limit) | (scores >= keeping.cut.exempt)
    return replace(ranked, scores=scores).only(wanted)


def probabilities(gains: Any, knots: np.ndarray) -> Wire:
    """Calibrate on all the map's pieces at once. The end pieces go on for ever."""
    widths, rises = np.diff(knots)
    low, high = np.append(RULED_OUT, 0 * widths[1:]), np.append(widths[:-1], -RULED_OUT)
    along = (gains - knots[0, :-1, None]).clip(low[:, None], high[:, None])
    return sigmoid((along * (rises / widths)[:, None]).sum(axis=0) + knots[1, 0])
