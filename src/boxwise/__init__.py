"""Learned post-processing for object detectors, in place of non-maximum suppression."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boxwise._support.errors import BoxwiseError as BoxwiseError
    from boxwise._support.errors import BoxwiseWarning as BoxwiseWarning
    from boxwise._support.progress import show_progress as show_progress
    from boxwise._support.threads import set_threads as set_threads
    from boxwise.adapters.detecting import detect as detect
    from boxwise.adapters.drawing import draw as draw
    from boxwise.data.detections import Catalog as Catalog
    from boxwise.data.detections import Detections as Detections
    from boxwise.data.detections import Truth as Truth
    from boxwise.formats import convert as convert
    from boxwise.formats import read_detections as read_detections
    from boxwise.formats import read_pair as read_pair
    from boxwise.formats import read_truth as read_truth
    from boxwise.formats import to_frame as to_frame
    from boxwise.formats import write_detections as write_detections
    from boxwise.formats import write_truth as write_truth
    from boxwise.joint.model import JointDetector as JointDetector
    from boxwise.layout.comparison import compare as compare
    from boxwise.layout.max_margin.model import MaxMarginLayout as MaxMarginLayout
    from boxwise.layout.model import Layout as Layout
    from boxwise.metrics import evaluate as evaluate
    from boxwise.metrics.gate import Gate as Gate
    from boxwise.models import load as load
    from boxwise.ops.fusion import fuse as fuse
    from boxwise.ops.suppress import box_vote as box_vote
    from boxwise.ops.suppress import nms as nms
    from boxwise.ops.suppress import soft_nms as soft_nms
    from boxwise.pairing import pair as pair
    from boxwise.pairing.joining import join_sources as join_sources
    from boxwise.report import write_report as write_report
    from boxwise.training.tuner import tune as tune
    from boxwise.workflow.fitting import fit as fit

# Each name is imported on first use, so that `import boxwise` loads neither NumPy nor Numba.
_HOMES = {
    "BoxwiseError": "_support.errors",
    "BoxwiseWarning": "_support.errors",
    "Catalog": "data.detections",
    "Detections": "data.detections",
    "Gate": "metrics.gate",
    "JointDetector": "joint.model",
    "Layout": "layout.model",
    "MaxMarginLayout": "layout.max_margin.model",
    "Truth": "data.detections",
    "box_vote": "ops.suppress",
    "compare": "layout.comparison",
    "convert": "formats",
    "detect": "adapters.detecting",
    "draw": "adapters.drawing",
    "evaluate": "metrics",
    "fit": "workflow.fitting",
    "fuse": "ops.fusion",
    "join_sources": "pairing.joining",
    "load": "models",
    "nms": "ops.suppress",
    "pair": "pairing",
    "read_detections": "formats",
    "read_pair": "formats",
    "read_truth": "formats",
    "set_threads": "_support.threads",
    "show_progress": "_support.progress",
    "soft_nms": "ops.suppress",
    "to_frame": "formats",
    "tune": "training.tuner",
    "write_detections": "formats",
    "write_report": "report",
    "write_truth": "formats",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        if name.isidentifier() and not name.startswith("_") and find_spec(f"boxwise.{name}"):
            return import_module(f"boxwise.{name}")
        raise AttributeError(f"module 'boxwise' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"boxwise.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
