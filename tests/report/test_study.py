from dataclasses import replace

import numpy as np
import pytest
from reported import AWKWARD, awkwardly_named, in_other_classes, seen_twice, without_some_labels

from boxwise import BoxwiseError, Catalog, Layout, compare, evaluate
from boxwise.metrics.ranking import gain_interval
from boxwise.report import Study
from boxwise.report.goals import goal_row
from boxwise.report.scenes import most_changed, side_marks, suspects
from boxwise.report.shares import merge_of
from boxwise.report.wording import fitted_warning, verdict


def test_figures_are_those_of_evaluate(model, fresh, study):
    found, truth = fresh
    before, after = evaluate(model.summary.tuned_nms.apply(found), truth), evaluate(model.apply(found), truth)
    assert study.before.ap.mean() == pytest.approx(before.ap)
    assert study.after.ap.mean() == pytest.approx(after.ap)
    assert study.after.ap[0] == pytest.approx(after.ap50)
    assert f"gains {100 * (after.ap - before.ap):.2f} AP over tuned NMS (95% interval +" in verdict(study)


def test_the_sources_add_up_to_the_gain(study):
    assert sum(study.gain_sources.values()) == pytest.approx(study.gain.ap)
    assert study.gain_sources["refinement"] > 0.05


def test_a_model_that_moves_no_box_gains_nothing_from_refinement(margin_model, fresh):
    assert Study(margin_model, *fresh).gain_sources["refinement"] == 0


def test_new_scores_for_the_boxes_of_nms_are_all_rescoring(model, fresh, monkeypatch):
    def rescored(found, max_boxes, if_unlike, video):
        kept = model.summary.tuned_nms.apply(found, max_boxes)
        return replace(kept, scores=1 - kept.scores)

    monkeypatch.setattr(model, "apply", rescored, raising=False)
    study = Study(model, *fresh)
    assert study.gain_sources == pytest.approx({"suppression": 0, "rescoring": study.gain.ap, "refinement": 0})
    assert verdict(study).startswith("The model loses")


def test_it_says_when_the_model_was_fitted_on_the_images(model, study):
    assert fitted_warning(study) is None
    assert "was fitted on these images" in fitted_warning(Study(model, *awkwardly_named(seed=0)))


def test_errors_agree_with_the_best_f1(study):
    for side in study.sides:
        counts, objects = side.errors.counts, study.objects.sum()
        hits = objects - counts["miss"]
        assert 2 * hits / (2 * hits + sum(counts.values())) == pytest.approx(side.best_point.f1)
        assert side.image_errors.sum() == sum(counts.values())


def test_the_gallery_draws_the_errors_that_it_counts(study):
    improved = most_changed(study, 1)
    assert improved and not set(improved) & set(most_changed(study, -1))
    for image in improved:
        drawn = [sum(mark.look != "hit" for mark in side_marks(study, side, image)) for side in study.sides]
        assert drawn == [side.image_errors[image] for side in study.sides]
        assert drawn[0] > drawn[1]


def test_removed_labels_are_found(model, fresh):
    found, truth = fresh
    listed, count = suspects(Study(model, found, without_some_labels(truth)), 20)
    assert count >= 0.8 * len(truth) / 10
    for suspect in listed[:10]:
        removed = truth.boxes[::10][truth.image_index[::10] == suspect.image]
        assert np.abs(removed - suspect.mark.box).max(axis=1).min() < 25


@pytest.mark.parametrize(
    ("ignored", "scale", "relation"),
    [
        (False, 1, "labelled"),
        (False, 2, "overlaps a label of"),
        (True, 1, "has an ignored label of"),
        (True, 2, "overlaps an ignored label of"),
        (True, 6, "in an ignored region"),
    ],
)
def test_an_object_with_any_label_is_not_called_unlabelled(model, fresh, study, ignored, scale, relation):
    found, truth = fresh
    sure = study.after.matches.truth_rows[study.after.kept.scores > 0.7]
    row = next(row for row in sure[sure >= 0] if truth.counts[truth.image_index[row]] == 1)
    changed = np.arange(len(truth)) == row
    grown = truth.boxes + (scale - 1) / 2 * (truth.boxes - np.roll(truth.boxes, 2, axis=1)) * changed[:, None]
    truth = replace(truth, boxes=grown, labels=(truth.labels + changed) % 3, ignored=changed & ignored)
    listed = suspects(Study(model, found, truth), 1000)[0]
    assert next(each.relation for each in listed if each.image == truth.image_index[row]) == relation


def test_goals_give_each_method_its_best_threshold(study):
    row = goal_row(study, "precision at least 0.9")
    for point, side in zip((row.before, row.after), study.sides, strict=True):
        assert point.recall == side.curve.at_precision(0.9).recall
        assert side.curve.at_threshold(float(f"{point.threshold:.9g}")).recall == point.recall
    assert row.missed == (row.here.precision < 0.9)


@pytest.mark.parametrize(("lost", "by_chance"), [(0.01, True), (0.2, False)])
def test_a_narrow_miss_is_put_down_to_chance(study, lost, by_chance, monkeypatch):
    point = study.after.curve.at_recall(0.8 - lost)
    monkeypatch.setattr(study.model, "operating_point", lambda goal, lookahead: point)
    row = goal_row(study, "recall at least 0.8")
    assert (row.missed, row.by_chance) == (True, by_chance)


def test_the_interval_resamples_groups(model, fresh, study):
    names = Catalog(names=tuple(f"{at // 50}_{at}.png" for at in range(150)))
    grouped = Study(model, *(replace(boxes, images=names) for boxes in fresh), groups=r"(\d+)_")
    assert len(grouped.groups) == 3
    assert grouped.gain == gain_interval(study.after.ranking, study.before.ranking, groups=grouped.groups) != study.gain


@pytest.mark.parametrize("sources", [lambda found: found, seen_twice], ids=["one source", "two"])
def test_with_links_the_figures_are_those_of_evaluate_and_compare(fresh, sources):
    (fitted, labels), (found, truth) = awkwardly_named(seed=0), fresh
    model, found = Layout().fit(sources(in_other_classes(fitted)), labels), sources(in_other_classes(found))
    linked, rows = Study(model, found, truth), compare(found, truth, {"model": model})
    assert linked.after.ap.mean() == pytest.approx(evaluate(model.apply(found), truth).ap) == rows[-1].AP
    assert linked.before.ap.mean() == pytest.approx(rows[1].AP, abs=0.02)
    assert linked.gain.low > 0
    assert sum(linked.gain_sources.values()) == pytest.approx(linked.gain.ap)
    assert linked.influences.classes.keys == truth.classes.keys
    shares = merge_of(linked).shares if model.sources else []
    assert [share.adds.ap < linked.after.ap.mean() for share in shares] == [True] * len(model.sources.names)


def test_classes_without_objects_or_without_boxes_are_left_out(model, fresh, study):
    found, truth = fresh
    partial = Study(model, found.take(found.labels != 1), truth.take(truth.labels != 2))
    assert partial.labels.tolist() == [0]
    assert partial.after.curve.objects == np.sum(truth.labels == 0)
    assert partial.before.ap == pytest.approx(study.before.class_ap[0])
    assert partial.label(AWKWARD) == 0
    with pytest.raises(BoxwiseError, match="lack either objects or boxes"):
        partial.label(truth.classes.keys[1])


def test_nothing_to_judge_is_refused(model, fresh):
    found, truth = fresh
    with pytest.raises(BoxwiseError, match="nothing to report"):
        Study(model, found.take(found.labels == 0), truth.take(truth.labels != 0))
    with pytest.raises(BoxwiseError, match="Expected a model"):
        Study("model.boxwise", found, truth)
