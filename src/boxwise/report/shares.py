"""What each source of boxes gives a model that merges several."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxwise.data.classes import in_classes
from boxwise.data.sources import sources_of
from boxwise.metrics.error_kinds import Kind
from boxwise.report.runs import quietly
from boxwise.report.study import Study


class SourceShare(NamedTuple):
    """`kept` counts the model's boxes at its best threshold that began as this source's. APs are from 0 to 1."""

    name: str
    boxes: int
    kept: int
    alone: float
    without: float


def source_shares(study: Study) -> list[SourceShare]:
    """Return each source's AP alone under NMS, and the model's AP without it. Empty for one source."""
    if not study.source_names:
        return []
    model, run = study.model, study.run
    given, shown = sources_of(model.sources.settled(run.found)).index, study.after.errors.kinds > Kind.LEFT_OUT
    plain = replace(model.summary.tuned_nms, weights=())

    def share(at: int, name: str) -> SourceShare:
        alone = plain.apply(run.plain.take(np.asarray(sources_of(run.plain).index) == at), run.limit)
        others = model.apply(run.found.take(np.asarray(given) != at), max_boxes=run.limit, if_unlike="model")
        others = in_classes(others, run.truth.classes) if model.links else others
        aps = (float(study.side("", kept).ap.mean()) for kept in (alone, others))
        kept = np.count_nonzero(study.sources_in(study.after)[shown] == name)
        return SourceShare(name, int(np.count_nonzero(given == at)), int(kept), *aps)

    with quietly():
        return [share(at, name) for at, name in enumerate(study.source_names)]
