"""Exact evaluation of a table, in memory that grows with the truth and not with the detections.

AP depends only on the order of the hits, and on how many other boxes lie between one hit and the next.
A first pass collects the hits. A second counts the other boxes into the gaps between them. Each class's
figures at a score threshold take a third.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from boxwise._support.files import AnyPath
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Detections, Truth, offsets_of
from boxwise.metrics.confusion import ThresholdCounts
from boxwise.metrics.evaluation import Outcomes, Scoring
from boxwise.metrics.matching import Matches
from boxwise.metrics.ordering import descending_keys, image_precedence
from boxwise.metrics.result import Evaluation
from boxwise.metrics.tracks import has_ids
from boxwise.pairing.classes import require_same_classes
from boxwise.runtime.operating import Curve
from boxwise.stream.batches import Batches, Portion, scratch_folder
from boxwise.stream.outline import Decoding, Pile, paired_outline
from boxwise.stream.running import runner_on
from boxwise.stream.table import Table


class _Share(NamedTuple):
    """A batch with its truth, and its images' places when scores tie."""

    batch: Portion
    truth: Truth
    precedence: np.ndarray


class _Boxes(NamedTuple):
    """Matched boxes. NumPy orders complex `keys` by real part and then imaginary: by score, then image and row."""

    keys: np.ndarray
    labels: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray


class _Ladder:
    """The order of all hits, by class or pooled. Its gaps are numbered from the top of the first group."""

    def __init__(self, hits: _Boxes, groups: int) -> None:
        self.groups = groups
        self.keys = np.sort(self._grouped(hits)[0])

    def _grouped(self, boxes: _Boxes) -> tuple[np.ndarray, np.ndarray]:
        groups = boxes.labels if self.groups > 1 else np.zeros_like(boxes.labels)
        return boxes.keys + groups * 2.0**32, groups

    def gaps(self, boxes: _Boxes) -> np.ndarray:
        """Return the gap in which each box lies. A hit closes its gap, and each group ends in an open one."""
        keys, groups = self._grouped(boxes)
        # Searching in order stays in the cache, and is ten times as fast.
        order, gaps = np.argsort(keys.real), groups.astype(np.int64)
        gaps[order] += np.searchsorted(self.keys, keys[order])
        return gaps

    def tally(self, others: _Boxes) -> pl.DataFrame:
        masks = others.ignored.view(np.int64).ravel()
        return _summed(pl.DataFrame({"gap": self.gaps(others), "mask": masks, "boxes": np.ones_like(masks)}))

    def outcomes(self, hits: _Boxes, tally: pl.DataFrame) -> Outcomes:
        gaps = np.concatenate([tally["gap"], self.gaps(hits)])
        order = np.argsort(gaps, kind="stable")
        first_gaps = offsets_of(np.bincount(self._grouped(hits)[1], minlength=self.groups) + 1)
        ignored = tally["mask"].to_numpy().view(np.uint16).reshape(-1, hits.ignored.shape[1])
        return Outcomes(
            np.searchsorted(gaps[order], first_gaps),
            np.concatenate([np.zeros_like(ignored), hits.hits]).take(order, axis=0),
            np.concatenate([ignored, hits.ignored]).take(order, axis=0),
            np.concatenate([np.zeros(len(tally), np.int32), hits.ranks])[order],
            np.concatenate([tally["boxes"], np.ones(len(hits.keys), np.int64)])[order],
        )


def evaluate_table(
    table: Table, truth: AnyPath, scoring: Scoring, reading: Mapping[str, Any], scheduler: str | None
) -> Evaluation:
    with runner_on(scheduler) as runner, scratch_folder() as scratch:
        outline, labelled = paired_outline(table, runner, truth, reading)
        require_same_classes(labelled.pairing)
        batches = Batches(outline, runner, scratch)
        precedence, classes = image_precedence(labelled.images), len(labelled.classes)

        def shares() -> Iterator[_Share]:
            return (_Share(batch, labelled.take_images(batch.places), precedence[batch.places]) for batch in batches)

        shared = outline.decoding, scoring
        parts, seen, tracked = zip(*runner.map("Matching", _hits, shared, shares(), len(batches)), strict=True)
        scoring = scoring.for_ids(any(tracked), labelled)
        shared = outline.decoding, scoring
        hits = _Boxes(*map(np.concatenate, zip(*parts, strict=True)))
        detected = np.any(seen, axis=0)
        counted = scoring.objects_to_find(labelled, detected)
        scoring.check_objects(labelled, counted)

        ladders = [_Ladder(hits, groups) for groups in ([classes, 1] if scoring.pooled else [classes])]
        piles, by_image = [Pile(_summed) for _ in ladders], []
        # Precision, recall and F1 peak at the scores of hits, so the curve needs no other thresholds.
        levels = np.unique(hits.scores[hits.hits[:, 0] & 1 == 1]) if scoring.wants_curve else hits.scores[:0]
        steps, ranking = np.zeros((2, len(levels)), np.int64), (*shared, ladders, detected, levels)
        for tallies, precisions, more in runner.map("Ranking", _others, ranking, shares(), len(batches)):
            by_image.append(precisions)
            steps += more
            for pile, tally in zip(piles, tallies, strict=True):
                pile.add(tally)
        by_class, *pooled = (ladder.outcomes(hits, pile.total()) for ladder, pile in zip(ladders, piles, strict=True))
        each_image = np.vstack(by_image) if scoring.per_image else None
        result = scoring.summarise(labelled, counted, by_class, pooled[0] if pooled else None, each_image)
        if not scoring.wants_curve:
            return result

        def count(threshold: float) -> ThresholdCounts:
            return reduce(add, runner.map("Counting", _counts, (*shared, detected, threshold), shares(), len(batches)))

        boxes, right = steps[:, ::-1].cumsum(axis=1)
        curve = Curve(levels[::-1], boxes, right, int(counted[:, 0].sum()))
        return scoring.with_curve(result, labelled, counted, curve, count)


def _hits(shared: tuple[Decoding, Scoring], share: _Share) -> tuple[_Boxes, np.ndarray, bool]:
    decoding, scoring = shared
    found = share.batch.load(decoding)
    hits = _chosen(found, scoring.match(found, share.truth), share.precedence, hit=True)
    return hits, np.bincount(found.labels, minlength=len(found.classes)) > 0, has_ids(found)


def _others(
    shared: tuple[Decoding, Scoring, list[_Ladder], np.ndarray, np.ndarray], share: _Share
) -> tuple[list[pl.DataFrame], np.ndarray, np.ndarray]:
    decoding, scoring, ladders, detected, levels = shared
    found = share.batch.load(decoding)
    matches = scoring.match(found, share.truth)
    others = _chosen(found, matches, share.precedence, hit=False)
    counted = scoring.objects_to_find(share.truth, detected)
    by_image = scoring.image_precisions(found, share.truth, matches, counted) if scoring.per_image else np.empty(0)
    return [ladder.tally(others) for ladder in ladders], by_image, _between(levels, found, matches)


def _between(levels: np.ndarray, found: Detections, matches: Matches) -> np.ndarray:
    """Return how many boxes, and how many hits, score from each of the rising `levels` up to the next."""
    if not len(levels):
        return np.zeros((2, 0), np.int64)
    chosen = matches.ignored & 1 == 0, matches.truth_rows >= 0
    return np.array(
        [np.diff(np.searchsorted(np.sort(found.scores[rows]), np.append(levels, np.inf))) for rows in chosen]
    )


def _counts(shared: tuple[Decoding, Scoring, np.ndarray, float], share: _Share) -> ThresholdCounts:
    decoding, scoring, detected, threshold = shared
    found = share.batch.load(decoding)
    found = found.take(found.scores >= np.float32(threshold))
    counted = scoring.objects_to_find(share.truth, detected)
    return scoring.count(found, share.truth, scoring.match(found, share.truth), counted, threshold)


def _chosen(found: Detections, matches: Matches, precedence: np.ndarray, hit: bool) -> _Boxes:
    """Return the boxes that are a hit at some threshold and size, or the others."""
    rows = np.flatnonzero((matches.hits_by_size.view(np.int64).ravel() != 0) == hit)
    images = found.image_index[rows]
    keys = descending_keys(found.scores[rows]) + 1j * (
        precedence[images] * MAX_BOXES_PER_IMAGE + rows - found.offsets[images]
    )
    columns = found.labels, matches.hits_by_size, matches.ignored_by_size, matches.ranks, found.scores
    return _Boxes(keys, *(column.take(rows, axis=0) for column in columns))


def _summed(tally: pl.DataFrame) -> pl.DataFrame:
    return tally.group_by("gap", "mask").sum()
