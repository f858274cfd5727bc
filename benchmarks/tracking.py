"""Tracking with and without a model, by Ultralytics' trackers at their defaults, and judged by TrackEval.

python -m benchmarks.tracking TRUTH BOXES...

TRUTH has SEQUENCE/gt/gt.txt in MOTChallenge's format. Each of BOXES is a table of one detector's boxes of people,
with images named SEQUENCE/000001.jpg and their sizes. The model is fitted on the first half of each sequence's
frames, and the second half is tracked.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import trackeval
from ultralytics.engine.results import Boxes
from ultralytics.trackers.track import TRACKER_MAP
from ultralytics.utils import ROOT, YAML, IterableSimpleNamespace

import boxwise
from boxwise._support.text import table as text_table
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.raw import RawBoxes

TRACKERS = ("bytetrack", "botsort", "tracktrack")
# What Ultralytics' `track` uses.
CONF, IOU = 0.1, 0.7


def halves(found: boxwise.Detections) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the positions of each sequence's earlier frames, and of its later ones."""
    names = np.array(found.images.names)
    sequences = np.array([PurePosixPath(name).parent.name for name in names])
    frames = {name: np.flatnonzero(sequences == name) for name in np.unique(sequences).tolist()}
    parts = {name: np.array_split(at[names[at].argsort()], 2) for name, at in frames.items()}
    return {name: part[0] for name, part in parts.items()}, {name: part[1] for name, part in parts.items()}


def labelled_rows(folder: Path, found: boxwise.Detections, frames: np.ndarray) -> np.ndarray:
    """Return the rows of some frames of one sequence, with those frames numbered from 1."""
    paths = [PurePosixPath(found.images.names[at]) for at in frames]
    numbers = [int(path.stem) for path in paths]
    rows = np.loadtxt(folder / paths[0].parent.name / "gt/gt.txt", delimiter=",")
    rows = rows[np.isin(rows[:, 0], numbers)]
    rows[:, 0] = np.searchsorted(numbers, rows[:, 0]) + 1
    # MOT15 has a position in the world where later sets have a class.
    return rows if rows.shape[1] == 9 else np.column_stack([rows[:, :7], np.ones((len(rows), 2))])


def fitted(folder: Path, found: boxwise.Detections, sequences: dict[str, np.ndarray]) -> boxwise.Layout:
    images, boxes, ignored = [], [], []
    for frames in sequences.values():
        rows = labelled_rows(folder, found, frames)
        # Pedestrians, and what TrackEval does not count as false: people on vehicles or at rest, and their likenesses.
        rows = rows[np.isin(rows[:, 7], (1, 2, 7, 8, 12))]
        images += [found.images.names[at] for at in frames[rows[:, 0].astype(int) - 1]]
        boxes.append(np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]) - 1)
        ignored.append((rows[:, 6] == 0) | (rows[:, 7] != 1))
    people = [found.classes.keys[0]] * len(images)
    truth = boxwise.Truth.from_arrays(images, np.vstack(boxes), people, np.concatenate(ignored))
    return boxwise.Layout().fit(
        found.take_images(np.flatnonzero(np.isin(found.images.names, images))), truth, same_scenes=True
    )


def image_of(found: boxwise.Detections, at: int) -> RawBoxes:
    rows = found.rows_of(at)
    classes = np.zeros(rows.stop - rows.start, np.int64)
    return RawBoxes(found.boxes[rows], found.scores[rows], classes, np.arange(len(classes)), tuple(found.sizes[at]))


def tracked(frames: list[RawBoxes], name: str) -> np.ndarray:
    """Return a tracker's rows in MOTChallenge's format. With no pictures, the camera's motion is not made up for."""
    settings = YAML.load(ROOT / f"cfg/trackers/{name}.yaml") | {"gmc_method": None}
    tracker, rows = TRACKER_MAP[name](IterableSimpleNamespace(**settings)), []
    for number, frame in enumerate(frames, 1):
        table = np.column_stack([frame.boxes, frame.scores, frame.classes])[frame.scores > CONF]
        for x1, y1, x2, y2, track, *_ in tracker.update(Boxes(table, frame.size[::-1])):
            rows.append((number, track, x1 + 1, y1 + 1, x2 - x1, y2 - y1, 1, -1, -1, -1))
    return np.reshape(rows, (-1, 10))


def judged(truth: dict[str, np.ndarray], tracks: dict[str, np.ndarray], lengths: dict[str, int]) -> str:
    metrics = [
        trackeval.metrics.HOTA(),
        *(kind({"PRINT_CONFIG": False}) for kind in (trackeval.metrics.CLEAR, trackeval.metrics.Identity)),
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ours/data").mkdir(parents=True)
        for name in truth:
            np.savetxt(f"{folder}/{name}.txt", truth[name], "%g", ",")
            np.savetxt(f"{folder}/ours/data/{name}.txt", tracks[name], "%g", ",")
        places = {"GT_FOLDER": folder, "TRACKERS_FOLDER": folder, "GT_LOC_FORMAT": "{gt_folder}/{seq}.txt"}
        settings = {"SEQ_INFO": lengths, "SKIP_SPLIT_FOL": True, "TRACKERS_TO_EVAL": ["ours"], "PRINT_CONFIG": False}
        data = trackeval.datasets.MotChallenge2DBox(places | settings)
        ready = {
            name: data.get_preprocessed_seq_data(data.get_raw_seq_data("ours", name), "pedestrian") for name in truth
        }
    hota, clear, identity = (
        metric.combine_sequences({name: metric.eval_sequence(ready[name]) for name in ready}) for metric in metrics
    )
    return f"{100 * hota['HOTA'].mean():.1f} / {100 * clear['MOTA']:.1f} / {100 * identity['IDF1']:.1f}"


def compared(folder: Path, path: Path) -> Iterator[tuple[str, ...]]:
    found = boxwise.read_detections(path)
    earlier, later = halves(found)
    model = fitted(folder, found, earlier)
    print(f"{path.stem}: {100 * model.summary.gain.ap:+.1f} AP held out. {model.summary.choice}", flush=True)
    chooser = Chooser(model, boxwise.Catalog((0,), found.classes.names), if_unlike="model")
    methods = {
        "NMS": lambda raw: raw.take(boxwise.nms(raw.boxes, raw.scores, iou=IOU)),
        "the model's scores": lambda raw: chooser(raw, CONF, None),
        "as attached": lambda raw: chooser(raw, CONF, None, tracking=True),
    }
    truth = {name: labelled_rows(folder, found, frames) for name, frames in later.items()}
    lengths = {name: len(frames) for name, frames in later.items()}
    for title, method in methods.items():
        kept = {name: [method(image_of(found, at)) for at in frames] for name, frames in later.items()}
        tracks = ({name: tracked(frames, tracker) for name, frames in kept.items()} for tracker in TRACKERS)
        yield path.stem, title, *(judged(truth, rows, lengths) for rows in tracks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("truth", type=Path)
    parser.add_argument("boxes", type=Path, nargs="+")
    arguments = parser.parse_args()
    rows = [row for path in arguments.boxes for row in compared(arguments.truth, path)]
    print("\nHOTA / MOTA / IDF1")
    print(text_table(("set", "boxes", *TRACKERS), rows, text_columns=2))


if __name__ == "__main__":
    main()
