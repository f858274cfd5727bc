"""Made-up video: objects that cross the frame, and a detector whose boxes jitter, blink and are sometimes false."""

from functools import cache

import numpy as np

from boxwise import Catalog, Detections, Layout, Truth, pair
from boxwise.data.timeline import frame_name

SIZE = (640, 480)


def moving(clips=6, frames=60, objects=5, seed=0, missed=0.12, shake=0.0):
    """Return paired detections and truth with track ids. The camera jumps by about `shake` pixels in each frame."""
    rng, count = np.random.default_rng(seed), clips * objects
    clip, frame, thing = np.indices((clips, frames, objects)).reshape(3, -1)
    image, thing = clip * frames + frame, clip * objects + thing
    start, end = rng.uniform((30, 30), (520, 340), (2, count, 2))
    pace = frame[:, None] / max(frames, 60)
    corners = start[thing] + pace * 0.6 * (end - start)[thing] + rng.normal(0, shake, (clips * frames, 2))[image]
    sides, labels = rng.uniform(40, 90, (count, 2))[thing], (thing % 2).astype(np.int32)
    boxes = np.hstack([corners, corners + sides])

    seen = np.repeat(np.flatnonzero(rng.random(len(boxes)) > missed), 2)
    near = boxes[seen] + np.tile(sides[seen], 2) * (
        rng.normal(0, 0.05, (len(boxes), 4))[seen] + rng.normal(0, 0.015, (len(seen), 4))
    )
    stray = rng.uniform((0, 0), (560, 400), (2 * clips * frames, 2))
    logits = np.concatenate([rng.normal(1, 1, len(boxes))[seen], rng.normal(-1, 1, len(stray))])
    shared = {
        "images": Catalog(names=tuple(frame_name(f"clip{a}", b + 1) for a in range(clips) for b in range(frames))),
        "classes": Catalog((0, 1), ("person", "car")),
        "sizes": np.tile(SIZE, (clips * frames, 1)),
    }
    found = Detections.from_rows(
        np.concatenate([image[seen], rng.integers(0, clips * frames, len(stray))]),
        boxes=np.vstack([near, np.hstack([stray, stray + rng.uniform(40, 80, stray.shape)])]),
        scores=1 / (1 + np.exp(-logits - rng.normal(0, 0.2, len(logits)))),
        labels=np.concatenate([labels[seen], rng.integers(0, 2, len(stray))]),
        **shared,
    )
    return pair(found, Truth.from_rows(image, boxes=boxes, labels=labels, extras={"track": thing + 1}, **shared))


@cache
def video_model():
    """Return a model with a learned video stage. Tests share it, and must not change it."""
    return Layout().fit(*moving())


def frames_of(found, images=None):
    """Yield the arguments of a call for each image."""
    for image in range(len(found.images)) if images is None else images:
        rows = found.rows_of(image)
        yield found.boxes[rows], found.scores[rows], found.labels[rows], tuple(found.sizes[image])
