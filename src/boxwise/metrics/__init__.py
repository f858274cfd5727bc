"""Matching, average precision, calibration and kinds of error."""

from boxwise.metrics.evaluation import evaluate
from boxwise.metrics.result import Evaluation

__all__ = ["Evaluation", "evaluate"]
