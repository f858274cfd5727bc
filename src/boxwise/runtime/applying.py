"""A data set through a fitted model, or through the tuned NMS where the model does not suit it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.progress import progress
from boxwise._support.settings import one_of, setting
from boxwise.data.arrays import checked
from boxwise.data.batch import Batch
from boxwise.data.conventions import in_pixels
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Detections
from boxwise.data.scales import are_probabilities
from boxwise.data.sources import differs_within_images, sources_of
from boxwise.data.timeline import TRACK
from boxwise.ops.suppress import nms_images, one_iou
from boxwise.runtime.calibration import Cut
from boxwise.runtime.checks import IF_UNLIKE, falls_back, none_known
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.run import Chosen, in_spans
from boxwise.runtime.summary import Summary
from boxwise.runtime.video.film import Film, has_shapes
from boxwise.runtime.video.footage import is_video

_IMAGES_TO_JUDGE_BY = 20


def apply(
    fitted: Fitted,
    found: Detections,
    if_unlike: str = "stop",
    video: bool | None = None,
    lookahead: int = 0,
    **keeping: Any,
) -> Detections:
    """Do what the model's `apply` says."""
    if nms := stand_in(fitted, found, if_unlike):
        return nms.apply(replace(found, context=()), **keeping)
    if not takes_as_video(fitted, found, video, lookahead):
        return frame_by_frame(fitted, found, fitted.cut(**keeping))[0]
    feed, tracker = fitted.video_stages(lookahead, not has_shapes(found), **keeping)
    film = Film.of(*zip(*(frame_by_frame(fitted, part, feed) for part in parts_in(fitted, found)), strict=True))
    return film.tracked([(tracker, reel, film.own_images) for reel in film.reels()], lookahead)


def takes_as_video(
    fitted: Fitted, found: Detections, video: bool | None, lookahead: int, are_frames: bool | None = None
) -> bool:
    """Settle the option `video`. Boxes that have ids keep them, unless the model has learned something of video.

    `are_frames` is what `is_video` says, where `found` lacks the boxes to tell.
    """
    if video is None and (TRACK not in found.extras or fitted.tracking.outlooks):
        video = is_video(found) if are_frames is None else are_frames
    if not video:
        refuse_lookahead(lookahead, found.source)
    return bool(video)


def refuse_lookahead(lookahead: int, source: str) -> None:
    if lookahead:
        raise BoxwiseError(
            f"{setting('lookahead')} is for video, and {source} is not taken for frames of one. "
            f"Leave it out, or give {setting('video', True)}."
        )


def uses_time(fitted: Fitted, found: Detections) -> bool:
    """Say whether `apply` may give other boxes or scores than the model does frame by frame."""
    return bool(fitted.tracking.outlooks) and is_video(found)


def parts_in(fitted: Fitted, found: Detections) -> list[Detections]:
    """Return the detections and any context, which may still hold sources that were left out of the fit."""
    parts = [found, *found.context]
    for at, part in enumerate(parts[1:], 1):
        (names, index), wanted = sources_of(part), fitted.sources.names or sources_of(found).names
        if index is not None and differs_within_images(part, index):
            parts[at] = part.take(np.isin(names, wanted)[index])
    return parts


def frame_by_frame(fitted: Fitted, found: Detections, cut: Cut) -> tuple[Detections, np.ndarray]:
    """Return what the model keeps of each image on its own, and the model's label for each box."""
    extras, found = found.extras, fitted.sources.settled(in_pixels(found))
    if not fitted.squash.slope and not are_probabilities(found.scores):
        raise BoxwiseError(
            f"{found.source} has scores outside 0 to 1, but the model was fitted on scores from 0 to 1. "
            "Apply it to the same detector's scores, or fit a model for this one."
        )
    with progress("Applying the model", len(found.images)) as advance:

        def run_span(span: Batch) -> Chosen:
            chosen = fitted.run(span, fitted.settled, cut)
            advance(len(span.sizes))
            return chosen

        rows, boxes, scores, labels = in_spans(run_span, Batch.of(found, fitted.labels_of(found)))
    bare = replace(found, extras=extras, context=())
    return fitted.links.answer(bare, rows, labels, boxes=boxes, scores=scores), labels


def proposals_in(fitted: Fitted, found: Detections) -> Detections:
    """Return what the model's `past_links` is given."""
    settled = fitted.sources.settled(found)
    proposals, rows = fitted.proposals(Batch.of(settled, fitted.labels_of(settled)))
    return fitted.links.answer(settled, rows, proposals.labels, scores=proposals.scores)


@dataclass(frozen=True)
class StandIn:
    """A model's tuned NMS in its place. It takes the model's options, and gives the detector's scores.

    It answers in the model's classes, by the best plain map.
    """

    fitted: Fitted

    @property
    def _method(self) -> HandMade:
        # Sources are settled first, since links must come between that and the method.
        return replace(self.fitted.summary.tuned_nms, sources=self.fitted.sources.unscaled())

    def one_image(self, batch: Batch, **options: Any) -> Chosen:
        """The batch has the detector's labels, and its sources and windows are as `SourceMap.given` returns them."""
        floor, limit = self._keeping(**options)
        batch = self.fitted.sources.one_image(batch._replace(scores=checked(*batch[:3])[1]))
        labels = self.fitted.links.plain_labels(batch.labels)
        rows = np.flatnonzero(labels >= 0)
        chosen = self._method.run(batch._replace(labels=labels).take(rows), limit)
        return Chosen._make(column[chosen.scores >= floor] for column in chosen._replace(rows=rows[chosen.rows]))

    def apply(self, found: Detections, **options: Any) -> Detections:
        floor, limit = self._keeping(**options)
        found = replace(self.fitted.sources.settled(in_pixels(found)), extras=found.extras)
        kept = self._method.apply(self.fitted.links.mapped(found), limit)
        return kept.take(kept.scores >= floor)

    def _keeping(
        self,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        **unused: Any,
    ) -> tuple[float, int]:
        """Return the lowest score to keep, and the most boxes in an image."""
        if operating_point is not None:
            raise BoxwiseError(
                f"An operating point holds for the model's scores, not for NMS's. Give {setting('min_score')}."
            )
        limit = max_boxes or (self.fitted.max_boxes if min_score is None else MAX_BOXES_PER_IMAGE)
        return -np.inf if min_score is None else min_score, int(min(limit, MAX_BOXES_PER_IMAGE))


def stand_in(fitted: Fitted, found: Detections, if_unlike: str = "stop") -> StandIn | None:
    """Check detections against the fitted ones. Return the tuned NMS, if that is to be used."""
    if one_of("if_unlike", if_unlike, IF_UNLIKE) == "model":
        return None
    found, taken = fitted.sources.settled(in_pixels(found)), fitted.links.class_map
    if len(found) and len(taken.catalog) <= taken.of_boxes(found).min():
        remedy = f"unless {setting('class_names')} or {setting('class_map')} matches them"
        causes = [f"{none_known(found.classes, taken.catalog)}, {remedy}"]
    else:
        causes = fitted.fingerprint.causes(taken.merged(found), fitted.squash)
    if falls_back(found.source, causes, if_unlike):
        return StandIn(fitted)
    warn_of_lesser_input(fitted.summary, found, probabilities=not fitted.squash.slope)
    return None


def warn_of_lesser_input(fitted: Summary, found: Detections, probabilities: bool) -> None:
    """Warn of detections that hold less than the fitted ones did, or more. Warnings hold no figure of one batch."""
    if len(found.images) < _IMAGES_TO_JUDGE_BY or not len(found) or not fitted.images:
        return
    if probabilities and found.scores.min() > max(2 * fitted.lowest_score, fitted.lowest_score + 0.03):
        warn(
            f"The scores of {found.source} are cut off higher than the fitted ones, which went down to "
            f"{fitted.lowest_score:.3g}. The model allows for that, but gains more from all the boxes."
        )
    elif fitted.share_kept_by_nms < 0.7 and share_kept(fitted.tuned_nms, found) > 0.97:
        warn(f"{found.source} seems to be past NMS already. The model was fitted on raw boxes, and gains more there.")
    elif fitted.share_kept_by_nms > 0.97 and share_kept(fitted.tuned_nms, found) < 0.7:
        warn(f"{found.source} seems to be raw, but the model was fitted on boxes past NMS. Fit one on raw boxes.")


def share_kept(rule: HandMade, found: Detections) -> float:
    """Return the share of boxes that an NMS rule keeps, on a few hundred images at most."""
    offsets = found.offsets[:201]
    rows = nms_images(found.boxes, found.scores, found.labels, offsets, one_iou(rule.setting), len(found))
    return len(rows) / max(int(offsets[-1]), 1)
