import numpy as np
import pytest

from boxwise.data.batch import Batch
from boxwise.runtime import link_table as named
from boxwise.runtime.link_table import INFORMS, LEADS, RENAMES, LinkStage, LinkTable
from boxwise.runtime.run import Runner, Stages

DETECTED, LABELS = 6, 4


def obvious(batch, table, others):
    """Yield each proposal's row, label and score."""
    links = list(zip(*table.links(), strict=True))
    for image, (width, height) in enumerate(batch.sizes):
        rows, twins = range(*batch.offsets[image : image + 2]), {}
        for row in rows:
            twins.setdefault((*batch.boxes[row], None if batch.sources is None else batch.sources[row]), []).append(row)
            mine, score = batch.labels[row], batch.scores[row]
            yield from ((row, to, score) for of, to, role, _ in links if of == mine and role == RENAMES)
            if others and mine >= DETECTED:
                yield row, mine - DETECTED + LABELS, score
        for same in twins.values():
            for label, terms in enumerate(table.terms):
                own = [
                    (row, role, weight)
                    for row in same
                    for of, to, role, weight in links
                    if (of, to) == (batch.labels[row], label) and role != RENAMES
                ]
                if not (proposing := [row for row, role, _ in own if role != INFORMS]):
                    continue
                x1, y1, x2, y2 = batch.boxes[same[0]].astype(float)
                aspect = np.clip(np.log((x2 - x1) / (y2 - y1)), -2, 2)
                area = np.log((x2 - x1) * (y2 - y1) / (width * height)) if width else -np.inf
                odds = {row: batch.scores[row] / (1 - batch.scores[row]) for row in same}
                log_odds = (
                    terms[named.BIAS]
                    + terms[named.SLOPE] * np.log(0.001 + sum(odds[row] for row, role, _ in own if role == LEADS))
                    + sum(weight * np.log1p(1000 * odds[row]) for row, _, weight in own)
                    + terms[named.ASPECT] * aspect
                    + terms[named.ASPECT_SQUARED] * aspect**2
                    + terms[named.OVERSIZE] * np.clip(area - terms[named.LARGEST], 0, 2)
                )
                if (score := 1 / (1 + np.exp(-log_odds))) >= terms[named.FLOOR]:
                    yield proposing[0], label, score


@pytest.mark.parametrize("seed", range(24))
def test_proposals_are_those_of_the_obvious_version(seed):
    rng = np.random.default_rng(seed)
    detected, targets = np.nonzero(rng.random((DETECTED, LABELS)) < 0.6)
    roles = np.where(targets < seed % 5, RENAMES, rng.integers(0, 3, len(targets)))
    terms = rng.normal(0, 1, (LABELS, named.TERM_COUNT))
    terms[:, named.LARGEST], terms[:, named.FLOOR] = -3, 0.05
    table = LinkTable.of(DETECTED, terms, (detected, targets, roles, rng.normal(0, 0.2, len(targets))))
    offsets = np.cumsum([0, *rng.choice([0, 1, 9, 70], 5)])
    corners, count = rng.uniform(0, 60, (25, 2)), offsets[-1]
    batch = Batch(
        np.hstack([corners, corners + rng.uniform(2, 60, (25, 2))]).astype("f4")[rng.integers(0, 25, count)],
        rng.uniform(0, 0.99, count).astype("f4"),
        rng.integers(0, DETECTED + 2, count).astype("i4"),
        offsets,
        np.array([[120, 100], [0, 0]], "f4")[rng.integers(0, 2, 5)],
        sources=rng.integers(0, 2, count).astype("i4") if seed % 3 == 0 else None,
    ).span(seed % 2, 5)
    others = seed % 4 == 1
    rows, *_ = proposals = Runner(Stages(LinkStage.of(table, others))).ranked(batch, 0)
    ours = sorted(zip(rows, proposals.labels, proposals.scores, strict=True))
    np.testing.assert_allclose(ours, sorted(obvious(batch, table, others)), rtol=1e-3)
    np.testing.assert_array_equal(proposals.boxes, batch.boxes[rows])
    assert np.all(np.diff(np.searchsorted(batch.offsets, rows, "right")) >= 0)
