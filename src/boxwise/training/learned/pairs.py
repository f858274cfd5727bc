"""Fitting the class × class × relation table to what the rest of the model leaves unexplained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxwise.runtime.relations import HALF, RELATIONS, PairTable
from boxwise.runtime.search import ACTOR, BITS, STRENGTH, TARGET, WEAKEST_IN_TABLE
from boxwise.training.learned.descent import Samples
from boxwise.training.logistic import logistic_weights

# A pair with less evidence than this many sure boxes gets no row. Its weights would be about zero.
_LEAST_EVIDENCE = 1.0
NO_PAIRS = np.empty((0, len(RELATIONS)), np.int64)


class PairExamples(NamedTuple):
    """One item for each time that a chosen box acted on a training sample."""

    samples: np.ndarray
    chosen: np.ndarray
    others: np.ndarray
    bits: np.ndarray
    strengths: np.ndarray


def pair_examples(events: np.ndarray, used: np.ndarray, labels: np.ndarray, kinds: np.ndarray) -> PairExamples:
    """Pick the search's events that act on the candidates `used`, from classes that are learned."""
    sample_of = np.full(len(labels), -1, np.int32)
    sample_of[used] = np.arange(len(used))
    events = events[(sample_of[events[:, TARGET].astype(np.int64)] >= 0) & (events[:, STRENGTH] >= WEAKEST_IN_TABLE)]
    events = events[kinds[labels[events[:, ACTOR].astype(np.int64)]] >= 0]
    targets, actors = events[:, TARGET].astype(np.int64), events[:, ACTOR].astype(np.int64)
    return PairExamples(
        sample_of[targets],
        labels[actors],
        labels[targets],
        events[:, BITS].astype("u1"),
        events[:, STRENGTH].astype("f4"),
    )


def fit_table(
    parts: Sequence[Samples],
    gains: Sequence[np.ndarray],
    examples: Sequence[PairExamples],
    class_count: int,
    ridge: float,
) -> tuple[PairTable, np.ndarray]:
    """Return the table of a ridge logistic regression on top of `gains`, and the examples behind each weight."""
    from scipy.sparse import csr_array

    starts = np.cumsum([0, *map(len, gains)])
    examples = [part._replace(samples=part.samples + start) for part, start in zip(examples, starts, strict=False)]
    samples, chosen, others, bits, strengths = map(np.concatenate, zip(*examples, strict=True))
    offsets, targets = np.concatenate(gains), np.concatenate([part.targets for part in parts])
    emphasis = np.concatenate([part.weights for part in parts])
    pairs, pair_of = np.unique(chosen.astype(np.int64) * class_count + others, return_inverse=True)
    listed = np.bincount(pair_of, strengths, len(pairs)) >= _LEAST_EVIDENCE
    if not listed.any():
        return PairTable.empty(class_count), NO_PAIRS
    events, relations = np.nonzero(np.unpackbits((bits * listed[pair_of])[:, None], axis=1, bitorder="little"))
    columns, pairs = (np.cumsum(listed) - 1)[pair_of[events]] * HALF + relations, pairs[listed]
    design = csr_array((strengths[events], (samples[events], columns)), (len(offsets), len(pairs) * HALF))
    best = logistic_weights(
        design, targets, np.zeros(design.shape[1]), ridge, emphasis=emphasis, offsets=offsets, steps=15
    )
    counts = np.bincount(columns, strengths[events] > 0.5, len(best)).astype(np.int64).reshape(-1, HALF)
    table = PairTable.of(class_count, pairs // class_count, pairs % class_count, best.reshape(-1, HALF))
    return table, np.ascontiguousarray(counts[:, : len(RELATIONS)])
