"""Running a new graph against its model, before it is written."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from boxwise.adapters.choosing import Chooser
from boxwise.adapters.collecting import Images, image_files
from boxwise.adapters.onnx.whole import WholeGraph
from boxwise.adapters.raw import Frame, size_of
from boxwise.data.detections import Detections
from boxwise.export.agreement import Agreement, enough
from boxwise.export.feeds import Feed, called, feeds_of, made_up_boxes, made_up_images
from boxwise.export.onnx.keeping import Keeping
from boxwise.export.onnx.whole import WholeBuilder
from boxwise.formats import read_detections
from boxwise.formats.images import open_image
from boxwise.runtime.applying import stand_in
from boxwise.runtime.fitted import Fitted

# More add time, and no certainty.
_MOST_IMAGES = 100


def check_post_processor(graph: onnx.ModelProto, model: Fitted, keeping: Keeping, given: Any) -> Agreement:
    """Compare on made-up boxes, and on any detections that are `given`."""
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])

    def compared(feeds: Iterable[Feed]) -> Agreement:
        return enough([(called(model, feed, **keeping.options), session.run(None, feed)) for feed in feeds])

    agreed = compared(made_up_boxes(model))
    if given is None:
        return agreed
    found = given if isinstance(given, Detections) else read_detections(given)
    stand_in(model, found)
    return agreed + compared(islice(feeds_of(found, model), _MOST_IMAGES))


def check_whole(path: Path, builder: WholeBuilder, given: Images | None) -> Agreement:
    """Compare with the detector and the model, which is told the size that the graph assumes."""
    graph, detector, framing, pairs = WholeGraph(path), builder.detector, builder.framing, []
    if_unlike = "model" if given is None else builder.if_unlike
    choose = Chooser(builder.chooser.fitted, detector.classes, if_unlike, **builder.keeping.options)
    for image in made_up_images() if given is None else map(open_image, image_files(given, None)[1][:_MOST_IMAGES]):
        size = size_of(image)
        assumed: Any = size if framing.size_input else framing.assumed(detector.preparation.frame(size)[0].extent)
        assumed = int(assumed[0]), int(assumed[1])
        kept = choose(Frame(assumed, size).to_image(detector(image)), None, None)
        pairs.append((Frame(size, assumed).to_image(kept), graph(image)))
    return enough(pairs)
