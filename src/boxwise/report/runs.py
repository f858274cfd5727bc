"""Running a model and its baseline on the same labelled images."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from boxwise._support.errors import BoxwiseError, BoxwiseWarning
from boxwise._support.files import AnyPath
from boxwise._support.settings import setting
from boxwise.data.classes import in_classes
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.data.sources import source_extras, source_keywords
from boxwise.layout.model import LayoutModel
from boxwise.ops.suppress import nms
from boxwise.pairing import pair
from boxwise.pairing.classes import in_labelled_classes
from boxwise.runtime.applying import uses_time
from boxwise.training.tuner import usual_limit

if TYPE_CHECKING:
    from boxwise.joint.model import JointDetector

# The extra column by which an output box names its row of the input.
ROW = "row"
LIVE, AHEAD = 0, 8
_TIMED_IMAGES = 200
_TIMING_SECONDS = 1.0


@dataclass(frozen=True)
class Run:
    """`found` is the model's input, and `plain` the same as a hand-made method takes it.

    All but `found` are in the truth's classes. Times are for one image; `limit` is the most boxes kept in one.
    `after` and `seconds` are the per-frame model's. Where time matters, `on_video` has the output by lookahead.
    """

    found: Detections
    plain: Detections
    truth: Truth
    before: Detections
    after: Detections
    baseline: str
    limit: int
    seconds: float
    baseline_seconds: float | None = None
    on_video: dict[int, Detections] = field(default_factory=dict)


@contextmanager
def quietly() -> Iterator[None]:
    """The first run of the model has said all that there is to say about the input."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BoxwiseWarning)
        yield


def run_layout(model: LayoutModel, found: Detections, truth: Truth) -> Run:
    """Run a layout model, and the NMS that was tuned when it was fitted."""
    found, truth = pair(found, truth, linking=model.links is not None)
    given, features = found, {name: column for name, column in found.extras.items() if name == "features"}
    found = replace(found, extras=features | source_extras(found) | {ROW: np.arange(len(found))})
    limit, rule = usual_limit(truth), model.summary.tuned_nms
    after = model.apply(found, max_boxes=limit, if_unlike="model", video=False)
    plain = model.sources.settled(found)
    plain = replace(plain, scores=model.squash(plain.scores))
    if model.links:
        truth = in_labelled_classes(truth)
        plain, after = (in_classes(boxes, truth.classes) for boxes in (model.links.mapped(plain), after))
    before = rule.apply(plain, limit)

    # A call takes ids where the model has them. Any other number stands for a class that it lacks.
    labels, ids = model.labels_of(found), np.array(model.detector_classes.ids or range(len(model.detector_classes)))
    classes = np.where(labels < len(ids), ids.take(labels, mode="clip"), ids.max() + labels + 1)

    columns = features | (source_keywords(found) if model.sources else {})

    def call_model(image: int, rows: slice) -> None:
        own = {name: column[rows] for name, column in columns.items() if column is not None}
        model(
            found.boxes[rows],
            found.scores[rows],
            classes[rows],
            found.sizes[image].tolist(),
            if_unlike="model",
            **own,
        )

    def call_nms(image: int, rows: slice) -> None:
        nms(found.boxes[rows], found.scores[rows], found.labels[rows], rule.setting)

    def over_time(lookahead: int) -> Detections:
        # The columns as given decide whether boxes are carried, and a carried box has none of them.
        kept = replace(model.apply(given, max_boxes=limit, if_unlike="model", lookahead=lookahead), extras={})
        return in_classes(kept, truth.classes) if model.links else kept

    with quietly():
        times = _median_seconds(call_model, found), _median_seconds(call_nms, found)
        on_video = {lookahead: over_time(lookahead) for lookahead in (LIVE, AHEAD) if uses_time(model.fitted, given)}
    return Run(found, plain, truth, before, after, "tuned NMS", limit, *times, on_video)


def _median_seconds(call: Callable[[int, slice], None], found: Detections) -> float:
    images = np.random.default_rng(0).permutation(len(found.images))[:_TIMED_IMAGES].tolist()
    # The first call may compile.
    call(images[0], found.rows_of(images[0]))
    times: list[float] = []
    for image in images:
        start = perf_counter()
        call(image, found.rows_of(image))
        times.append(perf_counter() - start)
        if sum(times) > _TIMING_SECONDS:
            break
    return float(np.median(times))


def run_joint(
    model: "JointDetector", found: Detections | None, truth: Truth, images: AnyPath | None, split: str | None
) -> Run:
    """Run a joint model. Its baseline is its separate classifiers or, if those are all it has, a cruder ranking."""
    from boxwise.joint.decision import BOX
    from boxwise.joint.inputs import labelled_images

    if images is None:
        raise BoxwiseError(f"A joint model reads the images themselves. Give their folder, with {setting('images')}.")
    files, truth, found = labelled_images(images, truth, found if model.needs_candidates else None, split)
    by_file = Catalog(names=tuple(map(str, files)))
    start = perf_counter()
    # Words from the cache would make the model seem faster than it is on new images.
    findings = model.detect(files, found and replace(found, images=by_file), cache=False)
    seconds = (perf_counter() - start) / len(files)

    own = findings[model.weighting]
    if model.weighting != "separate":
        baseline, before = "separate classifiers", findings["separate"].detections
    elif model.needs_candidates:
        baseline, before = "the detector's ranking", own.ranked_by(own.candidates.scores[own.rows])
    else:
        baseline, before = "raw SVM margins", own.ranked_by(1 / (1 + np.exp(-own.margins[..., BOX])))
    before, after = (replace(kept, images=truth.images) for kept in (before, own.detections))
    if found is None:
        with quietly():
            before = pair(before, truth)[0]
        after, truth = pair(after, truth)
    return Run(after, after, truth, before, after, baseline, len(model.classes), seconds)
