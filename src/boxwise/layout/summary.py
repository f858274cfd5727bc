"""What a model was fitted on, and how it did on images held out from the fit."""

from dataclasses import dataclass, replace

from boxwise._support.errors import BoxwiseError, warn
from boxwise.baselines.hand_made import HandMade
from boxwise.baselines.tuner import Tuner
from boxwise.data.batch import Batch
from boxwise.data.detections import Detections
from boxwise.layout.classes import ClassMap
from boxwise.metrics.ranking import Gain, gain_interval
from boxwise.pairing.names import some

_IMAGES_TO_JUDGE_BY = 20


@dataclass(frozen=True)
class Figures:
    ap: float
    ap50: float


@dataclass(frozen=True)
class Summary:
    """All figures are cross-validated, from 0 to 1, over the classes that the detector has."""

    images: int
    objects: int
    boxes: int
    lowest_score: float
    # The share of boxes that the tuned NMS keeps: near 1 for input that is already suppressed.
    share_kept_by_nms: float
    folds: int
    tuned_nms: HandMade
    best_hand_made: HandMade
    nms_figures: Figures
    hand_made_figures: Figures
    model_figures: Figures
    # The model against the tuned NMS, with 95% intervals.
    gain: Gain
    choice: str


def summarise(found: Detections, tuner: Tuner, held_out: Detections, choice: str, seed: int) -> Summary:
    judge, truth = tuner.judge, tuner.judge.truth
    rankings = [judge.rank(kept) for kept in (tuner.held_out("nms"), tuner.held_out("any"), held_out)]
    nms, hand_made, model = (Figures(*judge.ap(ranking)) for ranking in rankings)
    return Summary(
        images=len(truth.images),
        objects=int(judge.classes[truth.labels[~truth.ignored]].sum()),
        boxes=len(found),
        lowest_score=float(found.scores.min()),
        share_kept_by_nms=_share_kept(tuner.best("nms"), found),
        folds=int(tuner.folds.max()) + 1,
        tuned_nms=replace(tuner.best("nms"), sources=tuner.sources),
        best_hand_made=replace(tuner.best("any"), sources=tuner.sources),
        nms_figures=nms,
        hand_made_figures=hand_made,
        model_figures=model,
        gain=gain_interval(rankings[2], rankings[0], judge.classes, groups=tuner.groups, seed=seed),
        choice=choice,
    )


def check_likeness(fitted: Summary, found: Detections, class_map: ClassMap, probabilities: bool) -> None:
    """Refuse, or warn of, detections that are unlike the fitted ones. Warnings hold no figure of one batch."""
    if not len(found):
        return
    lowest, highest, catalog = found.scores.min(), found.scores.max(), class_map.catalog
    if probabilities and not 0 <= lowest <= highest <= 1:
        raise BoxwiseError(
            f"{found.source} has scores from {lowest:g} to {highest:g}, but the model was fitted on scores from "
            "0 to 1. Apply it to the same detector's scores, or fit a model for this one."
        )
    if class_map.of_catalog(found.classes).min() >= len(catalog):
        warn(
            f"The model has none of the classes of {found.source} ({some(found.classes.keys)}), so every box goes "
            f"through NMS. Its classes are {some(catalog.keys)}; --class-names or --class-map can match them."
        )
    if len(found.images) < _IMAGES_TO_JUDGE_BY:
        return
    if probabilities and lowest > max(2 * fitted.lowest_score, fitted.lowest_score + 0.03):
        warn(
            f"The scores of {found.source} are cut off higher than the fitted ones, which went down to "
            f"{fitted.lowest_score:.3g}. The model allows for that, but gains more from all the boxes."
        )
    elif fitted.share_kept_by_nms < 0.7 and _share_kept(fitted.tuned_nms, found) > 0.97:
        warn(f"{found.source} seems to be past NMS already. The model was fitted on raw boxes, and gains more there.")
    elif fitted.share_kept_by_nms > 0.97 and _share_kept(fitted.tuned_nms, found) < 0.7:
        warn(f"{found.source} seems to be raw, but the model was fitted on boxes past NMS. Fit one on raw boxes.")


def _share_kept(rule: HandMade, found: Detections) -> float:
    """Return the share of boxes that an NMS rule keeps, on a few hundred images at most."""
    offsets = found.offsets[:201]
    batch = Batch(found.boxes, found.scores, found.labels, offsets, found.sizes[:200])
    rows = HandMade("nms", rule.setting).run(batch, len(found))[0]
    return len(rows) / max(int(offsets[-1]), 1)
