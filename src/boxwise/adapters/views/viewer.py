"""From one image to its final boxes, through a model's views."""

import os
from typing import Any

import numpy as np
from PIL.Image import Image

from boxwise._support.files import AnyPath
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.opening import open_detector
from boxwise.adapters.raw import RawBoxes, Size
from boxwise.adapters.views.finder import views_for, with_views
from boxwise.adapters.views.slicers import Slicer
from boxwise.runtime.file import fitted_of


class Viewer:
    """A detector and a model together. Calling it on an image runs the model's views and merges their boxes.

    It may be called from several threads.

    Args:
        detector: an ONNX export, Ultralytics' weights or export, a Hugging Face model, a `Detector` or a `Slicer`.
        model: a model or its path.
        views: some of the model's views, such as "flip" or "none", to save time.
        tile_size, overlap: in place of those that it was fitted with.
        keeping: `min_score`, `max_boxes`, `operating_point`, `per_class` and `if_unlike`, as a model takes them.
    """

    def __init__(
        self,
        detector: AnyPath | BoxFinder,
        model: Any,
        *,
        views: str | list[str] | None = None,
        tile_size: Size | int | None = None,
        overlap: float | None = None,
        **keeping: Any,
    ) -> None:
        self.model = fitted_of(model)
        self.views = views_for(self.model, views, tile_size, overlap)
        if isinstance(detector, str | os.PathLike):
            detector = open_detector(detector, like=self.model.fingerprint.origin)
        self._finder = detector if isinstance(detector, Slicer) else with_views(detector, self.views, self.model)
        self._choose = Chooser(self.model, detector.classes, **keeping)
        self._choose.check(detector.origin)

    def __call__(self, image: AnyPath | Image | np.ndarray) -> RawBoxes:
        """Return the `boxes`, `scores`, `classes` and `sources` of a file, a Pillow image or a uint8 RGB array."""
        return self._choose(self._finder(image), None, None)
