"""What a model knows of video. One that was fitted on stills knows the usual linking, and leaves boxes as they are."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from boxwise._support.archive import Archive
from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting, whole_number
from boxwise.runtime.calibration import Cut, rises
from boxwise.runtime.learned.network import Network
from boxwise.runtime.operating import HeldOutCounts
from boxwise.runtime.rules import RuleTable
from boxwise.runtime.video.features import EDGE_INPUTS, EDGE_TERMS, EVIDENCE, SCORE_TERMS
from boxwise.runtime.video.linking import LINK_TERMS, USUAL_LINKER, Linker
from boxwise.runtime.video.rescorer import Rescorer
from boxwise.runtime.video.stage import Tracker
from boxwise.runtime.video.state import MOST_LOOKAHEAD

_NAMES = {"refiner": (list(EDGE_INPUTS), list(EDGE_TERMS)), "scorer": (list(EVIDENCE), list(SCORE_TERMS))}
_KINDS = {"refiner": 4, "scorer": 1}


@dataclass(frozen=True)
class Outlook:
    """A rescorer, and the held-out counts behind its operating points."""

    rescorer: Rescorer
    counts: HeldOutCounts


@dataclass(frozen=True)
class _OutlookHeader:
    reach: int
    most_carried: float
    most_move: float
    steadiness: float
    slack: float
    clips: bool


@dataclass(frozen=True)
class _TrackingHeader:
    link_weights: dict[str, float]
    agility: float
    outlooks: list[_OutlookHeader]
    names: dict[str, tuple[list[str], list[str]]]


@dataclass(frozen=True)
class Tracking:
    """`outlooks` are in the order of how many frames they look ahead."""

    linker: Linker = USUAL_LINKER
    outlooks: tuple[Outlook, ...] = ()

    def outlook(self, lookahead: int) -> Outlook | None:
        """Return the one that makes most of this lookahead."""
        if whole_number("lookahead", lookahead, 0) > MOST_LOOKAHEAD:
            raise BoxwiseError(f"{setting('lookahead')} is {lookahead}. Give {MOST_LOOKAHEAD} frames at most.")
        return next((each for each in reversed(self.outlooks) if each.rescorer.reach <= lookahead), None)

    def tracker(self, lookahead: int, rules: RuleTable, cut: Cut, carries: bool) -> Tracker:
        outlook = self.outlook(lookahead)
        return Tracker(self.linker, outlook.rescorer if outlook else None, rules, cut, carries)

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        rescorers, arrays = [outlook.rescorer for outlook in self.outlooks], dict[str, np.ndarray]()
        for outlook, rescorer in zip(self.outlooks, rescorers, strict=True):
            own = outlook.counts.arrays() | {"calibration": rescorer.knots, "learned": rescorer.learned}
            for name, (_, terms) in _NAMES.items():
                own |= getattr(rescorer, name).arrays(name, len(terms))
            arrays |= {f"video_{rescorer.reach}_{name}": array for name, array in own.items()}
        outlooks = [msgspec.convert(each._asdict(), _OutlookHeader) for each in rescorers]
        weights = dict(zip(LINK_TERMS, self.linker.weights.tolist(), strict=True))
        return msgspec.to_builtins(_TrackingHeader(weights, self.linker.agility, outlooks, _NAMES)), arrays

    @classmethod
    def from_archive(cls, archive: Archive, class_count: int) -> "Tracking":
        header = msgspec.convert(archive.header["video"], _TrackingHeader)
        if unknown := header.link_weights.keys() - LINK_TERMS.keys():
            raise ValueError(f"it weighs {min(unknown)!r}, which needs a newer boxwise")
        weights = np.array([header.link_weights.get(name, 0) for name in LINK_TERMS], np.float32)
        if not header.agility > 0:
            raise ValueError("its tracks' agility is not positive")
        outlooks = tuple(_outlook(archive, each, header.names, class_count) for each in header.outlooks)
        return cls(Linker(weights, header.agility), outlooks)


def _outlook(whole: Archive, header: _OutlookHeader, names: dict[str, Any], class_count: int) -> Outlook:
    prefix = f"video_{header.reach}_"
    own = {name.removeprefix(prefix): array for name, array in whole.arrays.items() if name.startswith(prefix)}
    archive = Archive(whole.kind, {}, own)
    refiner, scorer = (Network.from_archive(archive, name, _KINDS[name], names[name], _NAMES[name]) for name in _NAMES)
    knots, learned = archive.array("calibration", np.float64, 2, None), archive.array("learned", bool, class_count + 1)
    if not (rises(knots) and 0 <= header.reach <= MOST_LOOKAHEAD and header.slack >= 0 and 0 < header.steadiness <= 1):
        raise ValueError("its video stage makes no sense")
    rescorer = Rescorer(refiner=refiner, scorer=scorer, knots=knots, learned=learned, **vars(header))
    return Outlook(rescorer, HeldOutCounts.from_archive(archive, class_count))
