from dataclasses import replace

import numpy as np
import onnx
import pytest
from altered import altered
from exported import CASES, PINNED, assert_agree, images, in_onnxruntime, pinned, with_method
from moving import video_model
from synthetic import made_up

import boxwise
from boxwise import BoxwiseError
from boxwise.export.agreement import agreement
from boxwise.export.onnx import keeping
from boxwise.runtime.hand_made import HandMade


def assert_exports(model, feeds, folder, **options):
    model.export(path := folder / "post.onnx", **options)
    assert_agree(model, feeds, in_onnxruntime(path, feeds), **options)
    return path


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_model_gives_what_a_call_gives(tmp_path, case):
    graph = onnx.load(assert_exports(*CASES[case](), tmp_path))
    onnx.checker.check_model(graph, full_check=True)
    assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 18)]
    assert [port.name for port in graph.graph.input][:4] == ["boxes", "scores", "classes", "size"]
    assert [port.name for port in graph.graph.output] == ["kept_boxes", "kept_scores", "kept_classes", "kept_index"]


@pytest.mark.parametrize(
    "options",
    [{"min_score": 0.2}, {"max_boxes": 3}, {"operating_point": "precision at least 0.8", "per_class": True}],
    ids=str,
)
def test_the_options_of_a_call_are_built_in(tmp_path, options):
    assert_exports(with_method(pinned("hand-made"), HandMade("soft", 0.5)), images(), tmp_path, **options)


def test_agreement_sees_each_kind_of_difference():
    boxes, scores, classes = np.float32([[0, 0, 9, 9]]), np.float32([0.5]), np.array([1])
    others = [(boxes + 0.06, scores, classes), (boxes, scores + 0.002, classes), (boxes, scores, classes + 1)]
    for other in (*others, (boxes, scores * np.nan, classes), (boxes[:0], scores[:0], classes[:0])):
        assert agreement([((boxes, scores, classes), other)]).share == 0
    assert agreement([((boxes, scores, classes), (boxes + 0.04, scores + 0.0005, classes))]).agreeing == 2


def test_a_graph_that_differs_is_not_written(tmp_path, monkeypatch):
    right = keeping.probabilities
    monkeypatch.setattr(keeping, "probabilities", lambda gains, knots: right(gains + 0.1, knots))
    with pytest.raises(BoxwiseError, match="differs from the model"):
        pinned("hand-made").export(tmp_path / "post.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command_checks_on_given_detections_and_replaces_its_own_graph(tmp_path, cli):
    boxwise.write_detections(made_up(5)[0], tmp_path / "found.parquet")
    arguments = "export", PINNED / "hand-made.boxwise", "-o", tmp_path / "post.onnx"
    plain, checked = cli(*arguments), cli(*arguments, "--check", tmp_path / "found.parquet")
    assert "Inputs: boxes (n, 4), scores (n), classes (n), size (2)" in plain.out
    counts = [int(run.out.split(" of ")[1].split()[0].replace(",", "")) for run in (plain, checked)]
    assert counts[1] > counts[0] > 0


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("joint", ["-o", "new.onnx"], "SIFT"),
        ("hand-made", ["-o", "new.json"], "End it in .onnx"),
        ("hand-made", ["-o", "best.onnx"], "would be lost"),
        ("hand-made", ["-o", "new.onnx", "--min-score", "30"], "give 0 to 1"),
        ("hand-made", ["-o", "new.onnx", "--input-size", "640"], "--input-size is for an export with its detector"),
        ("hand-made", ["-o", "new.onnx", "--detector", "best.onnx"], "cannot open best.onnx"),
        ("hand-made", ["-o", "new.onnx", "--check", "absent.csv"], "absent.csv"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, monkeypatch, cli, name, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "best.onnx").write_text("the user's own")
    refused = cli("export", PINNED / f"{name}.boxwise", *arguments)
    assert (refused.status, words in refused.err) == (2, True), refused.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the user's own"]


def test_a_max_margin_model_with_features_or_max_marginals_is_refused(tmp_path):
    usual = pinned("max-margin")
    changes = {"local": np.tile(usual.local_weights, 2)}, {"ranking": "max-marginal"}
    with_features, marginal = (altered(usual, scorer=replace(usual.fitted.scorer, **each)) for each in changes)
    for model, words in ((with_features, "fitted with features"), (marginal, "max-marginals")):
        with pytest.raises(BoxwiseError, match=words):
            model.set_rules().export(tmp_path / "post.onnx")


def test_export_says_that_a_graph_lacks_the_video_stage(cli, tmp_path):
    assert not pinned("hand-made").export(tmp_path / "stills.onnx").lacks_video
    video_model().save(tmp_path / "model")
    printed = cli("export", tmp_path / "model", "-o", tmp_path / "post.onnx").out
    assert "per-frame model only" in printed and "learned from video" in printed
