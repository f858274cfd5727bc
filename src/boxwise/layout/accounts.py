"""The terms of each box's gain, under any scorer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from boxwise._jit.workspace import HEAP
from boxwise.data.batch import Batch
from boxwise.data.detections import MAX_BOXES_PER_IMAGE
from boxwise.data.sources import MAX_SOURCES
from boxwise.layout.explanation import Account, Term, overlaps_with, relation_words, suppressor_of
from boxwise.ops.fusion import fused_rows
from boxwise.ops.suppress import nms
from boxwise.runtime.calibration import as_gains
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.learned.features import LOCAL_TERMS, LOGIT_SCALE
from boxwise.runtime.learned.merging import merged_batch
from boxwise.runtime.learned.network import contributions
from boxwise.runtime.learned.source_features import CHANNEL_NAMES, MEAN_SCORE
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.run import Chosen, Runner, trace_of
from boxwise.runtime.search import ACTOR, BITS, EFFECT, TARGET

_DETECTOR, _RIVAL = "the detector's score", "IoU with a better candidate"
_TRUST, _AGREEMENT = "the trust in its source and window", "the sources that agree, and those that do not"


def accounts(fitted: Fitted, batch: Batch, rows: Sequence[int]) -> list[Account]:
    """Return the reasons for some rows of one image that is past the links. A candidate's terms add up to its gain."""
    scorer, stages = fitted.sheltered, fitted.stages
    if not isinstance(scorer, Weights | HandMade):
        return cast(Any, scorer).accounts(batch, MAX_BOXES_PER_IMAGE, rows)
    batch = batch._replace(scores=fitted.squash(batch.scores))
    if isinstance(scorer, Weights):
        return _learned_accounts(Runner(stages), scorer, batch, rows, fitted.sources.names)
    tuned, others = (_hand_made_accounts(batch, method, rows) for method in (scorer, fitted.summary.tuned_nms))
    had_truth = np.append(fitted.counts.objects > 0, False).take(batch.labels, mode="clip")
    return [(tuned if had_truth[row] else others)[at] for at, row in enumerate(rows)]


def _pruned(batch: Batch, row: int, kept: np.ndarray, threshold: float, any_class: bool = False) -> Account:
    """Account for a box that is not among `kept`."""
    own = Term(_DETECTOR, float(as_gains(batch.scores[row])))
    return Account([own], suppressor_of(batch, row, kept, threshold, any_class))


def _learned_accounts(
    runner: Runner, weights: Weights, batch: Batch, rows: Sequence[int], sources: Sequence[str]
) -> list[Account]:
    (candidates, _, gains, _), trace = trace_of(runner, batch, MAX_BOXES_PER_IMAGE, events=True)
    columns = {row: column for column, row in enumerate(candidates.tolist())}
    seen = merged_batch(batch, weights.source_scores)[0] if len(weights.source_scores) else batch
    words = _with_source_names(list(weights.declared.evidence), weights.source_scores, sources)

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
        terms += [Term(_AGREEMENT, start - trusted)] * bool(len(weights.source_scores))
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


def _hand_made_accounts(batch: Batch, method: HandMade, rows: Sequence[int]) -> list[Account]:
    if method.merges:
        return _merge_accounts(batch, method, rows)
    kept = method.run(batch, len(batch.scores)).rows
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


def _merge_accounts(batch: Batch, method: HandMade, rows: Sequence[int]) -> list[Account]:
    """Account for the factors of sources and windows, and then for what the method does with the lowered scores."""
    # NMS at an IoU of 1 drops nothing.
    lowered = replace(method, method="nms", setting=1.0, vote=None, fuse=None).run(batch, len(batch.scores))
    used = np.sort(lowered.rows)
    weighed = batch.take(used)._replace(scores=lowered.scores[np.argsort(lowered.rows)], windows=None)
    places = {row: place for place, row in enumerate(used.tolist())}
    asked = [places[row] for row in rows if row in places]
    if method.fuse:
        accounts = _fusion_accounts(weighed, method, asked, used, method.run(batch, len(batch.scores)))
    else:
        accounts = _hand_made_accounts(weighed, HandMade(method.method, method.setting, method.vote), asked)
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


def _fusion_accounts(
    weighed: Batch, method: HandMade, rows: Sequence[int], used: np.ndarray, fused: Chosen
) -> list[Account]:
    gains = dict(zip(np.searchsorted(used, fused.rows).tolist(), as_gains(fused.scores).tolist(), strict=True))
    groups = weighed.labels * MAX_SOURCES + (0 if weighed.sources is None else weighed.sources)
    survivors, clusters = nms(weighed.boxes, weighed.scores, groups, method.setting), np.full(len(used), -1)
    past_nms, any_totals = weighed.take(survivors), (np.float32(1), np.float32(1))
    leaders = fused_rows(HEAP, *past_nms[:3], any_totals, float(method.fuse or 0), 0)[3]
    clusters[survivors] = np.where(leaders < 0, -1, survivors[leaders])

    def account(row: int) -> Account:
        own = Term(_DETECTOR, float(as_gains(weighed.scores[row])))
        if row in gains:
            return Account([own, Term(_AGREEMENT, gains[row] - own.gain)])
        if clusters[row] >= 0:
            return Account([own], int(clusters[row]))
        rivals = survivors[groups[survivors] == groups[row]]
        return _pruned(weighed, row, rivals[rivals != row], method.setting)

    return [account(row) for row in rows]


def _with_source_names(texts: list[str], source_scores: np.ndarray, sources: Sequence[str]) -> list[str]:
    """Put the names of each channel's sources in place of its own."""
    for channel, placeholder in enumerate(CHANNEL_NAMES if len(source_scores) else ()):
        names = []
        for name, (whole, tiled) in zip(sources or [""], (source_scores[:, -1] == channel).reshape(-1, 2), strict=True):
            if whole or tiled:
                names.append(
                    name if whole == tiled else f"{name} {'on tiles' if tiled else 'on the whole image'}".strip()
                )
        texts = [text.replace(placeholder, ", ".join(names) or "no source") for text in texts]
    return texts
