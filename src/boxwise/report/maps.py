"""A layout model's relations as the page needs them: sentences, and the data for the matrix and the maps."""

from typing import Any

import numpy as np

from boxwise.report.influences import GRID, Influences
from boxwise.report.wording import PLACES, relation_sentence, signed
from boxwise.runtime.relations import OVERLAP

# Keeps the maps of a model with thousands of classes to a few megabytes.
_MOST_PAIRS = 40_000


def _overlap_cells(influences: Influences, matrix: np.ndarray) -> list[list[dict[str, Any]]]:
    """Return each cell's text, tint and count of examples, which the page shows with or without scripts."""
    effects, full = influences.shown[:, OVERLAP], influences.full_effect(True)

    def cell(row: int) -> dict[str, Any]:
        count = int(influences.counts[row, OVERLAP]) if row >= 0 else 0
        if row < 0 or np.isnan(effect := effects[row]):
            return {"count": count, "text": ""}
        text = signed(effect, int(abs(effect) < 9.95)) if abs(effect) >= 0.05 else "0"
        tint = "lowers" if effect < 0 else "raises"
        return {"count": count, "text": text, "tint": tint, "depth": min(abs(effect) / full, 1)}

    return [list(map(cell, line)) for line in matrix.tolist()]


def relation_parts(influences: Influences) -> dict[str, Any]:
    """Return the template's variables. The pooled pairs' three names are numbered −1 to −3, beside the classes."""
    pooled = influences.pooled()
    sources = [(influences, influences.pairs, 6), (pooled, -1 - pooled.pairs, 2)][: 1 + (len(influences.classes) > 1)]
    sentences = {
        title: [
            (relation_sentence(source, relation), int(source.counts[relation]), pairs[relation.pair].tolist())
            for source, pairs, count in sources
            for relation in source.strongest(sign, count)
        ]
        for title, sign in (("Raises", 1), ("Lowers", -1))
    }
    named = [pair for listed in sentences.values() for _, _, pair in listed]
    labels, matrix = influences.overlaps()
    drawable = np.flatnonzero(np.isfinite(influences.shown).any(axis=1))
    commonest = drawable[np.argsort(-influences.counts[drawable].sum(axis=1), kind="stable")]
    in_sentences = [relation.pair for sign in (1, -1) for relation in influences.strongest(sign)]
    rows = np.unique(np.array([*commonest[:_MOST_PAIRS], *matrix[matrix >= 0], *in_sentences], np.int64))

    cells: dict[int, dict[int, list[int]]] = {}
    for (source, pairs, _), chosen in zip(sources, (rows, np.arange(2)), strict=False):
        hundredths = (100 * source.effects[chosen]).round().astype(np.int64)
        for acting, other, *numbers in np.hstack([pairs[chosen], hundredths, source.counts[chosen]]).tolist():
            cells.setdefault(acting, {})[other] = numbers
    names = {label: str(influences.classes.keys[label]) for label in np.unique(influences.pairs[rows]).tolist()}
    maps = {
        "names": names | {-1 - label: f"({name})" for label, name in enumerate(pooled.classes.keys)},
        "pairs": cells,
        "first": [*named, *influences.pairs[commonest[:1]].tolist(), None][0],
        "grid": GRID.tolist(),
        "places": PLACES,
        "overlap": OVERLAP,
        "fewest": influences.fewest,
        "full": influences.full_effect(False),
    }
    return {
        "influences": influences,
        "sentences": sentences,
        "matrix_labels": labels.tolist(),
        "matrix": _overlap_cells(influences, matrix),
        "class_count": len(names),
        "pairs_left_out": len(influences.pairs) - len(rows),
        "maps": maps,
    }
