"""A model as a C library: `runtime.run` itself, compiled for another machine with the weights inside."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from boxwise._jit.tensors import ITEM_TYPES
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import staged
from boxwise._support.settings import one_of, setting
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.decoding import CROWD_SCORE, MAX_RAW_BOXES
from boxwise.data.origin import WHOLE
from boxwise.export.agreement import Agreement, enough
from boxwise.export.feeds import called, check_images, given_feeds, made_up_boxes
from boxwise.export.native import entries
from boxwise.export.native.calling import Calls, can_run
from boxwise.export.native.contents import Contents, contents_of
from boxwise.export.native.emitting import ERRORS, Emitter
from boxwise.export.targets import Target, link
from boxwise.runtime.fitted import Fitted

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
    contents = contents_of(model, model.cut(**keeping), detector, chooser, target.pointer_bytes)
    emitter, code = _emitter(model, contents, prefix, target), scratch / "code.o"
    code.write_bytes(emitter.object_code())
    drafts = [
        code if path.suffix.lower() == ".o" else scratch / path.name,
        *(scratch / each.name for each in written[1:]),
    ]
    if drafts[0] != code:
        link(code, drafts[0], target, emitter.exported)
    drafts[1].write_text(_header(contents, prefix, target, detector), "utf-8")

    agreed = Agreement(0, 0)
    if ran := can_run(target):
        runnable = drafts[0] if path.suffix.lower() == target.shared else scratch / f"check{target.shared}"
        if runnable != drafts[0]:
            link(code, runnable, target, emitter.exported)
        calls = Calls(prefix, target)
        expected = list(
            _on_images(calls, contents, detector, chooser, check)
            if detector and chooser
            else _on_boxes(calls, contents, model, keeping, check)
        )
        agreed = enough(list(zip(expected, calls.results(runnable), strict=True)))
    with ExitStack() as stack:
        for draft, final in zip(drafts, written, strict=True):
            shutil.copyfile(draft, stack.enter_context(staged(final)))
    return Library(written, target.name, contents.workspace_size(MAX_RAW_BOXES), ran, agreed.boxes, agreed.agreeing)


def _emitter(model: Fitted, contents: Contents, prefix: str, target: Target) -> Emitter:
    emitter = Emitter(prefix, target)
    emitter.without_sources("run", emitter.entry("run_sources", entries.run_sources, contents.model))
    if contents.tensors:
        emitter.entry("decode", entries.decode, contents.tensors)
        emitter.entry("detect", entries.detect, contents.model, contents.tensors)
    emitter.linear("workspace_size", contents.fixed_bytes, contents.bytes_per_box)
    emitter.texts("error_text", {code: text for code, (_, text) in ERRORS.items()}, f"no error ({_MARK})")
    emitter.texts("class_name", contents.names, "")
    emitter.texts("source_name", dict(enumerate(model.sources.names)), "")
    return emitter


def _header(contents: Contents, prefix: str, target: Target, detector: "Detector | None") -> str:
    facts: dict[str, Any] = {"version": version("boxwise"), "target": target, "errors": ERRORS, "detector": detector}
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


def _on_boxes(calls: Calls, contents: Contents, model: Fitted, keeping: dict[str, Any], given: Any) -> Iterator[Any]:
    """Add a call for each made-up image and any that are given, and yield what the model keeps of it."""
    for feed in (*made_up_boxes(model), *given_feeds(model, given)):
        count = len(feed["scores"])
        calls.run(feed, contents.workspace_size(count), count * contents.model.most_proposals)
        yield called(model, feed, **keeping)


def _on_images(calls: Calls, contents: Contents, detector: "Detector", choose: Chooser, given: Any) -> Iterator[Any]:
    for image in check_images(given):
        pixels, frame = detector.preparation(image)
        outputs = detector.outputs([pixels])[0]
        raw, tensors = detector.decoded(outputs, frame), [outputs[name] for name in contents.tensor_names]
        count = max(len(raw.scores), MAX_RAW_BOXES)
        calls.detect(
            tensors, frame, pixels.shape[:0:-1], contents.workspace_size(count), count * contents.model.most_proposals
        )
        yield choose(
            raw._replace(sources=np.full(len(raw.rows), WHOLE) if choose.fitted.sources.names else None), None, None
        )
