"""What a model changes on labelled images, and why: as one HTML page, or as single plots on Matplotlib axes."""

from boxwise.report.evaluation_plots import (
    draw_ap_by_class,
    draw_ap_by_iou,
    draw_ap_by_size,
    draw_confusion,
    draw_pooled_curve,
    draw_thresholds,
    write_plots,
)
from boxwise.report.page import write_report
from boxwise.report.plots import (
    draw_class_ap,
    draw_errors,
    draw_gain_sources,
    draw_links,
    draw_overlap_matrix,
    draw_precision_recall,
    draw_reliability,
    draw_scene,
    draw_spatial_map,
)
from boxwise.report.study import Study
from boxwise.report.worst import write_worst

__all__ = [
    "Study",
    "draw_ap_by_class",
    "draw_ap_by_iou",
    "draw_ap_by_size",
    "draw_class_ap",
    "draw_confusion",
    "draw_errors",
    "draw_gain_sources",
    "draw_links",
    "draw_overlap_matrix",
    "draw_pooled_curve",
    "draw_precision_recall",
    "draw_reliability",
    "draw_scene",
    "draw_spatial_map",
    "draw_thresholds",
    "write_plots",
    "write_report",
    "write_worst",
]
