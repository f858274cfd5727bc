"""What the order of a video's frames adds to the per-frame model."""

from typing import NamedTuple

import numpy as np

from boxwise.data.timeline import Timeline
from boxwise.formats.extras import track_ids
from boxwise.metrics.ranking import gain_intervals
from boxwise.report.runs import AHEAD
from boxwise.report.study import Side, Study
from boxwise.runtime.summary import Gain


class TimeRow(NamedTuple):
    """One way to run on a video. `gain` is over the per-frame model, for the ways that use time."""

    name: str
    ap: float
    gain: Gain | None
    interruptions: int | None


def time_rows(study: Study) -> list[TimeRow]:
    """Return the baseline, and the model frame by frame, live and with lookahead. None of them where time is unused."""
    if not study.on_video:
        return []
    ahead = study.side("boxwise", study.run.on_video[AHEAD])
    gains = gain_intervals([study.after.ranking, ahead.ranking], study.per_frame.ranking, groups=study.groups)
    names = study.before.name, "frame by frame", "live", f"{AHEAD} frames ahead"
    rows = zip(names, (study.before, study.per_frame, study.after, ahead), (None, None, *gains), strict=True)
    return [TimeRow(name, float(side.ap.mean()), gain, interruptions(side)) for name, side, gain in rows]


def interruptions(side: Side) -> int | None:
    """Count how often an object is found, missed and found again at the best F1. None if no object's id recurs."""
    truth, tracks, timeline = side.truth, track_ids(side.truth), Timeline.of(side.truth.images)
    rows = np.flatnonzero(side.matches.counted[:, 0] & (tracks >= 0))
    images = truth.image_index[rows]
    # Some formats count the ids of each class on their own.
    keys = np.array([timeline.frames[images], tracks[rows], truth.labels[rows], timeline.sequences[images]])
    order = np.lexsort(keys)
    objects = np.diff(keys[1:, order], prepend=-1).any(axis=0).cumsum()
    if objects.max(initial=0) == len(rows):
        return None
    found = np.flatnonzero(~side.errors.missed[rows[order]])
    return int(np.count_nonzero((np.diff(found) > 1) & (np.diff(objects[found]) == 0)))
