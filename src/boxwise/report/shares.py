"""What each source of boxes gives a model that merges several, frame by frame."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxwise.data.classes import in_classes
from boxwise.data.detections import Detections
from boxwise.data.origin import WHOLE
from boxwise.data.sources import sources_of, windows_of
from boxwise.metrics.error_kinds import Kind
from boxwise.metrics.ranking import gain_interval
from boxwise.report.runs import quietly
from boxwise.report.study import Study
from boxwise.runtime.summary import Gain


class SourceShare(NamedTuple):
    """APs are from 0 to 1.

    Attributes:
        passes: how often the detector runs on an image for this source: once for each window.
        kept: the model's boxes at its best threshold that began as this source's.
        adds: the model's gain over the same model without this source.
    """

    name: str
    passes: int
    boxes: int
    kept: int
    alone: float
    adds: Gain


class Merge(NamedTuple):
    """`main` is the source that one would run alone, and `others_add` is the gain over the model with only that."""

    shares: list[SourceShare]
    main: SourceShare
    others_add: Gain


def merge_of(study: Study) -> Merge | None:
    """Return what each source costs and gives. None for a model of one source."""
    if not study.source_names:
        return None
    model, run = study.model, study.run
    settled, shown = model.sources.settled(run.found), study.per_frame.errors.kinds > Kind.LEFT_OUT
    given, plain = np.asarray(sources_of(settled).index), replace(model.summary.tuned_nms, weights=())

    def gain_over(rows: np.ndarray) -> Gain:
        kept = model.apply(run.found.take(rows), max_boxes=run.limit, if_unlike="model", video=False)
        fewer = study.side("", in_classes(kept, run.truth.classes) if model.links else kept)
        return gain_interval(study.per_frame.ranking, fewer.ranking, groups=study.groups)

    def share(at: int, name: str) -> SourceShare:
        alone = study.side("", plain.apply(run.plain.take(np.asarray(sources_of(run.plain).index) == at), run.limit))
        kept, own = np.count_nonzero(study.sources_in(study.per_frame)[shown] == name), settled.take(given == at)
        return SourceShare(name, _passes(own), len(own), int(kept), float(alone.ap.mean()), gain_over(given != at))

    with quietly():
        shares = [share(at, name) for at, name in enumerate(study.source_names)]
        main = max(shares, key=lambda share: (share.name == WHOLE, share.alone))
        return Merge(shares, main, gain_over(given == shares.index(main)))


def _passes(found: Detections) -> int:
    """Count the windows of the image that has most, since a tile without boxes leaves no trace."""
    if (windows := windows_of(found)) is None or not len(found):
        return 1
    return int(np.bincount(np.unique(np.column_stack([found.image_index, windows]), axis=0)[:, 0].astype(int)).max())
