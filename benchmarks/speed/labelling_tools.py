"""Reading the files of labelling tools and mAP scripts, beside globox or each format's own library."""

import json
import logging
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp

import boxwise
from benchmarks.speed.case import Case, Job
from boxwise.data.detections import BoxSet

IMAGES = 5_000
SIZE = f"{IMAGES:,} images"


def _by_image(boxes: BoxSet, most: int = 100) -> Iterator[tuple[str, int, int, list[tuple]]]:
    """Yield each image's name, width and height, and its rows of class, score and corners."""
    for at in range(IMAGES):
        rows = boxes.rows_of(at % len(boxes.images))
        names = [boxes.classes.keys[label] for label in boxes.labels[rows]]
        scores = boxes.scores[rows].tolist() if isinstance(boxes, boxwise.Detections) else [1] * len(names)
        listed = list(zip(names, scores, *boxes.boxes[rows].astype(float).round(2).T.tolist(), strict=True))
        yield f"{at:06}", *map(int, boxes.sizes[at % len(boxes.images)]), listed[:most]


def _texts(boxes: BoxSet, folder: Path, line: str) -> Path:
    folder.mkdir(parents=True)
    for name, _, _, rows in _by_image(boxes):
        (folder / f"{name}.txt").write_text("".join(line.format(*row) + "\n" for row in rows))
    return folder


def _labelme(truth: BoxSet, folder: Path) -> Path:
    folder.mkdir()
    for name, width, height, rows in _by_image(truth):
        shapes = [{"label": row[0], "points": [row[2:4], row[4:]], "shape_type": "rectangle"} for row in rows]
        sheet = {"shapes": shapes, "imagePath": f"{name}.jpg", "imageWidth": width, "imageHeight": height}
        (folder / f"{name}.json").write_text(json.dumps(sheet, indent=2))
    return folder


def _cvat(truth: BoxSet, file: Path) -> Path:
    box = '<box label="{0}" occluded="0" xtl="{2}" ytl="{3}" xbr="{4}" ybr="{5}"/>\n'
    images = (
        f'<image name="{name}.jpg" width="{width}" height="{height}">{"".join(box.format(*r) for r in rows)}</image>\n'
        for name, width, height, rows in _by_image(truth)
    )
    file.write_text(f"<annotations>{''.join(images)}</annotations>")
    return file


def _label_studio(truth: BoxSet, file: Path) -> Path:
    tasks = []
    for name, width, height, rows in _by_image(truth):
        common = {"type": "rectanglelabels", "from_name": "label", "original_width": width, "original_height": height}
        regions = []
        for label, _, x1, y1, x2, y2 in rows:
            shares = {"x": x1 / width, "y": y1 / height, "width": (x2 - x1) / width, "height": (y2 - y1) / height}
            value = {key: 100 * share for key, share in shares.items()} | {"rectanglelabels": [label]}
            regions.append(common | {"value": value})
        tasks.append({"id": int(name), "annotations": [{"result": regions}], "data": {"image": f"{name}.jpg"}})
    file.write_text(json.dumps(tasks))
    return file


def _darknet(found: BoxSet, file: Path) -> Path:
    shots = []
    for name, width, height, rows in _by_image(found, most=10):
        objects = []
        for label, score, x1, y1, x2, y2 in rows:
            place = {"center_x": (x1 + x2) / 2 / width, "center_y": (y1 + y2) / 2 / height}
            place |= {"width": (x2 - x1) / width, "height": (y2 - y1) / height}
            key = found.classes.keys.index(label)
            objects.append({"class_id": key, "name": label, "relative_coordinates": place, "confidence": score})
        shots.append({"frame_id": int(name), "filename": f"{name}.jpg", "objects": objects})
    file.write_text(json.dumps(shots))
    return file


def _torchvision_kitti(labels: Path) -> Job:
    from torchvision.datasets import Kitti

    (images := labels.with_name("image_2")).mkdir()
    for file in labels.iterdir():
        (images / file.with_suffix(".stand-in").name).touch()

    def read() -> object:
        # Its public interface would also open each image.
        data = Kitti(labels.parents[3])
        return [data._parse_target(at) for at in range(len(data))]

    return read


def _label_studio_peers(truth: BoxSet, file: Path) -> dict[str, Job]:
    """Its own library has no reader but the one inside its converter, here without images."""
    if not find_spec("label_studio_sdk"):
        return {}
    from label_studio_sdk.converter.converter import Converter

    logging.disable(logging.ERROR)
    labels = "".join(f'<Label value="{name}"/>' for name in truth.classes.keys)
    control = f'<RectangleLabels name="label" toName="image">{labels}</RectangleLabels>'
    converter = Converter(f'<View><Image name="image" value="$image"/>{control}</View>', mkdtemp(dir=file.parent))
    return {"label-studio-sdk": lambda: list(converter.iter_from_json_file(str(file)))}


def cases(data: Path, scratch: Path) -> Iterator[Case]:
    from globox import AnnotationSet

    found, truth = boxwise.read_pair(data / "nanodet/test.parquet", data / "truth/test.json")
    for feature, read, path, peer in (
        ("LabelMe", boxwise.read_truth, _labelme(truth, scratch / "labelme"), AnnotationSet.from_labelme),
        ("CVAT XML", boxwise.read_truth, _cvat(truth, scratch / "cvat.xml"), AnnotationSet.from_cvat),
        ("mAP truth", boxwise.read_truth, _texts(truth, scratch / "gt", "{0} {2} {3} {4} {5}"), AnnotationSet.from_txt),
        (
            "mAP detections",
            boxwise.read_detections,
            _texts(found, scratch / "found", "{0} {1:.5f} {2} {3} {4} {5}"),
            AnnotationSet.from_txt,
        ),
    ):
        yield Case(f"read {feature}", SIZE, partial(read, path), {"globox": partial(peer, path)})
    line = "{0} 0.00 0 -1.20 {2} {3} {4} {5} 1.50 1.60 3.70 2.10 1.70 21.30 -1.10"
    labels = _texts(truth, scratch / "Kitti/raw/training/label_2", line)
    yield Case("read KITTI", SIZE, partial(boxwise.read_truth, labels), {"torchvision": _torchvision_kitti(labels)})
    tasks = _label_studio(truth, scratch / "tasks.json")
    yield Case("read Label Studio", SIZE, partial(boxwise.read_truth, tasks), _label_studio_peers(truth, tasks))
    yield Case("read Darknet JSON", SIZE, partial(boxwise.read_detections, _darknet(found, scratch / "darknet.json")))
