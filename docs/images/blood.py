"""Draw blood.jpg: python docs/images/blood.py yolov8n.onnx BCCD_FOLDER

The detector is the stock YOLOv8n, which has never seen a blood cell. The model is fitted on the set's `val` images.
The photograph is the `test` image with the median AP, and both panels have the same number of boxes.
The photographs and labels are the BCCD data set, under the licence in blood.LICENSE.
"""

import sys
from pathlib import Path

import numpy as np

import boxwise
from boxwise.adapters.detecting import detect
from boxwise.adapters.drawing import Drawn, side_by_side
from boxwise.formats.images import open_image

detector, folder = sys.argv[1], Path(sys.argv[2])
fit, (found, truth) = (boxwise.read_pair(detect(detector, folder, split=s), folder, split=s) for s in ("val", "test"))
model = boxwise.Layout().fit(*fit)
print(model, boxwise.compare(found, truth, {"boxwise": model}), sep="\n\n")

aps = boxwise.evaluate(model.apply(found), truth, per_image=True).image_aps
image = found.take_images([np.argsort(aps, kind="stable")[len(aps) // 2]])
after = model.apply(image, operating_point="best F1")
before = model.summary.tuned_nms.apply(image, len(after))
panels = [
    Drawn(title, kept.boxes, kept.scores, [kept.classes.keys[label] for label in kept.labels])
    for title, kept in (("Stock YOLOv8n with NMS", before), ("The same YOLOv8n with boxwise", after))
]
photograph = folder / "JPEGImages" / Path(image.images.keys[0]).with_suffix(".jpg").name
side_by_side(open_image(photograph), panels).save(Path(__file__).with_suffix(".jpg"), quality=85)
print(photograph.name)
