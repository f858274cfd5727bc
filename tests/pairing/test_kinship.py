from boxwise.pairing.coco_classes import COCO_NAMES
from boxwise.pairing.kinship import count_in_coco, kin_of


def kin(detected, *labelled):
    return {detected[mine]: labelled[theirs] for mine, theirs in kin_of(detected, labelled).items()}


def test_groups_are_those_of_coco():
    assert set(kin(COCO_NAMES, "Vehicles")) == set("bicycle car motorcycle airplane bus train truck boat".split())  # noqa: SIM905
    assert len(kin(COCO_NAMES, "animal")) == len(kin(COCO_NAMES, "food")) == 10
    groups = "person vehicle outdoor animal accessory sports kitchen food furniture electronic appliance indoor"
    assert len(kin(COCO_NAMES, *groups.split())) == 80


def test_synonyms_hold_both_ways_and_the_narrowest_label_wins():
    detected = "aeroplane", "couch", "cat", "cow", "widget", "pedestrian"
    assert kin(detected, "Vehicle", "sofa", "pets", "animal", "furniture", "People") == {
        "aeroplane": "Vehicle",
        "couch": "sofa",
        "cat": "pets",
        "cow": "animal",
        "pedestrian": "People",
    }
    assert count_in_coco(detected) == 5
