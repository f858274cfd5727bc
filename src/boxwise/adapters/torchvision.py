"""torchvision's detectors: Faster, Mask and Keypoint R-CNN, RetinaNet, FCOS, SSD and SSDlite.

boxwise replaces `postprocess_detections`, so the mask and keypoint heads run on the boxes that it keeps.
"""

import copy
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.adapters.choosing import Choose, Chooser, Recorder
from boxwise.adapters.classes import ClassNames, catalog_of, names_by_id
from boxwise.adapters.collecting import Images, collect
from boxwise.adapters.decoding import CROWD_SCORE, MAX_CROWD_BOXES, MAX_RAW_BOXES, SCORE_FLOOR
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.raw import Frame, Proposals, RawBoxes, Size, choose_raw
from boxwise.data.arrays import as_array
from boxwise.data.detections import Detections
from boxwise.data.origin import Origin

# `postprocess_detections` sees only resized images. Each thread has its own value.
_original_sizes: ContextVar[list[Size]] = ContextVar("original_sizes")
# An R-CNN's mask head needs the detector's own labels, so the model's take their place only after it.
_answers: ContextVar[list[Any]] = ContextVar("answers")
_KEYS = ("boxes", "scores", "labels")
_USUAL_LIMITS = {"RoIHeads": (100,), "FCOS": (100,), "RetinaNet": (300,), "SSD": (200, 300)}


def attach(detector: Any, model: Any, *, names: ClassNames | None = None, if_unlike: str = "stop") -> Any:
    """Put a boxwise model, or the one at a path, in place of the detector's NMS. Return `detector`.

    `score_thresh` and `detections_per_img` then apply to the model's output; `nms_thresh` does nothing.
    `if_unlike` is as for the model's `apply`.
    """
    choose = Chooser(model, catalog_of(names), if_unlike)
    choose.check(_origin(detector))
    _install(detector, choose)
    head = getattr(detector, "roi_heads", detector)
    # The limit that torchvision sets by itself would cut a crowd.
    if head.detections_per_img in _USUAL_LIMITS.get(type(head).__name__, ()):
        head.detections_per_img = MAX_CROWD_BOXES
    return detector


def raw_boxes(
    detector: Any, images: Images, *, split: str | None = None, names: ClassNames | None = None
) -> Detections:
    """Return the boxes that an attached model would be given. `names[label]` names each class."""
    return collect(_TorchvisionFinder(detector, names), images, split)


class _TorchvisionFinder(BoxFinder):
    resizable = False

    def __init__(self, detector: Any, names: ClassNames | None) -> None:
        self.names, self.classes, self.origin = names_by_id(names), catalog_of(names), _origin(detector)
        self._weights, self._recorder = [*detector.parameters(), *detector.buffers()], Recorder()
        # The memo makes the copy share the weights.
        self._twin = copy.deepcopy(detector, {id(tensor): tensor for tensor in self._weights}).eval()
        _install(self._twin, self._recorder)

    def run(self, images: Sequence[np.ndarray], size: Size | None = None) -> list[RawBoxes]:
        import torch

        with torch.inference_mode():
            for image in images:
                self._twin([torch.from_numpy(image).permute(2, 0, 1).to(self._weights[0]) / 255])
        return self._recorder.taken()


def _origin(detector: Any) -> Origin:
    return Origin("r-cnn" if hasattr(detector, "roi_heads") else "torchvision", "raw")


def _install(detector: Any, choose: Choose) -> None:
    head = getattr(detector, "roi_heads", detector)
    if not hasattr(type(head), "postprocess_detections"):
        raise BoxwiseError(f"A {type(detector).__name__} is not one of torchvision's detectors. Give one, unscripted.")
    if not isinstance(head.postprocess_detections, _Postprocess):
        detector.transform.register_forward_pre_hook(_note_sizes)
        if head is not detector:
            head.register_forward_hook(_give_answers)
    head.postprocess_detections = _Postprocess(head, choose)


def _note_sizes(transform: Any, arguments: tuple[Any, ...]) -> None:
    _original_sizes.set([(image.shape[-1], image.shape[-2]) for image in arguments[0]])


def _give_answers(head: Any, arguments: Any, output: Any) -> None:
    for image, labels in zip(output[0], _answers.get(()), strict=False):
        image["labels"] = labels


class _Postprocess:
    def __init__(self, head: Any, choose: Choose) -> None:
        self.head, self.choose = head, choose

    def __call__(self, *arguments: Any) -> Any:
        import torch

        images = self._unsuppressed(arguments, SCORE_FLOOR, MAX_RAW_BOXES)
        if any(self._is_cut(scores) for _, scores, _ in images):
            crowds = self._unsuppressed(arguments, CROWD_SCORE, MAX_CROWD_BOXES, topk_candidates=MAX_CROWD_BOXES)
            images = [
                [torch.cat([sure, column[image[1] <= CROWD_SCORE]]) for sure, column in zip(crowd, image, strict=True)]
                for crowd, image in zip(crowds, images, strict=True)
            ]
        kept = [
            self._kept(columns, Frame(size, (shape[1], shape[0])))
            for columns, size, shape in zip(images, _original_sizes.get(), arguments[-1], strict=True)
        ]
        if not hasattr(self.head, "topk_candidates"):
            boxes, scores, answers, labels = map(list, zip(*kept, strict=True))
            _answers.set(answers)
            return boxes, scores, labels
        return [dict(zip(_KEYS, columns[:3], strict=True)) for columns in kept]

    def _unsuppressed(self, arguments: Sequence[Any], floor: float, count: int, **more: int) -> list[Sequence[Any]]:
        """Return each image's boxes, scores and labels by the head's own decoding, with an NMS that drops nothing."""
        lenient = copy.copy(self.head)
        vars(lenient).update(score_thresh=floor, nms_thresh=2.0, detections_per_img=count, **more)
        found = type(lenient).postprocess_detections(lenient, *arguments)
        # R-CNN heads give three lists; the others, a dictionary for each image.
        by_key = isinstance(found, tuple)
        return list(zip(*found, strict=True)) if by_key else [[image[key] for key in _KEYS] for image in found]

    def _is_cut(self, scores: Any) -> bool:
        """Say whether one of the head's counts may have cut into a crowd."""
        return int((scores > CROWD_SCORE).sum()) >= min(getattr(self.head, "topk_candidates", np.inf), MAX_RAW_BOXES)

    def _kept(self, columns: Sequence[Any], frame: Frame) -> tuple[Any, ...]:
        """Return the kept boxes, scores and classes, and the detector's own labels for them."""
        boxes, scores, labels = columns
        raw = frame.to_image(
            choose_raw(
                Proposals(as_array(boxes, "boxes"), False, as_array(scores, "scores"), as_array(labels, "labels"))
            )
        )
        kept = self.choose(raw, self.head.score_thresh, self.head.detections_per_img)
        return (
            boxes.new_tensor(frame.to_network(kept.boxes)),
            scores.new_tensor(kept.scores),
            labels.new_tensor(kept.classes),
            labels[labels.new_tensor(kept.rows)],
        )
