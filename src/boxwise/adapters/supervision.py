"""To and from `supervision.Detections`. Masks, tracker ids and `data` follow their boxes."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.adapters.choosing import tracker_scores
from boxwise.adapters.raw import Size
from boxwise.data.arrays import Kept
from boxwise.data.detections import Catalog, Detections, offsets_of
from boxwise.data.sources import SOURCE, WINDOW
from boxwise.formats.extras import current_extras
from boxwise.runtime.call import call
from boxwise.runtime.file import fitted_of
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.video.live import Tracked, Video

_NAME = "class_name"
_OWN_COLUMNS = ("mask", "tracker_id")


def apply(
    model: Any,
    detections: Any,
    *,
    size: Size | None = None,
    min_score: float | None = None,
    max_boxes: int | None = None,
    if_unlike: str = "stop",
    tracking: bool = False,
) -> Any:
    """Return what a boxwise model keeps of one image's raw detections, best first. Use it in place of `with_nms`.

    With `tracking`, the scores suit another tracker's thresholds, and are no longer probabilities.
    """
    fitted = fitted_of(model)
    _check(detections, "The detections")
    if not len(detections):
        return detections
    merging = _merging(detections.data) if fitted.sources else {}
    kept = call(
        fitted, fitted.cut(min_score, max_boxes), *_arrays(detections, fitted), size, **merging, if_unlike=if_unlike
    )
    chosen = _chosen(detections, kept, fitted)
    if tracking:
        chosen.confidence = tracker_scores(kept.scores, detections.confidence[kept.index])
    return chosen


class VideoTracker:
    """Passes one camera's raw detections through a `model.video()`. Use it in place of `with_nms` and a tracker.

    It returns the boxes that have a track, with their `tracker_id`. A box that is carried through a frame without a
    detection has the `data` that it had in the frame before. Boxes with masks are not carried.
    """

    def __init__(self, video: Video) -> None:
        if not isinstance(video, Video):
            raise BoxwiseError(f"A VideoTracker takes model.video(), and not {type(video).__name__}. Give it that.")
        self.video, self._waiting, self._last = video, deque[Any](), None

    def __call__(self, detections: Any, *, size: Size | None = None, frame: int | None = None) -> Any:
        """Take the next frame. With a lookahead of N, return that of N calls ago, and None in the first N calls."""
        _check(detections, "The detections")
        fitted = self.video.fitted
        merging = _merging(detections.data) if fitted.sources and len(detections) else {}
        kept = self.video(*_arrays(detections, fitted), size, frame=frame, **merging)
        self._waiting.append(detections)
        return None if kept is None else self._tracked(kept)

    def flush(self) -> list[Any]:
        """End the video: return the frames that the lookahead still holds, and `reset`."""
        frames = [self._tracked(kept) for kept in self.video.flush()]
        self.reset()
        return frames

    def reset(self) -> None:
        self.video.reset()
        self._waiting.clear()
        self._last = None

    def _tracked(self, kept: Tracked) -> Any:
        given, last = self._waiting.popleft(), self._last
        places = np.flatnonzero((kept.index >= 0) & (kept.track >= 0))
        shown = _chosen(given, Kept._make(column[places] for column in kept), self.video.fitted)
        shown.tracker_id = kept.track[places]
        if last is not None and last.mask is None and given.mask is None and np.any(kept.index < 0):
            lost = np.where(kept.index < 0, kept.track, -1)
            _, carried, before = np.intersect1d(lost, last.tracker_id, return_indices=True)
            places = np.append(places, carried)
            parts = [replace(part, metadata={}) for part in (shown, last[before]) if len(part)]
            shown = type(given).merge(parts)[np.argsort(places)] if len(carried) else shown
            places.sort()
            shown.xyxy, shown.confidence, shown.metadata = kept.boxes[places], kept.scores[places], given.metadata
        # A copy, which the caller's changes do not reach.
        self._last = shown[np.arange(len(shown))]
        return shown


def _arrays(detections: Any, fitted: Fitted) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not len(detections):
        return np.empty((0, 4)), np.empty(0), np.empty(0, np.int64)
    by_name = _NAME in detections.data and (fitted.links.detector.names is not None or detections.class_id is None)
    classes = np.asarray(detections.data[_NAME]) if by_name else detections.class_id
    return detections.xyxy, detections.confidence, classes


def _chosen(detections: Any, kept: Kept, fitted: Fitted) -> Any:
    chosen = detections[kept.index] if len(detections) else replace(detections)
    chosen.xyxy, chosen.confidence = kept.boxes, kept.scores
    if fitted.links and len(detections):
        _answer(chosen, kept.classes, fitted)
    return chosen


def _answer(chosen: Any, classes: np.ndarray, fitted: Fitted) -> None:
    """Put in the ids and names of a model's own classes. Boxes of other classes keep theirs."""
    labels, own = fitted.class_map.of_array(classes), fitted.catalog.by_number
    ids, names = np.array(list(own)), np.array(list(own.values()))
    answered = labels < len(own)
    if fitted.keep_other_classes and _NAME in chosen.data:
        answered &= np.asarray(chosen.data[_NAME]) != names.take(labels, mode="clip")
    given_ids = np.full(len(labels), -1) if chosen.class_id is None else chosen.class_id
    chosen.class_id = np.where(answered, ids.take(labels, mode="clip"), given_ids)
    given_names = np.asarray(chosen.data.get(_NAME, classes), str)
    chosen.data = chosen.data | {_NAME: np.where(answered, names.take(labels, mode="clip"), given_names)}


def _merging(data: Mapping[str, Any]) -> dict[str, Any]:
    windows = np.column_stack([data[name] for name in WINDOW]) if set(WINDOW) <= set(data) else None
    return {"sources": data.get(SOURCE), "windows": windows}


def from_supervision(detections: Mapping[Any, Any], *, sizes: Any = ()) -> Detections:
    """Join images' detections, keyed by name or id. `sizes` is one width and height, or one for each image."""
    for key, image in detections.items():
        _check(image, f"The detections of image {key}")
    keys, filled = list(detections), [image for image in detections.values() if len(image)]
    columns = [_columns_of(image) for image in filled]
    if any(other.keys() != columns[0].keys() for other in columns):
        raise BoxwiseError("Some images have a mask, class or data field that others lack. Give all images the same.")
    joined = {name: _joined([image[name] for image in columns]) for name in (columns[0] if columns else ())}
    classes, labels = _classes(joined.pop("class_id", None), joined.pop(_NAME, None))
    have_ids = all(isinstance(key, int | np.integer) for key in keys)
    return Detections(
        boxes=joined.pop("xyxy", np.empty((0, 4))),
        scores=joined.pop("confidence", np.empty(0)),
        labels=labels,
        offsets=offsets_of(np.array([len(image) for image in detections.values()])),
        images=Catalog(ids=tuple(map(int, keys))) if have_ids else Catalog(names=tuple(map(str, keys))),
        classes=classes,
        sizes=np.tile(sizes, (len(keys), 1)) if np.shape(sizes) == (2,) else sizes,
        extras=joined,
    )


def to_supervision(found: Detections) -> dict[Any, Any]:
    """Return each image's `supervision.Detections`, keyed by its name, or else its id."""
    import supervision

    extras = current_extras(found)
    class_ids = np.array(found.classes.numbers, np.int64)
    names = None if found.classes.names is None else np.array(found.classes.names)
    images = {}
    for at, key in enumerate(found.images.keys):
        rows = np.arange(found.offsets[at], found.offsets[at + 1])
        data = {name: _stacked(column[rows]) for name, column in extras.items()} if len(rows) else {}
        own = {name: data.pop(name) for name in _OWN_COLUMNS if name in data}
        labels = found.labels[rows]
        images[key] = supervision.Detections(
            xyxy=found.boxes[rows],
            confidence=found.scores[rows],
            class_id=class_ids[labels],
            data=data if names is None else data | {_NAME: names[labels]},
            **own,
        )
    return images


def _check(detections: Any, what: str) -> None:
    if len(detections) and detections.confidence is None:
        raise BoxwiseError(f"{what} have no confidence. Give the detector's scores.")
    if len(detections) and detections.class_id is None and _NAME not in detections.data:
        raise BoxwiseError(f"{what} have no classes. Set class_id, to zeros if there is one class.")


def _columns_of(image: Any) -> dict[str, Any]:
    own = {name: getattr(image, name) for name in ("xyxy", "confidence", "class_id", *_OWN_COLUMNS)}
    return {name: column for name, column in (image.data | own).items() if column is not None}


def _joined(parts: Sequence[Any]) -> np.ndarray:
    """Concatenate arrays. Lists, and masks, whose shape differs by image, are held as one object per box."""
    if all(isinstance(part, np.ndarray) and part.ndim < 3 and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return np.concatenate(parts)
    return np.fromiter((item for part in parts for item in part), object)


def _stacked(column: Any) -> Any:
    values = np.asarray(column)
    if values.dtype != object:
        return values
    alike = all(isinstance(item, np.ndarray) and item.shape == values[0].shape for item in values)
    return np.stack(list(values)) if alike else values.tolist()


def _classes(ids: np.ndarray | None, names: np.ndarray | None) -> tuple[Catalog, np.ndarray]:
    if ids is None:
        return Catalog.of(() if names is None else names)
    catalog, labels = Catalog.of(ids)
    if names is None:
        return catalog, labels
    named = np.empty(len(catalog), object)
    named[labels] = names
    if np.any(named[labels] != names):
        raise BoxwiseError("One class_id has several class names. Give the detections of one detector.")
    return Catalog(catalog.ids, tuple(map(str, named))), labels
