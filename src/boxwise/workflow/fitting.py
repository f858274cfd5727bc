"""From a detector or its boxes, and any labels, to a model."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from typing import Any

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import number, setting
from boxwise.adapters.footage import footage_of
from boxwise.adapters.opening import open_detector
from boxwise.adapters.views.trials import Trials, fit_views, try_views, view_costs
from boxwise.data.detections import Detections, Truth
from boxwise.formats import read_detections
from boxwise.formats.preparing import Options, shows_options
from boxwise.formats.several import is_several
from boxwise.grouping import Grouping
from boxwise.layout.model import Layout, LayoutModel
from boxwise.runtime.run import compiling_meanwhile
from boxwise.stream import read_for_fit
from boxwise.workflow.inputs import Inputs


@shows_options
def fit(
    detections: Any,
    truth: Any = None,
    *,
    model: LayoutModel | None = None,
    views: str | Sequence[str] | None = None,
    tile_size: tuple[int, int] | int | None = None,
    overlap: float | None = None,
    budget: float | None = None,
    on_trials: Callable[[Trials], object] | None = None,
    size: tuple[int, int] | int | None = None,
    layout: str | None = None,
    pixels: str | None = None,
    groups: Grouping = "auto",
    same_scenes: bool = False,
    empty_images: str | None = None,
    keep_other_classes: bool = False,
    **reading: Any,
) -> LayoutModel:
    """Fit a model on a detector or its boxes, as `boxwise fit` does. Without a truth, it is the starting rule.

    `detections` is a detector's path, anything that `read_detections` takes, or a list or map of several.
    `truth` is anything that `read_truth` takes, such as a list of files that are on different images.
    For a detector and video, `images` is the video file, or a folder or list of them.
    `model` is one with your settings and rules, such as `Layout(seed=1)`. A copy of it is fitted.

    `views`, `tile_size`, `overlap`, `size`, `layout` and `pixels` are as for `detect`. With `views="auto"`, the best
    views within `budget` milliseconds an image are chosen, and `on_trials` is called with the table of those tried.
    `groups`, `same_scenes`, `empty_images` and `keep_other_classes` are as for `Layout.fit`.
    """
    # A mistyped keyword should not wait for the detector to finish.
    Options(**reading)
    blank, auto = Layout() if model is None else model, views == "auto"
    if not isinstance(blank, LayoutModel):
        raise BoxwiseError(f"model= is {blank!r}. Give a boxwise.Layout() or a boxwise.MaxMarginLayout().")
    if truth is None and any(value is not None for value in (views, tile_size, overlap, budget)):
        raise BoxwiseError("Only labels can show what views are worth. Give the truth last, or leave the views out.")
    if budget is not None and not auto:
        choice = setting("views", "auto")
        raise BoxwiseError(f"{setting('budget')} limits what {choice} may choose. Add {choice}.")
    budget = None if budget is None else number("budget", budget)
    viewing = {"views": "flip,larger,tiles" if auto else views, "tile_size": tile_size, "overlap": overlap}
    inputs = Inputs(detections, truth, reading, {"size": size, "layout": layout, "pixels": pixels}, viewing)
    inputs.refuse_idle_options()
    if auto and is_several(detections):
        raise BoxwiseError(
            f"{setting('views', 'auto')} is for one detector. Name the views, such as {setting('views', 'flip')}."
        )

    def fit_on(found: Detections, labelled: Truth | None) -> LayoutModel:
        options = {"same_scenes": same_scenes, "keep_other_classes": keep_other_classes}
        return copy(blank).fit(found, labelled, groups=groups, empty_images=empty_images, **options)

    if truth is None:
        return fit_on(read_detections(inputs.boxes(), **inputs.options), None)
    with compiling_meanwhile() if isinstance(blank, Layout) else nullcontext():
        if not inputs.has_detector:
            return fit_on(*read_for_fit(detections, truth, reading=inputs.options, seed=blank.seed))
        found, labelled = inputs.pair()
        if not (auto and found.origin.views):
            return fit_views(found, lambda part: fit_on(part, labelled))
        footage = footage_of(inputs.images[0], inputs.options["split"])
        costs = view_costs(open_detector(detections, **inputs.opening), footage, found.origin.views)
        trials = Trials(try_views(found, found.origin.views, costs, lambda part: fit_on(part, labelled)), budget)
    if on_trials:
        on_trials(trials)
    return trials.chosen.model
