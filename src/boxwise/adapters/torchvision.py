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
from boxwise.adapters.classes import ClassNames, catalog_of
from boxwise.adapters.collecting import Images, collect
from boxwise.adapters.raw import MAX_RAW_BOXES, SCORE_FLOOR, Frame, RawBoxes, Size, from_labelled
from boxwise.data.arrays import as_array
from boxwise.data.detections import Detections

# `postprocess_detections` sees only resized images. Each thread has its own value.
_original_sizes: ContextVar[list[Size]] = ContextVar("original_sizes")
_KEYS = ("boxes", "scores", "labels")


def attach(detector: Any, model: Any, *, names: ClassNames | None = None) -> Any:
    """Put a boxwise model, or the one at a path, in place of the detector's NMS. Return `detector`.

    `score_thresh` and `detections_per_img` then apply to the model's output; `nms_thresh` does nothing.
    """
    _install(detector, Chooser(model, catalog_of(names)))
    return detector


def raw_boxes(
    detector: Any, images: Images, *, split: str | None = None, names: ClassNames | None = None
) -> Detections:
    """Return the boxes that an attached model would be given. `names[label]` names each class."""
    import torch

    recorder = Recorder()
    weights = [*detector.parameters(), *detector.buffers()]
    # The memo makes the copy share the weights.
    twin = copy.deepcopy(detector, {id(tensor): tensor for tensor in weights}).eval()
    _install(twin, recorder)

    def find(image: np.ndarray) -> RawBoxes:
        with torch.inference_mode():
            twin([torch.from_numpy(image).permute(2, 0, 1).to(weights[0]) / 255])
        return recorder.latest

    return collect(find, images, split, catalog_of(names))


def _install(detector: Any, choose: Choose) -> None:
    head = getattr(detector, "roi_heads", detector)
    if not hasattr(type(head), "postprocess_detections"):
        raise BoxwiseError(f"A {type(detector).__name__} is not one of torchvision's detectors. Give one, unscripted.")
    if not isinstance(head.postprocess_detections, _Postprocess):
        detector.transform.register_forward_pre_hook(_note_sizes)
    head.postprocess_detections = _Postprocess(head, choose)


def _note_sizes(transform: Any, arguments: tuple[Any, ...]) -> None:
    _original_sizes.set([(image.shape[-1], image.shape[-2]) for image in arguments[0]])


class _Postprocess:
    def __init__(self, head: Any, choose: Choose) -> None:
        self.head, self.choose = head, choose

    def __call__(self, *arguments: Any) -> Any:
        # The head's own decoding, on a copy whose NMS lets everything through.
        lenient = copy.copy(self.head)
        lenient.score_thresh, lenient.nms_thresh, lenient.detections_per_img = SCORE_FLOOR, 2.0, MAX_RAW_BOXES
        found = type(lenient).postprocess_detections(lenient, *arguments)
        # R-CNN heads give three lists; the others, a dictionary for each image.
        by_key = isinstance(found, tuple)
        images = zip(*found, strict=True) if by_key else [[image[key] for key in _KEYS] for image in found]
        kept = [
            self._kept(columns, Frame(size, (shape[1], shape[0])))
            for columns, size, shape in zip(images, _original_sizes.get(), arguments[-1], strict=True)
        ]
        if by_key:
            return tuple(map(list, zip(*kept, strict=True)))
        return [dict(zip(_KEYS, columns, strict=True)) for columns in kept]

    def _kept(self, columns: Sequence[Any], frame: Frame) -> tuple[Any, Any, Any]:
        boxes, scores, labels = columns
        raw = frame.to_image(from_labelled(*map(as_array, columns, _KEYS)))
        kept = self.choose(raw, self.head.score_thresh, self.head.detections_per_img)
        return (
            boxes.new_tensor(frame.to_network(kept.boxes)),
            scores.new_tensor(kept.scores),
            labels.new_tensor(kept.classes),
        )
