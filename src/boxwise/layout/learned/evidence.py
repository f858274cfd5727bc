"""Pruning an image to its candidates, and what all the raw boxes say about each of them.

Eight candidates are described at once. Every table here has a column for each candidate's slot.
"""

import numpy as np

from boxwise._jit.compiling import inlined, step
from boxwise._jit.lanes import (
    WIDTH,
    Lanes,
    bits,
    highest,
    load,
    log,
    lowest_bit,
    multiply_add,
    splat,
    sqrt,
    store,
    where,
)
from boxwise.layout.learned import features as named
from boxwise.layout.learned.votes import (
    OTHER_CLASS_VOTE,
    VOTE_ROWS,
    VOTER_COLUMNS,
    cast_votes,
    list_voter,
    sides,
    store_vote,
)
from boxwise.ops.geometry import Box, area, intersection, iou
from boxwise.ops.spatial import (
    FAR_AWAY,
    GROUP,
    RANK,
    SCORE,
    Index,
    bound_leaves,
    box_in,
    boxes_from,
    empty_index,
    find_leaves,
    group_count,
)

_SMALL_SCORE = 1e-3


@step
def candidates_of(raw: Index, kept: np.ndarray) -> Index:
    """Index the raw slots `kept`, which come best first. They stay in the raw index's order."""
    candidates, places = empty_index(len(kept)), np.empty(len(raw.rows), np.int64)
    for slot in range(len(places)):
        places[slot] = 0
    for slot in kept:
        places[slot] = 1
    count = 0
    for slot in range(len(places)):
        count, places[slot] = count + places[slot], count
    for rank, slot in enumerate(kept):
        place = np.uint64(places[slot])
        candidates.by_score[rank], candidates.rows[place] = place, raw.rows[slot]
        for row in range(RANK + 1):
            candidates.cells[row, place] = raw.cells[row, np.uint64(slot)]
    bound_leaves(candidates.cells, candidates.nodes)
    return candidates


@inlined
def log_odds(probability: Lanes) -> Lanes:
    return log((probability + 1e-12) / (1.0 + 1e-7 - probability))


@inlined
def _around(box: Box, real: Lanes) -> Box:
    """Return the box around those of eight boxes that are real."""
    return (
        -highest(where(real, -box[0], -FAR_AWAY)),
        -highest(where(real, -box[1], -FAR_AWAY)),
        highest(where(real, box[2], -FAR_AWAY)),
        highest(where(real, box[3], -FAR_AWAY)),
    )


@inlined
def _itself(evidence: np.ndarray, at: int, box: Box, score: Lanes, frame: tuple) -> None:
    width, height = sides(box)
    image_width, image_height, known, floor = frame
    store(evidence, named.LOGIT, at, log_odds(score))
    store(evidence, named.PROBABILITY, at, score)
    log_width, log_height = log(width / image_width + 1e-3), log(height / image_height + 1e-3)
    store(evidence, named.LOG_WIDTH, at, log_width)
    store(evidence, named.LOG_HEIGHT, at, log_height)
    store(evidence, named.ASPECT, at, min(max(log(width / height), -3.0), 3.0))
    store(evidence, named.OFF_MIDDLE, at, abs((box[0] + box[2]) / image_width - 1.0))
    store(evidence, named.ELEVATION, at, (box[1] + box[3]) / image_height - 1.0)
    gap = min(min(box[0], image_width - box[2]) / image_width, min(box[1], image_height - box[3]) / image_height)
    store(evidence, named.BORDER, at, log(max(gap, 0.0) + 0.01))
    store(evidence, named.ON_SIDE, at, max(1.0 - 50.0 * max(min(box[0], image_width - box[2]) / image_width, 0.0), 0.0))
    store(evidence, named.ON_TOP, at, max(1.0 - 50.0 * max(box[1] / image_height, 0.0), 0.0))
    store(evidence, named.ON_BOTTOM, at, max(1.0 - 50.0 * max(1.0 - box[3] / image_height, 0.0), 0.0))
    store(evidence, named.PIXELS, at, min(32.0 / min(width, height), 3.0))
    store(evidence, named.SIZE_KNOWN, at, known)
    store(evidence, named.FLOOR, at, log(splat(floor + _SMALL_SCORE)))


@inlined
def _own_class(evidence: np.ndarray, at: int, candidates: Index, raw: Index, voters: np.ndarray) -> int:
    """Compare eight candidates with the raw boxes of their classes.

    Each box that overlaps one of them enough to vote gets a row of `voters`. Returns how many there are.
    """
    cells, box, count = raw.cells, boxes_from(candidates.cells, at), 0
    groups, ranks = load(candidates.cells, GROUP, at), load(candidates.cells, RANK, at)
    runner_up = better_iou = pressure = splat(0.0)
    first, stop = find_leaves(raw, _around(box, groups >= 0.0), candidates.cells[GROUP, at], highest(groups))
    for found in range(first, stop):
        for place in range(raw.queue[found], raw.queue[found] + WIDTH):
            slot = np.uint64(place)
            other, score, rank = box_in(cells, slot), cells[SCORE, slot], cells[RANK, slot]
            kin, better = (groups == cells[GROUP, slot]) & (ranks != rank), ranks > rank
            overlap = where(kin, iou(box, other), 0.0)
            beaten = where(better, overlap, 0.0)
            better_iou, pressure = max(better_iou, beaten), max(pressure, beaten * score)
            runner_up = max(runner_up, where(overlap > named.BANDS[2], score, 0.0))
            list_voter(voters, count, overlap, beaten, other, score)
            count += bits(overlap > named.BANDS[0]) != 0
    store(evidence, named.RUNNER_UP, at, log_odds(min(runner_up + _SMALL_SCORE, 1.0)))
    store(evidence, named.BETTER_IOU, at, better_iou)
    store(evidence, named.BETTER_PRESSURE, at, pressure)
    return count


@inlined
def _mostly_in(box: Box, other: Box) -> Lanes:
    return intersection(box, other) > area(box) * np.float32(0.8)


@inlined
def _other_candidates(evidence: np.ndarray, votes: np.ndarray, at: int, candidates: Index) -> None:
    cells = candidates.cells
    box, groups, ranks = boxes_from(cells, at), load(cells, GROUP, at), load(cells, RANK, at)
    rival = in_better = holds_better = mass_around = mass_inside = splat(0.0)
    overlapping = same_object = around = within = twin = mass = x1 = y1 = x2 = y2 = splat(0.0)
    region = _around(box, groups >= 0.0)
    first, stop = find_leaves(candidates, region, -FAR_AWAY, FAR_AWAY)
    for found in range(first, stop):
        leaf = candidates.queue[found]
        # In a large image, a rare class's leaf is wide and mostly empty.
        touching = bits(intersection(region, boxes_from(cells, leaf)) > 0.0)
        while touching:
            slot = np.uint64(leaf + lowest_bit(touching))
            touching &= touching - 1
            other, same = box_in(cells, slot), groups == cells[GROUP, slot]
            overlap, is_around, is_within = iou(box, other), _mostly_in(box, other), _mostly_in(other, box)
            better, apart = same & (ranks > cells[RANK, slot]), same & (overlap < named.BANDS[1])
            kin_around, kin_within = (
                where(is_around, cells[SCORE, slot], 0.0),
                where(is_within, cells[SCORE, slot], 0.0),
            )
            rival = max(rival, where(better, overlap, 0.0))
            in_better = max(in_better, where(better, kin_around, 0.0))
            holds_better = max(holds_better, where(better, kin_within, 0.0))
            mass_around += where(apart, kin_around, 0.0)
            mass_inside += where(apart, kin_within, 0.0)
            score = where(same, 0.0, cells[SCORE, slot])
            overlapping = max(overlapping, where(overlap > 0.5, score, 0.0))
            same_object = max(same_object, where(overlap > 0.8, score, 0.0))
            around = max(around, where(is_around, score, 0.0))
            within = max(within, where(is_within, score, 0.0))
            # A detector gives one box to several classes, and such twins say nothing about its edges.
            weight = where((overlap > 0.45) & (overlap < 0.99), sqrt(score) * overlap, 0.0)
            mass, twin = mass + weight, max(twin, where(overlap >= 0.99, score, 0.0))
            x1, y1 = multiply_add(weight, other[0], x1), multiply_add(weight, other[1], y1)
            x2, y2 = multiply_add(weight, other[2], x2), multiply_add(weight, other[3], y2)
    store_vote(votes, OTHER_CLASS_VOTE, at, box, (x1, y1, x2, y2), mass, sqrt(load(cells, SCORE, at)) * 0.5)
    store(evidence, named.OTHER_MASS, at, log(mass + 0.1))
    store(evidence, named.OTHER_TWIN, at, log(twin + 0.01))
    store(evidence, named.IN_BETTER, at, in_better)
    store(evidence, named.HOLDS_BETTER, at, holds_better)
    store(evidence, named.MASS_INSIDE, at, log(mass_inside + 0.02))
    store(evidence, named.MASS_AROUND, at, log(mass_around + 0.02))
    store(evidence, named.RIVAL_IOU, at, rival)
    store(evidence, named.OTHER_OVERLAPPING, at, log(overlapping + 0.01))
    store(evidence, named.OTHER_SAME_OBJECT, at, log(same_object + 0.01))
    store(evidence, named.OTHER_AROUND, at, around)
    store(evidence, named.OTHER_INSIDE, at, within)


@inlined
def _whole_image(evidence: np.ndarray, candidates: Index, chains: np.ndarray) -> None:
    """Store the ranks, and the best scores elsewhere. `chains` is room for two integers a group and one a box."""
    cells, count, groups = candidates.cells, len(candidates.rows), group_count(candidates)
    # Each class's best slot and its count so far; each slot's next best of its class.
    best, seen, following = 0, groups, 2 * groups
    for group in range(groups):
        chains[best + group], chains[seen + group] = -1, 0
    for rank in range(count - 1, -1, -1):
        slot = candidates.by_score[rank]
        group = int(cells[GROUP, slot])
        chains[following + slot], chains[best + group] = chains[best + group], slot
    top, runner_up = candidates.by_score[0], np.float32(0)
    for group in range(groups):
        if chains[best + group] >= 0 and chains[best + group] != top:
            runner_up = max(runner_up, cells[SCORE, chains[best + group]])
    for rank in range(count):
        slot = np.uint64(candidates.by_score[rank])
        group, box = int(cells[GROUP, slot]), box_in(cells, slot)
        chains[seen + group] += 1
        evidence[named.CLASS_RANK, slot], evidence[named.IMAGE_RANK, slot] = chains[seen + group], rank + 1
        other = chains[best + group]
        evidence[named.CLASS_BEST, slot] = cells[SCORE, other]
        evidence[named.OTHER_BEST, slot] = runner_up if group == cells[GROUP, top] else cells[SCORE, top]
        evidence[named.CLASS_ELSEWHERE, slot] = 0
        # Past a few, the scores are too low to matter, and one large box could make this quadratic.
        for _ in range(6):
            if other < 0:
                break
            if not intersection(box, box_in(cells, other)):
                evidence[named.CLASS_ELSEWHERE, slot] = cells[SCORE, other]
                break
            other = chains[following + other]
    for at in range(0, cells.shape[1], WIDTH):
        real = load(cells, GROUP, at) >= 0.0
        for row in (named.CLASS_RANK, named.IMAGE_RANK, named.CLASS_BEST, named.CLASS_ELSEWHERE, named.OTHER_BEST):
            store(evidence, row, at, log(where(real, load(evidence, row, at), 0.0) + 0.01))


@inlined
def frame_of(raw: Index, size: np.ndarray) -> tuple:
    """Return the image's width and height, whether they are known, and its lowest score.

    The boxes' extent stands in for an unknown size.
    """
    floor, one = raw.cells[SCORE, raw.by_score[-1]], np.float32(1)
    if size[0] > 0 and size[1] > 0:
        return size[0], size[1], one, floor
    right = bottom = splat(0.0)
    for at in range(0, raw.cells.shape[1], WIDTH):
        box = boxes_from(raw.cells, at)
        right, bottom = max(right, box[2]), max(bottom, box[3])
    return max(highest(right), one), max(highest(bottom), one), np.float32(0), floor


@step
def describe(candidates: Index, raw: Index, frame: tuple) -> tuple[np.ndarray, np.ndarray]:
    """Return the evidence, less the rows that refinement fills, and the votes on each edge."""
    cells = candidates.cells
    evidence = np.empty((named.EVIDENCE_ROWS, cells.shape[1]), np.float32)
    votes = np.empty((4 * VOTE_ROWS, cells.shape[1]), np.float32)
    voters = np.empty((raw.cells.shape[1] + 1, VOTER_COLUMNS), np.float32)
    for at in range(0, cells.shape[1], WIDTH):
        own = boxes_from(cells, at), load(cells, SCORE, at)
        _itself(evidence, at, own[0], own[1], frame)
        count = _own_class(evidence, at, candidates, raw, voters)
        cast_votes(evidence, votes, at, own, voters, count)
        _other_candidates(evidence, votes, at, candidates)
    _whole_image(evidence, candidates, np.empty(2 * group_count(candidates) + len(candidates.rows), np.int64))
    return evidence, votes
