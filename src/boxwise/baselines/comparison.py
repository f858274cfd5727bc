"""One table of the hand-made rules and any models, on the same images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.baselines.tuner import Tuner, best_boxes
from boxwise.data.detections import Detections, Truth
from boxwise.grouping import find_groups
from boxwise.metrics.ranking import mean_over_classes
from boxwise.pairing import pair

if TYPE_CHECKING:
    from boxwise.layout.base import LayoutModel

_FAMILIES = {"tuned NMS": "nms", "class-agnostic NMS": "agnostic", "Soft-NMS": "soft", "box voting": "voting"}


@dataclass(frozen=True)
class Row:
    """One method's figures, from 0 to 1, over the classes that the detector has."""

    method: str
    AP: float
    AP50: float
    AP75: float
    note: str


def compare(
    found: Detections, truth: Truth, models: Mapping[str, "LayoutModel"] | None = None, seed: int = 0
) -> list[Row]:
    """Score the input as given, each hand-made rule, and each model.

    A rule is scored on each quarter of the images with the setting that did best on the other three.
    Its note gives the setting that does best on all.
    """
    found, truth = pair(found, truth)
    if len(truth.images) < 2:
        raise BoxwiseError(f"{truth.source} has too few images to tune on some and score on others. Give more.")
    tuner = Tuner(found, truth, find_groups(found, truth), seed)
    judge = tuner.judge

    def row(method: str, kept: Detections, note: str) -> Row:
        aps = np.nan_to_num(mean_over_classes(judge.rank(kept).class_ap(), judge.classes))
        return Row(method, float(aps.mean()), float(aps[0]), float(aps[5]), note)

    rows = [row("input as given", best_boxes(found, judge.limit), "")]
    rows += [row(name, tuner.held_out(family), str(tuner.best(family))) for name, family in _FAMILIES.items()]
    for name, model in (models or {}).items():
        seen = model.share_fitted_on(truth)
        note = f"fitted on {seen:.0%} of these images: too good to expect" if seen > 0.01 else ""
        rows.append(row(name, model.apply(found, max_boxes=judge.limit), note))
    return rows
