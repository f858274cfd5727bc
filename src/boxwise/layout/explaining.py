"""Running one image again, to say what became of its boxes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxwise._jit.workspace import HEAP
from boxwise._support.errors import BoxwiseError
from boxwise.data.batch import Batch
from boxwise.data.detections import MAX_BOXES_PER_IMAGE
from boxwise.layout.accounts import accounts
from boxwise.layout.explanation import Explanation, Outcome, Part
from boxwise.runtime.calibration import Cut, uncut
from boxwise.runtime.call import settled_image
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.link_table import first_twins
from boxwise.runtime.rules import blamed


def explain(fitted: Fitted, passed: Batch, classes: np.ndarray, index: int | Sequence[int] | None, cut: Cut) -> Any:
    """Do what the model's `explain` says, for what `as_batch` returned."""
    batch = settled_image(fitted, passed)
    batch = batch._replace(
        labels=fitted.links.class_map.of_array(classes) if batch.labels is classes else batch.labels.astype(np.int32)
    )
    wanted = np.arange(len(batch.scores)) if index is None else np.ravel(index)
    if wanted.size and not (wanted.dtype.kind in "iu" and 0 <= wanted.min() <= wanted.max() < len(batch.scores)):
        raise BoxwiseError(f"There is no box {index}. The image has {len(batch.scores)} boxes, counted from 0.")
    (seen, origins), rest = fitted.proposals(batch), fitted.past_links
    rows, moved, gains, _ = rest.run(seen, rest.settled, uncut(MAX_BOXES_PER_IMAGE))
    blame = blamed(HEAP, rest.rule_table, seen.take(rows)._replace(boxes=moved, scores=gains).image(0))
    kept = set(rest.run(seen, rest.settled, cut).rows.tolist())
    outcome = Outcome(seen, rows, moved, blame, kept, cut.floors, rest.knots, origins)

    def explained(rows: list[int]) -> list[Explanation]:
        return list(map(outcome.explain, rows, accounts(rest, seen, rows)))

    if fitted.links:
        explanations = _by_best_proposal(batch, wanted.tolist(), origins, seen.labels, fitted.catalog.keys, explained)
    else:
        explanations = explained(wanted.tolist())
    if batch.sources is not None:
        given, names = passed.scores.tolist(), np.array(fitted.sources.names)[batch.sources].tolist()
        explanations = [replace(box, input_score=given[box.index], source=names[box.index]) for box in explanations]
    return explanations[0] if index is not None and np.ndim(index) == 0 else explanations


def _by_best_proposal(
    given: Batch,
    wanted: Sequence[int],
    origins: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str | int],
    explain: Callable[[list[int]], list[Explanation]],
) -> list[Explanation]:
    """Explain each wanted row by the best proposal that comes from it. `origins` and `labels` are the proposals'."""
    proposals, best = np.flatnonzero(np.isin(origins, wanted)).tolist(), {}
    explained = zip(proposals, explain(proposals), strict=True)
    for at, own in sorted(explained, key=lambda pair: (pair[1].fate == "kept", pair[1].score, pair[1].input_score)):
        best[int(origins[at])] = replace(own, answer=classes[labels[at]] if labels[at] < len(classes) else None)
    firsts = first_twins(HEAP, given.image(0))
    speakers = dict(zip(firsts[origins].tolist(), origins.tolist(), strict=True))

    def of_row(row: int) -> Explanation:
        score, box = float(given.scores[row]), tuple(given.boxes[row].tolist())
        if (own := best.get(row)) is not None:
            first, *later = own.parts
            linked = [Part(f"its link to {own.answer}", first.amount - score, 0.0)] * (first.amount != score)
            return replace(own, input_score=score, parts=(replace(first, amount=score), *linked, *later))
        twin, reason = speakers.get(int(firsts[row])), "dropped: no link makes it one of the model's classes"
        if twin is not None:
            reason = f"dropped: box {twin} is the same box under another class, and speaks for it"
        parts = Part("the detector's score", score, 0.0), Part(reason, -score, -np.inf, twin)
        return Explanation(row, "unlinked", reason, score, 0.0, box, box, parts)

    return list(map(of_row, wanted))
