"""Input in the form that an export takes, made up or from the user's files, and what the model makes of it."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
from PIL import Image

from boxwise.adapters.footage import Images, footage_of
from boxwise.adapters.raw import Size
from boxwise.data.arrays import Kept
from boxwise.data.batch import Batch
from boxwise.data.conventions import in_pixels
from boxwise.data.detections import Detections
from boxwise.data.scales import Squash
from boxwise.formats import read_detections
from boxwise.runtime.applying import stand_in
from boxwise.runtime.calibration import Cut
from boxwise.runtime.call import chosen_in
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.run import Chosen

# The objects in each made-up image. The last is more than the search reaches at any distance.
_OBJECTS = (0, 1, 2, 3, 5, 5, 8, 8, 12, 20, 30, 60)
_FRAMES = 10
# More add time, and no certainty.
_MOST_IMAGES = 100

Feed = dict[str, Any]
_floats = partial(np.asarray, dtype=np.float32)


def made_up_boxes(model: Fitted) -> Iterator[Feed]:
    """Yield images of clustered boxes in the model's classes, and on its scale of scores."""
    rng, fitted = np.random.default_rng(0), model.sources
    size = _floats(model.summary.usual_size or (640, 480))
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
        feed: Feed = {"boxes": _floats(boxes.clip(0, 1) * np.tile(size, 2)), "classes": classes, "size": size}
        feed["scores"] = _unsquashed(log_odds, model.squash)
        if fitted.names:
            feed["sources"] = rng.integers(0, len(fitted.names), count)
            by_source = [_unsquashed(log_odds, scale.squash) * _floats(scale.unit) for scale in fitted.scales]
            feed["scores"] = np.array(by_source)[feed["sources"], np.arange(count)]
        if fitted.windows:
            corners = np.tile(np.where(boxes[:, :2] < 0.4, 0, 0.4), 2) + np.array([0, 0, 0.6, 0.6])
            feed["windows"] = _floats(np.where(rng.random((count, 1)) < 0.6, corners, [0, 0, 1, 1]) * np.tile(size, 2))
            feed["boxes"] = feed["boxes"].clip(np.tile(feed["windows"][:, :2], 2), np.tile(feed["windows"][:, 2:], 2))
        yield feed


def made_up_video(model: Fitted) -> Iterator[Feed]:
    """Yield frames of one made-up image, whose boxes jitter and are often missed."""
    rng, still = np.random.default_rng(0), next(islice(made_up_boxes(model), _OBJECTS.index(12), None))
    for _ in range(_FRAMES):
        seen = rng.random(len(still["scores"])) < 0.5
        feed = {name: column if name == "size" else column[seen] for name, column in still.items()}
        yield feed | {
            "boxes": _floats(feed["boxes"] + np.tile(rng.normal(0, 0.002, (seen.sum(), 2)) * feed["size"], 2))
        }


def _ids_in_use(model: Fitted) -> list[int]:
    """Return the ids that may lead to a box in the answer."""
    linked = {*model.links.table.detected.tolist()}
    return [key for table in labels_by_source(model) for key, label in table.items() if not linked or label in linked]


def _unsquashed(log_odds: np.ndarray, squash: Squash) -> np.ndarray:
    return _floats((log_odds - squash.offset) / squash.slope if squash.slope else 1 / (1 + np.exp(-log_odds)))


def made_up_images() -> Iterator[np.ndarray]:
    """Yield blotches of colour, wide and tall, in which a detector finds some weak boxes."""
    rng = np.random.default_rng(0)
    sizes: list[Size] = [(640, 480), (426, 640), (640, 360)]
    for blotches, size in enumerate(sizes, 2):
        coarse = rng.integers(0, 256, (3 * blotches, 3 * blotches, 3), np.uint8)
        yield np.array(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))


def labels_by_id(model: Fitted, keys: np.ndarray | None = None) -> dict[int, int]:
    """Return the detector's label for each id that has one. `keys` are the classes that the ids stand for."""
    class_map = model.links.class_map
    if keys is None:
        return dict(class_map.known_ids.T.tolist())
    return {at: label for at, label in enumerate(class_map.of_array(keys).tolist()) if label < len(class_map.catalog)}


def labels_by_source(model: Fitted) -> list[dict[int, int]]:
    """Return `labels_by_id` for each source where they number their classes differently, and else the one for all."""
    numberings = model.sources.numberings
    if not numberings:
        return [labels_by_id(model)]
    listed = {int(key) for numbering in numberings.values() for key in numbering if key.lstrip("-").isdecimal()}
    ids = np.array(sorted(listed | {*labels_by_id(model)}))
    named = (model.sources.class_names(ids, source) for source in model.sources.names)
    return [{int(ids[at]): label for at, label in labels_by_id(model, keys).items()} for keys in named]


def called(model: Fitted, feed: Feed, **options: Any) -> Kept:
    """Call the model on a post-processor's inputs. Classes come back as the graph gives them."""
    (rows, boxes, scores, _), ids, _ = chosen_with_ids(model, model.cut(**options), feed)
    return Kept(boxes, scores, ids, rows)


def chosen_with_ids(model: Fitted, cut: Cut, feed: Feed) -> tuple[Chosen, np.ndarray, np.ndarray]:
    """As `chosen_in`, with the classes as an export gives them."""
    named: Feed = {"sources": np.array(model.sources.names)[feed["sources"]]} if "sources" in feed else {}
    chosen, classes, sizes = chosen_in(model, cut, **feed | named, if_unlike="model")
    if classes.dtype.kind != "U" or not len(classes):
        return chosen, classes, sizes
    labels = model.class_map.of_array(classes)
    ids = np.array(model.catalog.numbers).take(labels, mode="clip")
    return chosen, np.where(labels < len(model.catalog), ids, feed["classes"][chosen.rows]), sizes


def feeds_of(found: Detections, model: Fitted) -> Iterator[Feed]:
    """Yield the post-processor's inputs for each image."""
    found, tables = in_pixels(found), labels_by_source(model)
    settled = model.sources.settled(found)
    batch = Batch.of(settled, model.labels_of(settled))
    # A class that the model lacks gets an id that it lacks.
    ids = np.tile(
        max(map(max, filter(None, tables))) + 1 + np.arange(batch.labels.max(initial=0) + len(model.links.detector)),
        (len(tables), 1),
    )
    for own, table in zip(ids, tables, strict=True):
        own[list(table.values())] = list(table)
    classes = ids[batch.sources if len(tables) > 1 else 0, batch.labels]
    given = {
        "boxes": found.boxes,
        "scores": found.scores,
        "classes": classes,
        "sources": batch.sources,
        "windows": batch.windows,
    }
    columns = {name: column for name, column in given.items() if column is not None}
    for size, (start, stop) in zip(found.sizes, pairwise(found.offsets), strict=True):
        feed = {name: column[start:stop] for name, column in columns.items()}
        yield {name: x.astype("f4" if x.dtype.kind == "f" else "i8") for name, x in feed.items()} | {"size": size}


def given_feeds(model: Fitted, given: Any) -> Iterable[Feed]:
    """Return the first images of the user's detections, or of their file, if there are any."""
    if given is None:
        return ()
    found = given if isinstance(given, Detections) else read_detections(given)
    stand_in(model, found)
    return islice(feeds_of(found, model), _MOST_IMAGES)


def check_images(given: Images | None) -> Iterable[np.ndarray]:
    if given is None:
        return made_up_images()
    footage = footage_of(given)
    return (load() for _, load in footage.read(range(len(footage.images))[:_MOST_IMAGES]))
