"""The layouts of DETR and its successors."""

from dataclasses import replace

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.adapters import heads
from boxwise.adapters.onnx.description import DETR_EDGES, Description
from boxwise.adapters.onnx.forms.base import OutputLayout, unknown_layout
from boxwise.adapters.onnx.pixels import COLOURS, Preparation
from boxwise.adapters.onnx.session import Outputs
from boxwise.adapters.raw import Proposals, Size

NAMES = ("detr", "deformable-detr", "rt-detr")

_SOFTMAX_TYPES = ("detr", "table-transformer", "yolos")
_UNNORMALISED_TYPES = ("rt_detr", "rt_detr_v2", "d_fine")
_RF_DETR_OUTPUTS = ("dets", "labels")
# The names of the box and logit outputs in transformers, in DETR's own code, and in RF-DETR.
_QUERY_OUTPUTS = (("pred_boxes", "logits"), ("pred_boxes", "pred_logits"), _RF_DETR_OUTPUTS)
_PLAIN = Preparation((640, 640), "stretched", smoothed=True)
_NORMALISED = Preparation(DETR_EDGES, "proportional", COLOURS["imagenet"], smoothed=True)


def is_detr(output_names: list[str]) -> bool:
    return any({*names} <= {*output_names} for names in (*_QUERY_OUTPUTS, ("labels", "boxes", "scores")))


def recognise(outputs: Outputs, told: Description, size: Size | None, asked: str | None) -> OutputLayout:
    """Recognise a DETR from its outputs for a blank image. `size` overrides the description's."""
    if asked not in (None, *NAMES):
        raise BoxwiseError(f"its outputs are a DETR's. Give {setting('layout')} one of {', '.join(NAMES)}.")
    ports = next((names for names in _QUERY_OUTPUTS if {*names} <= {*outputs}), None)
    layout = _all_queries(outputs, ports, told, asked) if ports else _selected_queries(outputs, told, asked)
    preparation = told.preparation or layout.preparation
    return replace(
        layout,
        preparation=replace(preparation, canvas=size, placing="stretched") if size else preparation,
        colours_guessed=not (told.preparation or asked),
    )


def _all_queries(outputs: Outputs, ports: tuple[str, str], told: Description, asked: str | None) -> OutputLayout:
    boxes, logits = (outputs[name] for name in ports)
    if logits.ndim != 2 or not logits.size or boxes.shape != (len(logits), 4):
        raise unknown_layout(outputs)
    is_rf_detr = ports == _RF_DETR_OUTPUTS
    name = asked or ("deformable-detr" if is_rf_detr else _family(logits, told))
    classes = logits.shape[1] - (name == "detr" or (is_rf_detr and _ends_in_no_object(logits.shape[1], told)))

    def read(found: Outputs) -> Proposals:
        if name == "detr":
            return heads.softmax_queries(found[ports[0]], found[ports[1]])
        return heads.sigmoid_queries(found[ports[0]], found[ports[1]][:, :classes])

    usual = _PLAIN if name == "rt-detr" else replace(_NORMALISED, smoothed=not is_rf_detr)
    return OutputLayout(name, usual, read, classes, in_shares=True)


def _ends_in_no_object(logits: int, told: Description) -> bool:
    """Say whether an RF-DETR's last logit stands for no class.

    Its spare logit is the first or the last, by its version and its data set, and only metadata says which. Keeping
    that logit costs a few weak boxes, since training only ever pushes it down.
    """
    if not told.names or logits != max(told.names) + 2:
        return False
    if told.stated_classes != logits - 1:
        raise BoxwiseError(
            f"it has {logits} logits for {logits - 1} class names, and does not say which logit is unused. Give "
            f"{logits} names, one for each category id from 0. For RF-DETR up to 1.4.1 and a COCO data set from "
            'Roboflow, add a name such as "unused" before the others; for later versions, add it after them.'
        )
    return True


def _family(logits: np.ndarray, told: Description) -> str:
    if told.model_type:
        softmax = told.model_type in _SOFTMAX_TYPES
    elif told.names:
        softmax = logits.shape[1] == max(told.names) + 2
    else:
        # Shown nothing, a softmax model is sure of "no object", and a sigmoid model has only negative logits.
        softmax = bool(np.median(logits.max(axis=1)) > 0)
    if softmax:
        return "detr"
    if not (told.model_type or told.preparation):
        raise BoxwiseError(
            "it does not say whether its pixels are normalised. Put its config.json and preprocessor_config.json "
            f"beside it, or give {setting('layout', 'rt-detr')} (plain pixels) "
            f"or {setting('layout', 'deformable-detr')} (ImageNet's mean and spread)."
        )
    return "rt-detr" if told.model_type in _UNNORMALISED_TYPES else "deformable-detr"


def _selected_queries(outputs: Outputs, told: Description, asked: str | None) -> OutputLayout:
    """The export of RT-DETR's, D-FINE's and DEIM's own code, which picks the best queries in the graph."""
    scores = outputs["scores"]
    if scores.ndim != 1 or outputs["labels"].shape != scores.shape or outputs["boxes"].shape != (len(scores), 4):
        raise unknown_layout(outputs)
    name = asked or ("deformable-detr" if told.has_dino_backbone else "rt-detr")
    return OutputLayout(
        name,
        _PLAIN if name == "rt-detr" else replace(_PLAIN, colours=COLOURS["imagenet"]),
        lambda found: Proposals(found["boxes"], False, found["scores"], found["labels"]),
        max(told.names, default=-1) + 1,
    )
