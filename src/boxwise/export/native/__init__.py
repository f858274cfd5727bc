"""A model as a C library: `runtime.run` itself, compiled for another machine with the weights inside."""

import re
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, StrictUndefined

from boxwise._jit.tensors import ITEM_TYPES
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import staged
from boxwise._support.settings import one_of, setting
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.decoding import CROWD_SCORE, MAX_RAW_BOXES
from boxwise.export.agreement import Agreement
from boxwise.export.native import entries, video
from boxwise.export.native.calling import Calls, can_run
from boxwise.export.native.checking import box_probes, checked, image_probes
from boxwise.export.native.contents import Contents, contents_of
from boxwise.export.native.emitting import ERRORS, Emitter
from boxwise.export.targets import Target, link
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.video.live import Video
from boxwise.runtime.video.stage import NEXT_FRAME

if TYPE_CHECKING:
    from boxwise.adapters.onnx.detector import Detector

# In every file, so that a later export knows what it may replace.
_MARK = "Made by boxwise"
_PLACINGS = {
    "centred": "scaled in proportion and centred",
    "corner": "scaled in proportion, in the top left corner",
    "stretched": "stretched",
    "proportional": "scaled in proportion, with no padding",
}


@dataclass(frozen=True)
class Library:
    """What was written.

    Attributes:
        files: the library, its header and, for a DLL, its import library.
        workspace_size: the bytes that are enough for the usual most raw boxes of an image.
        ran: whether this machine could run it. Then `checked` and `agreeing` are as for a graph.
    """

    files: list[Path]
    target: str
    workspace_size: int
    ran: bool
    checked: int
    agreeing: int


def files_for(path: Path) -> list[Path]:
    """Return what an export to `path` writes, and refuse to replace a file that boxwise did not make."""
    written = [path, path.with_name(f"{path.stem.removeprefix('lib') or path.stem}.h")]
    for each in written:
        if each.is_file() and each.stat().st_size and _MARK.encode() not in each.read_bytes():
            raise BoxwiseError(f"{each} was not exported by boxwise, and would be lost. Choose another name.")
    return written + [path.with_suffix(".lib")] * (path.suffix.lower() == ".dll")


def write_library(
    model: Fitted,
    path: Path,
    scratch: Path,
    target: Target,
    prefix: str,
    keeping: dict[str, Any],
    lookahead: int,
    detector: "Detector | None",
    if_unlike: str,
    check: Any,
) -> Library:
    if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z]\w{0,63}", prefix, re.ASCII)):
        raise BoxwiseError(f"{setting('name')} is {prefix!r}. Give letters, digits and underscores, a letter first.")
    written, chooser = files_for(path), None
    if detector:
        chooser = Chooser(model, detector.classes, one_of("if_unlike", if_unlike, ("stop", "model")), **keeping)
        chooser.check(detector.origin)
    carry = not (detector and _has_shapes(detector))
    contents = contents_of(model, keeping, lookahead, carry, detector, chooser, target.pointer_bytes)
    emitter, code = _emitter(model, contents, prefix, target), scratch / "code.o"
    code.write_bytes(emitter.object_code())
    drafts = [
        code if path.suffix.lower() == ".o" else scratch / path.name,
        *(scratch / each.name for each in written[1:]),
    ]
    if drafts[0] != code:
        link(code, drafts[0], target, emitter.exported)
    drafts[1].write_text(_header(contents, lookahead, prefix, target, detector), "utf-8")

    agreed = Agreement(0, 0)
    if ran := can_run(target):
        runnable = drafts[0] if path.suffix.lower() == target.shared else scratch / f"check{target.shared}"
        if runnable != drafts[0]:
            link(code, runnable, target, emitter.exported)
        calls = Calls(prefix, target)
        probes = (
            image_probes(calls, contents, detector, chooser, check)
            if detector and chooser
            else box_probes(calls, model, keeping, check)
        )
        agreed = checked(runnable, calls, contents, Video(model, lookahead, carry, **keeping), *probes)
    with ExitStack() as stack:
        for draft, final in zip(drafts, written, strict=True):
            shutil.copyfile(draft, stack.enter_context(staged(final)))
    return Library(written, target.name, contents.workspace_size(MAX_RAW_BOXES), ran, agreed.boxes, agreed.agreeing)


def _has_shapes(detector: "Detector") -> bool:
    """Say whether its boxes lead to masks or keypoints, which a carried box would lack."""
    extras = detector.output_layout.read(detector.on_blank(detector.input_size)).extras
    return extras is not None and extras.size > 0


def _emitter(model: Fitted, contents: Contents, prefix: str, target: Target) -> Emitter:
    emitter = Emitter(prefix, target)
    emitter.without_sources("run", emitter.entry("run_sources", entries.run_sources, contents.model))
    feeding, stage = contents.model._replace(cut=contents.feed), contents.video
    emitter.entry("video_start", video.start, stage)
    emitter.without_sources("video_run", emitter.entry("video_run_sources", video.run_sources, feeding, stage))
    emitter.entry("video_flush", video.flush, stage)
    if contents.tensors:
        emitter.entry("video_detect", video.detect, feeding, stage, contents.tensors)
        emitter.entry("decode", entries.decode, contents.tensors)
        emitter.entry("detect", entries.detect, contents.model, contents.tensors)
    emitter.linear("workspace_size", contents.fixed_bytes, contents.bytes_per_box)
    emitter.linear("video_size", stage.size_for(0), stage.bytes_per_box)
    emitter.texts("error_text", {code: text for code, (_, text) in ERRORS.items()}, f"no error ({_MARK})")
    emitter.texts("class_name", contents.names, "")
    emitter.texts("source_name", dict(enumerate(model.sources.names)), "")
    return emitter


def _header(contents: Contents, lookahead: int, prefix: str, target: Target, detector: "Detector | None") -> str:
    facts: dict[str, Any] = {"version": version("boxwise"), "target": target, "errors": ERRORS, "detector": detector}
    facts |= {"lookahead": lookahead, "next_frame": NEXT_FRAME}
    if detector:
        blank = detector.on_blank(detector.input_size)
        # A file may name its outputs anything, such as the end of a comment.
        named = (
            f"{re.sub(r'[^A-Za-z0-9_.]+', '_', name)} ({' x '.join(map(str, blank[name].shape))})"
            for name in contents.tensor_names
        )
        facts |= {"shapes": ", ".join(named), "tensor_count": len(contents.tensor_names), "item_types": ITEM_TYPES}
        facts |= {
            "placing": _PLACINGS[detector.preparation.placing],
            "crowd_score": CROWD_SCORE,
            "usual_raw_boxes": MAX_RAW_BOXES,
        }
    template = (files(__package__) / "header.h").read_text("utf-8")
    template = template.replace("boxwise_", f"{prefix}_").replace("BOXWISE_", f"{prefix.upper()}_")
    environment = Environment(trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    return environment.from_string(template).render(facts)
