"""The report's findings as sentences."""

import math

from markupsafe import Markup

from boxwise._support.text import counted
from boxwise.report.goals import goal_row
from boxwise.report.influences import Influences, Relation
from boxwise.report.shares import Merge
from boxwise.report.study import Study
from boxwise.runtime.summary import Gain
from boxwise.runtime.video.footage import is_video

# For each of the seven relations: a cell's name, and its place in a sentence.
PLACES = ("far", "corner", "above", "on top", "below", "beside", "overlap")
_WHERE = (
    "far from it",
    "near a corner of it",
    "above it",
    "centred within it",
    "below it",
    "beside it",
    "overlapping it",
)


def signed(value: float, digits: int = 2) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def duration(seconds: float) -> str:
    """Return a time with two significant digits."""
    value, unit = (seconds, "s") if seconds >= 1 else (1000 * seconds, "ms")
    return f"{float(f'{value:.2g}'):g}\N{NO-BREAK SPACE}{unit}"


def interval(gain: Gain) -> str:
    return f"{signed(100 * gain.low)} to {signed(100 * gain.high)}"


def threshold(value: float) -> str:
    return f"{value:.9g}"


def grouping(study: Study) -> str:
    """Say which images the intervals treat as one, if any."""
    groups, images = study.groups, counted(len(study.truth.images), "image")
    if groups.same_scenes:
        return f"The {images} count as {len(groups):,} stretches of time, so the intervals hold for these scenes only."
    return groups.basis and f"For the intervals, the {images} count as {len(groups):,} groups ({groups.basis})."


def direction(study: Study) -> int:
    """Return 1 if the model is clearly better than its baseline, −1 if it is clearly worse, and else 0."""
    return int(study.gain.low > 0) - int(study.gain.high < 0) if len(study.groups) > 1 else 0


def verdict(study: Study) -> str:
    """Return the gain over the baseline with its interval, and the time for an image, in one sentence."""
    gain, baseline = study.gain, study.before.name
    span = f"95% interval {interval(gain)}"
    claim = {
        1: f"gains {100 * gain.ap:.2f} AP over {baseline} ({span})",
        0: f"shows no clear difference from {baseline} ({signed(100 * gain.ap)} AP, {span})",
        -1: f"loses {-100 * gain.ap:.2f} AP against {baseline} ({span})",
    }[direction(study)]
    if len(study.groups) < 2:
        one = "image" if len(study.truth.images) < 2 else "group of images"
        claim = f"differs from {baseline} by {signed(100 * gain.ap)} AP on this one {one}"
    if study.on_video:
        return f"Live on video, the model {claim}. Its per-frame part takes {duration(study.run.seconds)} per image."
    return f"The model {claim}, and takes {duration(study.run.seconds)} per image."


def findings(study: Study, merge: Merge | None) -> list[str]:
    """Return what the figures come to, for someone who has to decide and will read no further."""
    baseline, (before, after) = study.before.name, (int(side.image_errors.sum()) for side in study.sides)
    advice = {
        1: "On images like these, the model is the better choice.",
        0: f"These images give no clear reason to prefer the model to {baseline}.",
        -1: f"On images like these, stay with {baseline}, or fit the model again on such images.",
    }[direction(study)]
    if fitted_warning(study):
        advice = "Decide on other images than these, which the model has seen."
    errors = (
        f"It makes {counted(after, 'mistake')}, counting false positives and missed objects, against "
        f"{before:,} for {baseline}. Each has its best confidence threshold."
    )
    return [advice, *([_sources(study, merge)] if merge else []), errors, *_high_precision(study), *_idle_time(study)]


def _idle_time(study: Study) -> list[str]:
    tried_in_vain = not (study.is_joint or study.on_video) and study.model.summary.video and is_video(study.run.found)
    return ["Time added nothing in the fit, so on video the model only adds track ids."] if tried_in_vain else []


def _sources(study: Study, merge: Merge) -> str:
    """Part the gain of further passes from that of the model, since the baseline may run none."""
    nms, more = study.model.summary.tuned_nms, merge.others_add
    passes, gain = sum(share.passes for share in merge.shares), study.per_frame.ap.mean() - study.before.ap.mean()
    baseline = sum(share.passes for share in merge.shares if share.name not in nms.left_out)
    return (
        f"The model needs {passes} detector passes an image, and {study.before.name} needs {baseline}; the times leave "
        f"those out. With the source “{merge.main.name}” alone, the {'per-frame ' * study.on_video}model's gain "
        f"is {signed(100 * (gain - more.ap))} AP. The other passes add {signed(100 * more.ap)} AP "
        f"(95% interval {interval(more)})."
    )


def _high_precision(study: Study) -> list[str]:
    """Promise only what the stored threshold gives, since the best one is known only in hindsight."""
    for level in (0.95, 0.9, 0.8) if study.has_thresholds else ():
        row = goal_row(study, f"precision at least {level}")
        if row.stored.met and row.here and row.before and row.after:
            miss = (", which misses the goal" + " by no more than chance" * row.by_chance) * row.missed
            return [
                f"For {level:.0%} precision, the threshold to ship is {threshold(row.stored.threshold)}. Here it finds "
                f"{row.here.recall:.1%} of the objects at {math.floor(1000 * row.here.precision + 1e-9) / 10}% "
                f"precision{miss}. The best threshold in hindsight, {threshold(row.after.threshold)}, finds "
                f"{row.after.recall:.1%}, against {row.before.recall:.1%} for {study.before.name} at "
                f"{threshold(row.before.threshold)}."
            ]
    return []


def fitted_warning(study: Study) -> str | None:
    """Return what must be said if the model was fitted on these images."""
    share = study.model.share_fitted_on(study.truth)
    if share <= 0.01:
        return None
    which = "these images" if share >= 0.995 else f"{share:.0%} of these images"
    advice = "Report on other images to see what to expect."
    if not study.is_joint:
        summary = study.model.summary
        gain = f"{signed(100 * summary.gain.ap)} AP (95% interval {interval(summary.gain)})"
        chance = ", which is within chance" * (summary.gain.low <= 0 <= summary.gain.high)
        advice = f"Held out during the fit, the gain {'frame by frame ' * study.on_video}was {gain}{chance}."
        if (lead := summary.hand_made_figures.ap - summary.model_figures.ap) >= 0.00005:
            advice += f" There, a classical method beat the model by {100 * lead:.2f} AP: {summary.best_hand_made}."
    return f"The model was fitted on {which} or their scenes, so the figures here are too good. {advice}"


def relation_sentence(influences: Influences, relation: Relation) -> Markup:
    acting, other = (influences.classes.keys[label] for label in influences.pairs[relation.pair])
    effect = influences.effects[relation]
    if influences.scores is None:
        amount = f"by {abs(effect):.2f}"
    else:
        amount = "from {:.2f} to {:.2f}".format(*influences.scores[:, *relation])
    verb = "raises" if effect > 0 else "lowers"
    words = Markup("<b><bdi>{}</bdi></b> {} <b><bdi>{}</bdi></b> {}, {}.")
    return words.format(acting, verb, other, _WHERE[relation.place], amount)
