"""Running an exported detector on ONNX Runtime, for its boxes from before NMS."""

from boxwise.adapters.detecting import detect
from boxwise.adapters.onnx.detector import Detector

__all__ = ["Detector", "detect"]
