"""Exact evaluation of a table, in memory that grows with the truth and not with the detections.

AP depends only on the order of the hits, and on how many other boxes lie between one hit and the next.
A first pass collects the hits. A second counts the other boxes into the gaps between them.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from boxwise._support.files import AnyPath
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Detections, Truth, offsets_of
from boxwise.metrics.evaluation import Evaluation, Outcomes, Scoring
from boxwise.metrics.matching import Matches
from boxwise.metrics.ordering import descending_keys, image_precedence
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
        batches = Batches(outline, runner, scratch)
        precedence, classes = image_precedence(labelled.images), len(labelled.classes)

        def shares() -> Iterator[_Share]:
            return (_Share(batch, labelled.take_images(batch.places), precedence[batch.places]) for batch in batches)

        shared = outline.decoding, scoring
        parts, seen = zip(*runner.map("Matching", _hits, shared, shares(), len(batches)), strict=True)
        hits = _Boxes(*map(np.concatenate, zip(*parts, strict=True)))
        detected = np.any(seen, axis=0)
        counted = scoring.objects_to_find(labelled, detected)
        scoring.check_objects(labelled, counted)

        ladders = [_Ladder(hits, groups) for groups in ([classes, 1] if scoring.pooled else [classes])]
        piles, by_image = [Pile(_summed) for _ in ladders], []
        for tallies, precisions in runner.map("Ranking", _others, (*shared, ladders, detected), shares(), len(batches)):
            by_image.append(precisions)
            for pile, tally in zip(piles, tallies, strict=True):
                pile.add(tally)
    by_class, *pooled = (ladder.outcomes(hits, pile.total()) for ladder, pile in zip(ladders, piles, strict=True))
    return scoring.summarise(
        labelled, counted, by_class, pooled[0] if pooled else None, np.vstack(by_image) if scoring.per_image else None
    )


def _hits(shared: tuple[Decoding, Scoring], share: _Share) -> tuple[_Boxes, np.ndarray]:
    decoding, scoring = shared
    found = share.batch.load(decoding)
    hits = _chosen(found, scoring.match(found, share.truth), share.precedence, hit=True)
    return hits, np.bincount(found.labels, minlength=len(found.classes)) > 0


def _others(
    shared: tuple[Decoding, Scoring, list[_Ladder], np.ndarray], share: _Share
) -> tuple[list[pl.DataFrame], np.ndarray]:
    decoding, scoring, ladders, detected = shared
    found = share.batch.load(decoding)
    matches = scoring.match(found, share.truth)
    others = _chosen(found, matches, share.precedence, hit=False)
    counted = scoring.objects_to_find(share.truth, detected)
    by_image = scoring.image_precisions(found, share.truth, matches, counted) if scoring.per_image else np.empty(0)
    return [ladder.tally(others) for ladder in ladders], by_image


def _chosen(found: Detections, matches: Matches, precedence: np.ndarray, hit: bool) -> _Boxes:
    """Return the boxes that are a hit at some threshold and size, or the others."""
    rows = np.flatnonzero((matches.hits_by_size.view(np.int64).ravel() != 0) == hit)
    images = found.image_index[rows]
    keys = descending_keys(found.scores[rows]) + 1j * (
        precedence[images] * MAX_BOXES_PER_IMAGE + rows - found.offsets[images]
    )
    columns = found.labels, matches.hits_by_size, matches.ignored_by_size, matches.ranks
    return _Boxes(keys, *(column.take(rows, axis=0) for column in columns))


def _summed(tally: pl.DataFrame) -> pl.DataFrame:
    return tally.group_by("gap", "mask").sum()
