"""The terms of each box's gain under the learned model, or under the hand-made method that it fell back to."""

from collections.abc import Sequence

import numpy as np

from boxwise.baselines.hand_made import HandMade
from boxwise.layout.batch import Batch
from boxwise.layout.explanation import Account, Term, overlaps_with, relation_words, suppressor_of
from boxwise.layout.learned.features import LOCAL_TERMS, ONE_SOURCE
from boxwise.layout.learned.network import contributions
from boxwise.layout.learned.pipeline import Pipeline
from boxwise.layout.learned.selection import as_gains
from boxwise.layout.search import ACTOR, BITS, EFFECT, TARGET

_DETECTOR, _LOG_ODDS = "the detector's score", "the detector's log-odds"


def _pruned(batch: Batch, row: int, kept: np.ndarray, threshold: float, any_class: bool = False) -> Account:
    """Account for a box that is not among `kept`."""
    own = Term(_DETECTOR, float(as_gains(batch.scores[row])))
    return Account([own], suppressor_of(batch, row, kept, threshold, any_class))


def learned_accounts(pipeline: Pipeline, batch: Batch, limit: int, rows: Sequence[int]) -> list[Account]:
    (candidates, _, gains), trace = pipeline.traced(batch, limit, events=True)
    weights, names = pipeline.weights, np.array(list(ONE_SOURCE.evidence))
    is_score = np.isin(names, [_DETECTOR, _LOG_ODDS])
    columns = {row: column for column, row in enumerate(candidates.tolist())}

    def account(row: int) -> Account:
        label = min(batch.labels[row], len(weights.kinds) - 1)
        if row not in columns:
            return _pruned(batch, row, candidates, weights.prune_ious[label])
        column, scorer = columns[row], weights.scorer
        evidence = trace.evidence[:, column]
        if not trace.searched[column]:
            own = float(as_gains(batch.scores[row]))
            return Account([Term(_DETECTOR, own), Term("what so low a score is worth", float(gains[column]) - own)])
        terms = [Term(_DETECTOR, evidence[names == _LOG_ODDS].item())]
        if weights.kinds[label] >= 0:
            alone = trace.terms[:, column] * (np.arange(len(trace.terms)) < len(LOCAL_TERMS))
            inputs, kind = evidence.clip(*scorer.ranges[1:]), weights.kinds[label]
            # What enters as a term too is one reason to a reader, as is the score beside its own log-odds.
            plain = alone * (np.arange(len(alone)) < 2)
            usual, shares = contributions(scorer, inputs, kind, plain)
            beaten, beaten_shares = contributions(scorer, inputs, kind, alone - plain)
            shares[names == "IoU with a better candidate"] += beaten + beaten_shares.sum()
            terms.append(
                Term("what such a score is worth in its class", usual + shares[is_score].sum() - terms[0].gain)
            )
            terms += [Term(str(names[at]), float(shares[at])) for at in np.argsort(-abs(shares)) if not is_score[at]]
        for event in trace.events[trace.events[:, TARGET] == column]:
            actor = int(candidates[int(event[ACTOR])])
            terms.append(Term(relation_words(event[BITS]), float(event[EFFECT]), actor))
        return Account(terms[:1] + [term for term in terms[1:] if term.gain])

    return [account(row) for row in rows]


def hand_made_accounts(batch: Batch, method: HandMade, limit: int, rows: Sequence[int]) -> list[Account]:
    if method.merges:
        return _merge_accounts(batch, method, limit, rows)
    kept = method.run(batch, limit)[0]
    places = {row: place for place, row in enumerate(kept.tolist())}

    def account(row: int) -> Account:
        if row not in places:
            return _pruned(
                batch, row, kept, 1 if method.method == "soft" else method.setting, method.method == "agnostic"
            )
        before = kept[: places[row] if method.method == "soft" else 0]
        before = before[batch.labels[before] == batch.labels[row]]
        factors = np.exp(-(overlaps_with(batch.boxes, row, before) ** 2) / method.setting)
        gains = as_gains(np.cumprod([batch.scores[row], *factors])).tolist()
        steps = zip(np.diff(gains).tolist(), before.tolist(), strict=True)
        return Account([Term(_DETECTOR, gains[0]), *(Term("overlap", step, box) for step, box in steps if step)])

    return [account(row) for row in rows]


def _merge_accounts(batch: Batch, method: HandMade, limit: int, rows: Sequence[int]) -> list[Account]:
    """Account for the factors of sources and windows, and then for what the method does with the lowered scores."""
    used, weighed = method.weighed(batch)
    places = {row: place for place, row in enumerate(used.tolist())}
    asked = [places[row] for row in rows if row in places]
    if method.fuse:
        accounts = _fusion_accounts(weighed, method, asked)
    else:
        accounts = hand_made_accounts(weighed, HandMade(method.method, method.setting, method.vote), limit, asked)
    later = dict(zip(asked, accounts, strict=True))

    def account(row: int) -> Account:
        own = Term(_DETECTOR, float(as_gains(batch.scores[row])))
        if row not in places:
            return Account([own], unused=True)
        (first, *steps), suppressor = later[places[row]][:2]
        terms = [Term("the trust in its source and window", first.gain - own.gain)]
        terms += [term._replace(box=None if term.box is None else int(used[term.box])) for term in steps]
        return Account(
            [own, *(term for term in terms if term.gain)], None if suppressor is None else int(used[suppressor])
        )

    return [account(row) for row in rows]


def _fusion_accounts(weighed: Batch, method: HandMade, rows: Sequence[int]) -> list[Account]:
    best, _, scores, clusters = method.fused(weighed, len(weighed.scores))
    gains, survivors = dict(zip(best.tolist(), as_gains(scores).tolist(), strict=True)), method.past_nms(weighed)

    def account(row: int) -> Account:
        own = Term(_DETECTOR, float(as_gains(weighed.scores[row])))
        if row in gains:
            return Account([own, Term("the sources that agree, and those that do not", gains[row] - own.gain)])
        if clusters[row] >= 0:
            return Account([own], int(clusters[row]))
        rivals = survivors if weighed.sources is None else survivors[weighed.sources[survivors] == weighed.sources[row]]
        return _pruned(weighed, row, rivals[rivals != row], method.setting)

    return [account(row) for row in rows]
