"""transformers' object detection: DETR and the models that follow it, with `logits` and `pred_boxes`."""

from typing import Any

import numpy as np
from PIL import Image

from boxwise._support.errors import BoxwiseError
from boxwise.adapters import heads
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.classes import catalog_of
from boxwise.adapters.collecting import Images, collect
from boxwise.adapters.raw import Frame, RawBoxes, Size, size_of
from boxwise.data.arrays import as_array
from boxwise.data.detections import Detections


def raw_boxes(detector: Any, processor: Any, images: Images, *, split: str | None = None) -> Detections:
    """Return the boxes that a wrapped processor would give to a model."""
    import torch

    def find(image: np.ndarray) -> RawBoxes:
        inputs = processor(images=Image.fromarray(image), return_tensors="pt").to(detector.device, detector.dtype)
        with torch.inference_mode():
            return _decoded(detector(**inputs), 0, size_of(image), detector.config.num_labels)

    modes = [(module, module.training) for module in detector.modules()]
    detector.eval()
    try:
        return collect(find, images, split, catalog_of(detector.config.id2label))
    finally:
        for module, training in modes:
            module.training = training


def wrap(detector: Any, processor: Any, model: Any) -> "Processor":
    """Return an image processor whose `post_process_object_detection` uses a boxwise model, or the one at a path."""
    inner = processor.inner if isinstance(processor, Processor) else processor
    return Processor(inner, Chooser(model, catalog_of(detector.config.id2label)), detector.config.num_labels)


def attach(pipeline: Any, model: Any) -> Any:
    """Put a boxwise model, or the one at a path, into an object-detection pipeline. Return `pipeline`."""
    pipeline.image_processor = wrap(pipeline.model, pipeline.image_processor, model)
    return pipeline


class Processor:
    """Stands in for an image processor. The original is untouched, since it saves its attributes as JSON."""

    def __init__(self, inner: Any, choose: Chooser, classes: int) -> None:
        self.inner, self._choose, self._classes = inner, choose, classes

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
    return Frame(size).to_image(decode(centred, logits))
