"""A fitted model's file, and the opening of any model's."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, TypeVar

import msgspec
import numpy as np

from boxwise._support.archive import Archive, read_archive, write_archive
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.settings import either
from boxwise.data.detections import MAX_BOXES_PER_IMAGE, Catalog, ReadWith
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.runtime.calibration import rises
from boxwise.runtime.checks import Fingerprint
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.links import Links, LinksHeader, NoLinks
from boxwise.runtime.operating import HeldOutCounts
from boxwise.runtime.relations import PairTable
from boxwise.runtime.rules import Rules
from boxwise.runtime.summary import FittedImages, Summary

Model = TypeVar("Model")

NO_JOINT_EXPORT = (
    "A joint detector cannot be exported: it scores boxes by SIFT features of the image, and ONNX has no "
    "operators for those. Export a model from boxwise fit."
)
# The paper's model lives with its algorithms, and is imported only for a file of its kind.
_MAX_MARGIN = "boxwise.layout.max_margin.scorer"


@dataclass(frozen=True)
class _Header:
    classes: Catalog
    seed: int
    max_boxes: int
    squash: Squash
    rules: Rules
    summary: Summary
    sources: SourceMap = field(default_factory=SourceMap)
    evidence: Fingerprint = field(default_factory=Fingerprint)
    links: LinksHeader | None = None
    keep_other_classes: bool = True
    read_with: ReadWith = field(default_factory=ReadWith)


def save(fitted: Fitted, path: AnyPath) -> None:
    """Write the file, whole or not at all."""
    header = _Header(
        fitted.catalog,
        fitted.seed,
        fitted.max_boxes,
        fitted.squash,
        fitted.rules,
        fitted.summary,
        fitted.sources,
        fitted.fingerprint,
        fitted.links.header if fitted.links else None,
        fitted.keep_other_classes,
        fitted.read_with,
    )
    settings, arrays = fitted.scorer.saved()
    video, video_arrays = fitted.of_video.saved() if fitted.of_video else (None, {})
    arrays |= video_arrays | fitted.links.arrays() | {"calibration": fitted.knots, "pair_counts": fitted.pair_counts}
    arrays |= fitted.table.arrays() | fitted.counts.arrays() | fitted.images.arrays()
    kind = "learned" if isinstance(fitted.scorer, Weights | HandMade) else "max-margin"
    write_archive(path, Archive(kind, msgspec.to_builtins(header) | {"settings": settings, "video": video}, arrays))


def from_archive(archive: Archive) -> Fitted:
    """Take back what `save` wrote, checking all that kernels rely on."""
    header = msgspec.convert(archive.header, _Header)
    count, knots = len(header.classes), archive.array("calibration", np.float64, 2, None)
    if not (count and rises(knots) and 1 <= header.max_boxes <= 2 * MAX_BOXES_PER_IMAGE):
        raise ValueError("its classes, calibration or box limit make no sense")
    links: Links = NoLinks(header.classes, header.evidence.bare_ids, header.read_with.class_names)
    if header.links:
        links = Links.from_archive(archive, header.links, header.classes, header.keep_other_classes)
    table = PairTable.from_archive(archive, count)
    return Fitted(
        links=links,
        sources=header.sources,
        squash=header.squash,
        scorer=_scorer(archive, header, table),
        rules=header.rules,
        knots=knots,
        max_boxes=header.max_boxes,
        keep_other_classes=header.keep_other_classes,
        of_video=_tracking(archive, count),
        summary=header.summary,
        counts=HeldOutCounts.from_archive(archive, count),
        pair_counts=archive.array("pair_counts", np.int64, len(table.others), 7),
        fingerprint=header.evidence.migrated(archive.header.get("evidence", {})),
        images=FittedImages.from_archive(archive),
        read_with=header.read_with,
        seed=header.seed,
    )


def _tracking(archive: Archive, class_count: int) -> Any:
    if archive.header.get("video") is None:
        return None
    from boxwise.runtime.video.record import Tracking

    return Tracking.from_archive(archive, class_count)


def _scorer(archive: Archive, header: _Header, table: PairTable) -> Any:
    if archive.kind == "max-margin":
        # Links have squashed the scores already.
        reading = header.summary.tuned_nms.setting, Squash() if header.links else header.squash, header.max_boxes
        return import_module(_MAX_MARGIN).MaxMargin.from_archive(archive, table, *reading)
    if (rule := archive.header["settings"].get("rule")) is None:
        return Weights.from_archive(archive, len(header.classes), len(header.sources.names) or 1, table)
    if not (method := msgspec.convert(rule, HandMade)).setting > 0:
        raise ValueError("its method's setting is not positive")
    return method


def open_model(path: AnyPath, kind: str | None, read: Callable[[Archive], Model]) -> Model:
    """Return what `read` makes of a file. With a `kind`, "layout" or "joint", refuse a model of the other."""
    try:
        archive = read_archive(path)
        if archive.kind not in ("learned", "max-margin", "joint"):
            raise BoxwiseError(f"{path} holds a model of the unknown kind {archive.kind!r}. Upgrade boxwise.")
        if kind == "layout" and archive.kind == "joint":
            advice = either("Call its detect method", "Use it with: boxwise joint apply")
            raise BoxwiseError(f"{path} is a joint detector, which works from images. {advice}")
        if kind == "joint" and archive.kind != "joint":
            advice = either("Call it on a detector's boxes", "Use boxwise apply")
            raise BoxwiseError(f"{path} is a {archive.kind} layout model, which reads boxes. {advice}.")
        return read(archive)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise BoxwiseError(f"Cannot open the model {path}: {error.strerror}. Check the path.") from error
    except ImportError:
        raise
    except Exception as error:
        # Damage shows as almost any exception, from zipfile, zlib, NumPy or the model's own checks.
        if isinstance(error, BoxwiseError) and str(error).startswith(str(path)):
            raise
        raise BoxwiseError(
            f"{path} is not a boxwise model, or is damaged ({error}). Copy it again, or fit a new one."
        ) from error


def fitted_of(model: Any) -> Fitted:
    """Return the record of a model that works from boxes alone, given one, its record or its path."""
    if isinstance(model, str | os.PathLike):
        return open_model(model, "layout", from_archive)
    if not isinstance(fitted := getattr(model, "fitted", model), Fitted):
        raise BoxwiseError(f"A {type(model).__name__} cannot choose among boxes. Give a model from boxwise fit.")
    return fitted
