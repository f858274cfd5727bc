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
from boxwise.data.arrays import Kept
from boxwise.data.batch import Batch
from boxwise.data.conventions import in_pixels
from boxwise.data.detections import Detections
from boxwise.export.agreement import PIXEL_TOLERANCE, Agreement, agreement
from boxwise.export.keeping import Keeping
from boxwise.export.labels import labels_by_source
from boxwise.export.made_up import Feed, made_up_boxes, made_up_images
from boxwise.export.whole import WholeBuilder
from boxwise.formats import read_detections
from boxwise.formats.images import open_image
from boxwise.runtime.applying import stand_in
from boxwise.runtime.call import call
from boxwise.runtime.fitted import Fitted

# Rounding now and then puts an IoU on the other side of a threshold, which changes a few boxes.
_LEAST_AGREEMENT = 0.99
# More add time, and no certainty.
_MOST_IMAGES = 100


def check_post_processor(graph: onnx.ModelProto, model: Fitted, keeping: Keeping, given: Any) -> Agreement:
    """Compare on made-up boxes, and on any detections that are `given`."""
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])

    def compared(feeds: Iterable[Feed]) -> Agreement:
        return _enough([(called(model, feed, **keeping.options), session.run(None, feed)) for feed in feeds])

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
    return _enough(pairs)


def called(model: Fitted, feed: Feed, **options: Any) -> Kept:
    """Call the model on a post-processor's inputs. Classes come back as the graph gives them."""
    named: Feed = {"sources": np.array(model.sources.names)[feed["sources"]]} if "sources" in feed else {}
    kept = call(model, model.cut(**options), **feed | named, if_unlike="model")
    if kept.classes.dtype.kind != "U" or not len(kept.classes):
        return kept
    labels = model.class_map.of_array(kept.classes)
    ids = np.array(model.catalog.numbers).take(labels, mode="clip")
    return kept._replace(classes=np.where(labels < len(model.catalog), ids, feed["classes"][kept.index]))


def feeds_of(found: Detections, model: Fitted) -> Iterator[Feed]:
    """Yield the post-processor's inputs for each image."""
    found, tables = in_pixels(found), labels_by_source(model)
    settled = model.sources.settled(found)
    batch = Batch.of(settled, model.labels_of(settled))
    # A class that the model lacks gets an id that it lacks.
    ids = np.tile(
        max(map(max, filter(None, tables))) + 1 + np.arange(batch.labels.max(initial=0) + len(model.links.detector)),
        (len(tables), 1),
    )
    for own, table in zip(ids, tables, strict=True):
        own[list(table.values())] = list(table)
    classes = ids[batch.sources if len(tables) > 1 else 0, batch.labels]
    given = {
        "boxes": found.boxes,
        "scores": found.scores,
        "classes": classes,
        "sources": batch.sources,
        "windows": batch.windows,
    }
    columns = {name: column for name, column in given.items() if column is not None}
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
