"""The report's findings as sentences."""

from markupsafe import Markup

from boxwise._support.text import counted
from boxwise.report.goals import goal_row
from boxwise.report.influences import Influences, Relation
from boxwise.report.study import Study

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


def direction(study: Study) -> int:
    """Return 1 if the model is clearly better than its baseline, −1 if it is clearly worse, and else 0."""
    return int(study.gain.low > 0) - int(study.gain.high < 0) if len(study.groups) > 1 else 0


def verdict(study: Study) -> str:
    """Return the gain over the baseline with its interval, and the time for an image, in one sentence."""
    gain, baseline = study.gain, study.before.name
    interval = f"95% interval {signed(100 * gain.low)} to {signed(100 * gain.high)}"
    claim = {
        1: f"gains {100 * gain.ap:.2f} AP over {baseline} ({interval})",
        0: f"shows no clear difference from {baseline} ({signed(100 * gain.ap)} AP, {interval})",
        -1: f"loses {-100 * gain.ap:.2f} AP against {baseline} ({interval})",
    }[direction(study)]
    if len(study.groups) < 2:
        one = "image" if len(study.truth.images) < 2 else "group of images"
        claim = f"differs from {baseline} by {signed(100 * gain.ap)} AP on this one {one}"
    return f"The model {claim}, and takes {duration(study.run.seconds)} per image."


def findings(study: Study) -> list[str]:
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
        f"It makes {counted(after, 'mistake')}, counting wrong boxes and missed objects, against {before:,} for "
        f"{baseline}. Each has its best threshold."
    )
    for level in (0.95, 0.9, 0.8) if study.has_thresholds else ():
        row = goal_row(study, f"precision at least {level}")
        if row.before is not None and row.after is not None:
            found = f"it finds {row.after:.1%} of the objects, against {row.before:.1%} for {baseline}"
            return [advice, errors, f"When {level:.0%} of the boxes must be right, {found}."]
    return [advice, errors]


def fitted_warning(study: Study) -> str | None:
    """Return what must be said if the model was fitted on these images."""
    share = study.model.share_fitted_on(study.truth)
    if share <= 0.01:
        return None
    which = "these images" if share >= 0.995 else f"{share:.0%} of these images"
    advice = "Report on other images to see what to expect."
    if not study.is_joint:
        advice = f"Held out during the fit, the gain was {signed(100 * study.model.summary.gain.ap)} AP."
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
