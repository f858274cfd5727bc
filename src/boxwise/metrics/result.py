"""What an evaluation found."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from boxwise.metrics.confusion import Confusion
from boxwise.runtime.operating import Curve, OperatingPoint

if TYPE_CHECKING:
    from boxwise.metrics.mistakes import Mistakes


@dataclass(frozen=True)
class Evaluation:
    """Figures from 0 to 1. One that has no objects behind it is NaN.

    Attributes:
        figures: AP, AP50, AP75 and, for COCO, APs, APm, APl, AR1, AR10, AR100, ARs, ARm, ARl, in pycocotools' order.
            If asked for, also pooled_AP, pooled_AP50, image_AP and image_AP50. `evaluation["AP"]` reads one.
            Chosen IoU thresholds and size ranges give names such as AP30 and AP_tiny.
            Where both sides have track ids, also HOTA, IDF1 and MOTA, of the boxes from the threshold of `point`.
        class_ap: by class name or id, for the classes that count and have objects. So are `class_ap50` and
            `class_objects`.
        image_aps: if asked for, each image's AP, in the truth's order.
        iou_ap: the AP at each of the IoU thresholds that `ap` is the mean of. What follows is at the lowest.
        curve: if asked for, precision, recall and F1 against one score threshold for all classes.
        best: the point of that curve with the best F1.
        point: the point at the threshold that was given, or else `best`.
        class_points: each class's precision, recall and F1 at the threshold of `point`.
        counts: the true positives "TP", false positives "FP" and missed objects "FN" at that threshold.
        confusion, mistakes: if asked for, the confusion matrix and the list of mistakes at that threshold.
    """

    protocol: str
    figures: dict[str, float]
    class_ap: dict[str | int, float]
    class_ap50: dict[str | int, float]
    class_objects: dict[str | int, int]
    image_aps: np.ndarray | None = None
    iou_ap: dict[float, float] = field(default_factory=dict)
    curve: Curve | None = None
    best: OperatingPoint | None = None
    point: OperatingPoint | None = None
    class_points: dict[str | int, OperatingPoint] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    confusion: Confusion | None = None
    mistakes: "Mistakes | None" = None

    def __getitem__(self, name: str) -> float:
        return self.figures[name]

    def __repr__(self) -> str:
        shown = self.figures | (vars(self.point) if self.point else {})
        return f"Evaluation({', '.join(f'{name}={value:.4f}' for name, value in shown.items() if name != 'met')})"

    @property
    def ap(self) -> float:
        return self["AP"]

    @property
    def ap50(self) -> float:
        return self.figures.get("AP50", math.nan)

    @property
    def ap75(self) -> float:
        return self.figures.get("AP75", math.nan)
