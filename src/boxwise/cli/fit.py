"""boxwise fit"""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxwise._support.errors import BoxwiseError
from boxwise._support.text import printable
from boxwise.cli.detect import InputSize, LayoutName, Pixels, detector_keywords
from boxwise.cli.options import EmptyImages, GroupsOption, Reading, SameScenes, reading_options
from boxwise.cli.sources import SEVERAL, boxes_and_truths, without_clips
from boxwise.cli.views import Budget, Overlap, TileSize, ViewNames, view_keywords

if TYPE_CHECKING:
    from boxwise.layout.model import LayoutModel


class Method(StrEnum):
    learned = "learned"
    max_margin = "max-margin"


def _rule(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"A rule: {text} May be repeated.")


def _max_margin(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=f"For max-margin: {text}")


@reading_options
def command(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="DETECTIONS... [TRUTH]...",
            help=f"Scored boxes, best before NMS, or a detector and any videos. {SEVERAL} The labels come last: COCO "
            "JSON, a data.yaml, a table, or a labelling tool's export. Without labels, the model is the starting rule. "
            "Boxes and labels may each come in several files, on different images.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    reading: Reading,
    method: Annotated[Method, typer.Option(help="Which model to fit.")] = Method.learned,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The same input and seed give the same model.")] = 0,
    groups: GroupsOption = "auto",
    same_scenes: SameScenes = False,
    empty_images: EmptyImages = None,
    keep_other_classes: Annotated[
        bool, typer.Option("--keep-other-classes", help="Also return the classes that are not labelled, through NMS.")
    ] = False,
    exclusive: Annotated[list[str] | None, _rule("A,B,...", "these classes exclude each other on one object.")] = None,
    nested: Annotated[list[str] | None, _rule("INNER,OUTER", "the first class may lie inside the second.")] = None,
    at_most: Annotated[list[str] | None, _rule("CLASS=N", "at most N of this class in an image.")] = None,
    input_size: InputSize = None,
    layout: LayoutName = None,
    pixels: Pixels = None,
    views: ViewNames = None,
    tile_size: TileSize = None,
    overlap: Overlap = None,
    budget: Budget = None,
    c: Annotated[float | None, _max_margin("C", "the weight of the loss. By default it is tuned.", "--C")] = None,
    loss: Annotated[str | None, _max_margin("NAME", "zero-one, overlap or soft.")] = None,
    trainer: Annotated[str | None, _max_margin("NAME", "standard or online.")] = None,
    ranking: Annotated[str | None, _max_margin("NAME", "greedy or max-marginal.")] = None,
) -> None:
    """Learn a detector's post-processing from labelled images that the detector was not trained on."""
    import boxwise
    from boxwise._support.files import check_model_path

    files, reading = without_clips(files, reading, labels_last=True)
    detections, truths = boxes_and_truths(files)
    check_model_path(output, detections, truths, reading.images)
    given = {"C": c, "loss": loss, "trainer": trainer, "ranking": ranking}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if settings and method is Method.learned:
        raise BoxwiseError(f"--{next(iter(settings))} belongs to the max-margin model. Add --method max-margin.")
    blank = boxwise.Layout(seed=seed) if method is Method.learned else boxwise.MaxMarginLayout(seed=seed, **settings)
    _set_rules(blank, exclusive or [], nested or [], at_most or [])
    model = boxwise.fit(
        detections,
        truths if len(truths) > 1 else next(iter(truths), None),
        model=blank,
        budget=budget,
        on_trials=lambda trials: print(trials, end="\n\n"),
        groups=groups,
        same_scenes=same_scenes,
        empty_images=empty_images,
        keep_other_classes=keep_other_classes,
        **view_keywords(views, tile_size, overlap),
        **detector_keywords(input_size, layout, pixels),
        **reading.keywords(),
    )
    model.save(output)
    print(model.summary)
    is_live = bool(model.summary.video) and model.summary.video[0].kept
    if truths and (point := model.operating_point("best F1", lookahead=0 if is_live else None)).met:
        print(f"Best F1 {'on live video ' * is_live}is {point.f1:.3f}, at a score threshold of {point.threshold:g}.")
    print(f"Saved {printable(output)}")


def _set_rules(model: "LayoutModel", exclusive: list[str], nested: list[str], at_most: list[str]) -> None:
    import csv

    # Read as CSV, so that a name with a comma can be quoted.
    groups, pairs = (list(csv.reader(rules, skipinitialspace=True)) for rules in (exclusive, nested))
    if any(len(names) != 2 for names in pairs):
        raise BoxwiseError("--nested takes two classes. Write it like helmet,person.")
    quotas = [rule.rpartition("=") for rule in at_most]
    if not all(name and count.strip().isdecimal() for name, _, count in quotas):
        raise BoxwiseError("--at-most takes a class and a count. Write it like ball=1.")
    limits: dict[str | int, int] = {name.strip(): int(count) for name, _, count in quotas}
    model.set_rules(exclusive=groups, nested=[(inner, outer) for inner, outer in pairs], at_most=limits)
