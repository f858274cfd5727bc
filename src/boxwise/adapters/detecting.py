"""From a detector's path and a set of images to their boxes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.settings import setting
from boxwise._support.threads import thread_count
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.classes import ClassNames
from boxwise.adapters.collecting import gathered, run_on
from boxwise.adapters.drawing import USUAL_SCORE, shown_from
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.following import seen_in_order, tracked
from boxwise.adapters.footage import MOST_IMAGES_AT_ONCE, Footage, Images, footage_of, truth_if_any
from boxwise.adapters.onnx.detector import Detector
from boxwise.adapters.onnx.scaling import settle_scaling
from boxwise.adapters.onnx.whole import WholeGraph, is_whole_graph
from boxwise.adapters.opening import open_detector
from boxwise.adapters.pictures import Pictures, pictures_of
from boxwise.adapters.raw import Size
from boxwise.adapters.views.finder import views_for, with_views
from boxwise.data.detections import Catalog, Detections
from boxwise.data.origin import Views
from boxwise.runtime.file import fitted_of
from boxwise.runtime.video.live import Video


def detect(
    detector: AnyPath,
    images: Images | Footage,
    *,
    model: Any = None,
    split: str | None = None,
    names: ClassNames | None = None,
    size: Size | int | None = None,
    layout: str | None = None,
    pixels: str | None = None,
    labels: AnyPath | None = None,
    if_unlike: str = "stop",
    views: str | Sequence[str] | None = None,
    tile_size: Size | int | None = None,
    overlap: float | None = None,
    pictures: AnyPath | None = None,
    video: bool | None = None,
    lookahead: int = 0,
    **keeping: Any,
) -> Detections:
    """Return a detector's raw boxes for a folder of images or videos, a file, a list, or a `data.yaml`'s split.

    The detector is an ONNX export, Ultralytics' weights or export, or a Hugging Face model. With a boxwise `model`,
    or its path, return what that keeps of the boxes. Further keywords, such as `min_score` and `if_unlike`,
    go to the model. A graph from `boxwise export --detector` gives its final boxes, and takes no model.
    On video the model also gives the column `track`; `video` and `lookahead` are as for its `apply`.

    `views` are further looks at each image, such as "flip,larger,tiles". A model repeats those that it was fitted on.
    `pictures` is a new folder for a JPEG of each image with its boxes: with a model, before and after.
    For a video it is a new video file, such as drawn.mp4, or a new folder for a video of each.

    Where an export does not say how its pixels are scaled, they are scaled as when the model was fitted. Without
    a model, the usual scaling is checked against `labels`, or against the labels of the data set that is given.
    """
    if model is None and (video or lookahead):
        asked = setting("lookahead") if lookahead else setting("video", True)
        raise BoxwiseError(f"{asked} is for a model, which gives the tracks. Add {setting('model')}.")
    footage = footage_of(images, split)
    model = None if model is None else fitted_of(model)
    drawn = None if pictures is None else pictures_of(footage, pictures)
    given = next((name for name, value in keeping.items() if value), None)
    if model is None and labels is None and is_whole_graph(Path(detector)):
        reading = {"names": names, "size": size, "layout": layout, "pixels": pixels}
        if Views.of(views, tile_size, overlap).names:
            raise BoxwiseError(f"{detector} gives final boxes, and views need raw ones. Give the detector itself.")
        if given := given or next((name for name, value in reading.items() if value is not None), None):
            raise BoxwiseError(f"{detector} has its settings built in. Give {setting(given)} when you export it.")
        whole = WholeGraph(Path(detector), thread_count() - footage.at_once + 1)
        return _as_found(whole, footage, drawn, detector)
    if model is None and given:
        raise BoxwiseError(
            f"{setting(given)} applies to a model's output, and raw boxes are never cut. Add {setting('model')}."
        )
    looks, at_once = views_for(model, views, tile_size, overlap), footage.at_once
    # Where images go one by one, their tiles take the cores.
    tiles_at_once = min(thread_count(), MOST_IMAGES_AT_ONCE) if at_once == 1 and "tiles" in looks.names else 1
    # ONNX Runtime counts the calling thread as one of its own.
    threads = thread_count() - max(at_once, tiles_at_once) + 1
    like = model and model.fingerprint.origin
    finder = open_detector(detector, names=names, size=size, layout=layout, pixels=pixels, threads=threads, like=like)
    if model is None:
        check_pixels(finder, footage, labels or images, split)
    finder = with_views(finder, looks, model, tiles_at_once)
    if model is None:
        return _as_found(finder, footage, drawn, detector)
    choose = Chooser(model, finder.classes, if_unlike, **keeping)
    choose.check(finder.origin)
    # As in `apply`, the NMS that stands in for a model gives no tracks.
    seen, video = seen_in_order(finder, footage, *((False, 0) if choose.uses_nms else (video, lookahead)))
    noted = drawn.noting(seen) if drawn else seen
    if video:
        kept = tracked(noted, footage.timeline, choose, Video(model, lookahead, **keeping))
    else:
        kept = ((place, choose(raw, None, None)) for place, raw in noted)
    found = gathered(kept, footage, choose.classes, finder)
    if drawn:
        drawn.save(found, finder.names, model, shown_from(model.on_video(lookahead) if video else model, keeping))
    return replace(found, source=f"the boxes of {detector}")


def _as_found(finder: BoxFinder, footage: Footage, drawn: Pictures | None, detector: AnyPath) -> Detections:
    seen = run_on(finder, footage)
    found = gathered(drawn.noting(seen) if drawn else seen, footage, finder.classes, finder)
    if drawn:
        drawn.save(found, finder.names, None, USUAL_SCORE)
    return replace(found, source=f"the boxes of {detector}")


def without_boxes(detector: AnyPath, **opening: Any) -> Detections:
    """Return what is known of a detector before it has seen an image. The keywords are those of `open_detector`."""
    finder, nothing = open_detector(detector, **opening), np.empty(0)
    known: dict[str, Any] = {"classes": finder.classes, "origin": finder.origin, "source": str(detector)}
    return Detections(boxes=nothing, scores=nothing, labels=nothing, offsets=np.zeros(1), images=Catalog(()), **known)


def check_pixels(finder: BoxFinder, footage: Footage, labels: Any, split: str | None) -> None:
    """Where the scaling of a detector's pixels is a guess and `labels` can be read as truth, settle it by them."""
    guessed = isinstance(finder, Detector) and finder.colours_guessed and isinstance(labels, str | os.PathLike)
    if guessed and (truth := truth_if_any(labels, split)) is not None:
        settle_scaling(cast(Detector, finder), footage, truth)
