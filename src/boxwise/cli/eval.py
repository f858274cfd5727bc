"""boxwise eval"""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.text import printable
from boxwise.cli.eval_output import as_plain, print_evaluation
from boxwise.cli.options import DetectionsPath, Reading, Scheduler, TruthPath, reading_options


class Protocol(StrEnum):
    coco = "coco"
    voc07 = "voc07"
    voc12 = "voc12"


@reading_options
def command(
    detections: DetectionsPath,
    truth: TruthPath,
    reading: Reading,
    protocol: Annotated[Protocol, typer.Option(help="Whose rules to follow.")] = Protocol.coco,
    max_boxes: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Boxes of a class that count in an image: 100 for COCO, all for VOC."),
    ] = None,
    detected_only: Annotated[
        bool, typer.Option("--detected-only", help="Leave out classes with no detection, which otherwise score 0.")
    ] = False,
    per_class: Annotated[bool, typer.Option("--per-class", help="List each class's AP.")] = False,
    pooled: Annotated[bool, typer.Option("--pooled", help="Add the AP of all classes in one ranking.")] = False,
    per_image: Annotated[bool, typer.Option("--per-image", help="Add the mean of each image's own AP.")] = False,
    f1: Annotated[bool, typer.Option("--f1", help="Add precision, recall and F1 at the best score threshold.")] = False,
    threshold: Annotated[
        float | None, typer.Option(metavar="S", help="Add them at this threshold too, and score tracks there.")
    ] = None,
    confusion: Annotated[
        bool, typer.Option("--confusion", help="Add the confusion matrix, at --threshold or else the best one.")
    ] = False,
    iou: Annotated[
        list[str] | None, typer.Option(metavar="T,...", help="IoU thresholds in place of the protocol's, as 0.3,0.5.")
    ] = None,
    sizes: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A:B,...", help="Ranges of side in pixels in place of COCO's, as tiny=0:16,big=16:"),
    ] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save the curves, AP and confusion matrix there, as PNG.")
    ] = None,
    mistakes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="List every false positive and missed object there, as a table.")
    ] = None,
    pictures: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Draw the images with the worst mistakes in this new folder.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with figures from 0 to 1.")] = False,
    scheduler: Scheduler = None,
) -> None:
    """Score detections against the truth, as pycocotools or PASCAL VOC does, and tracks as TrackEval does."""
    from boxwise._support.files import refuse_overwrite
    from boxwise.stream import evaluate_file

    if mistakes:
        from boxwise.metrics.mistakes import table_suffix

        table_suffix(mistakes)
        refuse_overwrite(mistakes, detections, truth, reading.images)
    if pictures:
        if pictures.is_file() or (pictures.is_dir() and any(pictures.iterdir())):
            raise BoxwiseError(f"{pictures} exists already. Give --pictures a new or empty folder.")
        refuse_overwrite(pictures)
    if plots and plots.exists() and not plots.is_dir():
        raise BoxwiseError(f"{plots} is a file. Give --plots a folder.")
    ranges = _ranges(sizes) if sizes else None
    result = evaluate_file(
        detections,
        truth,
        reading=reading.keywords(),
        scheduler=scheduler,
        protocol=protocol.value,
        max_boxes=max_boxes,
        detected_only=detected_only,
        pooled=pooled,
        per_image=per_image,
        f1=f1,
        threshold=threshold,
        confusion=confusion or plots is not None,
        mistakes=bool(mistakes or pictures),
        iou=[_number(entry, "--iou", "0.3,0.5") for entry in _entries(iou)] if iou else None,
        sizes=ranges,
    )
    if pictures:
        from boxwise.report import write_worst

        write_worst(result, pictures, reading.images or _if_it_has_images(truth, reading.split), split=reading.split)
    if mistakes and result.mistakes:
        result.mistakes.write(mistakes)
    if plots:
        from boxwise.report import write_plots

        write_plots(result, plots)
    if as_json:
        print(json.dumps(as_plain(result, confusion)))
        return
    print_evaluation(
        result, ranges or {}, threshold_given=threshold is not None, per_class=per_class, confusion=confusion
    )
    for what, path in {"plots": plots, "mistakes": mistakes, "pictures": pictures}.items():
        if path:
            print(f"\nThe {what} are in {printable(path)}.")


def _if_it_has_images(truth: Path, split: str | None) -> Path | None:
    from boxwise.formats import find_images

    try:
        find_images(truth, split)
    except BoxwiseError:
        warn(f"{truth} does not lead to the photographs, so boxes are drawn on blank frames. Give --images.")
        return None
    return truth


def _entries(options: list[str]) -> list[str]:
    return [entry.strip() for option in options for entry in option.split(",")]


def _number(text: str, option: str, example: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BoxwiseError(f"{option} has {text!r} where a number belongs. Write it like {example}") from None


def _ranges(options: list[str]) -> dict[str, tuple[float, float]]:
    ranges, example = {}, "tiny=0:16,big=16:"
    for entry in _entries(options):
        name, _, sides = entry.rpartition("=")
        least, colon, most = sides.partition(":")
        if not colon or (name or sides) in ranges:
            raise BoxwiseError(f"--sizes has {entry!r}. Give each range once, written like {example}")
        ranges[name or sides] = _number(least or "0", "--sizes", example), _number(most or "inf", "--sizes", example)
    return ranges
