"""The video stage on each video set's test part, beside rivals that are tuned on its fit part.

python -m benchmarks.video DATA_FOLDER [--set NAME]... [--table NAME]... [--models FOLDER]

It needs Ultralytics and the extra `hota`. Run the table `speed` on a quiet machine.
"""

import time
from dataclasses import replace
from functools import partial

import numpy as np

import boxwise
from benchmarks.accuracy import by_method
from benchmarks.sets import print_tables
from boxwise.data.timeline import frame_name
from boxwise.metrics.matching import match
from boxwise.report.over_time import interruptions
from boxwise.report.study import Side
from boxwise.runtime.video import state
from boxwise.runtime.video.features import Sighting
from boxwise.runtime.video.film import Film
from boxwise.runtime.video.linking import MOST_CARRIED, USUAL_LINKER
from boxwise.training.video.sightings import as_detections, in_image_order, traced

VIDEOS = ("walk", "road-yolox", "road-lidar", "dance", "street")
TRACKERS = ("bytetrack", "botsort", "ocsort", "fasttrack", "tracktrack")
TRACKER_GRID = {"threshold": (0.25, 0.1, 0.4, 0.6, 0.8), "match_thresh": (0.8, 0.7, 0.9), "track_buffer": (30, 10, 60)}
SMOOTHING_GRID = {
    "scores": (0, 0.3, 0.6, 1),
    "score_span": (1, 0, 2),
    "edges": (0, 0.3, 0.6, 1),
    "edge_span": (1, 0, 2),
    "carried": (0, 0.1, 0.3, 0.6, 1),
}


def tuned(grid, merit, rounds=1):
    """Return the best settings, found one at a time from the first of each."""
    best = {name: values[0] for name, values in grid.items()}
    most = merit(**best)
    for name, values in [*grid.items()] * rounds:
        for trial in [best | {name: value} for value in values if value != best[name]]:
            if (reached := merit(**trial)) > most:
                best, most = trial, reached
    return best


def hota(kept, truth, **options):
    return 100 * boxwise.evaluate(kept, truth, **options).figures.get("HOTA", np.nan)


def accuracy(run):
    (found, truth), model = run.test, run.model
    by_frame = model.apply(found, max_boxes=100, video=False)
    live, *ahead = (model.apply(found, max_boxes=100, lookahead=frames) for frames in (0, 2, 8))
    outputs = by_method(model, model.summary.tuned_nms, found), by_frame, live, *ahead
    lost = ", ".join(
        f"{interruptions(Side('', kept, truth, match(kept, truth)))}" for kept in (by_frame, live, ahead[-1])
    )
    yield *(f"{run.score(kept)[0]:.2f}" for kept in outputs), f"{hota(live, truth):.1f}", lost


def smoother(model, found, truth, lookahead):
    """Return a function from settings to NMS's boxes with running means. It borrows the stage's usual linking."""
    kept = by_method(model, model.summary.tuned_nms, found)
    tracker = model.fitted.video_stages()[1]._replace(linker=USUAL_LINKER, rescorer=None)
    pieces = traced(Film.of([kept], [kept.labels]).reels(), tracker, lookahead)
    columns, images = in_image_order(pieces, lambda columns, images: columns[state.MISSED] <= MOST_CARRIED)
    it = Sighting(columns.__getitem__)
    plain = as_detections(columns, images, columns[state.SCORE], truth)

    def smoothed(scores, score_span, edges, edge_span, carried):
        sums = state.SPAN_SUMS[score_span]
        mean = it[sums.score] / it[sums.frames]
        blend = np.where(
            it.carried, carried * mean * (1 - it[state.RIVAL]), (1 - scores) * plain.scores + scores * mean
        )
        moved = replace(plain, boxes=plain.boxes + edges * np.transpose(it.lines[edge_span]), scores=blend)
        return moved.take(blend > 0)

    return smoothed


def smoothing(run):
    figures = []
    for lookahead in (0, 8):
        on_fit, on_test = (smoother(run.model, *part, lookahead) for part in (run.fit, run.test))
        best = tuned(SMOOTHING_GRID, lambda f=on_fit, **each: boxwise.evaluate(f(**each), run.fit[1]).ap, rounds=2)
        figures.append(f"{run.score(on_test(**best))[0]:.2f}")
    yield figures


def new_tracker(name, threshold=None, **changes):
    """With no pictures, there is no allowance for the camera's motion."""
    from ultralytics.trackers.track import TRACKER_MAP
    from ultralytics.utils import ROOT, YAML, IterableSimpleNamespace

    settings = YAML.load(ROOT / f"cfg/trackers/{name}.yaml") | {"gmc_method": None} | changes
    if threshold:
        settings |= {"track_high_thresh": threshold, "new_track_thresh": threshold}
        settings["track_low_thresh"] = min(settings["track_low_thresh"], threshold / 2)
    return TRACKER_MAP[name](IterableSimpleNamespace(**settings))


def tracked(name, kept, **settings):
    from ultralytics.engine.results import Boxes

    table, rows = np.column_stack([kept.boxes, kept.scores, kept.labels]), []
    for images in Film.of([kept], [kept.labels]).sequences():
        tracker = new_tracker(name, **settings)
        for image in images:
            own = table[kept.rows_of(image)]
            rows += [(*row[:7], image) for row in tracker.update(Boxes(own[own[:, 4] > 0.05], kept.sizes[image][::-1]))]
    rows = np.reshape(rows, (-1, 8))
    columns = {"boxes": rows[:, :4], "extras": {"track": rows[:, 4].astype(int)}, "scores": rows[:, 5]}
    lists = {"images": kept.images, "classes": kept.classes, "sizes": kept.sizes}
    return boxwise.Detections.from_rows(rows[:, 7], labels=rows[:, 6], **columns, **lists)


def trackers(run):
    fit, test = (by_method(run.model, run.model.summary.tuned_nms, part[0]) for part in (run.fit, run.test))

    def merit(name, **settings):
        figures = boxwise.evaluate(tracked(name, fit, **settings), run.fit[1], threshold=0).figures
        return figures.get("HOTA", figures["AP"])

    for name in TRACKERS:
        best = tuned(TRACKER_GRID, partial(merit, name))
        kept = tracked(name, test, **best)
        yield name, best, f"{run.score(kept)[0]:.2f}", f"{hota(kept, run.test[1], threshold=0):.1f}"


def few_labels(run):
    found, truth = run.fit
    for seed in range(3):
        labelled = np.sort(np.random.default_rng(seed).permutation(len(truth.images))[:200])
        model = boxwise.Layout().fit(found, replace(truth.take_images(labelled), extras={}))
        options = {"video": False}, {}, {"lookahead": 8}
        yield seed, *(f"{run.score(model.apply(run.test[0], max_boxes=100, **each))[0]:.2f}" for each in options)


def small_jobs(run):
    """Fit on a few labelled frames of one to three videos, and test on the others. All are of the fit part."""
    (found, truth), gains = run.fit, []
    sequences = list(Film.of([found], [found.labels]).sequences())
    for seed, frames in enumerate((20, 50, 100) * 4):
        rng = np.random.default_rng(seed)
        own, others = np.split(rng.permutation(len(sequences)), [rng.integers(1, 4)])
        seen, unseen = (np.concatenate([sequences[at] for at in each]) for each in (own, others))
        labelled = truth.take_images(np.sort(rng.permutation(seen)[:frames]))
        model, test = boxwise.Layout().fit(found.take_images(seen), labelled), found.take_images(unseen)
        outputs = (model.apply(test, if_unlike="model", video=video) for video in (False, None))
        gains.append(100 * np.diff([boxwise.evaluate(kept, truth.take_images(unseen)).ap for kept in outputs]))
    yield *(f"{mean:+.2f}" for mean in np.reshape(gains, (-1, 3)).mean(axis=0)), f"{np.min(gains):+.2f}"


def disorder(run):
    """The stage is forced on, and is told nothing of the real order."""
    film, rng, gains = Film.of([run.test[0]], [run.test[0].labels]), np.random.default_rng(0), []
    for reordered in (
        rng.permutation,
        lambda images: images[::5],
        lambda images: images[rng.random(len(images)) > 0.3],
    ):
        sequences = [reordered(images) for images in film.sequences()]
        names = tuple(frame_name(f"clip{at}", frame) for at, own in enumerate(sequences) for frame in range(len(own)))
        parts = (part.take_images(np.concatenate(sequences)) for part in run.test)
        found, truth = (replace(part, images=boxwise.Catalog(names=names), extras={}) for part in parts)
        options = {"video": False}, {"video": True}, {"video": True, "lookahead": 8}
        plain, *timed = (100 * boxwise.evaluate(run.model.apply(found, **each), truth).ap for each in options)
        gains.append(" / ".join(f"{ap - plain:+.2f}" for ap in timed))
    yield gains


def microseconds(new_step, frames):
    times = []
    for _ in range(3):
        step, start = new_step(), time.perf_counter()
        for frame in frames:
            step(*frame)
        times.append((time.perf_counter() - start) / len(frames) * 1e6)
    return min(times)


def nms_and_bytetrack(model):
    import torch
    from torchvision.ops import batched_nms
    from ultralytics.engine.results import Boxes

    torch.set_num_threads(1)
    tracker = new_tracker("bytetrack")

    def step(boxes, scores, classes, size):
        table = np.column_stack([boxes, model.squash(scores), classes]).astype(np.float32)
        table = table[table[:, 4] > 0.1]
        given = torch.from_numpy(table)
        kept = batched_nms(given[:, :4], given[:, 4], given[:, 5], 0.7).numpy()
        tracker.update(Boxes(table[kept], size[::-1]))

    return step


def crowd(count, label):
    """Return frames of so many people, each with three raw boxes, who drift about on a grid."""
    rng, side = np.random.default_rng(0), int(count**0.5) + 1
    places, speeds = np.column_stack(np.divmod(np.arange(count), side)) * 70.0, rng.normal(0, 0.5, (count, 2))
    corners = (np.repeat(places + frame * speeds, 3, axis=0) for frame in range(30))
    boxes = [
        np.float32(np.hstack([each, each + np.array([24, 60])]) + rng.normal(0, 1.5, (3 * count, 4)))
        for each in corners
    ]
    return [
        (each, np.float32(rng.uniform(0.6, 0.95, len(each))), np.full(len(each), label), (70 * side,) * 2)
        for each in boxes
    ]


def speed(run):
    found, model = run.test[0], run.model
    ids = np.array(found.classes.numbers)[found.labels]
    images = next(Film.of([found], [found.labels]).sequences())
    rows = [found.rows_of(image) for image in images]
    inputs = {"test part": [(found.boxes[at], found.scores[at], ids[at], tuple(found.sizes[images[0]])) for at in rows]}
    inputs |= {f"crowd of {count:,}": crowd(count, ids[0]) for count in (250, 1000, 4000) if run.name == "walk"}
    for name, frames in inputs.items():
        ours = [partial(model.video, if_unlike="model", **each) for each in ({}, {"min_score": 0.3}, {"lookahead": 8})]
        times = [microseconds(each, frames) for each in (lambda: partial(model, if_unlike="model"), *ours)]
        peer = microseconds(partial(nms_and_bytetrack, model), frames[: 300 if len(frames[0][0]) < 5000 else 3])
        shown = len(model(*frames[-1], min_score=0.3, if_unlike="model"))
        yield name, shown, *(f"{each:,.0f}" for each in (*times, peer)), f"{times[1] / peer:.3f}"


TABLES = {
    "accuracy": (
        accuracy,
        "Tuned NMS | Frame by frame | Live | 2 ahead | 8 ahead | HOTA | Lost: by frame, live, ahead",
    ),
    "smoothing": (smoothing, "Live | 8 ahead"),
    "trackers": (trackers, "Tracker | Settings | AP | HOTA"),
    "few-labels": (few_labels, "Draw | Frame by frame | Live | 8 ahead"),
    "small-jobs": (small_jobs, "Live gain from 20 frames | 50 | 100 | Worst job"),
    "disorder": (disorder, "Shuffled | Every fifth | 30% dropped"),
    "speed": (
        speed,
        "Input | Objects at the end | model, µs | video | With a threshold | 8 ahead | NMS and ByteTrack | Ratio",
    ),
}

if __name__ == "__main__":
    print_tables(__doc__, TABLES, VIDEOS)
