"""Which of the truth's classes each detected class is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import either, setting
from boxwise._support.text import some
from boxwise.data.classes import match_class_names, positions_in
from boxwise.data.detections import Catalog, Detections, Pairing, Renaming, Truth
from boxwise.pairing.coco_classes import COCO91_IDS, COCO_NAMES, KNOWN_LISTS
from boxwise.pairing.samples import clearly_better, share

# For each of the truth's classes, the id that the detector gives it, or None if it has none.
Numbering = tuple[int | None, ...]


def _give_names() -> str:
    return f"Give {setting('class_names')} with the detector's data.yaml, or a file of its class names, one a line"


def _class_map(old: object = "OLD", new: object = "NEW") -> str:
    return either(f"class_map={{{old!r}: {new!r}}}", f"--class-map {old}={new}")


def _options() -> str:
    return f"{_give_names()}; or {_class_map()}; or {setting('class_offset', 0)} if the ids are right"


@dataclass(frozen=True)
class ClassLookup:
    """Looks classes up by name, or else through a numbering. `objection` and `doubt` are as in `Pairing`."""

    known: Catalog
    numbering: Numbering | None = None
    objection: str = ""
    doubt: str = ""

    def places(self, classes: Catalog) -> np.ndarray:
        """Return each class's position in `known`, or -1."""
        if self.numbering is None:
            return match_class_names(tuple(map(str, classes.keys)), tuple(map(str, self.known.keys)))
        return positions_in(classes.ids or (), self.numbering)

    def merge(self, classes: Catalog) -> Pairing:
        """List `classes`, and then those that only the truth has."""
        where = self.places(classes)
        back = positions_in(range(len(self.known)), where.tolist())
        added = np.flatnonzero(back < 0).tolist()
        back[added] = len(classes) + np.arange(len(added))
        if not len(classes) and self.numbering is None:
            return Pairing(self.known, self.known, self.known, tuple(range(len(self.known))))
        names, ids = classes.names, classes.ids
        if names is None and self.known.names is not None:
            known = self.known.names
            names = tuple(known[at] if at >= 0 else str(key) for at, key in zip(where, classes.keys, strict=True))
        if names is not None:
            names += tuple(str(self.known.keys[at]) for at in added)
        if ids is not None:
            wished = [None if self.numbering is None else self.numbering[at] for at in added]
            unused = max([*ids, *(key for key in wished if key is not None)], default=0) + 1
            ids += tuple(unused + at if key is None else key for at, key in enumerate(wished))
        detected, labelled = (Catalog(side.ids, side.names) for side in (classes, self.known))
        return Pairing(Catalog(ids, names), detected, labelled, tuple(back.tolist()), self.objection, self.doubt)


def in_labelled_classes(truth: Truth) -> Truth:
    """Return a paired truth with the classes that it had before."""
    if (pairing := truth.pairing) is None:
        return truth
    labels = positions_in(range(len(truth.classes)), pairing.places)[truth.labels]
    return (
        replace(truth, classes=pairing.labelled, labels=labels, pairing=None) if labels.min(initial=0) >= 0 else truth
    )


def in_detected_classes(found: Detections) -> Detections:
    """Return paired detections without the classes that only the truth has. They keep the names that it lent them."""
    if (pairing := found.pairing) is None or found.classes.names is None:
        return found
    return found.respelled(found.classes.take(range(len(pairing.detected))), pairing=None)


def joint_renaming(joined: Catalog, parts: Sequence[Detections]) -> Renaming | None:
    """Return the user's renaming of each source's classes as one, where one list can hold it."""
    if all(part.classes == joined and part.renaming == parts[0].renaming for part in parts):
        return parts[0].renaming
    places: dict[str, int] = {}
    mapped: set[int] = set()
    for part in parts:
        if part.renaming is None or part.renaming.original.names is None:
            return None
        where = match_class_names(part.classes.names or (), joined.names or ())
        places |= zip(part.renaming.original.names, where[list(part.renaming.places)].tolist(), strict=True)
        mapped.update(where[list(part.renaming.mapped)].tolist())
    return Renaming(joined, Catalog(names=tuple(places)), tuple(places.values()), tuple(sorted(mapped)))


def require_same_classes(pairing: Pairing | None) -> None:
    """Stop or warn where paired classes are not the same on both sides, though they must be."""
    if pairing and pairing.objection:
        raise BoxwiseError(pairing.objection)
    if pairing and pairing.doubt:
        warn(pairing.doubt)


@dataclass(frozen=True)
class Votes:
    """For some objects: the class of the surest box on each, and its own class, as positions in their catalogs."""

    detected: np.ndarray
    actual: np.ndarray

    def agree(self, where: np.ndarray) -> np.ndarray:
        return where[self.detected] == self.actual

    def disputes(self, where: np.ndarray) -> list[tuple[int, int, int]]:
        """Return `(detected, actual, objects)` for classes that nearly always meet each other, yet are not matched."""
        detected, actual = self.detected.tolist(), self.actual.tolist()
        boxes, objects = Counter(detected), Counter(actual)
        return [
            (mine, theirs, count)
            for (mine, theirs), count in Counter(zip(detected, actual, strict=True)).most_common()
            if where[mine] != theirs and count >= max(2, 0.8 * boxes[mine], 0.8 * objects[theirs])
        ]


def settle_classes(found: Detections, truth: Truth, votes: Votes, trust_ids: bool) -> ClassLookup:
    """Return the lookup that the files bear out, or stop. With `trust_ids`, equal ids are the same class.

    Where the classes seem to be other ones, and not the same ones in disorder, the lookup matches none and objects.
    """
    mine, theirs = found.classes, truth.classes
    if mine.ids is None or None not in (mine.names, theirs.names):
        lookup = ClassLookup(theirs)
        if mine.ids is None and theirs.names is None and len(mine) == len(theirs) == 1:
            lookup = ClassLookup(Catalog(theirs.ids, mine.names))
        where = lookup.places(mine)
        swaps = [dispute for dispute in votes.disputes(where) if where[dispute[0]] >= 0]
        if not trust_ids and len(swaps) > 1 and sum(count for *_, count in swaps) >= 0.3 * len(votes.actual):
            raise BoxwiseError(
                f"The boxes that {found.source} calls {mine.keys[swaps[0][0]]} lie on the objects that {truth.source} "
                f"calls {theirs.keys[swaps[0][1]]}, and so on: a list of class names is in the wrong order. Correct "
                f"it, or use {_class_map()}; or give {setting('class_offset', 0)} if the names are right."
            )
    elif theirs.ids is not None and (trust_ids or not len(found) or not len(theirs)):
        lookup = ClassLookup(theirs, theirs.ids)
    elif not len(found) or not len(theirs):
        lookup = ClassLookup(theirs)
    else:
        lookup = _settle_numbering(found, truth, votes)
    if len(found) and len(theirs) and not lookup.objection and lookup.places(mine).max() < 0:
        advice = f"Rename them with {_class_map()}" if None not in (mine.names, theirs.names) else _give_names()
        both = f"{found.source} ({some(mine.keys)}) is in {truth.source} ({some(theirs.keys)})"
        return replace(lookup, objection=f"No class of {both}. {advice}; or fit a model, which learns to link them.")
    return replace(lookup, doubt=_doubt(found, truth, lookup, votes))


def _doubt(found: Detections, truth: Truth, lookup: ClassLookup, votes: Votes) -> str:
    where = lookup.places(found.classes)
    pairs = {
        found.classes.keys[detected]: truth.classes.keys[actual]
        for detected, actual, _ in votes.disputes(where)[:20]
        if where[detected] < 0 and actual not in where
    }
    renames = either(f"class_map={pairs}", " ".join(f'--class-map "{old}={new}"' for old, new in pairs.items()))
    return f"Some classes seem to go by other names in {truth.source}. To match them, give {renames}" if pairs else ""


def _settle_numbering(found: Detections, truth: Truth, votes: Votes) -> ClassLookup:
    mine, theirs = found.classes, truth.classes
    if len(mine) == len(theirs) == 1 and (theirs.ids is None or mine.counted_from is not None or mine.stand_in):
        return ClassLookup(theirs, mine.ids)
    if mine.stand_in:
        raise BoxwiseError(
            f"{found.source} has no classes, but {truth.source} has {some(theirs.keys)}. "
            f"Add a class column, or say which it is with {_class_map(mine.keys[0], 'CLASS')}."
        )
    advice = dict(reversed(list(_numberings(theirs))))
    numberings = [numbering for numbering, _ in _numberings(theirs)]
    if mine.counted_from is not None:
        numberings.insert(0, _counted(theirs, mine.counted_from))
    places = {numbering: ClassLookup(theirs, numbering).places(mine) for numbering in numberings}
    agree = {numbering: votes.agree(where) for numbering, where in places.items()}
    usual = numberings[0]
    best = max(places, key=lambda numbering: (agree[numbering].sum(), places[numbering].min() >= 0))
    # Without any evidence against it, a numbering wins where it alone accounts for every id.
    accounts = places[best].min() >= 0 > places[usual].min() and not np.any(agree[usual] & ~agree[best])
    shifted = clearly_better(agree[best], agree[usual], least=2) or (accounts and share(agree[usual]) < 0.9)
    same_kind = (mine.counted_from, mine.stand_in) == (theirs.counted_from, theirs.stand_in)
    chosen = best if shifted or (accounts and not same_kind) or theirs.ids is None else usual
    ids = some(sorted(mine.ids or ()))
    both = f"{found.source} has the class ids {ids} and {truth.source} has {some(_listed(theirs))}"
    unrelated = partial(ClassLookup, theirs, (None,) * len(theirs))
    if shifted and places[best].min() < 0 and share(agree[best]) < 0.8:
        return unrelated(f"{both}, but most boxes lie on objects of other classes. {_options()}.")
    # Two files of one kind should agree on their ids. Where they do not, only the user knows which is right.
    if shifted and theirs.ids is not None and same_kind:
        objection = f"{both}: {advice[best]}, or {setting('class_offset', 0)} if the ids are right."
        if places[best].min() >= 0:
            raise BoxwiseError(objection)
        return unrelated(objection)
    disputes = votes.disputes(places[chosen])
    disputed = sum(count for *_, count in disputes) / max(len(votes.actual), 1)
    # A good detector confuses two objects now and then, but not five of one kind, nor a third of all.
    sure = any(count >= 5 for *_, count in disputes) and disputed >= 0.03
    if sure or (disputed >= 0.3 and disputed * len(votes.actual) > 2.5) or (disputes and theirs.ids is None):
        detected, actual, _ = disputes[0]
        return unrelated(
            f"{both}, but the boxes of class {mine.keys[detected]} lie on the objects of class {theirs.keys[actual]}. "
            f"{_options()}."
        )
    if theirs.ids is None and share(agree[chosen]) < 0.6:
        return unrelated(f"{both}, and nothing says which id is which name. {_give_names()}.")
    return ClassLookup(theirs, chosen)


def _listed(classes: Catalog) -> list[object]:
    if classes.ids is None or classes.names is None:
        return list(classes.keys)
    return [f"{key} ({name})" for key, name in sorted(zip(classes.ids, classes.names, strict=True))]


def _counted(classes: Catalog, first: int) -> Numbering:
    """Count the classes in the order of their ids, or else of their names."""
    keys = classes.ids or classes.keys
    return tuple((positions_in(keys, sorted(keys)) + first).tolist())


def _numberings(classes: Catalog) -> Iterator[tuple[Numbering, str]]:
    """Yield the ways in which a detector may number these classes, likeliest first, each with what to do about it."""
    if classes.ids is not None:
        yield classes.ids, ""
        for offset, start in ((1, "0 and the truth from 1"), (-1, "1 and the truth from 0")):
            advice = f"the detections count classes from {start}. Give {setting('class_offset', offset)}"
            yield tuple(key - offset for key in classes.ids), advice
    in_coco = match_class_names(classes.names or (), COCO_NAMES).tolist()
    for name, listed in KNOWN_LISTS.items() if max(in_coco, default=-1) >= 0 else ():
        advice = f"the detections use COCO's {name[4:]} ids. Give {setting('class_names', name)}"
        yield tuple(None if at < 0 else (listed.ids or ())[at] for at in in_coco), advice
    for first in (0, 1):
        advice = f"the detections only count the classes from {first}. {_give_names()}"
        yield _counted(classes, first), advice + (f", and {setting('class_offset', -1)}" if first else "")
    if classes.names is None and all(0 <= key < 80 for key in classes.ids or ()):
        advice = f"the detections use COCO's 91 ids and the truth its 80. Give both names, or use {_class_map()}"
        yield tuple(COCO91_IDS[key] for key in classes.ids or ()), advice
