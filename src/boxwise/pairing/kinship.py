"""What the names of classes say: which mean the same, and which name a group of others."""

from collections.abc import Sequence

from boxwise.data.classes import plain_class
from boxwise.pairing.coco_classes import COCO_NAMES

# Each starts with COCO's name.
_SYNONYMS = (
    "person, people, human, pedestrian",
    "bicycle, bike, cycle",
    "car, automobile",
    "motorcycle, motorbike",
    "airplane, aeroplane, plane, aircraft",
    "truck, lorry",
    "boat, ship, vessel",
    "traffic light, traffic signal",
    "fire hydrant, hydrant",
    "cow, cattle",
    "backpack, rucksack",
    "sports ball, ball",
    "tennis racket, racket, racquet",
    "cup, mug",
    "donut, doughnut",
    "couch, sofa",
    "potted plant, plant, houseplant",
    "dining table, table",
    "tv, tvmonitor, television, monitor",
    "remote, remote control",
    "cell phone, phone, mobile phone, smartphone",
    "refrigerator, fridge",
    "hair drier, hair dryer",
)


def _from(first: str, last: str) -> tuple[str, ...]:
    return COCO_NAMES[COCO_NAMES.index(first) : COCO_NAMES.index(last) + 1]


# COCO's supercategories, which are runs of its list, and some narrower groups that people label.
_GROUPS = {
    "vehicle, transport": _from("bicycle", "boat"),
    "motor vehicle": ("car", "motorcycle", "bus", "truck"),
    "two wheeler": ("bicycle", "motorcycle"),
    "outdoor": _from("traffic light", "bench"),
    "animal, wildlife": _from("bird", "giraffe"),
    "pet": ("cat", "dog"),
    "livestock": ("horse", "sheep", "cow"),
    "accessory, accessories": _from("backpack", "suitcase"),
    "bag, luggage, baggage": ("backpack", "handbag", "suitcase"),
    "sports, sports equipment": _from("frisbee", "tennis racket"),
    "kitchen, kitchenware, tableware": _from("bottle", "bowl"),
    "cutlery, utensil": _from("fork", "spoon"),
    "food": _from("banana", "cake"),
    "fruit": ("banana", "apple", "orange"),
    "vegetable": ("broccoli", "carrot"),
    "furniture": _from("chair", "toilet"),
    "electronic": _from("tv", "cell phone"),
    "appliance": _from("microwave", "refrigerator"),
    "indoor": _from("book", "toothbrush"),
}


def _spellings(names: str) -> list[str]:
    return [plain_class(name) + plural for name in names.split(", ") for plural in ("", "s", "es")]


_IN_COCO = {spelling: names.split(", ")[0] for names in (*COCO_NAMES, *_SYNONYMS) for spelling in _spellings(names)}
_MEANINGS: dict[str, tuple[str, ...]] = {spelling: (name,) for spelling, name in _IN_COCO.items()}
_MEANINGS |= {spelling: members for names, members in _GROUPS.items() for spelling in _spellings(names)}


def count_in_coco(names: Sequence[str]) -> int:
    return len({_IN_COCO.get(plain_class(name)) for name in names} - {None})


def kin_of(detected: Sequence[str], labelled: Sequence[str]) -> dict[int, int]:
    """Map positions in `detected` to the narrowest of `labelled` that means them: car to vehicle, couch to sofa."""
    meanings = {at: _MEANINGS[key] for at, name in enumerate(labelled) if (key := plain_class(name)) in _MEANINGS}
    # The narrowest comes last, and so wins.
    labels = {member: at for at in sorted(meanings, key=lambda at: -len(meanings[at])) for member in meanings[at]}
    in_coco = (_IN_COCO.get(plain_class(name), "") for name in detected)
    return {at: labels[name] for at, name in enumerate(in_coco) if name in labels}
