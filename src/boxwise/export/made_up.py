"""Input to check a graph on, where the user gives none."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from boxwise.adapters.raw import Size
from boxwise.data.scales import Squash
from boxwise.export.labels import labels_by_source
from boxwise.export.wires import floats
from boxwise.runtime.fitted import Fitted

# The objects in each made-up image. The last is more than the search reaches at any distance.
_OBJECTS = (0, 1, 2, 3, 5, 5, 8, 8, 12, 20, 30, 60)

Feed = dict[str, Any]


def made_up_boxes(model: Fitted) -> Iterator[Feed]:
    """Yield images of clustered boxes in the model's classes, and on its scale of scores."""
    rng, fitted = np.random.default_rng(0), model.sources
    size = floats(model.summary.usual_size or (640, 480))
    used = _ids_in_use(model)
    for objects in _OBJECTS:
        owners = np.repeat(np.arange(objects), rng.integers(1, 12, objects))
        count, sides = len(owners), np.tile(rng.uniform(0.04, 0.3, (objects, 2)), 2)[owners]
        boxes = np.tile(rng.uniform(0, 0.7, (objects, 2)), 2)[owners] + sides * rng.normal(
            [0, 0, 1, 1], 0.06, (count, 4)
        )
        ids = rng.choice(used, 6)
        classes = np.where(rng.random(count) < 0.8, rng.choice(ids, objects)[owners], rng.choice(ids, count))
        # Some boxes come under a second class.
        twins = np.flatnonzero((np.diff(owners) == 0) & (np.diff(classes) != 0))
        boxes[twins + 1] = boxes[twins]
        log_odds = rng.normal(1, 2, objects)[owners] - rng.exponential(2, count)
        feed: Feed = {"boxes": floats(boxes.clip(0, 1) * np.tile(size, 2)), "classes": classes, "size": size}
        feed["scores"] = _unsquashed(log_odds, model.squash)
        if fitted.names:
            feed["sources"] = rng.integers(0, len(fitted.names), count)
            by_source = [_unsquashed(log_odds, scale.squash) * floats(scale.unit) for scale in fitted.scales]
            feed["scores"] = np.array(by_source)[feed["sources"], np.arange(count)]
        if fitted.windows:
            corners = np.tile(np.where(boxes[:, :2] < 0.4, 0, 0.4), 2) + np.array([0, 0, 0.6, 0.6])
            feed["windows"] = floats(np.where(rng.random((count, 1)) < 0.6, corners, [0, 0, 1, 1]) * np.tile(size, 2))
            feed["boxes"] = feed["boxes"].clip(np.tile(feed["windows"][:, :2], 2), np.tile(feed["windows"][:, 2:], 2))
        yield feed


def _ids_in_use(model: Fitted) -> list[int]:
    """Return the ids that may lead to a box in the answer."""
    linked = {*model.links.table.detected.tolist()}
    return [key for table in labels_by_source(model) for key, label in table.items() if not linked or label in linked]


def _unsquashed(log_odds: np.ndarray, squash: Squash) -> np.ndarray:
    return floats((log_odds - squash.offset) / squash.slope if squash.slope else 1 / (1 + np.exp(-log_odds)))


def made_up_images() -> Iterator[np.ndarray]:
    """Yield blotches of colour, wide and tall, in which a detector finds some weak boxes."""
    rng = np.random.default_rng(0)
    sizes: list[Size] = [(640, 480), (426, 640), (640, 360)]
    for blotches, size in enumerate(sizes, 2):
        coarse = rng.integers(0, 256, (3 * blotches, 3 * blotches, 3), np.uint8)
        yield np.array(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))
