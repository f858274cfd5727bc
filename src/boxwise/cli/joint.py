"""boxwise joint: the detector that reads pixels, and decides each class with an eye on all the others."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxwise._support.errors import BoxwiseError
from boxwise._support.text import printable, table
from boxwise.cli.options import EmptyImages, GroupsOption, Reading, SameScenes, TruthPath, reading_options

if TYPE_CHECKING:
    from boxwise.joint.model import JointDetector

group = typer.Typer(
    help="Find which classes are in an image, and where, from its pixels.", no_args_is_help=True, rich_markup_mode=None
)

_Images = Annotated[Path, typer.Argument(metavar="IMAGES", help="A folder of images, a data.yaml or a VOC folder.")]
_Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model from boxwise joint fit.")]
_Candidates = Annotated[
    Path | None, typer.Option(metavar="DETECTIONS", help="A detector's boxes, from images that it was not trained on.")
]
_Cache = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where to keep visual words. By default, in ~/.cache/boxwise.")
]
_NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor keep visual words.")]
_LINKS_SHOWN = 3


@group.command()
@reading_options
def fit(
    folder: _Images,
    truth: TruthPath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    reading: Reading,
    candidates: _Candidates = None,
    weights: Annotated[
        str,
        typer.Option(
            metavar="HOW",
            help="learned, separate, uniform, cooccurrence, correlation, or a YAML or JSON file with lines like "
            "dog: {dog: 0.6, person: 0.2, image: 0.2}",
        ),
    ] = "learned",
    also: Annotated[
        list[str] | None, typer.Option(metavar="HOW", help="Train this weighting too, to compare. May be repeated.")
    ] = None,
    cost: Annotated[float | None, typer.Option(metavar="C", help="The SVMs' C. Less gives sparser weights.")] = None,
    words: Annotated[int | None, typer.Option(metavar="N", help="The size of the codebook.")] = None,
    side: Annotated[int | None, typer.Option(metavar="PIXELS", help="Scale images to this longer side.")] = None,
    train_on: Annotated[
        str | None, typer.Option(metavar="WHAT", help="truth (the true box where a class is present) or candidates.")
    ] = None,
    rivals: Annotated[bool, typer.Option(help="Weigh other classes' claims to the same place.")] = True,
    memory: Annotated[float | None, typer.Option(metavar="GB", help="Approximate kernels beyond this size.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the codebook and the folds.")] = 0,
    groups: GroupsOption = "auto",
    same_scenes: SameScenes = False,
    empty_images: EmptyImages = None,
    cache: _Cache = None,
    no_cache: _NoCache = False,
) -> None:
    """Learn from labelled images, with a detector's candidates or with none."""
    from boxwise._support.files import check_model_path
    from boxwise.formats import read_pair
    from boxwise.joint.model import JointDetector

    check_model_path(output, folder, truth, candidates, reading.images, weights)
    chosen = {"cost": cost, "words": words, "side": side, "train_on": train_on}
    settings: dict = {name: value for name, value in chosen.items() if value is not None}
    model = JointDetector(weights, also=also or (), rivals=rivals, memory=memory, seed=seed, **settings)
    reading = replace(reading, images=reading.images or folder)
    found, objects = (
        read_pair(candidates, truth, **reading.keywords(), linking=True) if candidates else (None, reading.truth(truth))
    )
    images: dict = {"split": reading.split, "groups": groups, "same_scenes": same_scenes, "empty_images": empty_images}
    model.fit(folder, objects, found, cache=not no_cache and (cache or True), **images).save(output)
    _print_summary(model)
    print(f"\nWrote {printable(output)}. For pictures, run boxwise joint show on it with -o DIR.")


@group.command()
@reading_options
def apply(
    path: _Model,
    folder: _Images,
    reading: Reading,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT", help="The boxes, in the format of its name.")
    ] = None,
    candidates: _Candidates = None,
    weights: Annotated[
        str | None, typer.Option(metavar="HOW", help="Use another of the model's weightings, such as separate.")
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="S", help="The least probability: 0 for boxes, 0.5 in lists.")
    ] = None,
    list_classes: Annotated[bool, typer.Option("--list-classes", help="Print the classes in each image.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print that list as JSON.")] = False,
    cache: _Cache = None,
    no_cache: _NoCache = False,
) -> None:
    """Write each class's best box in each image, or list the classes that are present."""
    import json

    from boxwise._support.files import refuse_overwrite
    from boxwise.formats import check_output, write_detections

    if output is None and not (list_classes or as_json):
        raise BoxwiseError("There is nothing to do. Give -o for the boxes, or --list-classes.")
    if output is not None:
        refuse_overwrite(output, path, folder, candidates, reading.images)
        check_output(output)
    model = _open(path)
    name = model.weighting_named(weights)
    found = reading.detections(candidates) if candidates else None
    findings = model.detect(folder, found, split=reading.split, cache=not no_cache and (cache or True))[name]
    if output is not None:
        boxes = findings.detections if candidates else reading.detections(findings.detections)
        write_detections(boxes.take(boxes.scores >= (min_score or 0)), output)
    present = findings.present(0.5 if min_score is None else min_score) if list_classes or as_json else {}
    if as_json:
        print(json.dumps(present))
    elif list_classes:
        lists = {image: ", ".join(f"{key} {p:.2f}" for key, p in held.items()) for image, held in present.items()}
        print(table(["image", "classes"], [(image, text or "-") for image, text in lists.items()], text_columns=2))
    else:
        print(f"Wrote the boxes of {len(findings.images):,} images to {printable(output)}.")


@group.command()
def show(
    path: _Model,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="A new folder for the pictures.")
    ] = None,
) -> None:
    """Print what a model learned, and draw its weights, dependency graph and precision-recall curves."""
    from boxwise.joint.pictures import save_pictures

    model = _open(path)
    if output is not None:
        save_pictures(model, output)
    _print_summary(model)


def _open(path: Path) -> "JointDetector":
    from boxwise.models import load

    return load(path, "joint")


def _print_summary(model: "JointDetector") -> None:
    from boxwise.joint.pictures import links

    figures, weights, names = model.held_out, model.weight_matrix, model.classes
    print(f"Held-out figures on {model.image_count:,} images, with one box for each class and image:\n")
    totals = [(name, f"{100 * each.ap50:.1f}", f"{100 * each.image_ap:.1f}") for name, each in figures.items()]
    print(table(["ranked by", "AP50", "image AP"], totals))
    print(f"\n{printable(model.grouping)}\n" if model.grouping else "")
    compared, helpers = list(dict.fromkeys(("separate", model.weighting))), links(weights)
    rows = [
        (
            name,
            ", ".join([f"{names[link.source]}" for link in helpers if link.target == label][:_LINKS_SHOWN]) or "-",
            f"{weights[label, label + 1]:.2f}",
            f"{weights[label, 0]:.2f}",
            *(f"{100 * figures[each].class_ap50[label]:.1f}" for each in compared),
        )
        for label, name in enumerate(names)
    ]
    header = ["class", "looks most at", "own weight", "image weight", *(f"{each} AP50" for each in compared)]
    print(table(header, rows, text_columns=2))
