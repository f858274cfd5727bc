"""Why a box was kept, lowered or dropped."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from boxwise._jit.workspace import HEAP
from boxwise._support.text import printable, table
from boxwise.data.batch import Batch
from boxwise.ops.geometry import iou
from boxwise.runtime.calibration import calibrated
from boxwise.runtime.relations import RELATIONS

Fate = Literal["kept", "suppressed", "excluded", "over quota", "below threshold", "past limit", "unlinked"]
_PARTS_SHOWN = 8


class Term(NamedTuple):
    """One summand of a box's gain. `box` is the input row of the box that caused it, if any."""

    name: str
    gain: float
    box: int | None = None


class Account(NamedTuple):
    """A model's reasons for one box: the terms of its gain, and the box that suppressed it, if one did."""

    terms: list[Term]
    suppressor: int | None = None
    # The model leaves out this box's source.
    unused: bool = False


@dataclass(frozen=True)
class Part:
    """One step towards a box's score.

    `gain` is the step in the model's own units, where order does not matter. `amount` is the change of
    the score that it makes after the parts before it. `box` is the input row of the box behind it.
    """

    name: str
    amount: float
    gain: float
    box: int | None = None


@dataclass(frozen=True)
class Explanation:
    """One input box's fate. The amounts of `parts` add up to `score`, which is 0 for a box that was not scored.

    `answer` is the class that a model with links makes of the box: the best one, if there are several.
    """

    index: int
    fate: Fate
    reason: str
    input_score: float
    score: float
    input_box: tuple[float, ...]
    box: tuple[float, ...]
    parts: tuple[Part, ...]
    source: str | None = None
    answer: str | int | None = None

    def __repr__(self) -> str:
        return self.text()

    def text(self, about: Callable[[int], str] | None = None) -> str:
        """Return the fate, and the largest steps from the detector's score. `about` says what a row's box is."""

        def box(row: int) -> str:
            return f"{row} ({about(row)})" if about else str(row)

        def edges(corners: tuple[float, ...]) -> str:
            return " ".join(f"{edge:.1f}" for edge in corners)

        first, *later = self.parts
        largest = sorted(later, key=lambda part: -abs(part.amount))[:_PARTS_SHOWN]
        shown = [part for part in later if np.isinf(part.gain) or (part in largest and abs(part.amount) >= 0.0005)]
        steps = [
            (part.name if part.box is None or np.isinf(part.gain) else f"box {box(part.box)}: {part.name}", part.amount)
            for part in shown
        ]
        if small := [part.amount for part in later if part not in shown]:
            # A drop comes last, since nothing follows it.
            steps.insert(sum(bool(np.isfinite(part.gain)) for part in shown), ("all smaller steps", sum(small)))
        scores = first.amount + np.cumsum([amount for _, amount in steps])
        rows = [(f"  {name}", f"{by:+z.3f}", f"{to:z.3f}") for (name, by), to in zip(steps, scores, strict=True)]
        head = f"Box {box(self.index)}" + ("" if self.answer is None else f" as {self.answer}")
        head += f": {self.reason}. Edges {edges(self.input_box)}"
        head += f", moved to {edges(self.box)}." if self.box != self.input_box else "."
        start = f"  {first.name}", "", f"{first.amount:.3f}"
        return f"{printable(head)}\n" + table(("  step", "change", "score"), [start, *rows])


def overlaps_with(boxes: np.ndarray, row: int, others: np.ndarray) -> np.ndarray:
    return iou(tuple(boxes[row]), tuple(boxes[others].T))


def suppressor_of(batch: Batch, row: int, kept: np.ndarray, threshold: float, any_class: bool = False) -> int | None:
    """Return the best of the rows `kept` that makes NMS at `threshold` drop `row`, if any does."""
    rivals = kept[(batch.scores[kept] >= batch.scores[row]) & (any_class | (batch.labels[kept] == batch.labels[row]))]
    rivals = rivals[overlaps_with(batch.boxes, row, rivals) > np.float32(threshold)]
    return int(rivals[batch.scores[rivals].argmax()]) if len(rivals) else None


def relation_words(bits: int) -> str:
    """Name the most telling of a pair's relations, given as `relation_bits`."""
    return RELATIONS[int(bits).bit_length() - 1]


@dataclass(frozen=True)
class Outcome:
    """What a model did with one image: its candidates, whom the rules blame for each, and the rows that it kept.

    The batch is past the links, and `origins` has the input row of each of its boxes.
    """

    batch: Batch
    rows: np.ndarray
    boxes: np.ndarray
    blame: np.ndarray
    kept: set[int]
    floors: np.ndarray
    knots: np.ndarray
    origins: np.ndarray

    def _input_row(self, row: int | None) -> Any:
        return row if row is None else int(self.origins[row])

    @cached_property
    def _places(self) -> dict[int, int]:
        return {row: place for place, row in enumerate(self.rows.tolist())}

    def _fate(self, row: int, account: Account, score: float) -> tuple[Fate, str, int | None]:
        """Return a box's fate, the reason in words, and the box behind it."""
        place = self._places.get(row)
        if row in self.kept:
            return "kept", "kept", None
        if account.unused:
            return "suppressed", "dropped: the model does better without its source", None
        if (suppressor := self._input_row(account.suppressor)) is not None:
            return "suppressed", f"dropped as a duplicate of box {suppressor}", suppressor
        if place is not None and self.blame[place] == place:
            return "over quota", "dropped by a rule: its class has enough better boxes", None
        if place is not None and self.blame[place] >= 0:
            excluder = self._input_row(int(self.rows[self.blame[place]]))
            return "excluded", f"dropped by a rule: box {excluder} excludes its class", excluder
        if self.floors[min(self.batch.labels[row], len(self.floors) - 1)] == np.inf:
            return "unlinked", "dropped: its class is none of the model's", None
        if place is not None and score < self.floors[min(self.batch.labels[row], len(self.floors) - 1)]:
            return "below threshold", "dropped: its score is below the threshold", None
        return "past limit", "dropped: the image has enough better boxes", None

    def explain(self, row: int, account: Account) -> Explanation:
        running = calibrated(HEAP, np.cumsum([term.gain for term in account.terms]).astype(np.float32), self.knots)
        amounts, score = np.diff(running.astype(np.float64), prepend=0).tolist(), float(running[-1])
        given_score = float(self.batch.scores[row])
        parts = [
            Part(term.name, amount, term.gain, self._input_row(term.box))
            for term, amount in zip(account.terms, amounts, strict=True)
        ]
        fate, reason, culprit = self._fate(row, account, score)
        place, given = self._places.get(row), self.batch.boxes[row]
        # The first term is the detector's score, which the model reads on its own scale.
        rescaled = Part("how often such a score proves right", parts[0].amount - given_score, 0.0)
        parts[:1] = replace(parts[0], amount=given_score), rescaled
        if place is None and len(account.terms) == 1:
            parts, score = parts[:1], given_score
        if place is None or fate in ("suppressed", "over quota", "excluded"):
            parts, score = [*parts, Part(reason, -score, -np.inf, culprit)], 0.0
        before, after = tuple(given.tolist()), tuple((given if place is None else self.boxes[place]).tolist())
        return Explanation(self._input_row(row), fate, reason, given_score, score, before, after, tuple(parts))
