"""A detector's boxes through a model, as they come: image by image or, for video, with track ids."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from boxwise.adapters.choosing import Chooser
from boxwise.adapters.collecting import Seen, gathered, run_on
from boxwise.adapters.finder import BoxFinder
from boxwise.adapters.footage import Footage
from boxwise.adapters.raw import RawBoxes, Size
from boxwise.data.timeline import Timeline
from boxwise.runtime.applying import refuse_lookahead
from boxwise.runtime.video.footage import is_video, probes_in
from boxwise.runtime.video.live import Tracked, Video


def seen_in_order(
    finder: BoxFinder, footage: Footage, video: bool | None, lookahead: int
) -> tuple[Iterator[Seen], bool]:
    """Settle the option `video`, and return the raw boxes as they are due. No image is detected in twice."""
    count, early = len(footage.images), dict[int, RawBoxes]()
    if video is None and footage.images.frames:
        video = True
    elif video is None:
        probes = probes_in(footage.timeline, np.ones(count, bool))
        places = np.unique(probes)
        early = dict(run_on(finder, footage, places))
        video = bool(early) and is_video(
            gathered(early.items(), footage, finder.classes, finder), np.searchsorted(places, probes)
        )
    if not video:
        refuse_lookahead(lookahead, "the input")
    order = footage.timeline.order if video else np.arange(count)
    rest = run_on(finder, footage, order[~np.isin(order, list(early))])
    return _merged(order.tolist(), early, rest) if early else rest, bool(video)


def _merged(order: list[int], early: dict[int, RawBoxes], rest: Iterator[Seen]) -> Iterator[Seen]:
    for place in order:
        yield (place, early.pop(place)) if place in early else next(rest)
    # This ends its progress bar.
    yield from rest


def tracked(seen: Iterable[Seen], timeline: Timeline, choose: Chooser, video: Video) -> Iterator[Seen]:
    """Pass frames that come in the timeline's order through the video stage."""
    waiting = deque[tuple[int, Size]]()
    numbers = timeline.frames - timeline.frames.min()

    def answer(kept: Tracked) -> Seen:
        place, size = waiting.popleft()
        return place, RawBoxes(kept.boxes, kept.scores, kept.classes, kept.index, size, tracks=kept.track)

    for _, frames in groupby(seen, lambda frame: timeline.sequences[frame[0]]):
        for place, raw in frames:
            waiting.append((place, raw.size))
            if (kept := choose.follow(video, raw, int(numbers[place]))) is not None:
                yield answer(kept)
        yield from map(answer, video.flush())
