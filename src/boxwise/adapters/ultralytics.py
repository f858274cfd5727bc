"""Ultralytics' detect, segment and pose models, and its RT-DETR.

boxwise steps in just before a predictor's or validator's `postprocess`. It hands that its own boxes, shaped like
the output of an NMS-free head, so that Ultralytics still makes the masks, keypoints and metrics.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise.adapters import heads
from boxwise.adapters.choosing import Choose, Chooser, Recorder
from boxwise.adapters.classes import catalog_of
from boxwise.adapters.collecting import Images, collect
from boxwise.adapters.decoding import MAX_CROWD_BOXES, MAX_RAW_BOXES
from boxwise.adapters.exporting import WholeExport
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.onnx.whole import already_final, is_whole_graph
from boxwise.adapters.raw import Frame, RawBoxes, Size, choose_raw
from boxwise.adapters.yolo_names import UnderNames, ids_in_data, network_names, show_names
from boxwise.adapters.yolo_tracks import OwnTrack, cameras_of, remove_trackers
from boxwise.data.arrays import as_array
from boxwise.data.conventions import from_corners
from boxwise.data.detections import Detections
from boxwise.data.origin import Origin

_EVENTS = ("on_predict_start", "on_val_start", "on_pretrain_routine_start")
# What an NMS-free head reports by default, and so what its exports hold.
_HEAD_ROWS = 300


def attach(yolo: Any, model: Any, *, if_unlike: str = "stop") -> Any:
    """Put a boxwise model, or the one at a path, in place of NMS in `predict`, `track` and `val`. Return `yolo`.

    `conf`, `classes` and `max_det` then apply to the model's output; `iou` and `agnostic_nms` do nothing.
    `track` gets its ids from the model, unless it is given a `tracker`.
    Where the model has links, `yolo.names` and the results have its classes.
    `if_unlike` is as for the model's `apply`. `export(format="onnx")` writes one graph with the model inside.
    """
    choose = Chooser(model, catalog_of(network_names(yolo)), if_unlike)
    _install(yolo, choose)
    show_names(yolo, choose.names)
    yolo.export = WholeExport(yolo, choose.fitted, if_unlike)
    yolo.predict, yolo.track = _Unlimited(yolo), OwnTrack(yolo, choose)
    return yolo


def raw_boxes(yolo: Any, images: Images, *, split: str | None = None, **predict_options: Any) -> Detections:
    """Return the boxes that an attached model would be given. Options such as `imgsz` go to `predict`."""
    return collect(YoloFinder(yolo, **predict_options), images, split)


class YoloFinder(BoxFinder):
    """Runs a copy of an Ultralytics model. Options such as `imgsz` go to `predict`."""

    def __init__(self, yolo: Any, **predict_options: Any) -> None:
        self._twin, self._recorder, self._one_run = copy.copy(yolo), Recorder(), Lock()
        self._twin.callbacks = copy.copy(yolo.callbacks)
        _install(self._twin, self._recorder)
        self._options = {"verbose": False} | predict_options
        # Only a run shows which head and size Ultralytics settles on.
        self.run([np.zeros((64, 64, 3), np.uint8)])
        predictor = self._twin.predictor
        self.origin, self.input_size = _origin(predictor, predictor.model), tuple(predictor.imgsz[::-1])
        self._options["imgsz"] = predictor.imgsz
        # Asking `yolo` would load an export again.
        self.names = dict(predictor.model.names)
        self.classes = catalog_of(self.names)
        if isinstance(yolo.model, str | Path):
            self.resizable = bool(getattr(predictor.model, "dynamic", False))

    def run(self, images: Sequence[np.ndarray], size: Size | None = None) -> list[RawBoxes]:
        options = self._options | ({} if size is None else {"imgsz": [side + -side % 32 for side in size[::-1]]})
        with self._one_run:
            # One at a time: that is no slower on a CPU, and a batch of unlike images is padded otherwise.
            for image in images:
                self._twin.predict(np.ascontiguousarray(image[..., ::-1]), **options)
            return self._recorder.taken()


def _is_rt_detr(runner: Any) -> bool:
    return any(kind.__name__.startswith("RTDETR") for kind in type(runner).__mro__)


def _origin(runner: Any, backend: Any) -> Origin:
    side = int(np.max(getattr(runner, "imgsz", None) or runner.args.imgsz))
    if _is_rt_detr(runner):
        return Origin("detr", "nms-free", side)
    if (getattr(backend, "metadata", None) or {}).get("args", {}).get("nms"):
        return Origin("yolo", "nms", side)
    is_free = getattr(backend, "end2end", False) or getattr(_head(backend), "end2end", False)
    return Origin("yolo", "nms-free" if is_free else "raw", side)


def _install(yolo: Any, choose: Choose) -> None:
    if yolo.task not in ("detect", "segment", "pose"):
        raise BoxwiseError(f"The task {yolo.task} gives no upright boxes. Give a detect, segment or pose model.")
    if isinstance(yolo.model, str | Path) and is_whole_graph(Path(yolo.model)):
        raise already_final(yolo.model)
    _detach(yolo)
    for event in _EVENTS:
        # First, so that a tracker that wraps `postprocess` wraps ours.
        yolo.callbacks[event].insert(0, _OnStart(yolo, event, choose))


def _detach(yolo: Any) -> None:
    yolo.predictor = None
    show_names(yolo, None)
    for method in ("predict", "track", "export"):
        vars(yolo).pop(method, None)
    remove_trackers(yolo.callbacks)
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
            self._check(_origin(runner, runner.model))
            _free_head(runner.model)
            if "postprocess" not in vars(runner):
                _InPredictor(runner, self.choose)
        elif self.event == "on_val_start":
            # A validator does not show its network.
            self._check(replace(_origin(runner, None), head=None))
            _InValidator(runner, self.choose)
        else:
            _detach(self.yolo)
            # A trainer has its own copy.
            _remove_from(runner.callbacks)
            warn("Training changes the detector, so its boxwise model is detached. Fit a new one afterwards.")

    def _check(self, origin: Origin) -> None:
        if isinstance(self.choose, Chooser):
            self.choose.check(origin)


def _head(backend: Any) -> Any:
    """Return the last layer of a PyTorch model, or None for an export."""
    layers: Any = getattr(getattr(backend, "model", None), "model", None)
    # TorchScript's modules cannot be indexed.
    return layers[-1] if type(layers).__name__ == "Sequential" else None


def _free_head(backend: Any) -> None:
    """Undo the user's `max_det` and `agnostic_nms` in an NMS-free head, and leave room there for a crowd."""
    if getattr(head := _head(backend), "end2end", False):
        head.max_det, head.agnostic_nms = MAX_RAW_BOXES, False


class _Unlimited:
    """Stands in for `predict`, whose own `max_det` of 300 would cut a crowd."""

    def __init__(self, yolo: Any) -> None:
        self.yolo = yolo

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        limit = {"max_det": self.yolo.overrides.get("max_det", MAX_CROWD_BOXES)}
        return type(self.yolo).predict(self.yolo, *arguments, **limit | options)


class _Hook:
    """What the hooks of predictors and validators share."""

    def __init__(self, runner: Any, choose: Choose) -> None:
        self.runner, self.choose = runner, choose
        self.is_rt_detr = _is_rt_detr(runner)
        self.original = runner.postprocess
        self.kept: list[RawBoxes] = []
        self.names: dict[int, str] | None = getattr(choose, "names", None)
        self.data_ids: np.ndarray | None = None

    def run(self, outputs: Any, frames: Sequence[Frame], flagged: Any, classes: int, *more: Any, **named: Any) -> Any:
        """Call the original `postprocess` on the chosen boxes. `flagged` is where it looks for `end2end`."""
        head = _first_tensor(outputs)
        was_end_to_end = getattr(flagged, "end2end", False)
        tables = as_array(head, "outputs")
        chosen = [
            self._chosen(at, table, frame, classes, was_end_to_end)
            for at, (table, frame) in enumerate(zip(tables, frames, strict=False))
        ]
        self.kept, options = [kept for kept, _ in chosen], self.runner.args
        # A score of 0 is above no `conf`, so the padding is dropped again.
        batch = np.zeros((len(chosen), max(map(len, self.kept)), chosen[0][1].shape[1]), np.float32)
        for padded, (_, table) in zip(batch, chosen, strict=True):
            padded[: len(table)] = table
        # The classes are chosen already.
        flagged.end2end, options.classes, asked = True, None, options.classes
        try:
            return self.original(_with_first_tensor(outputs, head.float().new_tensor(batch)), *more, **named)
        finally:
            flagged.end2end, options.classes = was_end_to_end, asked

    def keep(self, at: int, raw: RawBoxes, conf: float, limit: int) -> RawBoxes:
        """Pass the batch's image `at` through the model."""
        return self.choose(raw, conf, limit)

    def _chosen(
        self, at: int, table: np.ndarray, frame: Frame, classes: int, end_to_end: bool
    ) -> tuple[RawBoxes, np.ndarray]:
        """Return the chosen boxes, and their rows: box, score, class, then any mask or keypoint columns."""
        if self.is_rt_detr:
            if table.shape[1] != 6 or np.any(table[:, 5] % 1 > 0):
                raise BoxwiseError(
                    f"Ultralytics {version('ultralytics')} gives RT-DETR's boxes in an older form. "
                    "Upgrade it to 8.4.190 or later, or export the model to ONNX."
                )
            frame, raw = Frame(frame.size), choose_raw(proposals := heads.labelled(table, centred=True))
        elif end_to_end or table.shape[1] == 6:
            raw = choose_raw(proposals := heads.labelled(table), _HEAD_ROWS)
        else:
            raw = choose_raw(proposals := heads.class_scores(table.T, classes))
        raw, options = frame.to_image(raw), self.runner.args
        # `max_det` counts among the chosen `classes`. Versions differ on that, so both are applied here.
        limit = options.max_det if options.classes is None else MAX_CROWD_BOXES
        kept = self.keep(at, raw, options.conf, limit)
        if self.data_ids is not None:
            kept = kept._replace(classes=self.data_ids[kept.classes])
            kept = kept.take(np.flatnonzero(kept.classes >= 0))
        wanted = (kept.scores > options.conf) & (options.classes is None or np.isin(kept.classes, options.classes))
        kept = kept.take(np.flatnonzero(wanted)[: options.max_det])
        boxes = frame.to_network(kept.boxes)
        boxes = from_corners(boxes, "cxcywh" if self.is_rt_detr else "xyxy")
        assert proposals.extras is not None
        # Ultralytics has no column for ids here, and drops boxes with empty masks. So a tracked box goes by its place.
        labels = kept.classes if kept.tracks is None else np.arange(len(kept))
        return kept, np.column_stack([boxes, kept.scores, labels, proposals.extras[kept.rows]])


class _InPredictor(_Hook):
    def __init__(self, predictor: Any, choose: Choose) -> None:
        super().__init__(predictor, choose)
        predictor.postprocess = self.postprocess

    def keep(self, at: int, raw: RawBoxes, conf: float, limit: int) -> RawBoxes:
        predictor = self.runner
        if predictor.args.mode != "track" or not isinstance(self.choose, Chooser):
            return self.choose(raw, conf, limit)
        if cameras := cameras_of(predictor):
            return cameras[at if predictor.dataset.mode == "stream" else 0](raw, predictor.batch[0][at])
        return self.choose(raw, conf, limit, tracking=True)

    def postprocess(self, outputs: Any, inputs: Any, originals: Any, **more: Any) -> Any:
        canvas = (inputs.shape[3], inputs.shape[2])
        sizes = [image.shape[1::-1] for image in originals] if isinstance(originals, list) else [canvas] * len(inputs)
        frames = [Frame.letterboxed(size, canvas) for size in sizes]
        predictor = self.runner
        # Some versions cannot give a tracker the appearance of boxes that come in an NMS-free head's form.
        feature_maps, predictor._feats = getattr(predictor, "_feats", None), None
        try:
            results = self.run(outputs, frames, predictor.model, len(predictor.model.names), inputs, originals, **more)
        finally:
            predictor._feats = feature_maps
        for result, kept in zip(results, self.kept, strict=True):
            result.names = self.names or result.names
            if kept.tracks is not None:
                result.update(boxes=_with_ids(result.boxes.data, kept))
        if feature_maps is not None:
            anchors = [inputs.new_empty(0).long().new_tensor(kept.rows) for kept in self.kept]
            for result, features in zip(results, predictor.get_obj_feats(feature_maps, anchors), strict=True):
                result.feats = features
        return results


def _with_ids(boxes: Any, kept: RawBoxes) -> Any:
    """From a tensor's rows of a box, a score and a place in `kept`, make rows of the box, id, score and class."""
    table = as_array(boxes, "boxes")
    places = table[:, 5].astype(np.int64)
    assert kept.tracks is not None
    return boxes.new_tensor(np.column_stack([table[:, :4], kept.tracks[places], table[:, 4], kept.classes[places]]))


class _InValidator(_Hook):
    def __init__(self, validator: Any, choose: Choose) -> None:
        super().__init__(validator, choose)
        self.frames: list[Frame] = []
        validator.init_metrics, validator.preprocess = self.init_metrics, self.preprocess
        validator.postprocess = self.postprocess
        self._match_data(validator)

    def _match_data(self, validator: Any) -> None:
        """Answer in the data set's ids, where the model answers in labelled classes that have their names."""
        data, own = validator.data["names"], validator.names or {}
        if not self.names and (not own or getattr(getattr(self.choose, "model", None), "keep_other_classes", True)):
            return
        self.data_ids = ids_in_data(self.names or own, data)
        self.names = self.names if self.data_ids is None else data
        if self.names and len(own) < len(data):
            # It has left out the labels past the network's count of classes.
            validator.names = self.names
            validator.dataloader = validator.get_dataloader(validator.data[validator.args.split], validator.args.batch)

    def init_metrics(self, backend: Any) -> None:
        self.class_count = len(backend.names)
        type(self.runner).init_metrics(self.runner, UnderNames(backend, self.names) if self.names else backend)
        _free_head(backend)

    def preprocess(self, batch: dict[str, Any]) -> Any:
        self.frames = [
            Frame((width, height), (round(width * gain_x), round(height * gain_y)), (int(left), int(top)))
            for (height, width), ((gain_y, gain_x), (left, top)) in zip(
                batch["ori_shape"], batch["ratio_pad"], strict=True
            )
        ]
        return type(self.runner).preprocess(self.runner, batch)

    def postprocess(self, outputs: Any) -> Any:
        return self.run(outputs, self.frames, self.runner, self.class_count)


def _first_tensor(outputs: Any) -> Any:
    return _first_tensor(outputs[0]) if isinstance(outputs, list | tuple) else outputs


def _with_first_tensor(outputs: Any, tensor: Any) -> Any:
    if isinstance(outputs, list | tuple):
        return type(outputs)([_with_first_tensor(outputs[0], tensor), *outputs[1:]])
    return tensor
