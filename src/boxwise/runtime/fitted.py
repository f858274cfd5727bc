"""All that a fit learned, as one record, and what follows from it for every way of running it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import number, setting
from boxwise.data.batch import Batch
from boxwise.data.classes import ClassMap
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Catalog, Detections, ReadWith
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.runtime.calibration import LIKELY, NO_FLOORS, WORTH_SEARCHING, Cut, as_gains, uncut
from boxwise.runtime.checks import Fingerprint, Watch
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.intake import Intake
from boxwise.runtime.learned import Learned
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.links import Links, NoLinks
from boxwise.runtime.operating import HeldOutCounts
from boxwise.runtime.relations import PairTable
from boxwise.runtime.rules import Rules, RuleTable
from boxwise.runtime.run import Chosen, Runner, Stages
from boxwise.runtime.summary import FittedImages, Summary

if TYPE_CHECKING:
    from boxwise.runtime.linear import Linear
    from boxwise.runtime.video.record import Tracking
    from boxwise.runtime.video.stage import Tracker

# Takes a batch, how to read it, and the cut.
Run = Callable[[Batch, Intake, Cut], Chosen]


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """A model's stages, in order, and what is known of its fit. Making one checks the rules.

    Attributes:
        links: from the detector's classes to `catalog`; `NoLinks` where they are the same.
        sources: those that it was fitted on; false for one.
        squash: turns the detector's scores into probabilities.
        scorer: the learned weights, a hand-made method, or the max-margin model's weights.
        knots: the calibration.
        max_boxes: how many boxes it keeps for each image when given no threshold or limit. Likely ones come on top.
        keep_other_classes: whether classes that `catalog` lacks go through NMS, and are not dropped.
        of_video: what it learned of video, if it was fitted on any.
        pair_counts: (pairs, 7) how many examples stand behind each of the table's first seven weights.
    """

    links: Links
    sources: SourceMap
    squash: Squash
    scorer: "Weights | HandMade | Linear"
    rules: Rules
    knots: np.ndarray
    max_boxes: int
    keep_other_classes: bool
    of_video: "Tracking | None" = None

    summary: Summary
    counts: HeldOutCounts
    pair_counts: np.ndarray
    fingerprint: Fingerprint
    images: FittedImages
    read_with: ReadWith
    seed: int

    def __post_init__(self) -> None:
        _ = self.rule_table

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def catalog(self) -> Catalog:
        return self.links.catalog

    @cached_property
    def class_map(self) -> ClassMap:
        """That of the classes that it answers in. `links` has that of the detector's."""
        return ClassMap(self.catalog) if self.links else self.links.class_map

    @cached_property
    def rule_table(self) -> RuleTable:
        return RuleTable.of(self.rules, self.class_map)

    @property
    def table(self) -> PairTable:
        return PairTable.empty(len(self.catalog)) if isinstance(self.scorer, HandMade) else self.scorer.table

    @property
    def left_out(self) -> list[str]:
        """The sources that it was fitted on, and does without."""
        return self.scorer.left_out if isinstance(self.scorer, HandMade) else []

    @cached_property
    def sheltered(self) -> "Weights | HandMade | Linear":
        """The scorer with the rules on nested classes in its table."""
        return self.scorer.sheltering(self.rule_table.pairs(self.rule_table.nested))

    @cached_property
    def stages(self) -> Stages:
        stages, scorer = Stages(self.links.stage, None, None, self.rule_table, self.knots), self.sheltered
        if isinstance(scorer, Weights):
            return stages._replace(learned=Learned.of(scorer, self.max_boxes, sheltering=bool(self.rules.nested)))
        if isinstance(scorer, HandMade):
            had_truth = np.append(self.counts.objects > 0, False)
            return stages._replace(methods=scorer.stage(self.summary.tuned_nms, had_truth))
        return stages

    @cached_property
    def run(self) -> Run:
        scorer = self.sheltered
        return Runner(self.stages) if isinstance(scorer, Weights | HandMade) else partial(scorer.run, self.stages)

    @cached_property
    def settled(self) -> Intake:
        """How to read detections that `sources` has settled, with labels for classes."""
        reads_margins = self.squash.slope and not self.links and not isinstance(self.scorer, Weights | HandMade)
        scales = [] if reads_margins else [(1, self.squash.slope, self.squash.offset)] * (len(self.sources.names) or 1)
        return Intake(scales=np.array(scales, np.float64).reshape(-1, 3))

    @cached_property
    def intake(self) -> Intake:
        """How to read one image as the detector gives it."""
        scales = [(scale.unit, scale.squash.slope, scale.squash.offset) for scale in self.sources.scales]
        table, taken = np.array(scales, np.float64) if scales else self.settled.scales, self.links.class_map
        return Intake(taken.known_ids, len(taken.catalog), table, checks=True, doubts=True)

    @cached_property
    def past_links(self) -> "Fitted":
        """The stages that take what `proposals` gives."""
        if not self.links:
            return self
        return replace(self, links=NoLinks(self.catalog), squash=Squash(), sources=self.sources.unscaled())

    def proposals(self, batch: Batch) -> tuple[Batch, np.ndarray]:
        """Return what the links make of a settled batch, and the row that each box comes from."""
        if not self.links:
            return batch, np.arange(len(batch.scores))
        chosen = Runner(Stages(self.links.stage))(batch, self.settled, uncut(0))
        features = None if batch.features is None else batch.features[chosen.rows]
        return batch.take(chosen.rows)._replace(
            scores=chosen.scores, labels=chosen.labels, features=features
        ), chosen.rows

    def labels_of(self, found: Detections) -> np.ndarray:
        """Return each box's position in the detector's classes. A class that the model lacks gets one past the end."""
        return self.links.class_map.of_boxes(found)[found.labels]

    def new_watch(self) -> Watch:
        # The habits of merged classes say nothing of single images in the detector's own.
        return Watch(Fingerprint() if self.links.class_map.merges else self.fingerprint, self.squash)

    @cached_property
    def watch(self) -> Watch:
        """That of all direct calls."""
        return self.new_watch()

    def cut(
        self,
        min_score: float | None = None,
        max_boxes: int | None = None,
        operating_point: str | None = None,
        per_class: bool = False,
    ) -> Cut:
        """Check the options of a call, and return what they ask for."""
        try:
            return self._cuts(min_score, max_boxes, operating_point, per_class)
        except TypeError:
            # An array or a tensor cannot be remembered.
            return self._cut(min_score, max_boxes, operating_point, per_class)

    @cached_property
    def tracking(self) -> "Tracking":
        """The stage for video. Those who never use it should not wait for its modules."""
        from boxwise.runtime.video.record import Tracking

        return self.of_video or Tracking()

    def on_video(self, lookahead: int) -> "Fitted":
        """Return it with the operating points that hold on video."""
        outlook = self.tracking.outlook(lookahead)
        return replace(self, counts=outlook.counts) if outlook else self

    def video_stages(self, lookahead: int = 0, carry: bool = True, **keeping: Any) -> tuple[Cut, "Tracker"]:
        """Check the options. Return the cut for `run`, which leaves weak boxes to confirm tracks, and what follows."""
        cut, usual = self.on_video(lookahead).cut(**keeping), self.cut()
        limit, exempt = max(cut.limit, usual.limit), cut.exempt
        if cut.limit == MAX_BOXES_PER_IMAGE:
            limit, exempt = usual.limit, min(LIKELY, float(cut.floors.min()))
        tracker = self.tracking.tracker(lookahead, self.rule_table, cut, bool(carry))
        return cut._replace(floors=usual.floors, limit=limit, exempt=exempt), tracker

    @cached_property
    def _cuts(self) -> Callable[..., Cut]:
        return lru_cache(self._cut)

    def _cut(self, min_score: float | None, max_boxes: int | None, goal: str | None, per_class: bool) -> Cut:
        floors, limit, exempt = self._floors(min_score, goal, per_class), MAX_BOXES_PER_IMAGE, math.inf
        if max_boxes is not None:
            if number("max_boxes", max_boxes) < 1:
                raise BoxwiseError(f"The most boxes to keep is {max_boxes}. Give 1 or more.")
            limit = int(min(max_boxes, limit))
        elif min_score is None and goal is None:
            limit, exempt = self.max_boxes, LIKELY
        # Most images need only their first boxes looked at. Where rules drop some, any box may move up.
        depth = MAX_BOXES_PER_IMAGE if self.rule_table.drops_boxes else max(limit, self.max_boxes)
        return Cut(floors, limit, exempt, depth, depth if self._searches_all_likely else MAX_BOXES_PER_IMAGE)

    def _floors(self, min_score: float | None, goal: str | None, per_class: bool) -> np.ndarray:
        floors = NO_FLOORS
        if goal is not None:
            if not isinstance(goal, str):
                raise BoxwiseError(
                    f'{setting("operating_point")} is {goal!r}. Give a goal in words, such as "best F1".'
                )
            floors = self.counts.floors(goal, self.catalog.keys if per_class else [])
        elif per_class:
            raise BoxwiseError('Thresholds for each class need an operating point, such as "best F1". Give one.')
        if not self.keep_other_classes:
            floors = np.append(floors.take(np.arange(len(self.catalog)), mode="clip"), np.float32(np.inf))
        if min_score is None:
            return floors
        if (lowest := number("min_score", min_score)) > 1:
            raise BoxwiseError(f"The lowest score to keep is {min_score}. Scores are probabilities: give 0 to 1.")
        return np.maximum(floors, np.float32(lowest))

    @cached_property
    def _searches_all_likely(self) -> bool:
        """Whether no box of the learned model's tail can come out as likely."""
        if not isinstance(self.scorer, Weights):
            return False
        floor, offset = self.scorer.tail
        best_of_tail = as_gains(np.array([max(floor, WORTH_SEARCHING)])) + max(offset, 0)
        return bool(np.interp(best_of_tail, *self.knots)[0] < as_gains(np.array(LIKELY)))
