"""A made-up detector whose faults can be learned."""

from dataclasses import replace

import numpy as np

from boxwise import Catalog, Detections, Truth, pair


def made_up(images=200, classes=3, objects=3, seed=0, side=640):
    """Return paired detections and truth. Each object draws a noisy cluster of boxes, shifted right."""
    rng = np.random.default_rng(seed)

    def random_boxes(count):
        corner = rng.uniform(0, side - 140, (count, 2))
        return np.hstack([corner, corner + rng.uniform(40, 140, (count, 2))])

    image = np.repeat(np.arange(images), rng.poisson(objects, images))
    boxes, labels = random_boxes(len(image)), rng.integers(0, classes, len(image))
    owner = np.repeat(np.arange(len(image)), rng.integers(3, 12, len(image)))
    noise = rng.normal(0, 0.07, (len(owner), 4))
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    near = boxes[owner] + (noise + np.array([0.03, 0, 0.03, 0])) * sides[owner]
    near_logits = rng.normal(1, 1, len(image))[owner] - 4 * abs(noise).sum(1) + rng.normal(0, 0.7, len(owner))
    stray = images * objects * 2
    shared = {
        "images": Catalog(tuple(range(1, images + 1)), tuple(f"{at:05}.jpg" for at in range(images))),
        "classes": Catalog(names=tuple(f"class {at:04}" for at in range(classes))),
        "sizes": np.full((images, 2), side),
    }
    found = Detections.from_rows(
        np.concatenate([image[owner], rng.integers(0, images, stray)]),
        boxes=np.vstack([near, random_boxes(stray)]),
        scores=1 / (1 + np.exp(-np.concatenate([near_logits, rng.normal(-1.5, 1.3, stray)]))),
        labels=np.concatenate([labels[owner], rng.integers(0, classes, stray)]),
        **shared,
    )
    return found, Truth.from_rows(image, boxes=boxes, labels=labels, **shared)


def named(found, truth, names):
    """Return both under these names, or under random ones."""
    rng = np.random.default_rng(0)
    images = Catalog(names=tuple(names or (rng.bytes(8).hex() for _ in truth.counts)))
    return pair(replace(found, images=images), replace(truth, images=images))


def copies(found, truth, times, mirrored=False):
    """Return shuffled copies under random names, with a pixel of jitter, and each one's original."""
    rng = np.random.default_rng(0)
    originals = rng.permutation(np.repeat(np.arange(len(truth.images)), times))
    turned, parts = mirrored & (rng.random(len(originals)) < 0.5), []
    for part in (found.take_images(originals), truth.take_images(originals)):
        mirror = part.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [640, 0, 640, 0]
        parts.append(replace(part, boxes=rng.normal(np.where(turned[part.image_index, None], mirror, part.boxes), 1)))
    return *named(*parts, None), originals


def video(clips, frames):
    """Return the numbered frames of scenes whose objects drift, and each frame's clip."""
    of_frame = np.repeat(np.arange(clips), frames)
    parts = [part.take_images(of_frame) for part in made_up(clips, objects=7)]
    moved = (replace(part, boxes=part.boxes + (part.image_index % frames)[:, None] * 0.8) for part in parts)
    return *named(*moved, [f"clip{clip}_{at % frames}.jpg" for at, clip in enumerate(of_frame)]), of_frame


STOCK_NAMES = ("car", "bus", "cat", "dog", "keyboard", "person")
# The label of each stock class, where it has one.
COARSE = {"car": "vehicle", "bus": "vehicle", "cat": "animal", "dog": "animal", "person": "Person"}
COARSE_CLASSES = Catalog((0, 1, 2, 3), ("animal", "Person", "vehicle", "ghost"))


def stock(images=120, seed=0):
    """Return a stock detector's boxes, and truth in coarser classes. Keyboards have no label, and ghosts no boxes."""
    found, truth = made_up(images, len(STOCK_NAMES), 4, seed)
    labels = np.array([COARSE_CLASSES.names.index(COARSE.get(name, "ghost")) for name in STOCK_NAMES])[truth.labels]
    ghosts = labels == 3
    boxes = np.where(ghosts[:, None], [700, 700, 710, 710], truth.boxes)
    truth = replace(truth, boxes=boxes, labels=labels, classes=COARSE_CLASSES)
    return replace(found, classes=Catalog(tuple(range(len(STOCK_NAMES))), STOCK_NAMES)), truth
