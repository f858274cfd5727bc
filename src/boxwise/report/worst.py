"""Pictures of the images that have an evaluation's worst mistakes."""

import re
import warnings
from pathlib import Path

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath, staged
from boxwise.joint.pictures import short_label
from boxwise.metrics.mistakes import EDGES
from boxwise.metrics.result import Evaluation
from boxwise.report.photos import open_photo, photo_files, split_holding
from boxwise.report.plots import AS_TYPED, draw_marks
from boxwise.report.scenes import Mark, frame_of, most_urgent, truth_marks

_LEGEND = "Orange: false positive. Dashed yellow: missed. White: the other objects."


def write_worst(
    result: Evaluation, folder: AnyPath, images: AnyPath | None = None, *, split: str | None = None, count: int = 24
) -> list[Path]:
    """Fill a new folder with a picture of each of the `count` worst images, and return the paths, worst first.

    `images` is the folder or data set with the photographs. Without it, boxes are drawn on blank frames.
    """
    from matplotlib.figure import Figure

    if result.mistakes is None:
        raise BoxwiseError("This evaluation has no list of mistakes. Call evaluate with mistakes=True.")
    truth, places = result.mistakes.truth, {key: at for at, key in enumerate(result.mistakes.truth.images.keys)}
    by_image = {places[key]: rows for (key,), rows in result.mistakes.table.group_by("image", maintain_order=True)}
    # Plain counts would show nothing but crowds.
    worst = sorted(by_image, key=lambda image: -len(by_image[image]) / np.sqrt(1 + truth.counts[image]))[:count]
    files, names = photo_files(truth, worst, images, split or split_holding(truth, images)), []
    with staged(folder) as draft, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        draft.mkdir()
        for rank, image in enumerate(worst, 1):
            key, wrong, photo = str(truth.images.keys[image]), _marks(by_image[image]), open_photo(files.get(image))
            missed = {tuple(mark.box) for mark in wrong if mark.look == "miss"}
            marks = wrong + [mark for mark in truth_marks(truth, image) if tuple(mark.box) not in missed]
            figure = Figure((9, 7.5), layout="constrained")
            axis, frame = figure.subplots(), frame_of(truth, image, photo, np.array([mark.box for mark in wrong]))
            draw_marks(axis, most_urgent(marks), frame, photo)
            axis.set_title(f"{short_label(Path(key).name)}\n{_LEGEND}", size=10, **AS_TYPED)
            names.append(f"{rank:02}-{re.sub(r'[^A-Za-z0-9_.-]+', '_', Path(key).stem)[:80]}.jpg")
            figure.savefig(draft / names[-1], dpi=130, bbox_inches="tight", pil_kwargs={"quality": 90})
    return [Path(folder, name) for name in names]


def _marks(rows: pl.DataFrame) -> list[Mark]:
    return [
        Mark(np.array(box), "miss", str(name)) if kind == "miss" else Mark(np.array(box), "wrong", str(name), score)
        for kind, name, score, *box in rows.select("kind", "class", "score", *EDGES).iter_rows()
    ]
