"""What 8 bits cost a detector, how much of that a fit wins back, and whether a model fitted on floats still serves.

python -m benchmarks.quantised DETECTOR.onnx DATA_FOLDER

The folder has fit.json and test.json in COCO's form, and their photographs in images/. The 8-bit detector and the raw
boxes are kept there too, so that each detector runs once.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime.quantization import quantize_static

import boxwise
from boxwise.adapters.detecting import detect
from boxwise.adapters.onnx import Detector
from boxwise.formats.images import open_image
from boxwise.metrics.ranking import Ranking, gain_interval

CALIBRATION_IMAGES = 32


def photos_of(data, part):
    return [data / "images" / name for name in boxwise.read_truth(data / f"{part}.json").images.names]


def quantise(detector, photos, path):
    """Follow Ultralytics' own 8-bit ONNX export: only layers with weights, so that the head decodes in floats."""
    graph, prepare = onnx.load(detector).graph, Detector(detector).preparation
    feeds = ({graph.input[0].name: prepare(open_image(photo))[0][None]} for photo in photos)
    others = [node.name for node in graph.node if node.op_type not in ("Conv", "Gemm", "MatMul")]
    quantize_static(detector, path, SimpleNamespace(get_next=lambda: next(feeds, None)), nodes_to_exclude=others)


def paired(detector, data, part):
    if not (path := data / f"{detector.stem}-{part}.parquet").exists():
        boxwise.write_detections(detect(detector, photos_of(data, part)), path)
    return boxwise.read_pair(path, data / f"{part}.json", linking=True)


def report(what, ours, baseline):
    gain = gain_interval(ours, baseline)
    print(f"{what}: {100 * gain.ap:+.2f} AP (95% interval {100 * gain.low:+.2f} to {100 * gain.high:+.2f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path)
    parser.add_argument("data", type=Path)
    given = parser.parse_args()
    if not (small := given.data / f"{given.detector.stem}-int8.onnx").exists():
        quantise(given.detector, photos_of(given.data, "fit")[:CALIBRATION_IMAGES], small)
    forms = {"floats": given.detector, "8 bits": small}
    models = {form: boxwise.Layout().fit(*paired(path, given.data, "fit")) for form, path in forms.items()}
    nms, fitted = {}, {}
    for form, path in forms.items():
        found, truth = paired(path, given.data, "test")
        # NMS gets the same map from the detector's classes to the labelled ones.
        mapped = models[form].links.mapped if models[form].links else lambda found: found
        nms[form] = Ranking(*boxwise.pair(models[form].summary.tuned_nms.apply(mapped(found)), truth))
        print(f"{form}, tuned NMS: {100 * nms[form].ap()[0]:.2f} AP")
        for fitted_on, model in models.items():
            fitted[form, fitted_on] = ranking = Ranking(*boxwise.pair(model.apply(found, max_boxes=100), truth))
            report(f"{form}, fitted on {fitted_on}: {100 * ranking.ap()[0]:.2f} AP. Over NMS", ranking, nms[form])
    report("8 bits against floats, with NMS", nms["8 bits"], nms["floats"])
    report("8 bits against floats, each with its model", fitted["8 bits", "8 bits"], fitted["floats", "floats"])
    report("8 bits with its model, against floats with NMS", fitted["8 bits", "8 bits"], nms["floats"])
    report("On 8 bits, its own model against the floats'", fitted["8 bits", "8 bits"], fitted["8 bits", "floats"])


if __name__ == "__main__":
    main()
