"""From the explanations of proposals to those of the detector's boxes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from boxwise.data.batch import Batch
from boxwise.layout.explanation import Explanation, Part
from boxwise.layout.links.table import first_twins


def explain_linked(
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
    firsts = first_twins(given.boxes, np.empty(0, np.int32) if given.sources is None else given.sources, given.offsets)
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
