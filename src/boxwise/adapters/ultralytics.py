"""Ultralytics' detect, segment and pose models, and its RT-DETR.

boxwise steps in just before a predictor's or validator's `postprocess`. It hands that its own boxes, shaped like
the output of an NMS-free head, so that Ultralytics still makes the masks, keypoints, tracks and metrics.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise.adapters import heads
from boxwise.adapters.choosing import Choose, Chooser, Recorder
from boxwise.adapters.classes import catalog_of
from boxwise.adapters.collecting import Images, collect
from boxwise.adapters.raw import Frame, RawBoxes
from boxwise.data.arrays import as_array
from boxwise.data.detections import Detections
from boxwise.pairing.conventions import from_corners

_EVENTS = ("on_predict_start", "on_val_start", "on_pretrain_routine_start")
# What an NMS-free head reports by default, and so what its exports hold.
_HEAD_SETTINGS = {"max_det": 300, "agnostic_nms": False}


def attach(yolo: Any, model: Any) -> Any:
    """Put a boxwise model, or the one at a path, in place of NMS in `predict`, `track` and `val`. Return `yolo`.

    `conf`, `classes` and `max_det` then apply to the model's output; `iou` and `agnostic_nms` do nothing.
    """
    _install(yolo, Chooser(model, catalog_of(yolo.names)))
    return yolo


def raw_boxes(yolo: Any, images: Images, *, split: str | None = None, **predict_options: Any) -> Detections:
    """Return the boxes that an attached model would be given. Options such as `imgsz` go to `predict`."""
    recorder, twin = Recorder(), copy.copy(yolo)
    twin.callbacks = copy.copy(yolo.callbacks)
    _install(twin, recorder)

    def find(image: np.ndarray) -> RawBoxes:
        twin.predict(np.ascontiguousarray(image[..., ::-1]), **{"verbose": False} | predict_options)
        return recorder.latest

    return collect(find, images, split, catalog_of(yolo.names))


def _install(yolo: Any, choose: Choose) -> None:
    if yolo.task not in ("detect", "segment", "pose"):
        raise BoxwiseError(f"The task {yolo.task} gives no upright boxes. Give a detect, segment or pose model.")
    _detach(yolo)
    for event in _EVENTS:
        # First, so that a tracker that wraps `postprocess` wraps ours.
        yolo.callbacks[event].insert(0, _OnStart(yolo, event, choose))


def _detach(yolo: Any) -> None:
    yolo.predictor = None
    _remove_from(yolo.callbacks)


def _remove_from(callbacks: dict[str, list[Any]]) -> None:
    for event in _EVENTS:
        callbacks[event] = [callback for callback in callbacks[event] if not isinstance(callback, _OnStart)]


class _OnStart:
    """The callback that hooks each new predictor or validator, and steps aside for a trainer."""

    def __init__(self, yolo: Any, event: str, choose: Choose) -> None:
        self.yolo, self.event, self.choose = yolo, event, choose

    def __call__(self, runner: Any) -> None:
        if self.event == "on_predict_start":
            _restore_head(runner.model)
            if "postprocess" not in vars(runner):
                _InPredictor(runner, self.choose)
        elif self.event == "on_val_start":
            _InValidator(runner, self.choose)
        else:
            _detach(self.yolo)
            # A trainer has its own copy.
            _remove_from(runner.callbacks)
            warn("Training changes the detector, so its boxwise model is detached. Fit a new one afterwards.")


def _restore_head(backend: Any) -> None:
    """Undo the user's `max_det` and `agnostic_nms` in an NMS-free head, where they would change the raw boxes."""
    if getattr(backend, "end2end", False) and getattr(backend, "format", None) == "pt":
        backend.model.set_head_attr(**_HEAD_SETTINGS)


class _Hook:
    """What the hooks of predictors and validators share."""

    def __init__(self, runner: Any, choose: Choose) -> None:
        self.runner, self.choose = runner, choose
        self.is_rt_detr = any(kind.__name__.startswith("RTDETR") for kind in type(runner).__mro__)
        self.original = runner.postprocess
        self.rows: list[np.ndarray] = []

    def run(self, outputs: Any, frames: Sequence[Frame], flagged: Any, classes: int, *more: Any, **named: Any) -> Any:
        """Call the original `postprocess` on the chosen boxes. `flagged` is where it looks for `end2end`."""
        head = _first_tensor(outputs)
        was_end_to_end = getattr(flagged, "end2end", False)
        tables = as_array(head, "outputs")
        chosen = [
            self._chosen(table, frame, classes, was_end_to_end) for table, frame in zip(tables, frames, strict=False)
        ]
        self.rows = [rows for rows, _ in chosen]
        # A score of 0 is above no `conf`, so the padding is dropped again.
        batch = np.zeros((len(chosen), max(map(len, self.rows)), chosen[0][1].shape[1]), np.float32)
        for padded, (_, table) in zip(batch, chosen, strict=True):
            padded[: len(table)] = table
        flagged.end2end = True
        try:
            return self.original(_with_first_tensor(outputs, head.float().new_tensor(batch)), *more, **named)
        finally:
            flagged.end2end = was_end_to_end

    def _chosen(self, table: np.ndarray, frame: Frame, classes: int, end_to_end: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the chosen boxes' anchors, and their rows: box, score, class, then any mask or keypoint columns."""
        if self.is_rt_detr:
            if table.shape[1] != 6 or np.any(table[:, 5] % 1 > 0):
                raise BoxwiseError("This Ultralytics gives RT-DETR's boxes in an unknown form. Upgrade it.")
            frame, raw, trailing = Frame(frame.size), heads.centred_end_to_end(table), table[:, 6:]
        elif end_to_end or table.shape[1] == 6:
            raw, trailing = heads.end_to_end(table), table[:, 6:]
        else:
            raw, trailing = heads.yolov8(table, classes), table[4 + classes :].T
        raw, options = frame.to_image(raw), self.runner.args
        # Ultralytics picks `classes` afterwards, and only then counts to `max_det`.
        max_boxes = options.max_det if options.classes is None else max(len(raw.scores), 1)
        kept = self.choose(raw, options.conf, max_boxes)
        boxes = frame.to_network(kept.boxes)
        boxes = from_corners(boxes, "cxcywh" if self.is_rt_detr else "xyxy")
        columns = [boxes, kept.scores, kept.classes, trailing[kept.rows]]
        return kept.rows, np.column_stack(columns)


class _InPredictor(_Hook):
    def __init__(self, predictor: Any, choose: Choose) -> None:
        super().__init__(predictor, choose)
        predictor.postprocess, predictor.get_obj_feats = self.postprocess, self.features

    def postprocess(self, outputs: Any, inputs: Any, originals: Any, **more: Any) -> Any:
        canvas = (inputs.shape[3], inputs.shape[2])
        sizes = [image.shape[1::-1] for image in originals] if isinstance(originals, list) else [canvas] * len(inputs)
        frames = [Frame.letterboxed(size, canvas) for size in sizes]
        backend = self.runner.model
        return self.run(outputs, frames, backend, len(backend.names), inputs, originals, **more)

    def features(self, feature_maps: Any, kept: Any) -> Any:
        """Give a tracker each box's appearance, which it looks up by anchor."""
        anchors = [places.new_tensor(rows)[places] for rows, places in zip(self.rows, kept, strict=True)]
        return type(self.runner).get_obj_feats(feature_maps, anchors)


class _InValidator(_Hook):
    def __init__(self, validator: Any, choose: Choose) -> None:
        super().__init__(validator, choose)
        self.frames: list[Frame] = []
        validator.init_metrics, validator.preprocess = self.init_metrics, self.preprocess
        validator.postprocess = self.postprocess

    def init_metrics(self, backend: Any) -> None:
        type(self.runner).init_metrics(self.runner, backend)
        _restore_head(backend)

    def preprocess(self, batch: dict[str, Any]) -> Any:
        self.frames = [
            Frame((width, height), (round(width * gain_x), round(height * gain_y)), (int(left), int(top)))
            for (height, width), ((gain_y, gain_x), (left, top)) in zip(
                batch["ori_shape"], batch["ratio_pad"], strict=True
            )
        ]
        return type(self.runner).preprocess(self.runner, batch)

    def postprocess(self, outputs: Any) -> Any:
        return self.run(outputs, self.frames, self.runner, self.runner.nc)


def _first_tensor(outputs: Any) -> Any:
    return _first_tensor(outputs[0]) if isinstance(outputs, list | tuple) else outputs


def _with_first_tensor(outputs: Any, tensor: Any) -> Any:
    if isinstance(outputs, list | tuple):
        return type(outputs)([_with_first_tensor(outputs[0], tensor), *outputs[1:]])
    return tensor
