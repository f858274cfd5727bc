"""From a saved file to the right model class."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal, overload

from boxwise._support.archive import read_archive
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.spelling import either

if TYPE_CHECKING:
    from boxwise.joint.model import JointDetector
    from boxwise.layout.base import LayoutModel

# Imported on demand: opening one kind of model should not load the others' kernels.
_KINDS = {
    "learned": ("boxwise.layout.learned.model", "Layout"),
    "max-margin": ("boxwise.layout.max_margin.model", "MaxMarginLayout"),
    "joint": ("boxwise.joint.model", "JointDetector"),
}


def load_layout(path: AnyPath) -> "LayoutModel":
    """Open a model that post-processes boxes."""
    return load(path, "layout")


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
    model = _open(path)
    if kind == "layout" and model.kind == "joint":
        advice = either("Call its detect method", "Use it with: boxwise joint apply")
        raise BoxwiseError(f"{path} is a joint detector, which works from images. {advice}")
    if kind == "joint" and model.kind != "joint":
        advice = either("Call it on a detector's boxes", "Use boxwise apply")
        raise BoxwiseError(f"{path} is a {model.kind} layout model, which reads boxes. {advice}.")
    return model


def _open(path: AnyPath) -> "LayoutModel | JointDetector":
    try:
        archive = read_archive(path)
        if archive.kind not in _KINDS:
            raise BoxwiseError(f"{path} holds a model of the unknown kind {archive.kind!r}. Upgrade boxwise.")
        module, name = _KINDS[archive.kind]
        return getattr(import_module(module), name).from_archive(archive)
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
