"""COCO's 80 classes, which files number either 0 to 79, or 1 to 90 with gaps."""

from boxwise.data.detections import Catalog

_NAMES = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,"
    "skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,"
    "cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,"
    "refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
_UNUSED_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)

COCO_NAMES = tuple(_NAMES.split(","))
COCO91_IDS = tuple(number for number in range(1, 91) if number not in _UNUSED_IDS)
KNOWN_LISTS = {"coco80": Catalog(tuple(range(80)), COCO_NAMES), "coco91": Catalog(COCO91_IDS, COCO_NAMES)}
