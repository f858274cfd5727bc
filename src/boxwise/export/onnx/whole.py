"""One graph from pixels to final boxes: a detector, its decoding, and the model."""

import ast
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import onnx

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import one_of, setting
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.decoding import MAX_CROWD_BOXES
from boxwise.adapters.onnx.detector import Detector
from boxwise.adapters.onnx.session import MASK, SIZES
from boxwise.adapters.onnx.whole import METADATA_KEY, OUTPUT, Usage
from boxwise.data.conventions import from_corners
from boxwise.export.onnx.boxes import BoxWires
from boxwise.export.onnx.building import build, placeholder
from boxwise.export.onnx.frames import FrameWires, Framing, inside_padding, units_of
from boxwise.export.onnx.joining import INNER, joined, read_model
from boxwise.export.onnx.keeping import Keeping
from boxwise.export.onnx.labels import answered, labels_of
from boxwise.export.onnx.operators import look_up, positions, repeat, spread
from boxwise.export.onnx.post import post_process
from boxwise.export.onnx.raw import raw_boxes
from boxwise.export.onnx.wires import FLOAT, INT, Wire, cast, concatenate, stack
from boxwise.runtime.fitted import Fitted


class WholeBuilder:
    """Builds the whole graph for one detector and one model."""

    def __init__(self, detector: Detector, model: Fitted, keeping: Keeping, framing: Framing, if_unlike: str) -> None:
        if model.sources:
            raise BoxwiseError(
                "The model merges several sources or tiles, and a whole graph looks at the image once. Export it "
                f"without {setting('detector')}, and pass each box's source and window."
            )
        if keeping.cut.limit > MAX_CROWD_BOXES:
            raise BoxwiseError(f"A whole graph gives at most {MAX_CROWD_BOXES:,} boxes. Lower {setting('max_boxes')}.")
        self.detector, self.keeping, self.framing = detector, keeping, framing
        self.if_unlike = one_of("if_unlike", if_unlike, ("stop", "model"))
        self.chooser = Chooser(model, detector.classes, if_unlike)
        self.chooser.check(detector.origin)
        self.network, self.blank = read_model(detector.path), detector.on_blank(detector.input_size)
        extras = detector.output_layout.read(self.blank).extras
        self.extra_columns = 0 if extras is None else extras.shape[1]

    def model(self) -> onnx.ModelProto:
        graph, weights = self.network.graph, {weight.name for weight in self.network.graph.initializer}
        ports = {port.name: port for port in graph.input if port.name not in weights and port.name != MASK}
        image = next(port for name, port in ports.items() if name != SIZES)
        side = image.type.tensor_type.shape.dim[0]
        batch = side.dim_value if side.dim_value > 0 else side.dim_param or "batch"
        inputs = {image.name: _like(image, batch, None, None, None)}
        if self.framing.size_input:
            inputs[SIZES] = _like(ports[SIZES], batch, 2) if SIZES in ports else placeholder(INT, batch, 2)
        prototypes = [name for name, output in self.blank.items() if output.ndim == 3]
        passed_on = prototypes if self.extra_columns and len(prototypes) == 1 else []
        read = [port for port in graph.output if port.name not in passed_on]
        outputs = {port.name: _like(port, batch, *[None] * self.blank[port.name].ndim) for port in read}

        def one_image(at: Wire | None) -> Wire:
            def own(batched: Wire) -> Wire:
                return (batched.squeeze(0) if at is None else batched[at]).astype(FLOAT)

            size = own(inputs[SIZES]) if SIZES in inputs else None
            found = {name: own(output) for name, output in outputs.items()}
            return self._table(found, own(inputs[image.name]), size)[None]

        shape = self.keeping.cut.limit, 6 + self.extra_columns
        if batch == 1:
            result = one_image(None)
        else:
            count = inputs[image.name].side()

            def step(at: Wire, so_far: Wire) -> tuple[Any, Wire]:
                return True, (so_far + one_image(at[0]) * (positions(so_far) == at)[:, None, None]).reshape(-1, *shape)

            result = repeat(step, [spread(0.0, count, *shape).reshape(-1, *shape)], count)[0]
        results: dict[str, Any] = {OUTPUT: (result, (batch, *shape))}
        if SIZES in ports:
            # The detector is told the size of its input, as in `detect`.
            pixels = inputs[image.name]
            sizes = spread(stack([pixels.side(3), pixels.side(2)]), pixels.side(), 2)
            results[INNER + SIZES] = cast(sizes, inputs[SIZES].dtype), (batch, 2)
        ours, metadata = (
            build(inputs | {INNER + name: x for name, x in outputs.items()}, results),
            self._metadata(batch),
        )
        whole = joined(self.network, ours, passed_on)
        onnx.helper.set_model_props(whole, metadata)
        return whole

    def _table(self, outputs: Any, pixels: Wire, size: Wire | None) -> Wire:
        """Return one image's rows: a box, a score, a class and any further columns, then zeros."""
        layout, frame = self.detector.output_layout, self._frame(pixels, size)
        proposals: Any = layout.read(outputs)
        source = frame._replace(extent=(1.0, 1.0)) if layout.in_shares else frame
        found = raw_boxes(proposals, source)
        kept = self._chosen(found, spread(stack(frame.size), 2))
        units = units_of(self.detector)
        boxes = np.stack(kept.box if units == "image" else source.to_network(kept.box), axis=1)
        columns = [
            from_corners(boxes, "cxcywh") if units == "shares" else boxes,
            kept.scores[:, None],
            kept.classes[:, None],
        ]
        if self.extra_columns:
            columns.append(proposals.extras[kept.rows])
        table = concatenate(columns, axis=1) * (kept.rows >= 0)[:, None]
        return concatenate([table, spread(0.0, self.keeping.cut.limit, 6 + self.extra_columns)])[
            : self.keeping.cut.limit
        ]

    def _chosen(self, found: BoxWires, size: Wire) -> BoxWires:
        """Do what the chooser does: from the detector's ids to the model, and from that to the ids to report."""
        model, ids = self.chooser.fitted, self.chooser.ids
        count = len(model.links.detector)
        if listed := len(self.detector.classes):
            labels = look_up(ids.labels(np.arange(listed), count), np.maximum(found.classes, 0))
        else:
            labels = labels_of(found.classes, dict(ids.table.T.tolist()), count)
        kept = post_process(model, replace(found, labels=labels), size, self.keeping)
        return replace(kept, classes=answered(kept, ids.outputs)) if len(ids.outputs) else kept

    def _frame(self, pixels: Wire, size: Wire | None) -> FrameWires:
        preparation = self.detector.preparation
        corner: Any = (0.0, 0.0)
        extent = (pixels.side(2).astype(FLOAT), pixels.side(1).astype(FLOAT))
        if preparation.placing in ("centred", "corner"):
            extent, corner = inside_padding(pixels, preparation.padding, np.diff(preparation.colours.levels).min() / 10)
        return FrameWires(self.framing.assumed(extent) if size is None else (size[0], size[1]), extent, corner)

    def _metadata(self, batch: int | str) -> dict[str, str]:
        """Return the detector's entries, with those by which Ultralytics knows an export that has NMS inside."""
        detector, entries = self.detector, {entry.key: entry.value for entry in self.network.metadata_props}
        names = self.chooser.names or detector.names or {key: f"class{key}" for key in range(len(detector.classes))}
        usage = Usage(detector.preparation, units_of(detector), names, detector.origin)
        if usage.units != "image":
            width, height = detector.input_size
            usual = {"task": "detect", "stride": 32, "batch": detector.batch, "imgsz": [height, width]}
            arguments = {"dynamic": detector.resizable or isinstance(batch, str)}
            arguments |= ast.literal_eval(entries.get("args", "{}")) | {"nms": True}
            entries = {key: str(value) for key, value in usual.items()} | entries | {"args": str(arguments)}
        return entries | ({"names": str(names)} if names else {}) | {METADATA_KEY: msgspec.json.encode(usage).decode()}


def _like(port: onnx.ValueInfoProto, *sides: int | str | None) -> Wire:
    return placeholder(onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type), *sides)
