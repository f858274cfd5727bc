"""Made-up sources: detectors whose faults are their own, and one that also looks at tiles."""

from dataclasses import replace

import numpy as np
from synthetic import made_up

from boxwise import Detections, join_sources
from boxwise.data.sources import window_columns


def detector(truth, seed, blur=0.06):
    """Each object draws three near boxes. Strays score as high, and only other sources can tell them apart."""
    rng = np.random.default_rng(seed)
    owner, strays = np.repeat(np.arange(len(truth)), 3), len(truth) // 2
    sides = np.tile(truth.boxes[:, 2:] - truth.boxes[:, :2], 2)
    noise = rng.normal(0, blur, (len(truth), 4))[owner] + rng.normal(0, 0.005, (len(owner), 4))
    corners = rng.uniform(0, 500, (strays, 2))
    return Detections.from_rows(
        np.concatenate([truth.image_index[owner], rng.integers(0, len(truth.images), strays)]),
        boxes=np.vstack([truth.boxes[owner] + noise * sides[owner], np.hstack([corners, corners + 80])]),
        scores=rng.uniform(0.2, 0.95, len(owner) + strays),
        labels=np.concatenate([truth.labels[owner], rng.integers(0, len(truth.classes), strays)]),
        images=truth.images,
        classes=truth.classes,
        sizes=truth.sizes,
    )


def ensemble(images=60, seed=0):
    """Return three detectors' boxes by name, and the truth."""
    truth = made_up(images, seed=seed)[1]
    return {name: detector(truth, 3 * seed + at) for at, name in enumerate(("yolo", "detr", "rcnn"))}, truth


def tiles(images=60, seed=0):
    """Return boxes of the whole image and of four tiles, which cut them, and the truth."""
    truth = made_up(images, seed=seed)[1]
    parts = {"whole": detector(truth, 5 * seed, blur=0.09)}
    for at, (x, y) in enumerate([(0, 0), (256, 0), (0, 256), (256, 256)]):
        found, window = detector(truth, 5 * seed + at + 1, blur=0.03), np.float32([x, y, x + 384, y + 384])
        boxes = found.boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        found = replace(found, boxes=boxes, extras=window_columns(np.tile(window, (len(found), 1))))
        parts[f"tile {at}"] = found.take((boxes[:, 2:] - boxes[:, :2] > 8).all(axis=1))
    joined = join_sources(parts)
    sources = np.array([name.split()[0] for name in joined.extras["source"]])
    return replace(joined, extras=joined.extras | {"source": sources}), truth
