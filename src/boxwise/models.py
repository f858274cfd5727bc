"""From a saved file to the right model class."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal, overload

from boxwise._support.archive import Archive
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise.runtime.file import open_model

if TYPE_CHECKING:
    from boxwise.joint.model import JointDetector
    from boxwise.layout.model import LayoutModel

# Imported on demand: opening one kind of model should not load the others' kernels.
_KINDS = {
    "learned": ("boxwise.layout.model", "Layout"),
    "max-margin": ("boxwise.layout.max_margin.model", "MaxMarginLayout"),
    "joint": ("boxwise.joint.model", "JointDetector"),
}


@overload
def load(path: AnyPath, kind: Literal["layout"] = ...) -> "LayoutModel": ...
@overload
def load(path: AnyPath, kind: Literal["joint"]) -> "JointDetector": ...
@overload
def load(path: AnyPath, kind: None) -> "LayoutModel | JointDetector": ...
def load(path: AnyPath, kind: Literal["layout", "joint"] | None = None) -> "LayoutModel | JointDetector":
    """Open a model file as a `Layout`, a `MaxMarginLayout` or a `JointDetector`.

    With a `kind`, a model of the other kind is refused. Type checkers take the result for a layout model,
    unless `kind` is "joint".
    """
    if kind not in (None, "layout", "joint"):
        raise BoxwiseError(f"There is no kind of model {kind!r}. Give 'layout' or 'joint', or leave kind= out.")
    return open_model(path, kind, _model_in)


def _model_in(archive: Archive) -> "LayoutModel | JointDetector":
    module, name = _KINDS[archive.kind]
    return getattr(import_module(module), name).from_archive(archive)
