"""From a model that is fitted frame by frame to one with a video stage, judged on the same folds."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.data.detections import Detections
from boxwise.data.timeline import Timeline
from boxwise.runtime.applying import frame_by_frame, parts_in
from boxwise.runtime.calibration import UNCALIBRATED, as_gains
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.learned.network import Network
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.summary import Figures, VideoFigures
from boxwise.runtime.video.film import Film
from boxwise.runtime.video.footage import frame_keys
from boxwise.runtime.video.linking import PATIENCE
from boxwise.runtime.video.record import Outlook, Tracking
from boxwise.runtime.video.rescorer import Rescorer
from boxwise.runtime.video.stage import Tracker
from boxwise.training.lesson import Lesson
from boxwise.training.recipe import RECIPE, Span
from boxwise.training.summarising import calibration_and_counts
from boxwise.training.tuner import join_folds
from boxwise.training.video.linking import fit_linker
from boxwise.training.video.rescoring import Tutor

# Each is learned and calibrated on its own. A lookahead between two uses the shorter.
LOOKAHEADS = (0, 2, 8)
_TRIED = (0.0, 0.5, 1.0)
# Labels count as inside the image up to this many pixels past its border.
_OVERHANG = 1.0


def with_video_stage(
    fitted: Fitted, without_folds: Sequence[Weights | HandMade], found: Detections, lesson: Lesson
) -> Fitted:
    """`found` is the detector's own output on the lesson's images, with any context."""
    with progress("Learning from the frames' order", len(LOOKAHEADS) + 1) as advance:
        film = _held_out_film(fitted, without_folds, found, lesson)
        tracker = fitted.video_stages()[1]
        tracker = tracker._replace(linker=fit_linker(film, lesson.truth, tracker, lesson.referee.steady_objects))
        advance(1)
        outlooks, figures, best = list[Outlook](), [], 0.0
        for lookahead in LOOKAHEADS:
            outlook, measured = _outlook(film, lesson, tracker, lookahead, fitted.summary.model_figures, fitted.seed)
            figures.append(replace(measured, kept=measured.kept and measured.gain.ap > best))
            if figures[-1].kept:
                outlooks, best = [*outlooks, outlook], measured.gain.ap
            advance(1)
    summary = replace(fitted.summary, video=tuple(figures))
    return replace(fitted, of_video=Tracking(tracker.linker, tuple(outlooks)), summary=summary)


def _nearest(timeline: Timeline, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each image the nearest marked one of its sequence, and whether it can bear on that one."""
    order, count = timeline.order, len(marked)
    places = np.arange(count) + 2 * count * timeline.sequences[order]
    anchors = np.flatnonzero(marked[order])
    sides = anchors.take(np.searchsorted(anchors, np.arange(count)) - np.array([[1], [0]]), mode="clip")
    distances = abs(places[sides] - places)
    nearest, bears = np.empty(count, np.int64), np.empty(count, bool)
    nearest[order] = order[sides[distances.argmin(axis=0), np.arange(count)]]
    bears[order] = distances.min(axis=0) <= min(PATIENCE, count)
    return nearest, bears


def _held_out_film(
    fitted: Fitted, without_folds: Sequence[Weights | HandMade], found: Detections, lesson: Lesson
) -> Film:
    """Return each frame as the model that was fitted without its fold gives it."""
    parts, truth = parts_in(fitted, found), lesson.truth
    timeline = Timeline.of(frame_keys(*parts))
    nearest, bears = _nearest(timeline, np.arange(len(timeline.frames)) < len(truth.images))
    ends = np.cumsum([len(part.images) for part in parts])[:-1]
    folds, masks = np.split(lesson.tuner.folds[nearest], ends), np.split(bears, ends)
    models, outputs = [replace(fitted, scorer=scorer) for scorer in without_folds], []

    def output(model: Fitted, part: Detections) -> Detections:
        kept, labels = frame_by_frame(model, part, model.cut())
        known = np.flatnonzero(labels < len(truth.classes))
        return kept.take(known, labels=labels[known], classes=truth.classes)

    for whole, own, mask in zip(parts, folds, masks, strict=True):
        by_fold = [output(model, whole.take_images(mask & (own == fold))) for fold, model in enumerate(models)]
        like = replace(whole.take([]).take_images(mask), classes=truth.classes)
        outputs.append(join_folds(own[mask], by_fold, like))
    return Film.of(outputs, [each.labels for each in outputs])


def _outlook(
    film: Film, lesson: Lesson, tracker: Tracker, lookahead: int, by_frame: Figures, seed: int
) -> tuple[Outlook, VideoFigures]:
    truth, referee, judge = lesson.truth, lesson.referee, lesson.baseline.judge
    limits = np.where(truth.sizes > 0, truth.sizes, np.inf)[truth.image_index] + _OVERHANG
    clips = bool(np.all(truth.boxes[:, :2] >= -_OVERHANG) and np.all(truth.boxes[:, 2:] <= limits))
    learned = np.append(np.bincount(truth.labels[~truth.ignored], minlength=len(truth.classes)) > 0, False)
    tutor = Tutor(film, truth, tracker, lookahead, clips, seed)
    *by_fold, final = in_threads(tutor.networks, referee.subsets)
    masks = [np.pad(~subset, (0, len(film.own_images) - len(subset))) for subset in referee.subsets[:-1]]
    reels = [film.reels(_nearest(film.timeline, mask)[1]) for mask in masks]

    def rescorer(networks: tuple[Network, Network], edges: float, scores: float) -> Rescorer:
        scaled = networks[0].scaled(edges), networks[1].scaled(scores)
        seen = tutor.most_carried, tutor.most_move, tutor.steadiness
        return Rescorer._make([lookahead, *scaled, UNCALIBRATED, *seen, RECIPE.slack, learned, clips])

    def held_out(edges: float, scores: float) -> Detections:
        trackers = [tracker._replace(rescorer=rescorer(networks, edges, scores)) for networks in by_fold]
        return film.tracked(
            [(own, reel, mask) for own, each, mask in zip(trackers, reels, masks, strict=True) for reel in each],
            lookahead,
        )

    def best(span: Span, output: Callable[[float], Detections]) -> float:
        return span.at(referee.for_all([judge.rank(output(span.at(position))) for position in _TRIED], span.start))

    edges = best(RECIPE.video_edges, lambda share: held_out(share, RECIPE.video_scores.expected))
    scores = best(RECIPE.video_scores, lambda share: held_out(edges, share))
    kept = held_out(edges, scores)
    knots, counts = calibration_and_counts(replace(kept, scores=as_gains(kept.scores)), truth)
    gain = lesson.gain(judge.rank(kept), judge.rank(film.found), seed)
    # The film has the final class links, which saw these labels. That flatters both sides of the gain alike.
    figures = Figures(by_frame.ap + gain.ap, by_frame.ap50 + gain.ap50)
    measured = VideoFigures(lookahead, figures, gain, kept=tutor.steadiness > 0)
    return Outlook(rescorer(final, edges, scores)._replace(knots=knots), counts), measured
