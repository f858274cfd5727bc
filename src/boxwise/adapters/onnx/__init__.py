"""Running an exported detector on ONNX Runtime, for its boxes from before NMS."""

from typing import TYPE_CHECKING, Any

from boxwise.adapters.onnx.detector import Detector

if TYPE_CHECKING:
    from boxwise.adapters.detecting import detect

__all__ = ["Detector", "detect"]


def __getattr__(name: str) -> Any:
    # `detect` is built on this package's modules, so it can only be imported after them.
    if name != "detect":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from boxwise.adapters.detecting import detect

    return detect
