"""Tests against the real frameworks. Run them by name: pytest tests/frameworks"""

import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import boxwise
from boxwise.data.arrays import Kept
from boxwise.runtime.run import Chosen

# Set before the frameworks are imported: no analytics, no installing, and no use of the user's own settings.
_SETTINGS = tempfile.TemporaryDirectory()
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=_SETTINGS.name)
# With CI set, OpenVINO does not report its use.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", CI="true")

DOCS = Path(__file__).parents[2] / "docs"


def draw(path, seed, size=(160, 120)):
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(60, 200, (6, 8, 3), np.uint8)).resize(size)
    for corner in rng.uniform(0, 0.7, (6, 2)) * size:
        ImageDraw.Draw(image).ellipse([*corner, *corner + rng.uniform(15, 45, 2)], tuple(rng.integers(0, 256, 3)))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    """Work in a folder that has photo.jpg, square.png, images/val and images/test."""
    monkeypatch.chdir(tmp_path)
    draw(tmp_path / "photo.jpg", 100)
    draw(tmp_path / "square.png", 101, (128, 128))
    for seed in range(36):
        draw(tmp_path / f"images/{'val' if seed < 30 else 'test'}/picture{seed:02}.jpg", seed)
    return tmp_path


@pytest.fixture
def truth_near():
    """Make up a truth that an untrained detector finds: its best boxes, moved a little."""

    def make(found):
        rows = []
        for image in range(len(found.images)):
            own = found.rows_of(image)
            rows += list(own.start + boxwise.nms(found.boxes[own], found.scores[own], None, iou=0.3)[:5])
        best = found.take(np.array(rows))
        boxes = best.boxes + 0.03 * np.tile(best.boxes[:, 2:] - best.boxes[:, :2], 2) * [1, 1, -1, -1]
        shared = {name: getattr(best, name) for name in ("labels", "offsets", "images", "sizes", "classes")}
        return boxwise.Truth(boxes=boxes, **shared)

    return make


@pytest.fixture
def run_page():
    """Run a page's Python blocks in order, and return their variables."""

    def run(page, **given):
        blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
        exec(compile("\n".join(blocks), page, "exec"), given)
        return given

    return run


class PlainNms:
    """Stands in for a model. With it attached, a framework must give what it gives alone."""

    def __init__(self, iou=1.0):
        self.iou, self.given = iou, []
        self.fitted = boxwise.Layout().fit(boxwise.Detections.from_arrays([0], [[0, 0, 9, 9]], [0.5], [0])).fitted
        vars(self.fitted)["run"] = self._run

    def _run(self, batch, intake, cut):
        options = {"min_score": max(cut.floors[0], 0), "max_boxes": cut.limit if cut.exempt > 1 else None}
        boxes, scores, _, rows = self(*batch[:3], size=tuple(batch.sizes[0]), **options)
        return Chosen(rows, boxes, scores, batch.labels[rows].astype(np.int32))

    def __call__(self, boxes, scores, classes, *, size, min_score, max_boxes, **options):
        self.given.append((boxes, scores, classes, size))
        rows = boxwise.nms(boxes, scores, classes, iou=self.iou)
        rows = rows[scores[rows] > (min_score or 0)][:max_boxes]
        return Kept(boxes[rows], scores[rows], classes[rows], rows)


@pytest.fixture
def plain_nms():
    return PlainNms
