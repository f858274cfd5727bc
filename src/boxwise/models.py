"""From a saved file to the right model class."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from boxwise._support.archive import read_archive
from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath

if TYPE_CHECKING:
    from boxwise.layout.base import LayoutModel

# Imported on demand: opening one kind of model should not load the others' kernels.
_KINDS = {
    "learned": ("boxwise.layout.learned.model", "Layout"),
    "max-margin": ("boxwise.layout.max_margin.model", "MaxMarginLayout"),
    "joint": ("boxwise.joint.model", "JointDetector"),
}


def load_layout(path: AnyPath) -> "LayoutModel":
    """Open a model that post-processes boxes."""
    model = load(path)
    if not hasattr(model, "explain"):
        raise BoxwiseError(f"{path} is a joint detector, which works from images. Use it with: boxwise joint apply")
    return model


def load(path: AnyPath) -> Any:
    """Open a model file as a `Layout`, a `MaxMarginLayout` or a `JointDetector`."""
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
