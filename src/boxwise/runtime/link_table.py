"""From a detector's boxes to proposals for the labelled classes.

A link that renames passes a box on with its own score. The other links judge twins together, which are the rows of
an image and source that hold the very same box under several classes. If one twin proposes a labelled class, the box
gets one proposal for that class, scored by `proposal_score`.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import kernel, stage, step
from boxwise._jit.lanes import WIDTH, load, padded, store
from boxwise._jit.values import Number, formula
from boxwise._jit.workspace import Workspace, empty, release, used
from boxwise.data.batch import ImageBoxes, picked
from boxwise.ops.geometry import box_at
from boxwise.ops.spatial import boxes_from

# What a detected class does for a labelled one. One that leads also proposes, and one that proposes also informs.
INFORMS, PROPOSES, LEADS, RENAMES = range(4)
# The columns of `LinkTable.terms`: five weights, the log-area from which a box is oversized, and the lowest score kept.
BIAS, SLOPE, ASPECT, ASPECT_SQUARED, OVERSIZE, LARGEST, FLOOR = range(7)
TERM_COUNT = 7
# The rows that `measure_boxes` returns.
ODDS, STRENGTH, LOG_ASPECT, LOG_AREA = range(4)
# The odds at which detectors are cut off, so that a missing twin and one that just made it are alike.
FAINT = 1e-3
# The rows of a proposal's sums.
_LED, _WEIGHED, _SLOPE = range(3)


class LinkTable(NamedTuple):
    """The detected class `c` has the links `starts[c]:starts[c + 1]`, each with a target, a role and a weight."""

    starts: np.ndarray  # (detected classes + 1,) int64
    targets: np.ndarray  # int32 labels
    roles: np.ndarray  # int32
    weights: np.ndarray  # float32
    terms: np.ndarray  # (labels, TERM_COUNT) float32

    @classmethod
    def of(cls, detected_count: int, terms: np.ndarray, *parts: tuple[Number, ...]) -> "LinkTable":
        """Build from links in any order. Each part has the columns detected class, target, role and weight."""
        links = [np.concatenate(column) for column in zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)]
        order = np.lexsort((links[1], links[0]))
        detected, targets, roles, weights = (column[order] for column in links)
        starts = np.searchsorted(detected, np.arange(detected_count + 1)).astype(np.int64)
        return cls(starts, targets.astype("i4"), roles.astype("i4"), weights.astype("f4"), terms.astype("f4"))

    @classmethod
    def renaming(cls, detected_count: int, label_count: int, links: Mapping[int, Iterable[int]]) -> "LinkTable":
        """Return the table under which each label gets the boxes of some detected classes, as they are."""
        pairs = np.array([(at, label) for label, classes in links.items() for at in classes], np.int64).reshape(-1, 2)
        return cls.of(detected_count, np.zeros((label_count, TERM_COUNT)), (*pairs.T, RENAMES, 0))

    @property
    def detected(self) -> np.ndarray:
        """Each link's detected class."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def links(self, chosen: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, ...]:
        """Return some links, as a part for `of`."""
        return self.detected[chosen], self.targets[chosen], self.roles[chosen], self.weights[chosen]

    @property
    def only_renames(self) -> bool:
        return bool(np.all(self.roles == RENAMES))


@formula
def measures(box: tuple[Number, ...], score: Number, per_area: Number) -> tuple[Number, ...]:
    """Return a box's odds, strength, log-aspect and log-area. `per_area` is 1 over the image's area, or 0."""
    width, height = np.maximum(box[2] - box[0], 1e-6), np.maximum(box[3] - box[1], 1e-6)
    odds = score / (1.0 + 1e-7 - score)
    aspect = np.minimum(np.maximum(np.log(width / height), -2.0), 2.0)
    return odds, np.log(1.0 + odds * (1 / FAINT)), aspect, np.log(width * per_area * height + 1e-20)


@formula
def oversize(area: Number, largest: Number) -> Number:
    """The penalty stops growing, so that a sure box of an unusual size still shows."""
    return np.minimum(np.maximum(area - largest, 0.0), 2.0)


@formula
def own_terms(terms: tuple[Number, ...], aspect: Number, area: Number) -> Number:
    """Return the log-odds that a box has whatever its classes. `terms` are the columns of `LinkTable.terms`."""
    shape = aspect * (terms[ASPECT] + aspect * terms[ASPECT_SQUARED])
    return terms[BIAS] + shape + terms[OVERSIZE] * oversize(area, terms[LARGEST])


@formula
def proposal_score(led: Number, slope: Number, weighed: Number) -> Number:
    """`led` sums the odds of the twins that lead; `weighed` sums `own_terms` and each twin's weight × strength."""
    return 1.0 / (1.0 + np.exp(-(slope * np.log(led + FAINT) + weighed)))


class LinkStage(NamedTuple):
    """What `proposed` reads. With no detected classes, all boxes pass as they are.

    Attributes:
        renames: `table` with only the links that rename.
        others: a class past the end of the table passes on, as far past the end of the labels.
        usual_area: stands in for that of an image of unknown size.
    """

    table: LinkTable
    renames: LinkTable
    others: bool
    usual_area: float

    @classmethod
    def of(cls, table: LinkTable, others: bool = False, usual_area: float = 0.0) -> "LinkStage":
        renames = LinkTable.of(len(table.starts) - 1, table.terms, table.links(table.roles == RENAMES))
        return cls(table, renames, bool(others), float(usual_area))


@kernel
def first_twins(work: Workspace, found: ImageBoxes) -> np.ndarray:
    """Return the place of each box's first twin."""
    boxes, sources, firsts, shift = found.boxes, found.sources, empty(work, len(found.boxes), np.int64), 60
    while 1 << (64 - shift) < 4 * len(firsts):
        shift -= 1
    # A hash table of places.
    seen = empty(work, 1 << (64 - shift), np.int32)
    for at in range(len(seen)):
        seen[at] = -1
    for at in range(len(firsts)):
        box, mixed = box_at(boxes, np.uint64(at)), np.uint64(0)
        for edge in box:
            mixed = (mixed + np.uint64(np.float32(edge).view(np.uint32))) * np.uint64(0x9E3779B97F4A7C15)
        place = mixed >> np.uint64(shift)
        while seen[place] >= 0:
            other = np.uint64(seen[place])
            if box_at(boxes, other) == box and (not len(sources) or sources[other] == sources[at]):
                break
            place = (place + np.uint64(1)) & np.uint64(len(seen) - 1)
        if seen[place] < 0:
            seen[place] = at
        firsts[at] = seen[place]
    return firsts


@kernel
def measure_boxes(work: Workspace, found: ImageBoxes, usual_area: float) -> np.ndarray:
    """Return each box's `measures` as a column."""
    count, area = len(found.scores), found.size[0] * found.size[1] or np.float32(usual_area)
    table, per_area = empty(work, (5, padded(count)), np.float32), np.float32(1) / area if area > 0 else np.float32(0)
    for at in range(count):
        for edge in range(4):
            table[edge, np.uint64(at)] = found.boxes[np.uint64(at), edge]
        table[4, np.uint64(at)] = found.scores[at]
    for first in range(0, count, WIDTH):
        measured = measures(boxes_from(table, first), load(table, 4, first), per_area)
        for kind in range(4):
            store(table, kind, first, measured[kind])
    return table


@step
def _twin_chains(work: Workspace, firsts: np.ndarray) -> np.ndarray:
    """Return each row's next twin, or −1."""
    following = empty(work, len(firsts), np.int64)
    for at in range(len(firsts)):
        following[at] = -1
    for at in range(len(firsts) - 1, -1, -1):
        first = np.uint64(firsts[at])
        following[at], following[first] = following[first], at if firsts[at] != at else following[first]
    return following


@step
def _judge(
    work: Workspace, labels: np.ndarray, firsts: np.ndarray, measured: np.ndarray, table: LinkTable, room: tuple
) -> np.uint64:
    """Count the proposals that reach their floor. `room` gets their first proposing twins, labels and scores."""
    following, known, count = _twin_chains(work, firsts), len(table.starts) - 1, 0
    rows, targets, scores = room
    sums, places = empty(work, (3, padded(len(rows))), np.float32), empty(work, len(table.terms), np.int64)
    for label in range(len(places)):
        places[label] = -1
    for head in range(len(firsts)):
        at, opened = head if firsts[head] == head else -1, count
        while at >= 0:
            twin = np.uint64(at)
            for link in range(table.starts[min(labels[twin], known)], table.starts[min(labels[twin] + 1, known)]):
                target, role = np.uint64(table.targets[np.uint64(link)]), table.roles[np.uint64(link)]
                if role == RENAMES:
                    continue
                if places[target] < opened:
                    new, terms = np.uint64(count), table.terms
                    own = terms[target, 0], 0.0, terms[target, 2], terms[target, 3], terms[target, 4], terms[target, 5]
                    sums[_WEIGHED, new] = own_terms(own, measured[LOG_ASPECT, twin], measured[LOG_AREA, twin])
                    sums[_LED, new], sums[_SLOPE, new], rows[new], targets[new] = 0, terms[target, SLOPE], -1, target
                    places[target], count = count, count + 1
                place = np.uint64(places[target])
                sums[_LED, place] += measured[ODDS, twin] * np.float32(role == LEADS)
                sums[_WEIGHED, place] += measured[STRENGTH, twin] * table.weights[np.uint64(link)]
                rows[place] = at if (rows[place] < 0) & (role != INFORMS) else rows[place]
            at = following[twin]
    for first in range(0, count, WIDTH):
        led, slope, weighed = load(sums, _LED, first), load(sums, _SLOPE, first), load(sums, _WEIGHED, first)
        store(sums, 0, first, proposal_score(led, slope, weighed))
    kept = np.uint64(0)
    for at in range(count):
        stays = (rows[at] >= 0) & (sums[0, at] >= table.terms[np.uint64(targets[at]), FLOOR])
        rows[kept], targets[kept], scores[kept] = rows[at], targets[at], sums[0, at]
        kept += np.uint64(stays)
    return kept


@stage
def proposed(links: LinkStage, work: Workspace, found: ImageBoxes) -> ImageBoxes:
    """Return the proposals, renamed boxes first. Scores are probabilities."""
    table, renames, labels, known = links.table, links.renames, found.labels, len(links.table.starts) - 1
    if not known:
        return found
    room = plain_room = np.int64(0)
    for label in labels:
        first, after = np.uint64(min(label, known)), np.uint64(min(label + 1, known))
        room += table.starts[after] - table.starts[first]
        plain_room += renames.starts[after] - renames.starts[first] + (first == after)
    most, count = plain_room + room + 1, np.uint64(0)
    places, targets, scores = empty(work, most, np.int64), empty(work, most, np.int32), empty(work, most, np.float32)
    for at in range(len(labels) if plain_room else 0):
        label, score = labels[at], found.scores[at]
        if label < known:
            for link in range(renames.starts[np.uint64(label)], renames.starts[np.uint64(label + 1)]):
                places[count], targets[count], scores[count] = at, renames.targets[np.uint64(link)], score
                count += np.uint64(1)
        elif links.others:
            places[count], targets[count], scores[count] = at, label - known + len(table.terms), score
            count += np.uint64(1)
    if len(table.roles) > len(renames.roles):
        mark, rest = used(work), (places[count:], targets[count:], scores[count:])
        count += _judge(
            work, labels, first_twins(work, found), measure_boxes(work, found, links.usual_area), table, rest
        )
        release(work, mark)
    kept = picked(work, found, places[:count])
    return ImageBoxes(kept.boxes, scores[:count], targets[:count], kept.rows, kept.sources, kept.windows, kept.size)
