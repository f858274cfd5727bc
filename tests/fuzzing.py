"""A seeded fuzzer. It damages one file of a valid input, and accepts only a result or a BoxwiseError."""

import io
import json
import random
import re
import shutil
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from drawings import CVAT_IMAGES, CVAT_VIDEO, LABEL_STUDIO
from PIL import Image
from synthetic import made_up

import boxwise
from boxwise import formats
from boxwise.formats import images

INPUTS = Path(__file__).parent / "formats/inputs"
# Each case's own input, and whether that holds the detections.
_OF_TOOLS = {
    "labelme-folder": ("truth", False),
    "cvat-xml": ("annotations.xml", False),
    "label-studio-json": ("truth.json", False),
    "kitti-labels": ("label_2", False),
    "text-name-score-corners": ("found", True),
    "darknet-result-json": ("found.json", True),
    "yolo-score-second-one-overhang": ("found", True),
    "yolo-capitalised-splits": ("set", False),
    "csv-windows-1252": ("found.csv", True),
}
_WORD = re.compile(rb'"[^"\n]*"|[-+\w.]+')
_WORDS = [
    *b"nan inf -1 0 1 7 0.5 -0 1e400 1e39 1e-50 1e11 99999 2147483648 9223372036854775807 null true [] {}".split(),
    *b'"" "a" "1" " \' , ; : # & < > - * ? % \\ / .. ../x =1 &a *a !!binary \xff \x00 \r \n \t \xe2\x80\xa8'.split(
        b" "
    ),
    *(b"", b" ", b"9" * 40, b"9" * 5000, b"[" * 2000, b"x" * 300, b'"\\ud800"', b'"\\u0000"', "٣²".encode()),
]
_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    10**6,
    2**31,
    2**63,
    10**30,
    0.5,
    -1e30,
    1e308,
    "",
    "a",
    "7",
    [],
    {},
    [[]],
    [1],
    {"a": 1},
]


def damage_bytes(content: bytes, rng: random.Random) -> bytes:
    at, other = sorted(rng.randrange(len(content) + 1) for _ in range(2))
    words, lines = list(_WORD.finditer(content[:20_000])), content.splitlines(keepends=True)
    kind = rng.randrange(12)
    if kind < 5 and words:
        word = rng.choice(words)
        new = rng.choice(words)[0] if kind == 0 else rng.choice(_WORDS)
        return content.replace(word[0], new) if kind == 1 else content[: word.start()] + new + content[word.end() :]
    if kind == 5:
        return b"".join(rng.choices(lines, k=rng.randrange(len(lines) + 2))) if lines else b"\n"
    if kind == 6:
        return content[:at] + rng.choice([b"", content[other:], content[at:other] + content[at:]])
    if kind == 7:
        return content[:at] + rng.choice(_WORDS) + content[at:]
    return content[:at] + rng.randbytes(1) + content[at + 1 :]


def damage_json(value, rng: random.Random):
    """Replace, repeat or remove one item, at any depth."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.05:
        return rng.choice(_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (kind := rng.random()) < 0.1:
        del value[key]
    elif kind < 0.15 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = damage_json(value[key], rng)
    return value


def damage_frame(frame: pl.DataFrame, rng: random.Random) -> pl.DataFrame:
    column = frame[rng.choice(frame.columns)]
    dtype = rng.choice([pl.String, pl.Int8, pl.UInt64, pl.Float32, pl.Boolean, pl.Binary, pl.Date, pl.Decimal(20, 2)])
    change = rng.choice(
        [
            lambda: frame.with_columns(column.cast(dtype, strict=False)),
            lambda: frame.with_columns(column.cast(pl.String).cast(pl.Categorical)),
            lambda: frame.with_columns(column.shift(rng.randrange(13))),
            lambda: frame.with_columns(rng.choice([pl.concat_list, pl.struct])(column.name)),
            lambda: frame.with_columns(pl.lit(rng.choice([None, np.nan, np.inf, -1, 1e30, ""])).alias(column.name)),
            lambda: frame.with_columns(column.alias(rng.choice(["width", "height", "area", "ignored", "name", "*"]))),
            lambda: frame.drop(column.name),
            lambda: frame.head(rng.randrange(2)),
        ]
    )
    try:
        return change()
    except pl.exceptions.PolarsError:
        return frame


def damage_array(array: np.ndarray, rng: random.Random) -> np.ndarray:
    if (kind := rng.randrange(8)) < 3 or not array.size:
        return [array.ravel()[1:], array.T, array.astype(np.float16), array[None]][kind % 4]
    array = array.copy()
    value = np.array(rng.choice([-1, 0, 1, 255, 10**6, -(2**31), 2**31 - 1, 1e38, np.nan])).astype(array.dtype)
    array.flat[slice(None) if kind == 3 else rng.randrange(array.size)] = value
    return array


def damage_model(content: bytes, rng: random.Random) -> bytes:
    """Change one member and keep the zip sound, since its checksums would catch any stray byte."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(output := io.BytesIO(), "w") as new:
        chosen = rng.choice([*old.namelist(), *["header.json"] * (len(old.namelist()) // 2)])
        for name in old.namelist():
            member = old.read(name)
            if name == chosen and name.endswith(".npy") and rng.random() < 0.9:
                np.save(buffer := io.BytesIO(), damage_array(np.load(io.BytesIO(member)), rng))
                member = buffer.getvalue()
            elif name == chosen:
                member = damage(member, Path(name).suffix, rng)
            new.writestr(name, member)
    return output.getvalue()


def damage(content: bytes, suffix: str, rng: random.Random) -> bytes:
    """Half the time where a format has structure, keep the syntax valid, to get past the parser."""
    if suffix == ".json" and rng.random() < 0.6:
        return json.dumps(damage_json(json.loads(content), rng)).encode()
    if suffix == ".boxwise" and rng.random() < 0.9:
        return damage_model(content, rng)
    if suffix == ".parquet" and rng.random() < 0.5:
        footer = {"boxwise": damage(pl.read_parquet_metadata(io.BytesIO(content))["boxwise"].encode(), ".json", rng)}
        frame = damage_frame(damage_frame(pl.read_parquet(content), rng), rng)
        frame.write_parquet(output := io.BytesIO(), metadata={"boxwise": footer["boxwise"].decode(errors="replace")})
        return output.getvalue()
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        content = damage_bytes(content, rng)
    return content


@dataclass(frozen=True)
class Target:
    """`use` reads an input of which `path`, or a file in it, is damaged."""

    path: Path
    use: Callable[[], object]

    def fuzz(self, seeds: range) -> Counter:
        """Return how many inputs were read and how many refused. Any other outcome is raised, with its seed."""
        files = sorted(file for file in [self.path, *self.path.rglob("*")] if file.is_file())
        outcomes = Counter()
        for seed in seeds:
            rng = random.Random(seed)
            file = rng.choice(files)
            clean = file.read_bytes()
            with warnings.catch_warnings(action="ignore"):
                file.write_bytes(damage(clean, file.suffix, rng))
                try:
                    self.use()
                    outcomes["read"] += 1
                except boxwise.BoxwiseError:
                    outcomes["refused"] += 1
                except BaseException as error:
                    error.add_note(f"Seed {seed} damaged {file}: {file.read_bytes()[:300]!r}")
                    raise
                finally:
                    file.write_bytes(clean)
        return outcomes


def reader_targets(folder: Path) -> dict[str, Target]:
    """Write one valid input of each kind into `folder`. Whatever is read is also paired, and written again."""
    for name in ("coco", "coco-by-file-name", "csv-from-a-spreadsheet", "voc", "yolo-polygons", *_OF_TOOLS):
        shutil.copytree(INPUTS / name, folder / name)
    results, truth = folder / "coco/found.json", folder / "coco/truth.json"
    yolo, voc, named = folder / "yolo-polygons", folder / "voc", folder / "coco-by-file-name/found.json"
    found, objects = formats.read_pair(results, truth)
    found = replace(found, extras={"track": np.arange(len(found))})
    for name in ("found.csv", "found.parquet", "found.jsonl"):
        boxwise.write_detections(found, folder / name)
    boxwise.write_truth(objects, folder / "truth.csv")
    for name, boxes in (("det/det.txt", found), ("gt/gt.txt", objects)):
        boxwise.write_detections(replace(boxes, images=boxwise.Catalog(boxes.images.ids)), folder / "mot" / name)
    (folder / "mot/seqinfo.ini").write_text("[Sequence]\nseqLength=5\nimWidth=1000\nimHeight=800\n")
    (folder / "mot/gt/labels.txt").write_text("a\nb\nc\n")
    (folder / "images").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    for suffix in ("jpg", "png", "tif", "webp", "bmp", "gif"):
        Image.radial_gradient("L").resize((12, 8)).save(folder / f"images/a.{suffix}", exif=exif)

    def pairing(path: Path, detections: Path = results, labels: Path = truth) -> Target:
        def use() -> None:
            paired = formats.read_pair(detections, labels)
            for boxes in paired:
                boxwise.write_detections(boxes, folder / f"out.{('json', 'csv', 'parquet')[len(boxes) % 3]}")

        return Target(path, use)

    def open_images() -> None:
        for file in images.list_images(folder / "images"):
            images.image_size(file)
            images.open_image(file)

    tables = {"CSV": "found.csv", "Parquet": "found.parquet", "JSON Lines": "found.jsonl"}
    tables |= {"spreadsheet CSV": "csv-from-a-spreadsheet/found.csv", "COCO results": "coco/found.json"}
    targets = {name: pairing(folder / file, folder / file) for name, file in tables.items()}
    for name, (own, scored) in _OF_TOOLS.items():
        case = folder / name
        sides = (case / own, case / "truth.json") if scored else (case / "found.csv", case / own)
        targets[name] = pairing(case / own, *sides)
    for name, text in {
        "drawn.xml": CVAT_IMAGES,
        "video.xml": CVAT_VIDEO,
        "drawn.json": json.dumps(LABEL_STUDIO),
    }.items():
        (folder / name).write_text(text)
        targets[f"all shapes, {name}"] = Target(folder / name, partial(boxwise.read_truth, folder / name))
    return targets | {
        "COCO results with names": pairing(named, named),
        "COCO truth": pairing(truth),
        "CSV truth": pairing(folder / "truth.csv", labels=folder / "truth.csv"),
        "YOLO predictions": pairing(yolo / "found", yolo / "found"),
        "YOLO labels": pairing(yolo / "set/labels", yolo / "found", yolo / "set"),
        "data.yaml": pairing(yolo / "set/data.yaml", yolo / "found", yolo / "set"),
        "VOC XML": pairing(voc / "Annotations", voc / "found", voc),
        "VOC results": pairing(voc / "found", voc / "found"),
        "MOT": pairing(folder / "mot", folder / "mot", folder / "mot"),
        "images": Target(folder / "images", open_images),
    }


def model_targets(folder: Path) -> dict[str, Target]:
    """Fit a small model of each kind into `folder`. Whatever loads is also called, and must give sound boxes."""
    found, truth = made_up(images=80)
    rows = found.rows_of(0)
    boxwise.Layout().fit(found, truth).save(folder / "learned.boxwise")
    boxwise.MaxMarginLayout().fit(found, truth).save(folder / "max-margin.boxwise")

    scenes, objects = made_up(images=24, classes=2, objects=1, side=160)
    (folder / "scenes").mkdir()
    for name, pixels in zip(scenes.images.names, np.random.default_rng(0).bytes(24), strict=True):
        Image.effect_mandelbrot((160, 160), (pixels / 256 - 2, -1, 1, 1), 20).save(folder / "scenes" / name)
    joint = boxwise.JointDetector(words=16, side=96).fit(folder / "scenes", objects, scenes, cache=False)
    joint.save(folder / "joint.boxwise")

    def use(path: Path) -> None:
        model = boxwise.load(path)
        if isinstance(model, boxwise.JointDetector):
            kept = model.apply(folder / "scenes" / scenes.images.names[0], scenes.take_images([0]), cache=False)
        else:
            image = found.boxes[rows], found.scores[rows], found.labels[rows], (640, 640)
            kept = model(*image)
            model.explain(*image, index=0)
            model.apply(found.take_images([1, 2]), operating_point="best F1")
        assert np.isfinite(kept.boxes).all() and np.isfinite(kept.scores).all()

    return {f"{path.stem} model": Target(path, partial(use, path)) for path in sorted(folder.glob("*.boxwise"))}
