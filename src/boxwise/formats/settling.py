"""Reading detections and truth together, so that each settles what the other leaves open."""

import os
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from boxwise._support.errors import BoxwiseError, BoxwiseWarning
from boxwise._support.progress import remark
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.formats.preparing import Options
from boxwise.formats.reading import Ambiguous, failures_worded
from boxwise.formats.recognise import recognise
from boxwise.formats.registry import as_detections, as_truth
from boxwise.formats.splits import image_lists, split_covering
from boxwise.formats.tiles import TILES, are_tiles, is_on_tiles
from boxwise.pairing import Plan, plan
from boxwise.pairing.images import OtherImages, usual_lookup

# No other split is looked at if so many boxes land, and another must beat the first by this share of the boxes.
_SURE_FIT, _CLEAR_LEAD = 0.95, 0.02


def settle(detections: Any, truth: Any, given: Options) -> tuple[Detections, Plan]:
    """Return the prepared detections, and how they correspond to the truth."""
    try:
        found = as_detections(detections, given.hints)
        if is_on_tiles(found, given.format) and not are_tiles(as_truth(truth, given.truth_hints).images):
            return settle(detections, truth, replace(given, format=TILES))
        # Names for ids are meant for the truth when the detections have no ids.
        own = replace(given, class_names=None) if found.classes.ids is None else given
        # A model fitted on these will be called with the detector's own class ids.
        found = own.prepare(found, own_class_ids=True)
        settled = _plan_best_split(found, truth, given)
    except Ambiguous as doubt:
        readings = [replace(given, **{doubt.keyword: name}) for name in doubt.formats]  # type: ignore[arg-type]
        if len(fitting := [reading for reading in readings if _fits(detections, truth, reading)]) != 1:
            raise
        remark(f"Reading the boxes as {getattr(fitting[0], doubt.keyword)}, which alone makes the two files agree.")
        return settle(detections, truth, fitting[0])
    # The scorers of VOC and MOT compare the numbers as they stand, so detectors follow their labels' count.
    from_zero = replace(given, pixels_from=0, truth_pixels_from=0)
    # Boxes that were given in memory keep their count however often they are read.
    if {found.counting, settled.truth.counting} == {"from 0", "assumed from 1"} and given != from_zero:
        return settle(detections, truth, from_zero)
    return found, settled


def _fits(detections: Any, truth: Any, given: Options) -> bool:
    with warnings.catch_warnings(action="ignore", category=BoxwiseWarning), suppress(BoxwiseError):
        return settle(detections, truth, given)[1].borne_out
    return False


def _plan_best_split(found: Detections, truth: Any, given: Options) -> Plan:
    """Splits may number their images alike, so equal names do not prove that one is the detected one."""
    kind, path = "", Path()
    if given.split is None and isinstance(truth, str | os.PathLike):
        with failures_worded(truth):
            kind, path = recognise(Path(truth), False)
            if kind in ("voc", "text") and path.is_dir():
                lists = import_module("boxwise.formats.voc").split_lists if kind == "voc" else image_lists
                given = replace(given, split=split_covering(lists(path), found.images))
    outcomes = {given.split: _attempt(found, _truth(truth, given), given)}
    if kind == "yolo_set" and len(found) and _merit(outcomes[None]) < _SURE_FIT:
        data = import_module("boxwise.formats.yolo_set").DataSet(path)
        for split in data.splits[1:]:
            # A split that is broken or absent matters only to those who ask for it.
            with warnings.catch_warnings(action="ignore", category=BoxwiseWarning), suppress(BoxwiseError):
                with failures_worded(path):
                    images = Catalog(names=tuple(data.images(split)[0]))
                if 2 * (usual_lookup(found.images, images, "", "").places(found.images) >= 0).sum() > len(found.images):
                    other = replace(given, split=split)
                    outcomes[split] = _attempt(found, _truth(truth, other), other)
    split = max(outcomes, key=lambda name: _merit(outcomes[name]) + _CLEAR_LEAD * (name == given.split))
    if isinstance(outcome := outcomes[split], BoxwiseError):
        raise outcome
    if split is not None and kind:
        remark(f"Using the split {split} of {truth}, which has the detected images.")
    return outcome


def _merit(outcome: Plan | BoxwiseError) -> float:
    """Rank a split that the boxes bear out first, and one that has other images last."""
    if isinstance(outcome, Plan) and outcome.borne_out:
        return outcome.fit
    return -2 if isinstance(outcome, OtherImages) else -1


def _truth(source: Any, given: Options) -> Truth:
    return given.sized(as_truth(source, given.truth_hints))


def _attempt(found: Detections, truth: Truth, given: Options) -> Plan | BoxwiseError:
    try:
        return plan(
            found,
            given.named(truth) if found.classes.ids is None and truth.classes.names is None else truth,
            trust_image_ids=given.image_offset == 0,
            trust_class_ids=given.class_offset is not None or bool(given.class_map),
            extra_images=given.extra_images,
        )
    except BoxwiseError as error:
        return error
