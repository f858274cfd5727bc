"""transformers' object detection: DETR and the models that follow it, with `logits` and `pred_boxes`."""

import copy
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from boxwise._support.errors import BoxwiseError
from boxwise.adapters import heads
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.classes import catalog_of, names_by_id
from boxwise.adapters.collecting import Images, collect
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.raw import Frame, RawBoxes, Size, choose_raw, size_of
from boxwise.data.arrays import as_array
from boxwise.data.detections import Detections
from boxwise.data.origin import Origin


class DetrFinder(BoxFinder):
    """A detector and its image processor."""

    def __init__(self, detector: Any, processor: Any, size: Size | None = None) -> None:
        self._detector, self._processor, self._size = detector, processor, size
        self.names, self.classes = names_by_id(detector.config.id2label), catalog_of(detector.config.id2label)
        self.origin = _origin(processor, size)
        side = _sides(processor).get("shortest_edge") or 640
        self.input_size = size or (_sides(processor).get("width") or side, _sides(processor).get("height") or side)

    def run(self, images: Sequence[np.ndarray], size: Size | None = None) -> list[RawBoxes]:
        import torch

        size, found = self._size if size in (None, self.input_size) else size, []
        options = {} if size is None else {"size": _resized(_sides(self._processor), size)}
        # One at a time: in a batch, an image is padded to the size of the others, which changes its boxes.
        for image in images:
            inputs = self._processor(images=Image.fromarray(image), return_tensors="pt", **options)
            with torch.inference_mode():
                outputs = self._detector(**inputs.to(self._detector.device, self._detector.dtype))
            found.append(_decoded(outputs, 0, size_of(image), self._detector.config.num_labels))
        return found


def _sides(processor: Any) -> dict[str, int]:
    return {key: side for key, side in dict(processor.size).items() if side}


def _resized(usual: dict[str, int], size: Size) -> dict[str, int]:
    if "shortest_edge" in usual:
        return {key: side * min(size) // usual["shortest_edge"] for key, side in usual.items()}
    return {"width": size[0], "height": size[1]}


def _origin(processor: Any, size: Size | None = None) -> Origin:
    sides = _sides(processor)
    return Origin("detr", "nms-free", None if "shortest_edge" in sides else max(size or sides.values()))


def raw_boxes(detector: Any, processor: Any, images: Images, *, split: str | None = None) -> Detections:
    """Return the boxes that a wrapped processor would give to a model."""
    modes = [(module, module.training) for module in detector.modules()]
    detector.eval()
    try:
        return collect(DetrFinder(detector, processor), images, split)
    finally:
        for module, training in modes:
            module.training = training


def wrap(detector: Any, processor: Any, model: Any, *, if_unlike: str = "stop") -> "Processor":
    """Return an image processor whose `post_process_object_detection` uses a boxwise model, or the one at a path."""
    inner = processor.inner if isinstance(processor, Processor) else processor
    choose = Chooser(model, catalog_of(detector.config.id2label), if_unlike)
    choose.check(_origin(inner))
    return Processor(inner, choose, detector.config.id2label)


def attach(pipeline: Any, model: Any, *, if_unlike: str = "stop") -> Any:
    """Put a boxwise model, or the one at a path, into an object-detection pipeline. Return `pipeline`."""
    pipeline.image_processor = wrap(pipeline.model, pipeline.image_processor, model, if_unlike=if_unlike)
    pipeline.postprocess = partial(_postprocess, pipeline)
    return pipeline


def _postprocess(pipeline: Any, *arguments: Any, **options: Any) -> Any:
    """Run a pipeline's last step with the processor's names for the labels. The detector's config keeps its own."""
    view = copy.copy(pipeline)
    if isinstance(pipeline.image_processor, Processor):
        view.model = SimpleNamespace(config=SimpleNamespace(id2label=pipeline.image_processor.id2label))
    return type(pipeline).postprocess(view, *arguments, **options)


class Processor:
    """Stands in for an image processor. The original is untouched, since it saves its attributes as JSON.

    `id2label` names the labels that it returns.
    """

    def __init__(self, inner: Any, chooser: Chooser, id2label: dict[int, str]) -> None:
        self.inner, self._choose, self._classes = inner, chooser, len(id2label)
        self.id2label = chooser.names or id2label

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.inner(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        # Copying and unpickling look for special methods before `inner` is set.
        if name == "inner" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def post_process_object_detection(
        self, outputs: Any, threshold: float = 0.5, target_sizes: Any = None, top_k: int | None = None
    ) -> list[dict[str, Any]]:
        """Return each image's `scores`, `labels` and `boxes`. `target_sizes` holds each one's height and width."""
        import torch

        if target_sizes is None or len(target_sizes) != len(outputs.logits):
            raise BoxwiseError("boxwise works in pixels. Give target_sizes: the height and width of each image.")
        results = []
        for at, (height, width) in enumerate(target_sizes):
            size = (int(width), int(height))
            kept = self._choose(_decoded(outputs, at, size, self._classes), threshold, top_k)
            columns = {"scores": kept.scores, "labels": kept.classes, "boxes": kept.boxes}
            results.append(
                {key: torch.as_tensor(column, device=outputs.logits.device) for key, column in columns.items()}
            )
        return results


def _decoded(outputs: Any, image: int, size: Size, classes: int) -> RawBoxes:
    centred, logits = as_array(outputs.pred_boxes[image], "boxes"), as_array(outputs.logits[image], "logits")
    decode = heads.softmax_queries if logits.shape[1] == classes + 1 else heads.sigmoid_queries
    return Frame(size).to_image(choose_raw(decode(centred, logits)))
