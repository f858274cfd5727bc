"""The plots of one `Evaluation`, each on a Matplotlib axis."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath, staged
from boxwise.joint.pictures import short_label
from boxwise.metrics.result import Evaluation
from boxwise.report.plots import AFTER, AS_TYPED, BEFORE, LOWERS, legend_above, tidy
from boxwise.runtime.operating import Curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 2000


def _curve(result: Evaluation) -> Curve:
    """Return the curve with no more points than a plot can show."""
    if (curve := result.curve) is None:
        raise BoxwiseError("This evaluation has no curve. Call evaluate with f1=True.")
    # Even in the logarithm of the rank, since the few best boxes cover most of the range of scores.
    count = len(curve.boxes)
    shown = np.unique(np.geomspace(1, max(count, 1), _MOST_POINTS).round().astype(np.int64) - 1)[:count]
    return Curve(curve.thresholds[shown], curve.boxes[shown], curve.hits[shown], curve.objects)


def draw_pooled_curve(axis: "Axes", result: Evaluation) -> None:
    """Draw precision against recall with one threshold for all classes, and mark `result.point`."""
    curve = _curve(result)
    axis.plot(curve.recall, curve.precision, color=AFTER, linewidth=2, clip_on=False)
    if (point := result.point) and np.isfinite(point.threshold):
        axis.plot(point.recall, point.precision, "o", color=LOWERS, label=f"score {point.threshold:.3g}", clip_on=False)
        legend_above(axis)
    tidy(axis, "both", xlabel=f"Recall at IoU {min(result.iou_ap):g}", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))


def draw_thresholds(axis: "Axes", result: Evaluation) -> None:
    """Draw precision, recall and F1 against the score threshold, and mark the best F1."""
    curve = _curve(result)
    for name, colour in {"precision": BEFORE, "recall": LOWERS, "F1": AFTER}.items():
        axis.plot(curve.thresholds, getattr(curve, name.lower()), color=colour, linewidth=2, label=name, clip_on=False)
    if best := result.best:
        axis.plot(best.threshold, best.f1, "o", color=AFTER, label=f"best: {best.f1:.3f} at {best.threshold:.3g}")
    tidy(axis, "both", xlabel="Score threshold", ylabel=f"At IoU {min(result.iou_ap):g}", ylim=(0, 1))
    legend_above(axis)


def _bars(axis: "Axes", aps: dict[str, float], title: str) -> None:
    bars = axis.barh(range(len(aps)), 100 * np.nan_to_num(list(aps.values())), 0.6, color=AFTER)
    axis.bar_label(bars, ["no objects" if np.isnan(ap) else f"{100 * ap:.1f}" for ap in aps.values()], padding=3)
    axis.set_yticks(range(len(aps)), list(map(short_label, aps)), **AS_TYPED)
    tidy(axis, "x", xlabel="AP", ylabel=title, xlim=(0, 108), ylim=(len(aps) - 0.5, -0.5))


def draw_ap_by_iou(axis: "Axes", result: Evaluation) -> None:
    """Draw the AP at each IoU threshold."""
    _bars(axis, {f"{iou:g}": ap for iou, ap in result.iou_ap.items()}, "IoU threshold")


def draw_ap_by_size(axis: "Axes", result: Evaluation) -> None:
    """Draw the AP of all objects, and of each size range."""
    names = {"AP": "any", "APs": "small", "APm": "medium", "APl": "large"}
    sized = {name: ap for name, ap in result.figures.items() if name in names or name.startswith("AP_")}
    _bars(axis, {names.get(name, name[3:]): ap for name, ap in sized.items()}, "Size")


def draw_ap_by_class(axis: "Axes", result: Evaluation, most: int = 20) -> None:
    """Draw the AP of the `most` classes with the most objects, best first."""
    keys = sorted(result.class_objects, key=lambda key: -result.class_objects[key])[:most]
    title = "Class" if len(keys) == len(result.class_ap) else f"The {most} commonest classes"
    _bars(axis, {str(key): result.class_ap[key] for key in sorted(keys, key=lambda key: -result.class_ap[key])}, title)


def draw_confusion(axis: "Axes", result: Evaluation, most: int = 20) -> None:
    """Draw the confusion matrix of the `most` classes that are most confused, tinted by each row's shares."""
    if result.confusion is None:
        raise BoxwiseError("This evaluation has no confusion matrix. Call evaluate with confusion=True.")
    labels = result.confusion.most_confused(most)
    matrix, names = result.confusion.among(labels), [short_label(result.confusion.classes[at]) for at in labels]
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axis.imshow(shares, "Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(matrix):
        style = {"color": "white" if shares[row, column] > 0.6 else "black", "size": 10 if len(names) < 10 else 6}
        axis.text(column, row, str(matrix[row, column]), style, ha="center", va="center")
    axis.set_xticks(range(len(matrix)), [*names, "missed"], rotation=90, **AS_TYPED)
    axis.set_yticks(range(len(matrix)), [*names, "no object"], **AS_TYPED)
    axis.set(xlabel="The box's class", ylabel="The labelled class")
    axis.tick_params(length=0)


def write_plots(result: Evaluation, folder: AnyPath) -> list[Path]:
    """Save each plot that an evaluation has the figures for as a PNG file, and return the paths."""
    from matplotlib.figure import Figure

    plots = {"ap-by-class": draw_ap_by_class, "ap-by-iou": draw_ap_by_iou, "ap-by-size": draw_ap_by_size}
    plots |= {"precision-recall": draw_pooled_curve, "thresholds": draw_thresholds} if result.curve else {}
    plots |= {"confusion": draw_confusion} if result.confusion else {}
    paths = [Path(folder, f"{name}.png") for name in plots]
    for path, draw in zip(paths, plots.values(), strict=True):
        figure = Figure((7, 7) if draw is draw_confusion else (6, 4.5), layout="constrained")
        draw(figure.subplots(), result)
        with staged(path) as draft, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure.savefig(draft, dpi=130)
    return paths
