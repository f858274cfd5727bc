"""The whole of boxwise on drawn scenes: train a detector, fit a model to its boxes, and try that on fresh scenes."""

from pathlib import Path

from boxwise._support.progress import remark
from boxwise.demo.scenes import draw_scenes
from boxwise.formats import write_detections, write_truth
from boxwise.layout.comparison import Comparison, compare
from boxwise.layout.model import Layout
from boxwise.report import write_report
from boxwise.runtime.summary import Summary
from boxwise.scan.templates import train_templates

DETECTOR_SCENES, FIT_SCENES, TEST_SCENES = 80, 300, 200
FILES = {
    "fit-detections.parquet": "the detector's raw boxes on the pages for fitting",
    "fit-truth.json": "their labels, as COCO JSON",
    "model.boxwise": "the fitted model",
    "test-detections.parquet": "the detector's raw boxes on the fresh pages",
    "test-truth.json": "their labels",
    "test-images": "the fresh pages",
    "test-kept.csv": "the model's boxes on them",
    "report.html": "what the model learned and what it changed: open this in a browser",
}
FOLDERS = ("test-images",)


def run_demo(folder: Path) -> tuple[Summary, Comparison]:
    """Leave `FILES` in `folder`. Return the fit's summary, and the comparison on fresh scenes."""
    remark(f"1. Training a sliding-window detector on {DETECTOR_SCENES} pages.")
    # The three seeds share no handwriting.
    seen, fit, test = draw_scenes(DETECTOR_SCENES, 0), draw_scenes(FIT_SCENES, 1), draw_scenes(TEST_SCENES, 2)
    detector = train_templates(seen.pixels, seen.truth)

    remark(f"2. Fitting boxwise to the detector's boxes on {FIT_SCENES} other pages.")
    found = detector.detect(fit.pixels, fit.truth.images)
    write_detections(found, folder / "fit-detections.parquet")
    write_truth(fit.truth, folder / "fit-truth.json")
    model = Layout().fit(found, fit.truth)
    model.save(folder / "model.boxwise")

    remark(f"3. Applying it to {TEST_SCENES} fresh pages.")
    found = detector.detect(test.pixels, test.truth.images)
    write_detections(found, folder / "test-detections.parquet")
    write_truth(test.truth, folder / "test-truth.json")
    test.save_images(folder / "test-images")
    write_detections(model.apply(found), folder / "test-kept.csv")
    rows = compare(found, test.truth, {"boxwise": model})

    remark("4. Writing the report.")
    write_report(model, found, test.truth, folder / "report.html", folder / "test-images")
    return model.summary, rows
