"""Class links in the graph: from a detector's boxes to proposals in the model's classes."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from boxwise.export.onnx.boxes import BoxWires, at_least_one
from boxwise.export.onnx.labels import answered
from boxwise.export.onnx.operators import first_alike, highest, look_up, totals
from boxwise.export.onnx.wires import FLOAT, INT, Wire, take
from boxwise.runtime.link_table import (
    FLOOR,
    INFORMS,
    LEADS,
    RENAMES,
    SLOPE,
    LinkTable,
    measures,
    own_terms,
    proposal_score,
)
from boxwise.runtime.links import Links


def proposed(found: BoxWires, size: Wire, links: Links) -> BoxWires:
    """`found` is in the detector's labels and in the input's order, and its scores are probabilities."""
    table, parts = links.table, []
    if links.others or np.any(table.roles == RENAMES):
        parts.append(_renamed(found, table, links.others))
    if not table.only_renames:
        parts.append(_judged(found, size, table, links.header.usual_area))
    proposals = reduce(BoxWires.joined, parts) if parts else found.only(found.labels < 0)
    proposals = proposals.only(proposals.rows >= 0) if len(parts) > 1 else proposals
    return replace(proposals, classes=answered(proposals, np.array(links.catalog.numbers)))


def _linked(found: BoxWires, table: LinkTable, wanted: np.ndarray) -> tuple[Wire, Wire, Wire]:
    """Pair each box with its class's `wanted` links. Returns their places and numbers, and which pairs are real."""
    detected = table.detected[wanted]
    columns = np.arange(len(detected)) - np.searchsorted(detected, detected)
    by_class = np.full((len(table.starts), columns.max(initial=0) + 1), -1)
    by_class[detected, columns] = np.flatnonzero(wanted)
    cells = look_up(by_class, found.labels).ravel()
    pairs = at_least_one(cells >= 0)
    return pairs // by_class.shape[1], np.maximum(cells[pairs], 0), cells[pairs] >= 0


def _renamed(found: BoxWires, table: LinkTable, others: bool) -> BoxWires:
    places, links, real = _linked(found, table, table.roles == RENAMES)
    renamed = replace(found[places], labels=take(np.append(table.targets, 0), links)).only(real)
    if not others:
        return renamed
    known = len(table.starts) - 1
    both = renamed.joined(replace(found, labels=found.labels + (len(table.terms) - known)).only(found.labels >= known))
    return both.only(both.rows >= 0)


def _judged(found: BoxWires, size: Wire, table: LinkTable, usual_area: float) -> BoxWires:
    """Sum over twins in a cell for each first twin and each class that such links lead to."""
    places, links, real = _linked(found, table, table.roles != RENAMES)
    targets = np.unique(table.targets[table.roles != RENAMES])
    firsts = first_alike(*found.box, *(() if found.sources is None else (found.sources,)))
    cells = firsts[places] * len(targets) + take(np.searchsorted(targets, table.targets), links)
    order = highest(cells)
    places, links, real, cells = places[order], links[order], real[order], cells[order]
    image_area = np.where(size.min() > 0.0, size[0] * size[1], usual_area)
    odds, strength, aspect, area = measures(found.box, found.scores, (image_area > 0.0) / np.maximum(image_area, 1e-20))

    def by_cell(by_link: np.ndarray, by_box: Any, reduction: str = "add") -> Wire:
        values = take(by_link.astype(FLOAT), links) * by_box[places] * real
        return totals(values, cells, found.count * len(targets), reduction)

    earliness = by_cell(table.roles != INFORMS, (found.count - found.places).astype(FLOAT), "max")
    opened = at_least_one(earliness > 0.0)
    rows, columns = (
        found.count - np.maximum(earliness[opened], 1.0).astype(INT),
        opened - opened // len(targets) * len(targets),
    )
    terms = tuple(take(column, columns) for column in table.terms[targets].T)
    weighed = own_terms(terms, aspect[rows], area[rows]) + by_cell(table.weights, strength)[opened]
    scores = proposal_score(by_cell(table.roles == LEADS, odds)[opened], terms[SLOPE], weighed)
    proposals = replace(found[rows], scores=scores, labels=take(targets, columns))
    return proposals.only((earliness[opened] > 0.0) & (scores >= terms[FLOOR]))
