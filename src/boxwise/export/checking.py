"""Running a new graph against its model, before it is written."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from boxwise._support.errors import BoxwiseError
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.collecting import Images, image_files
from boxwise.adapters.onnx.whole import WholeGraph
from boxwise.adapters.raw import Frame, size_of
from boxwise.data.batch import Batch
from boxwise.data.detections import Detections
from boxwise.export.agreement import PIXEL_TOLERANCE, Agreement, agreement
from boxwise.export.keeping import Keeping
from boxwise.export.made_up import Feed, made_up_boxes, made_up_images
from boxwise.export.whole import WholeBuilder
from boxwise.formats import read_detections
from boxwise.formats.images import open_image
from boxwise.layout.base import LayoutModel
from boxwise.pairing.conventions import in_pixels

# Rounding now and then puts an IoU on the other side of a threshold, which changes a few boxes.
_LEAST_AGREEMENT = 0.99
# More add time, and no certainty.
_MOST_IMAGES = 100


def check_post_processor(graph: onnx.ModelProto, model: LayoutModel, keeping: Keeping, given: Any) -> Agreement:
    """Compare on made-up boxes, and on any detections that are `given`."""
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])

    def compared(feeds: Iterable[Feed]) -> Agreement:
        return _enough(
            [(model(**feed, **keeping.options, if_unlike="model"), session.run(None, feed)) for feed in feeds]
        )

    agreed = compared(made_up_boxes(model))
    if given is None:
        return agreed
    found = given if isinstance(given, Detections) else read_detections(given)
    model.stand_in(found)
    return agreed + compared(islice(feeds_of(found, model), _MOST_IMAGES))


def check_whole(path: Path, builder: WholeBuilder, given: Images | None) -> Agreement:
    """Compare with the detector and the model, which is told the size that the graph assumes."""
    graph, detector, framing, pairs = WholeGraph(path), builder.detector, builder.framing, []
    if_unlike = "model" if given is None else builder.if_unlike
    choose = Chooser(builder.chooser.model, detector.classes, if_unlike, live=False, **builder.keeping.options)
    for image in made_up_images() if given is None else map(open_image, image_files(given, None)[1][:_MOST_IMAGES]):
        size = size_of(image)
        assumed: Any = size if framing.size_input else framing.assumed(detector.preparation.frame(size)[0].extent)
        assumed = int(assumed[0]), int(assumed[1])
        kept = choose(Frame(assumed, size).to_image(detector(image)), None, None)
        pairs.append((Frame(size, assumed).to_image(kept), graph(image)))
    return _enough(pairs)


def feeds_of(found: Detections, model: LayoutModel) -> Iterator[Feed]:
    """Yield the post-processor's inputs for each image."""
    found, known = in_pixels(found), model._class_map.known_ids
    # A class that the model lacks gets an id that it lacks.
    ids = np.append(known[0, np.argsort(known[1])], known[0, -1] + 1 + np.arange(len(found.classes)))
    columns = {"boxes": found.boxes, "scores": found.scores, "classes": ids[model.labels_of(found)]}
    if model.sources:
        batch = Batch.of(model.sources.settled(found))
        columns |= {name: x for name, x in (("sources", batch.sources), ("windows", batch.windows)) if x is not None}
    for size, (start, stop) in zip(found.sizes, pairwise(found.offsets), strict=True):
        feed = {name: column[start:stop] for name, column in columns.items()}
        yield {name: x.astype("f4" if x.dtype.kind == "f" else "i8") for name, x in feed.items()} | {"size": size}


def _enough(pairs: list[tuple[Any, Any]]) -> Agreement:
    # A float32 has seven digits, so the pixels of a huge image are coarser.
    reach = max((float(np.abs(kept[0]).max(initial=0)) for kept, _ in pairs), default=0)
    agreed = agreement(pairs, pixels=PIXEL_TOLERANCE * max(reach / 2000, 1))
    if agreed.share < _LEAST_AGREEMENT:
        raise BoxwiseError(
            f"The graph differs from the model in {agreed.boxes - agreed.agreeing:,} of {agreed.boxes:,} boxes, so "
            "nothing was written. Upgrade onnxruntime; if that does not help, report it, with the model file."
        )
    return agreed
