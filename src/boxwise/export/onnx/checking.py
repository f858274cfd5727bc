"""Running a new graph against its model, before it is written."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from boxwise.adapters.choosing import Chooser
from boxwise.adapters.collecting import Images
from boxwise.adapters.onnx.whole import WholeGraph
from boxwise.adapters.raw import Frame, size_of
from boxwise.export.agreement import Agreement, enough
from boxwise.export.feeds import Feed, called, check_images, given_feeds, made_up_boxes
from boxwise.export.onnx.keeping import Keeping
from boxwise.export.onnx.whole import WholeBuilder
from boxwise.runtime.fitted import Fitted


def check_post_processor(graph: onnx.ModelProto, model: Fitted, keeping: Keeping, given: Any) -> Agreement:
    """Compare on made-up boxes, and on any detections that are `given`."""
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])

    def compared(feeds: Iterable[Feed]) -> Agreement:
        return enough([(called(model, feed, **keeping.options), session.run(None, feed)) for feed in feeds])

    return compared(made_up_boxes(model)) + compared(given_feeds(model, given))


def check_whole(path: Path, builder: WholeBuilder, given: Images | None) -> Agreement:
    """Compare with the detector and the model, which is told the size that the graph assumes."""
    graph, detector, framing, pairs = WholeGraph(path), builder.detector, builder.framing, []
    if_unlike = "model" if given is None else builder.if_unlike
    choose = Chooser(builder.chooser.fitted, detector.classes, if_unlike, **builder.keeping.options)
    for image in check_images(given):
        size = size_of(image)
        assumed: Any = size if framing.size_input else framing.assumed(detector.preparation.frame(size)[0].extent)
        assumed = int(assumed[0]), int(assumed[1])
        kept = choose(Frame(assumed, size).to_image(detector(image)), None, None)
        pairs.append((Frame(size, assumed).to_image(kept), graph(image)))
    return enough(pairs)
