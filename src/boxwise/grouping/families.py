"""What images' names suggest, and whether their boxes bear it out.

A family is the images whose names agree up to one of their numbers, or that share a folder.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxwise.data.detections import Truth
from boxwise.pairing.names import path_parts, without_suffix

_ROBOFLOW = re.compile(r"(.+?)(?:_[a-z]{3,4})?\.rf\.\w{20,}")
_NUMBER = re.compile(r"([0-9]{1,18})")
_PLAIN_FOLDERS = re.compile(r"images?|imgs?1?|jpegimages|labels|annotations|frames|rgb|(train|val|valid|test)[0-9]*")
# A time stamp has six numbers.
_MOST_NUMBERS = 7
# Holding out families this small costs the fit nothing, so it takes little evidence.
_SMALL_SHARE = 1 / 8
_ENOUGH_GROUPS = 20
# The share of the traits' variance that families must explain: small ones, folders, and large ones by name alone.
_EXPLAINED_BY_SMALL, _EXPLAINED_BY_FOLDERS, _EXPLAINED_BY_LARGE = 0.05, 0.05, 0.3
# Successive frames differ less than this, against frames so many apart. Photographs in an album stay above.
_STEP_OF_FRAMES, _LAG = 0.7, 12


def numbered(keys: Sequence[object] | np.ndarray) -> np.ndarray:
    """Number the distinct keys from 0, in the order in which they first come."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


class Names:
    """The images' names, taken apart.

    Attributes:
        exported: by position, the name that an image had before Roboflow exported it.
        originals: a number for each image, shared by those that Roboflow made from one file.
        ranks: each image's place when names are sorted with their numbers as numbers.
    """

    def __init__(self, keys: Sequence[str] | Sequence[int]) -> None:
        self._folders, self._parts = [], []
        self.exported: dict[int, tuple] = {}
        for at, key in enumerate(keys):
            *folders, name = path_parts(str(key).casefold()) or [""]
            self._folders.append(tuple(folder for folder in folders if not _PLAIN_FOLDERS.fullmatch(folder)))
            exported = _ROBOFLOW.fullmatch(name := without_suffix(name))
            parts: list = _NUMBER.split(exported[1] if exported else name)
            parts[1::2] = map(int, parts[1::2])
            self._parts.append(tuple(parts))
            if exported:
                self.exported[at] = self._folders[-1], exported[1]
        self.originals = numbered([self.exported.get(at, at) for at in range(len(keys))])
        whole = list(zip(self._folders, self._parts, strict=True))
        self.ranks = np.argsort(sorted(range(len(keys)), key=whole.__getitem__))
        self.depth = min(max((len(parts) // 2 for parts in self._parts), default=0), _MOST_NUMBERS)

    def families(self, dropped: int) -> list[tuple]:
        """Return each name's folders and start, without its last numbers. Past `depth`, the folders alone."""
        if dropped > self.depth:
            return [(folders, ()) for folders in self._folders]
        return [
            (folders, parts[: max(len(parts) - 2 * dropped, 1)])
            for folders, parts in zip(self._folders, self._parts, strict=True)
        ]


@dataclass(frozen=True)
class Kinship:
    """The families that the boxes bear out.

    Attributes:
        of_image: a number for each image, shared by a family and by Roboflow's copies.
        keys: the family of each image that has one, by position.
    """

    of_image: np.ndarray
    keys: dict[int, tuple]
    bases: tuple[str, ...]

    @classmethod
    def of(cls, names: Names, traits: np.ndarray, truth: Truth) -> "Kinship":
        """Go from the narrowest families to the widest, and join those whose members are alike."""
        units = names.originals
        keys: dict[int, tuple] = {}
        bases: dict[str, None] = {}
        if units.max() + 1 < len(units):
            bases["Roboflow's names"] = None
        for dropped in range(1, names.depth + 2):
            family_keys, by_folder = names.families(dropped), dropped > names.depth
            families = numbered(family_keys)
            joined = _borne_out(families, units, names.ranks, traits, truth, by_folder, bool(keys))
            if joined.any():
                units = numbered(np.where(joined, -1 - families, units).tolist())
                keys |= {at: family_keys[at] for at in np.flatnonzero(joined).tolist()}
                only_folders = np.array_equal(families, numbered(names.families(names.depth + 1))) and families.any()
                bases["folders" if only_folders else "names"] = None
        return cls(units, keys, tuple(bases))


def _borne_out(
    families: np.ndarray,
    units: np.ndarray,
    ranks: np.ndarray,
    traits: np.ndarray,
    truth: Truth,
    by_folder: bool,
    joined_before: bool,
) -> np.ndarray:
    """Return a mask of the images whose family is a group. `units` is the groups so far, each within one family."""
    in_order = np.argsort(ranks)
    firsts = in_order[np.sort(np.unique(units[in_order], return_index=True)[1])]
    unit_traits, unit_families = _means(traits, units)[units[firsts]], families[firsts]
    members, sizes = np.bincount(unit_families), np.bincount(families)
    large, grouped = (members > 1) & (sizes > _SMALL_SHARE * len(families)), np.zeros(len(members), bool)
    if not traits.shape[1] or members.max() < 2:
        return grouped[families]
    are_classes = len(members) > 1 and _tell_classes(families, truth)
    if len(members) > 1 and not are_classes:
        if by_folder or (not joined_before and len(members) > 2):
            needed = _EXPLAINED_BY_FOLDERS if by_folder else _EXPLAINED_BY_LARGE
            grouped |= (members > 1) & (_explained(unit_traits, unit_families) > needed)
        small = ~large[unit_families]
        if not joined_before or sizes.sum() ** 2 / (sizes**2).sum() >= _ENOUGH_GROUPS:
            grouped |= (
                (members > 1) & ~large & (_explained(unit_traits[small], unit_families[small]) > _EXPLAINED_BY_SMALL)
            )
    if not joined_before:
        # To hold out a whole class costs much, and takes more evidence.
        for family in np.flatnonzero(large).tolist():
            grouped[family] |= _is_sequence(unit_traits[unit_families == family], _STEP_OF_FRAMES / (1 + are_classes))
    return grouped[families]


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max(initial=-1) + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return sums / np.maximum(np.bincount(groups), 1)[:, None]


def _explained(traits: np.ndarray, families: np.ndarray) -> float:
    """Return the share of the variance that lies between families, less three standard errors."""
    count, distinct = len(families), len(np.unique(families))
    if not 1 < distinct < count - 2:
        return 0.0
    within = ((traits - _means(traits, families)[families]) ** 2).sum() / (count - distinct)
    # The traits are correlated, and are worth about three independent ones.
    error = np.sqrt(2 / 3 * (distinct - 1) / (count - 1) / (count - distinct))
    return float(1 - within / (traits.var(axis=0, ddof=1).sum() + 1e-9) - 3 * error)


def _is_sequence(traits: np.ndarray, step: float) -> bool:
    """Say whether successive images are clearly more alike than ones a little further apart.

    Against any two, they would also be in a set that is merely sorted by class or by source.
    """
    near, far = (((traits[lag:] - traits[:-lag]) ** 2).mean() for lag in (1, min(_LAG, max(len(traits) // 3, 1))))
    return bool(near < far * min(step, 1 - 2.5 / np.sqrt(len(traits))))


def _tell_classes(families: np.ndarray, truth: Truth) -> bool:
    """Say whether the families are the classes, as with `crazing_1.jpg`. A class cannot be held out."""
    of_object = families[truth.image_index]
    cells, counts = np.unique(truth.labels * np.int64(len(families)) + of_object, return_counts=True)
    labels, cell_families = np.divmod(cells, len(families))
    # How often two objects of one class share a family, against any two objects.
    pairs_of_class = np.bincount(labels, counts)
    together = (counts * (counts - 1)).sum() / max((pairs_of_class * (pairs_of_class - 1)).sum(), 1)
    chance = ((np.bincount(cell_families, counts) / max(len(truth), 1)) ** 2).sum()
    return bool(together - chance > 0.5 * (1 - chance))
