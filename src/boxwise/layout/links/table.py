"""From a detector's boxes to proposals for the labelled classes.

A link that renames passes a box on with its own score. The other links judge twins together, which are the rows of
an image and source that hold the very same box under several classes. If one twin proposes a labelled class, the box
gets one proposal for that class, scored by `proposal_score`.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from boxwise._jit.compiling import kernel, step
from boxwise._jit.lanes import WIDTH, load, padded, store
from boxwise._jit.parcels import Parcel
from boxwise._jit.values import Number, formula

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


@kernel
def first_twins(boxes: np.ndarray, sources: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return for each row its first twin, both counted from `offsets[0]`. `sources` is empty where there is one."""
    bits, firsts, most, shift = boxes.view(np.uint64), np.empty(offsets[-1] - offsets[0], np.int64), 0, 60
    for image in range(len(offsets) - 1):
        most = max(most, offsets[image + 1] - offsets[image])
    while 1 << (64 - shift) < 4 * most:
        shift -= 1
    # A hash table of rows. Those of earlier images count as free places.
    seen = np.empty(1 << (64 - shift), np.int64)
    for at in range(len(seen)):
        seen[at] = -1
    for image in range(len(offsets) - 1):
        for row in range(offsets[image], offsets[image + 1]):
            a, b = bits[np.uint64(row), 0], bits[np.uint64(row), 1]
            mixed = (a ^ a >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + (b ^ b >> np.uint64(29))
            place = mixed * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(shift)
            while seen[place] >= offsets[image]:
                other = np.uint64(seen[place])
                if bits[other, 0] == a and bits[other, 1] == b and (not len(sources) or sources[other] == sources[row]):
                    break
                place = (place + np.uint64(1)) & np.uint64(len(seen) - 1)
            if seen[place] < offsets[image]:
                seen[place] = row
            firsts[np.uint64(row - offsets[0])] = seen[place] - offsets[0]
    return firsts


@kernel
def measure_boxes(
    boxes: np.ndarray, scores: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, usual_area: float
) -> np.ndarray:
    """Return the `measures` of each row from `offsets[0]` on, as columns, with some padding after them."""
    count = offsets[-1] - offsets[0]
    table = np.empty((6, padded(count)), np.float32)
    for image in range(len(sizes)):
        area = sizes[image, 0] * sizes[image, 1] or np.float32(usual_area)
        per_area = np.float32(1) / area if area > 0 else np.float32(0)
        for row in range(offsets[image], offsets[image + 1]):
            at = np.uint64(row - offsets[0])
            for edge in range(4):
                table[edge, at] = boxes[np.uint64(row), edge]
            table[4, at], table[5, at] = scores[np.uint64(row)], per_area
    for first in range(0, count, WIDTH):
        box = load(table, 0, first), load(table, 1, first), load(table, 2, first), load(table, 3, first)
        measured = measures(box, load(table, 4, first), load(table, 5, first))
        for kind in range(4):
            store(table, kind, first, measured[kind])
    return table


@step
def _twin_chains(firsts: np.ndarray) -> np.ndarray:
    """Return each row's next twin, or −1."""
    following = np.empty(len(firsts), np.int64)
    for at in range(len(firsts)):
        following[at] = -1
    for at in range(len(firsts) - 1, -1, -1):
        first = np.uint64(firsts[at])
        following[at], following[first] = following[first], at if firsts[at] != at else following[first]
    return following


@step
def _judge(labels: np.ndarray, firsts: np.ndarray, measured: np.ndarray, table: LinkTable, room: int) -> tuple:
    """Return the first proposing twin, the label and the score of each proposal that reaches its floor."""
    following, known, count = _twin_chains(firsts), len(table.starts) - 1, 0
    rows, targets = np.empty(room + 1, np.int64), np.empty(room + 1, np.int32)
    sums, places = np.empty((3, padded(room + 1)), np.float32), np.empty(len(table.terms), np.int64)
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
        rows[kept], targets[kept], sums[0, kept] = rows[at], targets[at], sums[0, at]
        kept += np.uint64(stays)
    return rows[:kept], targets[:kept], sums[0, :kept]


@kernel
def propose(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    sources: np.ndarray,
    parcel: Parcel,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the proposals' boxes, scores, labels and offsets, and the row that each comes from.

    An image's renamed boxes come first. Scores are probabilities. `parcel` holds a `LinkTable`; the same with only
    the links that rename; whether a class past their end passes on, as far past the end of the labels; and the area
    of an image of unknown size.
    """
    (table, renames, others, usual_area), start, stop = parcel.content, offsets[0], offsets[-1]
    known, room, plain_room = len(table.starts) - 1, np.int64(0), np.int64(0)
    for row in range(start, stop):
        label, after = np.uint64(min(labels[row], known)), np.uint64(min(labels[row] + 1, known))
        room += table.starts[after] - table.starts[label]
        plain_room += renames.starts[after] - renames.starts[label] + (label == after)
    span = offsets if len(table.roles) > len(renames.roles) else offsets[:1]
    measured = measure_boxes(boxes, scores, span, sizes[: len(span) - 1], usual_area)
    judged = _judge(labels[start:stop], first_twins(boxes, sources, span), measured, table, room)

    most, bounds, count, done = plain_room + len(judged[0]), np.empty(len(offsets), np.int64), np.uint64(0), 0
    rows, targets, proposed = np.empty(most, np.int64), np.empty(most, np.int32), np.empty(most, np.float32)
    for image in range(len(sizes)):
        bounds[image] = count
        for row in range(offsets[image], offsets[image + 1] if plain_room else 0):
            label = labels[np.uint64(row)]
            if label < known:
                for link in range(renames.starts[np.uint64(label)], renames.starts[np.uint64(label + 1)]):
                    rows[count], targets[count], proposed[count] = row, renames.targets[np.uint64(link)], scores[row]
                    count += np.uint64(1)
            elif others:
                rows[count], targets[count], proposed[count] = row, label - known + len(table.terms), scores[row]
                count += np.uint64(1)
        while done < len(judged[0]) and start + judged[0][done] < offsets[image + 1]:
            rows[count], targets[count], proposed[count] = start + judged[0][done], judged[1][done], judged[2][done]
            count, done = count + np.uint64(1), done + 1
    bounds[-1], moved = count, np.empty((np.int64(count), 4), np.float32)
    for at in range(len(moved)):
        for edge in range(4):
            moved[at, edge] = boxes[np.uint64(rows[at]), edge]
    return moved, proposed[:count], targets[:count], bounds, rows[:count]
