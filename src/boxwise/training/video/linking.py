"""Learning how to link boxes, from a truth that has track ids on neighbouring frames."""

from dataclasses import replace

import numpy as np
import polars as pl

from boxwise._support.threads import in_threads
from boxwise.data.detections import Detections, Truth
from boxwise.data.timeline import TRACK
from boxwise.formats.extras import track_ids
from boxwise.metrics.matching import match
from boxwise.ops.geometry import intersection
from boxwise.runtime.calibration import LIKELY
from boxwise.runtime.video.film import Film, Reel
from boxwise.runtime.video.linking import LINK_TERMS, USUAL_LINKER, Encounter, Linker, surroundings
from boxwise.runtime.video.stage import Tracker
from boxwise.runtime.video.state import BOX, DOUBT, FORECAST, GAP, LAST_SCORE, MISSED, PREVIOUS, SCORE
from boxwise.training.choosing import overturns
from boxwise.training.logistic import logistic_weights
from boxwise.training.video.sightings import as_detections, in_image_order, table_of, traced

_AGILITIES = (0.01, 0.1, 1.0)
# With fewer links between labelled frames, the choice among linkers would be chance.
_FEWEST_LINKS = 500
# Of the pairs of a track and a box in the same frame, and of the frames.
_MOST_PAIRS, _MOST_FRAMES = 2_000_000, 4000
_PRECISION = 1.0


def fit_linker(film: Film, truth: Truth, tracker: Tracker, steady_objects: float) -> Linker:
    """Return the learned linker whose tracks are most like the truth's, if its lead over the usual one pays for it."""
    ids, own = track_ids(truth), film.own_images
    # Objects are numbered over all the sequences.
    keys = np.column_stack([film.timeline.sequences[truth.image_index], ids])
    objects = np.where((ids >= 0) & ~truth.ignored, _numbered(keys), -1)
    order = film.timeline.order
    beside = own[order[1:]] & own[order[:-1]]
    if np.bincount(truth.image_index[objects >= 0], minlength=len(own))[order[1:][beside]].sum() < _FEWEST_LINKS:
        return USUAL_LINKER
    reels, sample = film.reels(), np.zeros(len(own), bool)
    sample[order[own[order]][:_MOST_FRAMES]] = True

    def learned(agility: float) -> Linker:
        start = USUAL_LINKER._replace(agility=agility)
        terms, same = _encounters(film.reels(sample), truth, objects, tracker._replace(linker=start))
        weights = logistic_weights(terms, same, start.weights.astype(np.float64), _PRECISION)
        return start._replace(weights=weights.astype(np.float32))

    def merit(linker: Linker) -> float:
        kept = film.tracked([(tracker._replace(linker=linker), reel, own) for reel in reels], 0)
        return _association(kept.take(kept.scores >= LIKELY), truth, objects, film.timeline.sequences)

    linkers = [USUAL_LINKER, *in_threads(learned, _AGILITIES)]
    merits = np.array([merit(linker) for linker in linkers])
    return linkers[merits.argmax()] if overturns(merits.max() - merits[0], steady_objects) else USUAL_LINKER


def _numbered(rows: np.ndarray) -> np.ndarray:
    # NumPy 2.0.0 returns a column.
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _objects_hit(found: Detections, truth: Truth, objects: np.ndarray) -> np.ndarray:
    return np.append(objects, -1)[match(found, truth).truth_rows]


def _encounters(
    reels: list[Reel], truth: Truth, objects: np.ndarray, tracker: Tracker
) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms of pairs of a track and a box that both show some object, and whether it is the same one."""
    columns, images = in_image_order(traced(reels, tracker, 0), lambda columns, images: images >= 0)
    found, before = as_detections(columns, images, columns[SCORE], truth), np.zeros(len(truth.images), np.int64)
    for reel in reels:
        before[reel.images[1:]] = reel.images[:-1]
    previous = np.where(columns[PREVIOUS] < 0, -1, found.offsets[before[images]] + columns[PREVIOUS].astype(np.int64))
    seen, last_seen = columns[MISSED] == 0, np.arange(len(images))
    shown = np.where(seen, _objects_hit(found, truth, objects), -1)
    while (lost := ~seen[last_seen]).any():
        last_seen[lost] = previous[last_seen[lost]]
    followed = np.where(previous < 0, -1, shown[last_seen[previous]])

    rows = pl.DataFrame({"image": images, "label": found.labels}).with_row_index()
    boxes_at = np.bincount(images[shown >= 0], minlength=len(truth.images))[images] * (followed >= 0)
    askers = np.flatnonzero(followed >= 0)[:: boxes_at.sum() // _MOST_PAIRS + 1]
    pairs = rows[askers].join(rows.filter(shown >= 0), on=["image", "label"]).sort("index", "index_right")
    tracks, boxes = pairs["index"].to_numpy(), pairs["index_right"].to_numpy()

    def box(row: int, places: np.ndarray) -> tuple:
        return tuple(columns[row : row + 4, places])

    near = intersection(surroundings(box(FORECAST, tracks)), box(BOX, boxes)) > 0
    tracks, boxes = tracks[near], boxes[near]
    track = box(FORECAST, tracks), columns[GAP, tracks], columns[DOUBT, tracks], columns[LAST_SCORE, previous[tracks]]
    encounter = Encounter(*track, box(BOX, previous[tracks]), box(BOX, boxes), columns[SCORE, boxes])
    terms = table_of((term for term, _ in LINK_TERMS.values()), len(tracks), encounter)
    return terms, (followed[tracks] == shown[boxes]).astype(np.float64)


def _association(kept: Detections, truth: Truth, objects: np.ndarray, sequences: np.ndarray) -> float:
    """Return the mean, over the labelled boxes, of the IoU in time between an object and the track that hits it."""
    hit = _objects_hit(replace(kept, extras={}), truth, objects)
    keys = np.column_stack([sequences[kept.image_index], kept.extras[TRACK]])
    tracks = _numbered(keys)
    (track, thing), both = np.unique([tracks[hit >= 0], hit[hit >= 0]], axis=1, return_counts=True)
    either = np.bincount(tracks)[track] + np.bincount(objects[objects >= 0])[thing] - both
    return float(np.sum(both * both / either) / np.sum(objects >= 0))
