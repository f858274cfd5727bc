from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from altered import altered

from boxwise import Catalog, Detections
from boxwise.report import Study
from boxwise.report.influences import Influences, measured_influences, weighed_influences
from boxwise.report.runs import ROW
from boxwise.report.wording import relation_sentence
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.relations import ABOVE, BELOW, FAR, NEAR, NEXT_TO, ON_TOP, OVERLAP
from boxwise.training.learned.pairs import NO_PAIRS

FRAME = np.array([300, 300, 400, 400])
SHIFTS = {
    FAR: (250, 0),
    NEAR: (100, 100),
    ABOVE: (0, -100),
    ON_TOP: (40, 40),
    BELOW: (0, 100),
    NEXT_TO: (-100, 0),
    OVERLAP: (10, 0),
}


class HatsNeedHeads:
    """Scores a hat 0.4 above a head, and otherwise as given."""

    links = None

    def apply(self, found, **options):
        has_head = np.bincount(found.image_index, found.labels == 0, len(found.images)) > 0
        raised = has_head[found.image_index] & (found.boxes[:, 1] == 200)
        return replace(found, scores=np.where(raised, 0.4, found.scores))


def test_a_planted_relation_is_measured_and_no_other():
    one_image = [FRAME, FRAME + 5, *(FRAME + np.tile(shift, 2) for shift in SHIFTS.values())]
    found = Detections.from_rows(
        np.repeat(np.arange(12), 9),
        boxes=np.tile(one_image, (12, 1)),
        scores=np.tile([0.9, 0.3] + [0.1] * 7, 12),
        labels=np.tile([0, 0] + [1] * 7, 12),
        images=Catalog(tuple(range(12))),
        classes=Catalog(names=("head", "<hat>")),
        extras={ROW: np.arange(12 * 9)},
    )
    model = HatsNeedHeads()
    influences = measured_influences(model, SimpleNamespace(found=found, after=model.apply(found), limit=100))
    assert influences.pairs.tolist() == [[0, 0], [0, 1]]
    assert influences.counts.tolist() == [[0] * 6 + [12], [12] * 7]
    assert influences.effects[1] == pytest.approx(np.eye(7)[ABOVE] * np.log((0.4 / 0.6) / (0.1 / 0.9)))
    assert influences.strongest(-1) == []
    (relation,) = influences.strongest(1)
    sentence = relation_sentence(influences, relation)
    assert sentence.striptags() == "head raises <hat> above it, from 0.10 to 0.40."
    assert influences.pooled().effects[1] == pytest.approx(influences.effects[1])


def test_a_learned_model_lowers_duplicates(study):
    influences = study.influences
    own = influences.pairs[:, 0] == influences.pairs[:, 1]
    assert own.sum() == 3 and np.all(influences.effects[own, OVERLAP] < -2)


def test_a_model_that_fell_back_to_nms_shows_just_that(model, fresh):
    model = altered(model, scorer=HandMade("nms", 0.5), pair_counts=NO_PAIRS)
    influences = Study(model.set_rules(), *fresh).influences
    own = influences.pairs[:, 0] == influences.pairs[:, 1]
    assert not influences.effects[~own].any() and np.all(influences.scores[1, own, OVERLAP] == 0)


@pytest.mark.parametrize("place", SHIFTS)
def test_a_max_margin_effect_is_what_explain_gives(margin_model, place):
    influences = weighed_influences(margin_model)
    (row,) = np.flatnonzero((influences.pairs == [0, 1]).all(axis=1))
    boxes = [FRAME, FRAME + np.tile(SHIFTS[place], 2)]
    parts = margin_model.explain(boxes, [0.9999, 0.2], margin_model.classes[:2], index=1).parts
    assert influences.effects[row, place] == pytest.approx(sum(p.gain for p in parts if p.box == 0), abs=1e-5)
    assert influences.effects[row, place] != 0


def test_of_many_classes_the_matrix_shows_those_that_act_on_each_other():
    pairs = np.array([*[(label, label) for label in range(1200)], (700, 1100)])
    effects = np.full((len(pairs), 7), -5.0)
    effects[-1] = -1
    influences = Influences(Catalog(tuple(range(1200))), pairs, effects, np.full(effects.shape, 30))
    labels, matrix = influences.overlaps()
    assert matrix.shape == (20, 20) and labels[-2:].tolist() == [700, 1100]
    assert matrix[-2:, -2:].tolist() == [[700, 1200], [-1, 1100]]
    assert sum(relation.place == OVERLAP for relation in influences.strongest(-1)) <= 1
