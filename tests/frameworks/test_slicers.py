from pathlib import Path

import numpy as np
import pytest
import supervision as sv
from PIL import Image
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction
from scipy import ndimage

import boxwise
from boxwise.adapters.supervision import apply, to_supervision
from boxwise.adapters.views import SahiSlicer, SupervisionSlicer, Viewer
from boxwise.data.sources import source_keywords

NAMES = ["leaf", "berry"]
SAHI_SLICES = {"slice_height": 128, "slice_width": 128}
SUPERVISION_SLICES = {"slice_wh": 128, "overlap_wh": 32}


def red_patches(rgb):
    """A detector that sees its input at 64 pixels across, and so does better on tiles. Its scores tell nothing."""
    step = max(rgb.shape[1] // 64, 1)
    patches = ndimage.find_objects(ndimage.label(rgb[::step, ::step, 0] > 200)[0])
    boxes = np.array([[x.start, y.start, x.stop, y.stop] for y, x in patches], float).reshape(-1, 4) * step
    return boxes, 0.5 + boxes.sum(axis=1) % 37 / 100


class SahiModel(DetectionModel):
    def load_model(self):
        self.model, self.category_mapping = red_patches, {"0": "leaf", "1": "berry"}

    def set_model(self, model, **keywords):
        self.model = model

    def perform_inference(self, image):
        self._original_predictions = self.model(image)

    def _create_object_prediction_list_from_original_predictions(self, shift_amount_list=None, full_shape_list=None):
        shift = np.ravel([0, 0] if shift_amount_list is None else shift_amount_list).tolist()
        boxes, scores = self._original_predictions
        found = [
            ObjectPrediction(box, 1, "berry", score=score, shift_amount=shift)
            for box, score in zip(boxes.tolist(), scores.tolist(), strict=True)
        ]
        self._object_prediction_list_per_image = [found]


def callback(bgr):
    boxes, scores = red_patches(bgr[..., ::-1])
    return sv.Detections(boxes, confidence=scores, class_id=np.ones(len(boxes), int))


def by_sahi(path, **options):
    merged = get_sliced_prediction(str(path), SahiModel(), verbose=0, **SAHI_SLICES, **options).object_prediction_list
    return [box.bbox.to_xyxy() for box in merged], [box.score.value for box in merged]


def by_supervision(path, **options):
    merged = sv.InferenceSlicer(callback, **SUPERVISION_SLICES, **options)(np.array(Image.open(path))[..., ::-1])
    return merged.xyxy.tolist(), merged.confidence.tolist()


@pytest.fixture
def berries(tmp_path):
    """Return the truth of 30 pictures, each with a berry somewhere in each of four cells."""
    rng, rows = np.random.default_rng(0), []
    for name in (f"{rng.bytes(4).hex()}.png" for _ in range(30)):
        image = Image.new("RGB", (320, 256))
        for corner in rng.integers(2, (110, 80), (4, 2)) + np.array([[0, 0], [160, 0], [0, 128], [160, 128]]):
            rows.append((name, [*corner.tolist(), *(corner + rng.integers(15, 38, 2)).tolist()]))
            image.paste((255, 0, 0), rows[-1][1])
        image.save(tmp_path / name)
    return boxwise.Truth.from_arrays(*zip(*rows, strict=True), ["berry"] * len(rows))


def test_the_boxes_are_those_that_each_library_would_merge(berries, tmp_path):
    path = tmp_path / berries.images.names[0]
    ours = SupervisionSlicer(callback, names=NAMES, **SUPERVISION_SLICES)(path)
    tiles = ours.take(ours.sources == "tile")
    assert tiles.boxes.tolist() == by_supervision(path, overlap_filter=sv.OverlapFilter.NONE)[0]
    pixels = np.array(Image.open(path))
    for box, (x1, y1, x2, y2) in zip(tiles.boxes, tiles.windows.astype(int), strict=True):
        assert (box - (x1, y1, x1, y1)).tolist() in red_patches(pixels[y1:y2, x1:x2])[0].tolist()
    ours = SahiSlicer(SahiModel(), **SAHI_SLICES)(path)
    unmerged = by_sahi(path, postprocess_type="NMS", postprocess_match_metric="IOU", postprocess_match_threshold=1.1)
    assert sorted(ours.boxes.tolist()) == sorted(unmerged[0]) and set(ours.sources) == {"whole", "tile"}


@pytest.mark.parametrize("library", ["sahi", "supervision"])
def test_a_model_merges_the_tiles_better_than_the_library(berries, tmp_path, library):
    slicer, own_merge = {
        "sahi": (SahiSlicer(SahiModel(), **SAHI_SLICES), by_sahi),
        "supervision": (SupervisionSlicer(callback, names=NAMES, **SUPERVISION_SLICES), by_supervision),
    }[library]
    found = slicer.detect(tmp_path)
    model = boxwise.Layout().fit(found, berries)
    kept, first = model.apply(found), Path(tmp_path, found.images.names[0])
    np.testing.assert_array_equal(Viewer(slicer, model)(first).boxes, kept.boxes[kept.rows_of(0)])
    rows = [(name, *box) for name in berries.images.names for box in zip(*own_merge(tmp_path / name), strict=True)]
    theirs = boxwise.Detections.from_arrays(*zip(*rows, strict=True), ["berry"] * len(rows))
    assert boxwise.evaluate(kept, berries).ap > boxwise.evaluate(theirs, berries).ap + 0.05

    chosen = apply(model, to_supervision(found)[first.name], size=(320, 256))
    np.testing.assert_array_equal(chosen.xyxy, kept.boxes[kept.rows_of(0)])
    assert list(chosen.data["source"]) == source_keywords(kept.take_images([0]))["sources"].tolist()
