"""boxwise explain"""

import json
import math
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxwise._support.errors import BoxwiseError
from boxwise.cli.options import Goal, MaxBoxes, MinScore, ModelPath, PerClass, Reading, reading_options
from boxwise.cli.sources import DetectionsPaths, one_or_several

if TYPE_CHECKING:
    from boxwise.data.detections import Detections
    from boxwise.layout.explanation import Explanation

_BOXES_SHOWN = 10


@reading_options
def command(
    model: ModelPath,
    files: DetectionsPaths,
    image: Annotated[str, typer.Option(metavar="NAME", help="The image's name or id.")],
    reading: Reading,
    boxes: Annotated[
        list[int] | None,
        typer.Option("--box", min=0, metavar="N", help="A box of the image, counted from 0. May be repeated."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Explain every box of the image.")] = False,
    min_score: MinScore = None,
    max_boxes: MaxBoxes = None,
    goal: Goal = None,
    per_class: PerClass = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, with every box and part.")] = False,
) -> None:
    """Say why an image's boxes were kept, lowered or dropped."""
    from boxwise.data.conventions import in_pixels
    from boxwise.data.sources import source_keywords
    from boxwise.formats import read_detections
    from boxwise.models import load
    from boxwise.runtime.applying import uses_time
    from boxwise.stream.as_fitted import as_fitted

    layout = load(model, "layout")
    source = one_or_several(files, layout)
    whole = read_detections(source, **as_fitted(layout, source, reading.keywords()))
    found = in_pixels(whole.take_images([_position(whole, image)]))
    keeping: dict[str, Any] = {
        "min_score": min_score,
        "max_boxes": max_boxes,
        "operating_point": goal,
        "per_class": per_class,
    }
    if layout.sources:
        keeping |= source_keywords(found)
    named = found.classes.names is not None and (layout.detector_classes.names is not None or found.classes.ids is None)
    keys = found.classes.keys if named else found.classes.ids or ()
    classes = [keys[label] for label in found.labels]
    explained = layout.explain(
        found.boxes, found.scores, classes, tuple(found.sizes[0]), index=boxes or None, **keeping
    )
    if uses_time(layout.fitted, whole):
        remark = "This explains the per-frame model. On video, apply also uses other frames, so its boxes can differ."
        print(remark, end="\n\n", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps([_plain(explanation, classes[explanation.index]) for explanation in explained]))
        return
    shown = explained
    if not (boxes or every):
        # The model's best boxes, then the detector's best among those that it dropped or lowered.
        best = sorted(explained, key=lambda box: -box.score)[: _BOXES_SHOWN // 2]
        rest = sorted((box for box in explained if box not in best), key=lambda box: -box.input_score)
        shown = best + rest[: _BOXES_SHOWN // 2]
    if layout.sources.names:
        settled = layout.sources.settled(found)
        sources = source_keywords(settled)["sources"]
        classes = [f"{settled.classes.keys[at]} from {name}" for at, name in zip(settled.labels, sources, strict=True)]
    for explanation in shown:
        print(explanation.text(lambda row: str(classes[row])), end="\n\n")
    if len(shown) < len(explained) or not shown:
        print(f"Shown: {len(shown)} of the image's {len(explained)} boxes. Use --box N or --all for others.")


def _position(found: "Detections", image: str) -> int:
    from boxwise._support.text import some
    from boxwise.pairing.names import match_image_names

    for keys in (found.images.names, found.images.ids):
        if keys and (at := match_image_names([image], list(map(str, keys)), "--image", found.source)[0]) >= 0:
            return int(at)
    raise BoxwiseError(f"{found.source} has no image {image}. Name one of its images: {some(found.images.keys)}")


def _plain(explanation: "Explanation", key: object) -> dict[str, object]:
    parts = [asdict(part) | {"gain": part.gain if math.isfinite(part.gain) else None} for part in explanation.parts]
    return asdict(explanation) | {"class": key, "parts": parts}
