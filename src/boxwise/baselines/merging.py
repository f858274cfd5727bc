"""Tuning the hand-made methods that need sources or windows: one source alone, the seam method, and fusion."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boxwise.baselines.tuner import Tuner

_IOUS = (0.4, 0.5, 0.6, 0.7, 0.8)
_SIGMAS = (0.1, 0.2, 0.5)
_VOTE_IOUS = (None, 0.65, 0.75, 0.85)
_WEIGHTS = (0.15, 0.3, 0.5, 0.7, 1.0)
_SEAMS = (0.01, 0.1, 0.5)
# For one source's weight against the others.
_STEPS = (0.5, 1.5)


def tune_merges(tuner: "Tuner") -> None:
    """Search one setting at a time, since the grid of them all has thousands of points."""

    def vary(family: str, name: str, values: Iterable[Any], **fixed: Any) -> None:
        best = tuner.best(family)
        tuner.measure(replace(best, **{name: value}, **fixed) for value in values)

    sources = tuner.sources.unscaled()
    pooled, count = replace(tuner.best("pooled"), sources=sources), len(sources.names)
    whole = [at for at, name in enumerate(sources.names) if name not in sources.tiled]
    alone = [tuple(float(at == source) for at in range(count)) for source in whole]
    # The IoU that suits the pooled boxes may not suit one source.
    tuner.measure(replace(pooled, setting=iou, weights=weights) for weights in alone for iou in (0.5, 0.7))
    if sources.windows and not whole:
        tuner.measure([replace(pooled, tiles=0.0)])
    vary("nms", "setting", _IOUS)
    if tuner.best("nms") != pooled:
        vary("nms", "setting", _SIGMAS, method="soft")
        vary("plain", "vote", _VOTE_IOUS)
    if sources.windows:
        tuner.measure(replace(pooled, seam=_SEAMS[0], tiles=weight) for weight in _WEIGHTS)
        for _ in range(2):
            vary("seam", "vote", _VOTE_IOUS)
            vary("seam", "setting", _IOUS, method="nms")
            vary("seam", "setting", _SIGMAS, method="soft")
            vary("seam", "seam", _SEAMS)
            vary("seam", "tiles", _WEIGHTS)
    if count:
        tuner.measure(replace(pooled, setting=0.6, fuse=iou) for iou in _IOUS)
        for _ in range(2 - sources.windows):
            vary("fusion", "setting", _IOUS)
            for at in range(count):
                best = tuner.best("fusion")
                stepped = (_stepped(best.weights or (1.0,) * count, at, step) for step in _STEPS)
                # So many weights would follow the noise of a rare class, unless each had to help on all parts.
                tuner.measure((replace(best, weights=weights) for weights in stepped), over=best)
            iou = tuner.best("fusion").fuse or 0
            vary("fusion", "fuse", (round(iou - 0.05, 2), round(iou + 0.05, 2)))


def _stepped(weights: tuple[float, ...], at: int, step: float) -> tuple[float, ...]:
    changed = [weight * (step if place == at else 1) for place, weight in enumerate(weights)]
    return tuple(round(weight / max(changed), 2) for weight in changed)
