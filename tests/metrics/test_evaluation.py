import contextlib
import io
from dataclasses import astuple, replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from synthetic import made_up

from boxwise import BoxwiseError, BoxwiseWarning, Catalog, Detections, Truth, evaluate
from boxwise.metrics.matching import best_overlap, match
from boxwise.metrics.ranking import Ranking, gain_interval


def awkward(seed, images=12, classes=3, objects=60, boxes=500, field=6):
    """Boxes on a coarse grid, so that scores and IoUs tie and areas lie on the ends of the size ranges."""
    rng = np.random.default_rng(seed)

    def draw(count, least):
        corner = rng.integers(0, field, (count, 2)) * 16
        return {
            "image_index": rng.integers(0, images, count),
            "boxes": np.hstack([corner, corner + rng.integers(least, 9, (count, 2)) * 16]),
            "labels": rng.integers(0, classes, count),
        }

    shared = {"images": Catalog(rng.permutation(images) + 1), "classes": Catalog(range(classes))}
    truth = Truth.from_rows(**draw(objects, 1), ignored=rng.random(objects) < 0.15, **shared)
    truth = replace(truth, areas=truth.areas * rng.choice([1, 0.5], objects))
    drawn, copied = draw(boxes, -1), rng.integers(0, objects, boxes // 2)
    drawn["image_index"][::2], drawn["labels"][::2] = truth.image_index[copied], truth.labels[copied]
    drawn["boxes"][::2] = truth.boxes[copied] + rng.integers(-1, 2, (len(copied), 4)) * 8
    return Detections.from_rows(**drawn, scores=rng.integers(-3, 9, boxes) / 8, **shared), truth


def pycocotools(found, truth, cap=100):
    def records(data):
        ids = np.array(data.images.ids)[data.image_index].tolist()
        boxes = np.hstack([data.boxes[:, :2], data.boxes[:, 2:] - data.boxes[:, :2]]).tolist()
        rows = zip(ids, data.labels.tolist(), boxes, strict=True)
        return [{"image_id": image, "category_id": label, "bbox": box} for image, label, box in rows]

    labelled = COCO()
    labelled.dataset = {
        "info": {},
        "images": [{"id": number} for number in truth.images.ids],
        "categories": [{"id": label} for label in range(len(truth.classes))],
        "annotations": [
            record | {"id": row + 1, "iscrowd": int(truth.ignored[row]), "area": truth.areas[row]}
            for row, record in enumerate(records(truth))
        ],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        labelled.createIndex()
        results = [record | {"score": score} for record, score in zip(records(found), found.scores, strict=True)]
        peer = COCOeval(labelled, labelled.loadRes(results), "bbox")
        peer.params.maxDets = [1, 10, cap]
        peer.evaluate(), peer.accumulate(), peer.summarize()
    return peer


def twelve(result):
    return np.nan_to_num(list(result.figures.values()), nan=-1)


@pytest.mark.parametrize("seed", range(12))
def test_figures_equal_pycocotools_with_ties_crowds_and_inverted_boxes(seed):
    found, truth = awkward(seed, images=(12, 2, 1)[seed % 3])
    peer, ours = pycocotools(found, truth), evaluate(found, truth)
    np.testing.assert_allclose(twelve(ours), peer.stats, atol=1e-12)
    np.testing.assert_allclose(list(ours.class_ap.values()), peer.eval["precision"][..., 0, 2].mean(axis=(0, 1)))


def test_a_crowded_image_warns_of_the_cap_and_can_be_scored_whole():
    found, truth = awkward(0, images=1, classes=1, objects=330, boxes=300, field=40)
    with pytest.warns(BoxwiseWarning, match="max_boxes="):
        np.testing.assert_allclose(twelve(evaluate(found, truth)), pycocotools(found, truth).stats, atol=1e-12)
    whole = evaluate(found, truth, max_boxes=300)
    # pycocotools' first figure is fixed to a cap of 100.
    np.testing.assert_allclose(twelve(whole)[1:], pycocotools(found, truth, 300).stats[1:], atol=1e-12)
    assert "AR300" in whole.figures


def overlaps_of(found, truth, row):
    box, others = found.boxes[row].astype(float), truth.boxes.astype(float)
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    union = (box[2:] - box[:2]).clip(0).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
    return shared / union * (truth.image_index == found.image_index[row]) * (truth.labels == found.labels[row])


def slow_voc(found, truth, rows, objects, protocol):
    taken, right = set(), []
    for row in sorted(rows, key=lambda row: (-found.scores[row], found.images.ids[found.image_index[row]])):
        overlaps = overlaps_of(found, truth, row)
        best = overlaps.argmax()
        if overlaps[best] < 0.5:
            right.append(False)
        elif not truth.ignored[best]:
            right.append(best not in taken)
            taken.add(best)
    recall, precision = np.cumsum(right) / objects, np.cumsum(right) / np.arange(1, len(right) + 1)
    if protocol == "voc07":
        return np.mean([precision[recall >= level / 10].max(initial=0) for level in range(11)])
    return sum(precision[at:].max() for at in np.flatnonzero(right)) / objects


@pytest.mark.parametrize("protocol", ["voc07", "voc12"])
def test_voc_ap_by_class_pooled_and_by_image_equals_a_slow_version(protocol):
    found, truth = awkward(3, images=5)
    result = evaluate(found, truth, protocol, pooled=True, per_image=True)

    def slow(boxes, objects):
        return slow_voc(found, truth, np.flatnonzero(boxes), (objects & ~truth.ignored).sum(), protocol)

    by_class = [slow(found.labels == label, truth.labels == label) for label in range(3)]
    by_image = [slow(found.image_index == image, truth.image_index == image) for image in range(5)]
    assert list(result.class_ap.values()) == pytest.approx(by_class)
    assert result.ap == pytest.approx(np.mean(by_class))
    assert result["pooled_AP"] == pytest.approx(slow(found.labels >= 0, truth.labels >= 0))
    assert result.image_aps == pytest.approx(by_image)
    assert result["image_AP"] == pytest.approx(np.mean(by_image))


@pytest.mark.parametrize("objects", [400, 1040])
def test_best_overlap_equals_a_search_of_all_objects(objects):
    found, truth = awkward(1, images=2, classes=2, objects=objects, field=30)
    rows, overlaps = best_overlap(found, truth)
    for row in range(len(found)):
        slow = overlaps_of(found, truth, row) * ~truth.ignored
        assert overlaps[row] == np.float32(slow.max())
        assert slow[rows[row]] == slow.max() if slow.any() else rows[row] == -1


def test_boxes_can_be_matched_in_the_order_given():
    found = Detections.from_arrays([1, 1], [[0, 0, 10, 7.2], [0, 0, 10, 10]], [0.1, 0.9], [0, 0])
    truth = Truth.from_arrays([1], [[0, 0, 10, 10]], [0])
    assert match(found, truth).truth_rows.tolist() == [-1, 0]
    assert match(found, truth, in_order=True).hits.tolist() == [0b0000011111, 0b1111100000]


def test_a_weight_counts_an_image_so_many_times():
    found, truth = made_up(40)
    weights = np.random.default_rng(0).integers(0, 4, 40)
    repeated = (data.take_images(np.repeat(np.arange(40), weights)) for data in (found, truth))
    np.testing.assert_allclose(Ranking(found, truth).class_ap(weights), Ranking(*repeated).class_ap())
    result = evaluate(found, truth)
    assert Ranking(found, truth).ap() == pytest.approx((result.ap, result.ap50))
    assert Ranking(found, truth).ap([1])[0] == pytest.approx(result.class_ap["class 0001"])


@pytest.mark.parametrize(("images", "classes"), [(100, 3), (600, 400)])
def test_the_interval_is_paired_and_covers_the_gain(images, classes):
    found, truth = made_up(images, classes)
    plain, better = Ranking(found, truth), Ranking(found.take(match(found, truth).hits > 0), truth)
    gain, none = gain_interval(better, plain), gain_interval(plain, plain)
    assert 0 < gain.low < gain.ap < gain.high
    assert gain.ap50 == pytest.approx(better.ap()[1] - plain.ap()[1])
    assert none.low == none.high == 0


def test_a_class_without_detections_scores_zero_unless_left_out():
    found, truth = made_up(30)
    some = found.take(found.labels != 0)
    assert evaluate(some, truth, detected_only=True).ap == pytest.approx(evaluate(some, truth).ap * 3 / 2)
    assert evaluate(found.take(found.labels < 0), truth).ap == 0


def test_bad_input_is_refused():
    found, truth = made_up(5)
    with pytest.raises(BoxwiseError, match="no object to find"):
        evaluate(found, truth.take(truth.labels < 0))
    with pytest.raises(BoxwiseError, match="no protocol"):
        evaluate(found, truth, "voc")
    with pytest.raises(BoxwiseError, match="max_boxes"):
        evaluate(found, truth, max_boxes=0)
    with pytest.raises(BoxwiseError, match="pair first"):
        match(found, truth.take_images([0]))


@pytest.mark.parametrize("seed", range(3))
def test_chosen_thresholds_and_any_number_of_sizes_equal_pycocotools(seed):
    found, truth = awkward(seed)
    ious, sizes = [0.25, 0.5, 1.0], {"a": (0, 16), "b": (16, 48), "c": (48, 64), "d": (32, 96), "e": (96, np.inf)}
    ours, peer = evaluate(found, truth, iou=ious, sizes=sizes), pycocotools(found, truth)
    peer.params.iouThrs, peer.params.areaRngLbl = np.array(ious), ["all", *sizes]
    peer.params.areaRng = [[0, 1e10], *([least**2, most**2] for least, most in sizes.values())]
    peer.evaluate(), peer.accumulate()
    precision, recall = (np.ma.masked_less(peer.eval[name][..., 2], 0) for name in ("precision", "recall"))
    expected = {"AP": precision[..., 0].mean(), "AR100": recall[..., 0].mean()}
    expected |= {f"AP{100 * iou:g}": precision[at, ..., 0].mean() for at, iou in enumerate(ious)}
    for at, name in enumerate(sizes, 1):
        expected |= {f"AP_{name}": precision[..., at].mean(), f"AR_{name}": recall[..., at].mean()}
    expected = {name: np.nan if value is np.ma.masked else value for name, value in expected.items()}
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("iou", [0.3, 0.5])
def test_precision_recall_and_f1_equal_the_counts_of_pycocotools_matches(iou):
    found, truth = awkward(4)
    peer = pycocotools(found, truth)
    peer.params.iouThrs = np.array([iou])
    peer.evaluate()
    images = [image for image in peer.evalImgs if image and image["aRng"] == peer.params.areaRng[0]]

    def slow(threshold, labels=range(3)):
        chosen = [image for image in images if image["category_id"] in labels]
        kept = [(np.array(image["dtScores"]) >= threshold) & ~image["dtIgnore"][0] for image in chosen]
        hits = sum((image["dtMatches"][0][rows] > 0).sum() for image, rows in zip(chosen, kept, strict=True))
        boxes, objects = sum(map(np.sum, kept)), sum((image["gtIgnore"] == 0).sum() for image in chosen)
        return pytest.approx((threshold, hits / boxes, hits / objects, 2 * hits / (boxes + objects), True))

    ours = evaluate(found, truth, threshold=0.25, iou=iou)
    assert astuple(ours.point) == slow(0.25)
    assert [astuple(ours.class_points[label]) for label in range(3)] == [slow(0.25, [label]) for label in range(3)]
    assert astuple(ours.best) == max(map(slow, np.unique(found.scores)), key=lambda point: point.expected[3])


@pytest.mark.parametrize("options", [{}, {"protocol": "voc07"}, {"iou": 0.3, "max_boxes": 2}, {"detected_only": True}])
@pytest.mark.filterwarnings("ignore:Only the best")
def test_the_confusion_matrix_and_the_mistakes_give_the_same_precision_and_recall(options):
    found, truth = made_up(40, objects=12, side=300)
    found = replace(found, labels=np.where(found.image_index % 4, found.labels, 0) % 2)
    truth = replace(truth, ignored=np.arange(len(truth)) % 15 == 0)
    result = evaluate(found, truth, threshold=0.25, confusion=True, mistakes=True, **options)
    matrix, kinds, (hits, false, missed) = result.confusion.matrix, result.mistakes.counts, result.counts.values()
    assert matrix[1, 0] > 0 and np.trace(matrix) == hits
    assert hits / matrix[:, :-1].sum() == result.point.precision == hits / (hits + false)
    assert hits / matrix[:-1].sum() == result.point.recall == hits / (hits + missed)
    assert matrix[1, 1] / matrix[1].sum() == result.class_points["class 0001"].recall
    assert (kinds.pop("miss"), sum(kinds.values())) == (missed, false)


def test_a_box_of_the_wrong_class_takes_only_an_object_that_no_box_hits():
    places = [[0, 0, 10, 10], [50, 0, 60, 10]]
    truth = Truth.from_arrays([1, 1], places, ["cat", "cat"])
    found = Detections.from_arrays([1] * 3, [places[0], *places], [0.5, 0.9, 0.9], ["cat", "dog", "dog"])
    assert evaluate(found, truth, threshold=0, confusion=True).confusion.matrix.tolist() == [
        [1, 1, 0],
        [0] * 3,
        [0, 1, 0],
    ]


def test_each_mistake_has_its_kind_and_its_object():
    cat, dog = [0, 0, 10, 10], [50, 0, 60, 10]
    truth = Truth.from_arrays([7, 7], [cat, dog], ["cat", "dog"])
    boxes = [cat, [0, 0, 10, 8], dog, [0, 0, 10, 2], [90, 90, 99, 99], cat]
    found = Detections.from_arrays([7] * 6, boxes, [1, 0.875, 0.75, 0.625, 0.5, 0.125], ["cat"] * 6)
    table = evaluate(found, truth, threshold=0.25, mistakes=True).mistakes.table
    assert table.select("image", "kind", "class", "score", "y2", "object_class", "object_x1", "iou").rows() == [
        (7, "duplicate", "cat", 0.875, 8, "cat", 0, pytest.approx(0.8)),
        (7, "wrong class", "cat", 0.75, 10, "dog", 50, 1),
        (7, "poor location", "cat", 0.625, 2, "cat", 0, pytest.approx(0.2)),
        (7, "background", "cat", 0.5, 99, None, None, None),
        (7, "miss", "dog", None, 10, "dog", 50, None),
    ]


def test_a_box_on_a_crowd_is_in_no_cell_and_no_boxes_miss_every_object():
    truth = Truth.from_arrays([1, 1], [[0, 0, 10, 10], [50, 0, 99, 50]], [0, 0], ignored=[0, 1])
    found = Detections.from_arrays([1, 1], [[0, 0, 10, 10], [60, 0, 70, 10]], [0.5, 0.9], [0, 0])
    assert evaluate(found, truth, confusion=True).confusion.matrix.tolist() == [[1, 0], [0, 0]]
    nothing = evaluate(found.take(found.scores > 1), truth, confusion=True)
    assert (nothing.best, nothing.point.f1, nothing.confusion.matrix.tolist()) == (None, 0, [[0, 1], [0, 0]])


@pytest.mark.parametrize(
    "options",
    [{"iou": 50}, {"iou": []}, {"iou": "half"}, {"sizes": [0, 16]}, {"sizes": {"a": (9, 2)}}, {"threshold": "0.3"}],
)
def test_a_bad_choice_is_refused_by_its_keyword(options):
    with pytest.raises(BoxwiseError, match=f"{next(iter(options))}= has"):
        evaluate(*made_up(5), **options)
