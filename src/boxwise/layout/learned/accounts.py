"""The terms of each box's gain under the learned model, or under the hand-made method that it fell back to."""

from collections.abc import Sequence

import numpy as np

from boxwise.baselines.hand_made import HandMade
from boxwise.layout.batch import Batch
from boxwise.layout.calibration import as_gains
from boxwise.layout.explanation import Account, Term, overlaps_with, relation_words, suppressor_of
from boxwise.layout.learned.features import LOCAL_TERMS, LOGIT_SCALE
from boxwise.layout.learned.network import contributions
from boxwise.layout.learned.pipeline import Pipeline
from boxwise.layout.learned.source_features import MEAN_SCORE
from boxwise.layout.learned.trust import with_source_names
from boxwise.layout.learned.views import by_views
from boxwise.layout.learned.weights import Weights
from boxwise.layout.search import ACTOR, BITS, EFFECT, TARGET

_DETECTOR, _RIVAL = "the detector's score", "IoU with a better candidate"
_TRUST, _AGREEMENT = "the trust in its source and window", "the sources that agree, and those that do not"


def _pruned(batch: Batch, row: int, kept: np.ndarray, threshold: float, any_class: bool = False) -> Account:
    """Account for a box that is not among `kept`."""
    own = Term(_DETECTOR, float(as_gains(batch.scores[row])))
    return Account([own], suppressor_of(batch, row, kept, threshold, any_class))


def learned_accounts(
    pipeline: Pipeline, batch: Batch, limit: int, rows: Sequence[int], sources: Sequence[str]
) -> list[Account]:
    (candidates, _, gains), trace = pipeline.traced(batch, limit, events=True)
    weights, columns = pipeline.weights, {row: column for column, row in enumerate(candidates.tolist())}
    seen = by_views(batch, weights.trust)[0] if len(weights.trust) else batch
    words = with_source_names(list(weights.declared.evidence), weights.trust, sources)

    def account(row: int) -> Account:
        label = min(batch.labels[row], len(weights.kinds) - 1)
        given, trusted = float(as_gains(batch.scores[row])), float(as_gains(seen.scores[row]))
        terms = [Term(_DETECTOR, given), Term(_TRUST, trusted - given)][: 1 + (trusted != given)]
        if row not in columns:
            return Account(terms, suppressor_of(seen, row, candidates, weights.prune_ious[label]))
        if not trace.searched[column := columns[row]]:
            return Account([*terms, Term("what so low a score is worth", float(gains[column]) - trusted)])
        # The first two local terms are a constant, and the log-odds that the scorer starts from.
        local = trace.terms[:, column] * (np.arange(len(trace.terms)) < len(weights.declared.local_terms))
        start = float(local[1]) / LOGIT_SCALE
        terms += [Term(_AGREEMENT, start - trusted)] * bool(len(weights.trust))
        if weights.kinds[label] >= 0:
            usual, shares = _shares(weights, trace.evidence[:, column], weights.kinds[label], local)
            terms.append(Term("what such a score is worth in its class", usual - start))
            terms += [Term(words[at], float(shares[at])) for at in np.argsort(-abs(shares))]
        for event in trace.events[trace.events[:, TARGET] == column]:
            actor = int(candidates[int(event[ACTOR])])
            terms.append(Term(relation_words(event[BITS]), float(event[EFFECT]), actor))
        return Account(terms[:1] + [term for term in terms[1:] if term.gain])

    return [account(row) for row in rows]


def _shares(weights: Weights, evidence: np.ndarray, kind: int, local: np.ndarray) -> tuple[float, np.ndarray]:
    """Split a local score into what the scores are worth, and a share for each other item of evidence."""
    names, inputs = np.array(list(weights.declared.evidence)), evidence.clip(*weights.scorer.ranges[1:])
    places = np.arange(len(local))
    usual, shares = contributions(weights.scorer, inputs, kind, local * (places < 2))
    # To a reader, what enters as a term too is one reason, as are a score and its log-odds.
    for place, name in list(enumerate(weights.declared.local_terms))[2:]:
        mean, parts = contributions(weights.scorer, inputs, kind, local * (places == place))
        same = name if name in names else _RIVAL if name in LOCAL_TERMS else "agreement of the sources"
        shares[names == same] += mean + parts.sum()
    is_score = np.isin(names, [_DETECTOR, "the detector's log-odds", MEAN_SCORE])
    return usual + shares[is_score].sum(), shares * ~is_score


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
        terms = [Term(_TRUST, first.gain - own.gain)]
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
            return Account([own, Term(_AGREEMENT, gains[row] - own.gain)])
        if clusters[row] >= 0:
            return Account([own], int(clusters[row]))
        rivals = survivors if weighed.sources is None else survivors[weighed.sources[survivors] == weighed.sources[row]]
        return _pruned(weighed, row, rivals[rivals != row], method.setting)

    return [account(row) for row in rows]
