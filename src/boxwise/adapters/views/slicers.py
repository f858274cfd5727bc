"""SAHI's and supervision's slicers, with boxwise in place of their merge."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.adapters.classes import ClassNames, catalog_of, names_by_id
from boxwise.adapters.collecting import Images, collect
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.raw import RawBoxes, Size, size_of
from boxwise.data.detections import Detections
from boxwise.data.origin import SOURCE_OF, WHOLE, Origin
from boxwise.data.sources import EVERYWHERE

# The data field that holds a box's tile, as seen from the box's own corner, which the slicer then moves.
_TILE_FIELD = "boxwise_tile"


class Slicer(BoxFinder):
    """Another library's tiles, and one pass over the whole image, unmerged. A `Viewer` takes it as a detector."""

    resizable = False

    def __init__(self, names: ClassNames | None) -> None:
        self.names, self.classes, self.origin = names_by_id(names), catalog_of(names), Origin()

    def detect(self, images: Images, split: str | None = None) -> Detections:
        """Return the boxes to fit on, for a folder of images, a list of files, or a `data.yaml`'s split."""
        return collect(self, images, split)

    def run(self, images: Sequence[np.ndarray], size: Size | None = None) -> list[RawBoxes]:
        found = []
        for image in images:
            table = np.concatenate([np.reshape(part, (-1, 10)) for part in self._passes(image)]).astype(np.float32)
            windows, classes = table[:, 6:], table[:, 5].astype(np.int64)
            sources = np.where(windows[:, 2] < EVERYWHERE[2], SOURCE_OF["tiles"], WHOLE)
            rows = np.arange(len(table))
            found.append(RawBoxes(table[:, :4], table[:, 4], classes, rows, size_of(image), sources, windows))
        return found

    @abstractmethod
    def _passes(self, image: np.ndarray) -> list[Any]:
        """Return tables with a row for each box: its corners, score, class id and window, in the image's pixels."""


class SahiSlicer(Slicer):
    """Runs a SAHI detection model on SAHI's slices. The keywords are those of `sahi.slicing.slice_image`."""

    def __init__(self, detection_model: Any, **slicing: Any) -> None:
        super().__init__(detection_model.category_mapping)
        self._model, self._slicing = detection_model, slicing

    def _passes(self, image: np.ndarray) -> list[Any]:
        from sahi.predict import get_prediction
        from sahi.slicing import slice_image

        def rows(pixels: np.ndarray, window: Any) -> list[Any]:
            shift = np.array(window[:2] * 2)
            found = get_prediction(pixels, self._model).object_prediction_list
            return [[*(box.bbox.to_xyxy() + shift), box.score.value, box.category.id, *window] for box in found]

        slices = slice_image(image, **self._slicing)
        tiles = zip(slices.images, slices.starting_pixels, strict=True) if len(slices) > 1 else ()
        parts = [rows(tile, (x, y, x + tile.shape[1], y + tile.shape[0])) for tile, (x, y) in tiles]
        return [rows(image, EVERYWHERE.tolist()), *parts]


class SupervisionSlicer(Slicer):
    """Runs a callback through `supervision.InferenceSlicer`, whose keywords these are. It is given BGR arrays.

    `names` are the class names, in order or by id.
    """

    def __init__(
        self, callback: Callable[[np.ndarray], Any], *, names: ClassNames | None = None, **slicing: Any
    ) -> None:
        import supervision

        super().__init__(names)
        if slicing.get("batch_size", 1) != 1 or "overlap_filter" in slicing:
            raise BoxwiseError("boxwise merges the tiles, and calls back with one at a time. Leave out those keywords.")
        self._callback = callback
        self._slicer = supervision.InferenceSlicer(
            self._on_tile, overlap_filter=supervision.OverlapFilter.NONE, **slicing
        )

    def _on_tile(self, tile: np.ndarray) -> Any:
        found = self._callback(tile)
        if len(found):
            found.data[_TILE_FIELD] = np.array([0, 0, *size_of(tile)]) - np.tile(found.xyxy[:, :2], 2)
        return found

    def _passes(self, image: np.ndarray) -> list[Any]:
        def rows(found: Any, windows: np.ndarray) -> np.ndarray:
            if found.confidence is None or found.class_id is None:
                raise BoxwiseError("The callback's detections have no confidence or no class_id. Give both.")
            return np.column_stack([found.xyxy, found.confidence, found.class_id, windows])

        bgr = np.ascontiguousarray(image[..., ::-1])
        whole, tiled = self._callback(bgr), self._slicer(bgr)
        parts: list[Any] = [rows(whole, np.tile(EVERYWHERE, (len(whole), 1))) if len(whole) else []]
        if len(tiled):
            windows = np.round(np.asarray(tiled.data[_TILE_FIELD], float) + np.tile(tiled.xyxy[:, :2], 2))
            # An image that fits in one tile has been seen already.
            parts.append(rows(tiled, windows)[np.any(np.not_equal(windows, [0, 0, *size_of(image)]), axis=1)])
        return parts
