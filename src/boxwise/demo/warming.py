"""Compiling kernels ahead of their first use, by running each feature on a few drawn scenes."""

import tempfile
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import boxwise
from boxwise._support.progress import remark
from boxwise.adapters.onnx.pixels import Preparation
from boxwise.data.scales import Squash
from boxwise.data.sources import window_columns
from boxwise.data.timeline import FROM_1, frame_name
from boxwise.demo.scenes import Scenes, draw_scenes
from boxwise.formats.images import open_image
from boxwise.scan.templates import train_templates


def warm_up() -> None:
    """Fill the kernel cache. It leaves out the max-margin model's other searches, and features not installed."""
    scenes = draw_scenes(40, seed=0)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", boxwise.BoxwiseWarning)
        folder = Path(scratch)
        scenes.save_images(folder / "images")
        found = train_templates(scenes.pixels, scenes.truth).detect(scenes.pixels, scenes.truth.images)
        found = replace(found, scores=Squash.fit(found, scenes.truth)(found.scores))
        _warm_layouts(found, scenes, folder)
        _warm_links_and_sources(found, scenes.truth)
        _warm_video(found, scenes.truth)
        remark("Detectors")
        Preparation((64, 64))(open_image(next((folder / "images").iterdir())))
        if find_spec("cv2"):
            remark("The joint detector")
            joint = boxwise.JointDetector(words=32, side=128).fit(folder / "images", scenes.truth, cache=False)
            joint.detect(folder / "images", cache=False)


def _warm_links_and_sources(found: boxwise.Detections, truth: boxwise.Truth) -> None:
    remark("Class links and several sources")
    tiles = replace(found, extras=window_columns(found.boxes + np.array([0, 0, 8, 8], np.float32)))
    merged = boxwise.join_sources({"whole": found, "tiles": tiles})
    one_class = replace(truth, labels=np.zeros_like(truth.labels), classes=boxwise.Catalog(names=("digit",)))
    for boxes, labelled in ((merged, truth), (found, one_class)):
        boxwise.evaluate(boxwise.Layout().fit(boxes, labelled).apply(boxes), labelled, f1=True, confusion=True)


def _warm_video(found: boxwise.Detections, truth: boxwise.Truth) -> None:
    """A fit on video runs the stage both with and without what it learns."""
    remark("Video")
    frames = boxwise.Catalog(names=tuple(frame_name(f"clip{at // 10}", at + 1) for at in range(40)), frames=FROM_1)
    scenes = np.arange(40) // 10
    found, truth = found.take_images(scenes), truth.take_images(scenes)
    boxwise.Layout().fit(replace(found, images=frames), replace(truth, images=frames))


def _warm_layouts(found: boxwise.Detections, scenes: Scenes, folder: Path) -> None:
    rows = found.rows_of(0)
    image = found.boxes[rows], found.scores[rows], found.labels[rows].astype(np.int64)
    boxwise.nms(*image)
    for model in (boxwise.Layout(), boxwise.MaxMarginLayout(C=0.01)):
        remark(type(model).__name__)
        model.fit(found, scenes.truth)(*image)
        model.set_rules(at_most={model.classes[0]: 1}).explain(*image)
        boxwise.write_report(model, found, scenes.truth, folder / "report.html")
