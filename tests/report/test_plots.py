from io import BytesIO
from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure
from reported import AWKWARD, NAMES

from boxwise import BoxwiseError, report
from boxwise.report.scenes import Mark, label_places, most_changed, side_marks
from boxwise.runtime.relations import ABOVE, OVERLAP


def drawn(draw, *arguments):
    axis = Figure().subplots()
    draw(axis, *arguments)
    axis.figure.savefig(BytesIO(), format="svg")
    return axis


def test_a_class_curve_averages_to_its_ap50(study):
    lines = drawn(report.draw_precision_recall, study, AWKWARD).lines
    assert [line.get_ydata().mean() for line in lines] == pytest.approx([s.class_ap[0, 0] for s in study.sides])


def test_bars_have_the_figures_as_lengths(study):
    def lengths(draw):
        return [bar.get_width() for bar in drawn(draw, study).patches]

    assert lengths(report.draw_errors) == [count for side in study.sides for count in side.errors.counts.values()]
    assert lengths(report.draw_gain_sources)[-1] == pytest.approx(100 * study.gain.ap)
    assert np.mean(lengths(report.draw_class_ap)[3:]) == pytest.approx(100 * study.after.ap.mean())


def test_reliability_has_a_point_for_each_bin_with_boxes(study):
    bins = study.after.reliability
    assert drawn(report.draw_reliability, study).lines[-1].get_ydata() == pytest.approx(bins.hit_rates[bins.counts > 0])


def test_the_matrix_and_the_map_have_the_acting_class_first(margin_model, fresh):
    study = report.Study(margin_model, *fresh)
    effects = study.influences.effects[(study.influences.pairs == [2, 0]).all(axis=1)][0]
    matrix = drawn(report.draw_overlap_matrix, study, [NAMES[2], AWKWARD])
    assert matrix.images[0].get_array()[0, 1] == effects[OVERLAP]
    name = matrix.get_xticklabels()[1]
    assert name.get_text() == AWKWARD and not name.get_parse_math()
    assert drawn(report.draw_spatial_map, study, NAMES[2], AWKWARD).images[0].get_array()[1, 2] == effects[ABOVE]


def test_a_scene_has_a_rectangle_for_each_mark(study):
    image = most_changed(study, 1)[0]
    name = study.truth.images.keys[image]
    assert len(drawn(report.draw_scene, study, name, "before").patches) == len(side_marks(study, study.before, image))
    assert len(drawn(report.draw_scene, study, name, "truth").patches) == study.truth.counts[image]
    with pytest.raises(BoxwiseError, match="no image"):
        drawn(report.draw_scene, study, "elsewhere.jpg")


def test_labels_do_not_cover_each_other():
    marks = [Mark(np.array([50, 50, 200, 200]), "wrong", name, 0.5) for name in "abc"]
    marks[0] = marks[0]._replace(name="a long name")
    places = label_places([*marks, *marks], np.array([0, 0, 330, 330]), 330)
    areas = [label_area(mark, place) for mark, place in zip([*marks, *marks], places, strict=True) if place]
    assert len(areas) > 2 and not any(overlap(a, b) for a, b in combinations(areas, 2))


def test_a_label_keeps_off_a_neighbour_s_box():
    middle, above, below = (Mark(np.array([100, top, 120, top + 20]), "wrong", "a", 0.5) for top in (100, 78, 122))
    frame = np.array([0, 0, 330, 330])
    assert overlap(label_area(middle, label_places([middle], frame, 330)[0]), above.box)
    assert not overlap(label_area(middle, label_places([middle, above], frame, 330)[0]), above.box)
    assert label_places([middle, above, below], frame, 330)[0] is None


def label_area(mark, place):
    size = np.array([6 * len(mark.label) + 6, 14])
    corner = 330 * np.array([place.x, place.y]) - size * [place.leftwards, place.upwards]
    return np.concatenate([corner, corner + size])


def overlap(a, b):
    return bool(np.all(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) > 1e-6))
