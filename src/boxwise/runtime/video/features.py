"""The video stage's inputs and terms, each declared once. The formulas run on lanes in kernels, and on arrays in `fit`.

The names label the weights in model files, so they never change. None tells where a box is or how large, which
would belong to the fitted scenes.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from boxwise._jit.values import Number
from boxwise.ops.geometry import Box, clipped, inside, iou
from boxwise.runtime.video.history import bounded_gain
from boxwise.runtime.video.state import (
    BOX,
    COVER,
    FIT,
    FORECAST,
    HORIZON,
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    LATER_SCORE,
    MISSED,
    NEXT_SCORE,
    PREVIOUS,
    RIVAL,
    SCENE,
    SPAN_SUMS,
    SPANS,
    SPEED,
    STANDING,
    TOTAL_SCORE,
    SumRows,
)

# A track's line may pull an edge by this share of the box's side.
_MOST_PULL = 0.4
# Keeps a line level where the track has too few boxes to give it a slope.
_LEVELLING = 0.02


class Sighting:
    """Some columns of a frame that is being rescored. `it[ROW]` reads a row."""

    def __init__(self, read: Callable[[int], Number]) -> None:
        self._read = read

    def __getitem__(self, row: int) -> Number:
        return self._read(row)

    @cached_property
    def box(self) -> Box:
        return self[BOX], self[BOX + 1], self[BOX + 2], self[BOX + 3]

    @cached_property
    def sides(self) -> list[Number]:
        return [np.maximum(self.box[axis + 2] - self.box[axis], 1e-6) for axis in (0, 1, 0, 1)]

    @cached_property
    def carried(self) -> Number:
        return np.where(self[MISSED] > 0.0, 1.0, 0.0)

    @cached_property
    def gain(self) -> Number:
        """The scaled log-odds before rescoring."""
        return bounded_gain(self[STANDING] * (1.0 - self.carried * self[RIVAL]))

    @cached_property
    def lines(self) -> list[list[Number]]:
        """For each span, how far the line through the track's edges lies from each of this box's."""
        lines = []
        for sums in SPAN_SUMS:
            weight = np.maximum(self[sums.weight], 1e-12)
            time, square = self[sums.time] / weight, self[sums.square_time] / weight + _LEVELLING
            scale = 1.0 / (weight * np.maximum(square - time * time, _LEVELLING))
            rows = zip(sums.offsets, sums.trends, strict=True)
            lines.append([(square * self[offset] - time * self[trend]) * scale for offset, trend in rows])
        return lines

    def pull(self, offset: Number, edge: int) -> Number:
        return clipped(offset / self.sides[edge], -_MOST_PULL, _MOST_PULL)

    def mean(self, sums: SumRows, row: int) -> Number:
        """Return a sum's mean over the frames in which the track was seen."""
        return self[row] / np.maximum(self[sums.seen], 1e-6)


Feature = Callable[[Sighting], Number]
EdgeFeature = Callable[[Sighting, int], Number]


def _shortfall(share: Number) -> Number:
    """What an IoU lacks of 1, on a scale that tells 0.9 from 0.95."""
    return 0.5 * np.log(np.maximum(1.0 - share, 0.0) + 0.03)


def _line_iou(it: Sighting, span: int) -> Number:
    x1, y1, x2, y2 = (edge + offset for edge, offset in zip(it.box, it.lines[span], strict=True))
    return _shortfall(iou(it.box, (x1, y1, x2, y2)))


def _of_span(at: int) -> dict[str, Feature]:
    sums = SPAN_SUMS[at]
    features: dict[str, Feature] = {
        "mean score": lambda it: bounded_gain(np.minimum(it[sums.score] / it[sums.frames], 1.0)),
        "share of frames seen": lambda it: it[sums.seen] / it[sums.frames],
        "mean log-odds": lambda it: it.mean(sums, sums.gain),
        "mean IoU with the forecast": lambda it: _shortfall(it.mean(sums, sums.fit)),
        "IoU with the track's line": lambda it: _line_iou(it, at),
    }
    return {f"{name} over {SPANS[at]:g} frames": feature for name, feature in features.items()}


def _border_gap(it: Sighting, edge: int) -> Number:
    gap = it.box[edge] if edge < 2 else it[SCENE + IMAGE_WIDTH + edge - 2] - it.box[edge]
    return clipped(5.0 * gap / it.sides[edge], 0.0, 1.0)


_SHARED: dict[str, Feature] = {
    "log-odds": lambda it: it.gain,
    "carried": lambda it: it.carried,
    "frames missed": lambda it: np.log(1.0 + it[MISSED]),
    "new track": lambda it: np.where(it[PREVIOUS] < 0.0, 1.0, 0.0),
    "IoU with the forecast": lambda it: _shortfall(it[FIT]),
    "overlap with a better box": lambda it: it[RIVAL],
    "frames ahead": lambda it: np.log(1.0 + it[HORIZON]),
    "next score": lambda it: it[NEXT_SCORE],
}
EVIDENCE: dict[str, Feature] = {
    **_SHARED,
    **{name: feature for at in range(len(SPANS)) for name, feature in _of_span(at).items()},
    "best later score": lambda it: it[LATER_SCORE],
    "sum of the track's scores": lambda it: 0.5 * np.log(np.minimum(it[TOTAL_SCORE], 20.0) + 0.1),
    "covered by a better box": lambda it: it[COVER],
    "share in the image": lambda it: inside(it.box, (0.0, 0.0, it[SCENE + IMAGE_WIDTH], it[SCENE + IMAGE_HEIGHT])),
    "gap to the side": lambda it: np.minimum(_border_gap(it, 0), _border_gap(it, 2)),
    "speed": lambda it: 0.5 * np.log(abs(it.pull(it[SPEED] + it[SPEED + 2], 0)) + 0.02),
}
SCORE_TERMS: dict[str, Feature] = {
    "any box": lambda it: 1.0,
    "log-odds": lambda it: it.gain,
    "carried": _SHARED["carried"],
}


def _line(at: int) -> EdgeFeature:
    return lambda it, edge: it.pull(it.lines[at][edge], edge)


def _size(term: EdgeFeature) -> EdgeFeature:
    return lambda it, edge: 0.5 * np.log(abs(term(it, edge)) + 0.005)


def _of_box(feature: Feature) -> EdgeFeature:
    return lambda it, edge: feature(it)


def _opposite(term: EdgeFeature) -> EdgeFeature:
    return lambda it, edge: term(it, edge ^ 2)


_LINES = {f"line over {span:g} frames": _line(at) for at, span in enumerate(SPANS)}
# Each is 0 on average at any steady speed. A term that lags would learn which way the fitted scenes move.
EDGE_TERMS: dict[str, EdgeFeature] = {
    **_LINES,
    **{f"opposite edge's {name}": _opposite(term) for name, term in _LINES.items()},
    "forecast": lambda it, edge: it.pull(it[FORECAST + edge] - it.box[edge], edge),
}
EDGE_INPUTS: dict[str, EdgeFeature] = {
    **{name: _of_box(feature) for name, feature in _SHARED.items()},
    **{name: _of_box(feature) for name, feature in _of_span(1).items()},
    **{f"distance to the {name}": _size(term) for name, term in _LINES.items()},
    "speed": _size(lambda it, edge: it.pull(it[SPEED + edge], edge)),
    "gap to the border": _border_gap,
}
