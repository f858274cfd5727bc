"""What `boxwise eval` prints: tables, or the object for JSON."""

import math
from typing import TYPE_CHECKING, Any

from boxwise._support.text import counted, table

if TYPE_CHECKING:
    from boxwise.metrics import Evaluation
    from boxwise.metrics.confusion import Confusion
    from boxwise.runtime.operating import OperatingPoint

_SIZES = {"s": "small", "m": "medium", "l": "large"}
# More columns than this do not fit a terminal.
_MATRIX_CLASSES = 20


def print_evaluation(
    result: "Evaluation",
    ranges: dict[str, tuple[float, float]],
    *,
    threshold_given: bool,
    per_class: bool,
    confusion: bool,
) -> None:
    rows = ((name, _meaning(name, result, ranges), _points(value)) for name, value in result.figures.items())
    print(table((result.protocol.upper(), "", "points"), rows, text_columns=2))
    if result.point:
        print()
        _print_points(result, threshold_given)
        counts = map(counted, result.counts.values(), ("true positive", "false positive", "missed object"))
        print(f"At {_threshold(result.point)}: {', '.join(counts)}.")
    if result.mistakes and (kinds := result.mistakes.counts):
        print(f"By kind: {', '.join(f'{kind} {count:,}' for kind, count in kinds.items())}.")
    if per_class:
        print()
        _print_classes(result)
    if confusion and result.confusion and result.point:
        print(f"\nConfusion at {_threshold(result.point)}. Rows are the labelled classes; columns are the boxes'.")
        print("The diagonal has the true positives. The rest of a class's column is false, and of its row is missed.")
        _print_confusion(result.confusion)


def _meaning(name: str, result: "Evaluation", ranges: dict[str, tuple[float, float]]) -> str:
    if name in ("HOTA", "IDF1", "MOTA") and result.point:
        return f"tracks, of boxes from {_threshold(result.point)}"
    if name == "AP":
        ious = list(result.iou_ap)
        return f"IoU {ious[0]:g}" if len(ious) == 1 else f"IoU {ious[0]:g} to {ious[-1]:g}"
    if name.startswith(("pooled", "image")):
        whole = "all classes in one ranking" if name.startswith("pooled") else "one ranking for each image"
        return f"the same at IoU {float(level) / 100:g}" if (level := name.partition("AP")[2]) else whole
    recall, rest = "recall of " * name.startswith("AR"), name[2:]
    if rest in _SIZES:
        return f"{recall}{_SIZES[rest]} objects"
    if rest.startswith("_"):
        least, most = ranges[rest[1:]]
        return f"{recall}objects of {least:g} " + (f"to {most:g} pixels" if most < math.inf else "pixels or more")
    return f"recall of the best {rest} of a class in each image" if recall else f"IoU {float(rest) / 100:g}"


def _points(value: float) -> str:
    return "-" if math.isnan(value) else f"{100 * value:.2f}"


def _shares(point: "OperatingPoint") -> list[str]:
    return [_points(share) for share in (point.precision, point.recall, point.f1)]


def _threshold(point: "OperatingPoint") -> str:
    return f"score {point.threshold:.4g}" if math.isfinite(point.threshold) else "any score"


def _print_points(result: "Evaluation", given: bool) -> None:
    points = {"best F1": result.best}
    if given or not result.best:
        points["given" if given else "no box is a hit"] = result.point
    print(
        table(
            (f"IoU {min(result.iou_ap):g}", "threshold", "precision", "recall", "F1"),
            ((name, _threshold(point), *_shares(point)) for name, point in points.items() if point),
            text_columns=2,
        )
    )


def _print_classes(result: "Evaluation") -> None:
    header = ["class", "objects", "AP", "AP50"]
    if result.point:
        print(f"Precision, recall and F1 are at {_threshold(result.point)}.")
        header += ["precision", "recall", "F1"]
    rows = (
        [str(key), f"{count:,}", _points(result.class_ap[key]), _points(result.class_ap50[key])]
        + (_shares(result.class_points[key]) if result.point else [])
        for key, count in result.class_objects.items()
    )
    print(table(header, rows))


def _print_confusion(confusion: "Confusion") -> None:
    labels = confusion.most_confused(_MATRIX_CLASSES)
    names = [str(confusion.classes[label]) for label in labels]
    # Numbers stand for the names over the columns, where those would not fit a line.
    numbered = sum(len(name) + 2 for name in names) > 80
    heads = [str(place) for place in range(1, len(names) + 1)] if numbered else names
    titles = [f"{head:>2} {name}" for head, name in zip(heads, names, strict=True)] if numbered else names
    rows = zip([*titles, "no object"], confusion.among(labels).tolist(), strict=True)
    print(table(("", *heads, "missed"), ((title, *(count or "." for count in row)) for title, row in rows)))
    if len(labels) < len(occurring := confusion.most_confused(len(confusion.classes))):
        print(f"Shown: the {len(labels)} most confused of {len(occurring):,} classes. --json has them all.")


def as_plain(result: "Evaluation", with_confusion: bool) -> dict[str, Any]:
    def finite(figures: dict[str, float]) -> dict[str, float | None]:
        return {name: value if math.isfinite(value) else None for name, value in figures.items()}

    def shares(point: "OperatingPoint | None") -> dict[str, float]:
        return {"precision": point.precision, "recall": point.recall, "F1": point.f1} if point else {}

    classes = {
        key: finite({"AP": result.class_ap[key], "AP50": result.class_ap50[key], "objects": count})
        | shares(result.class_points.get(key))
        for key, count in result.class_objects.items()
    }
    plain: dict[str, Any] = {**finite(result.figures), "protocol": result.protocol, "classes": classes}
    if result.point:
        for name, point in {"best": result.best, "at_threshold": result.point}.items():
            plain[name] = point and finite({"threshold": point.threshold} | shares(point))
        plain["at_threshold"] |= result.counts
    if result.mistakes:
        plain["mistakes"] = result.mistakes.counts
    if with_confusion and result.confusion:
        keys = (*result.confusion.classes, None)
        cells = result.confusion.cells.items()
        plain["confusion"] = [{"truth": keys[row], "box": keys[column], "count": n} for (row, column), n in cells]
    return plain
