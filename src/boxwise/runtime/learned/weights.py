"""What the learned model learns, and how a model file names it."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import msgspec
import numpy as np

from boxwise._support.archive import Archive
from boxwise.runtime.learned.features import ONE_SOURCE, Declarations
from boxwise.runtime.learned.merging import NO_SOURCE_SCORES
from boxwise.runtime.learned.network import Network
from boxwise.runtime.learned.source_features import SEVERAL_SOURCES
from boxwise.runtime.relations import PairTable

# For each network, the names of its inputs and of its terms.
Names = Mapping[str, tuple[Sequence[str], Sequence[str]]]


class Weights(NamedTuple):
    """Arrays by class have one more item, for classes that the model lacks."""

    # The IoU of the NMS that prunes each class.
    prune_ious: np.ndarray
    # Each class's kind in the networks, or −1 where nothing was learned and NMS has the last word.
    kinds: np.ndarray
    # Boxes that score below the first number are rarely objects. Past the first few they are only pruned,
    # and their gain is their log-odds plus the second.
    tail: np.ndarray
    refiner: Network
    scorer: Network
    table: PairTable
    # How each source's scores are calibrated, as `merging.py` lays out. It is empty for one source.
    source_scores: np.ndarray = NO_SOURCE_SCORES

    @property
    def declared(self) -> Declarations:
        return SEVERAL_SOURCES if len(self.source_scores) else ONE_SOURCE

    def sheltering(self, nested: list[tuple[int, int]]) -> "Weights":
        return self._replace(table=self.table.sheltering(nested))

    def saved(self) -> tuple[dict[str, Names], dict[str, np.ndarray]]:
        arrays, names = {"prune_ious": self.prune_ious, "kinds": self.kinds, "tail": self.tail}, _names(self.declared)
        for part, network in (("refiner", self.refiner), ("scorer", self.scorer)):
            arrays |= network.arrays(part, len(names[part][1]))
        return {"names": names}, arrays | ({"trust": self.source_scores} if len(self.source_scores) else {})

    @classmethod
    def from_archive(cls, archive: Archive, class_count: int, source_count: int, table: PairTable) -> "Weights":
        saved = archive.header["settings"].get("names") or msgspec.json.decode(_FORMAT_1.read_bytes())
        kinds = archive.array("kinds", np.int64, class_count + 1)
        merges = "trust" in archive.arrays
        source_scores = (
            archive.array("trust", np.float32, 2 * source_count, NO_SOURCE_SCORES.shape[1])
            if merges
            else NO_SOURCE_SCORES
        )
        names = _names(SEVERAL_SOURCES if merges else ONE_SOURCE)
        kind_count = max(int(kinds.max()) + 1, 1)
        refiner, scorer = (
            Network.from_archive(archive, part, count, saved[part], names[part])
            for part, count in (("refiner", 4 * kind_count), ("scorer", kind_count))
        )
        prune_ious, tail = archive.array("prune_ious", np.float32, len(kinds)), archive.array("tail", np.float32, 2)
        return cls(prune_ious, kinds, tail, refiner, scorer, table, source_scores)


# Files of format 1 hold no names.
_FORMAT_1 = files(__package__) / "format-1-names.json"


def _names(declared: Declarations) -> Names:
    return {
        "refiner": (list(declared.edge_inputs), list(declared.edge_terms)),
        "scorer": (list(declared.evidence), declared.score_terms),
    }
