"""Exported graphs in OpenVINO, in OpenCV, and in onnxruntime-web under Node. `.ci/run runtimes` installs them."""

import json
import re
import subprocess
from pathlib import Path

import cv2
import numpy as np
import openvino
import pytest
import tiny_onnx as tiny
from exported import CASES, assert_agree, for_pets, in_onnxruntime, pinned

from boxwise.adapters.onnx import Detector
from boxwise.export.onnx.post import OUTPUTS

HERE = Path(__file__).parent


def in_openvino(path, feeds):
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return [compiled(feed).to_tuple() for feed in feeds]


def in_opencv(path, feeds):
    """One network takes all the feeds, since OpenCV's faults often show only in a later call."""
    network, results = cv2.dnn.readNetFromONNX(str(path)), []
    for feed in feeds:
        for name, x in feed.items():
            network.setInput(x, name)
        outputs = network.forward(["output0"] if "images" in feed else OUTPUTS)
        # Python gets None for an empty output.
        results.append([np.zeros((0, 4)[: 1 + (at == 0)]) if x is None else x.copy() for at, x in enumerate(outputs)])
    return results


def in_node(path, feeds):
    given = [{name: [x.dtype.name, x.ravel().tolist(), x.shape] for name, x in feed.items()} for feed in feeds]
    printed = subprocess.check_output(["node", HERE / "run.mjs", path], input=json.dumps(given), text=True)
    return [[np.array(items, kind).reshape(shape) for kind, items, shape in result] for result in json.loads(printed)]


@pytest.mark.parametrize("case", CASES)
def test_a_post_processor_gives_what_the_model_gives(tmp_path, case):
    model, feeds = CASES[case]()
    model.export(path := tmp_path / "post.onnx")
    for runtime in (in_openvino, in_node):
        assert_agree(model, feeds, runtime(path, feeds))
    assert_agree(model, feeds[::-1] + feeds, in_opencv(path, feeds[::-1] + feeds))


@pytest.mark.parametrize("batch", [1, "batch"])
def test_a_whole_graph_gives_what_it_gives_in_onnxruntime(tmp_path, batch):
    detector = tiny.export(tmp_path / "d.onnx", tiny.yolov8, (batch, 3, 64, 64), names=tiny.NAMES)
    for_pets("learned").export(path := tmp_path / "whole.onnx", detector=detector)
    pictures = [tiny.picture(size, (16, 24, 80, 56)) for size in [(128, 64), (96, 128)][: 1 + (batch != 1)]]
    feeds = [{"images": np.stack([Detector(detector).preparation(np.array(picture))[0] for picture in pictures])}]
    ((expected,),) = in_onnxruntime(path, feeds)
    assert expected[:, 0, 4].min() > 0.05
    for runtime in (in_openvino, in_node, in_opencv):
        results = runtime(path, [*feeds, {"images": feeds[0]["images"] * 0}, *feeds])
        assert results[0][0] == pytest.approx(expected, abs=1e-3)
        assert results[2][0] == pytest.approx(expected, abs=1e-3)


def test_the_manuals_javascript_gives_what_its_python_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pinned("learned").export("post.onnx")
    page, python = (HERE.parents[1] / "docs" / "export.md").read_text(), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], python)
    Path("example.mjs").write_text(re.search(r"```js\n(.*?)```", page, re.DOTALL)[1])
    Path("node_modules").symlink_to(HERE / "node_modules")
    assert len(python["scores"]) == 2
    assert json.loads(subprocess.check_output(["node", "example.mjs"])) == pytest.approx(python["scores"], abs=1e-4)
