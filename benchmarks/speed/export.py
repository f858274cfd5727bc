"""`export`, and the graph that it writes beside the model in Python. `benchmarks.deployed` times a whole graph."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import boxwise
from benchmarks.deployed import CROWD, crowd
from benchmarks.sets import Experiment
from benchmarks.speed.case import Case
from boxwise.adapters.onnx.session import open_session
from boxwise.export.feeds import feeds_of

CALLS = 100


def cases(data: Path, scratch: Path) -> Iterator[Case]:
    run, path = Experiment(data, "hard-hat"), scratch / "post.onnx"
    model = boxwise.Layout().fit(*run.fit)
    model.export(path)
    yield Case("`model.export`", "hard-hat's model", lambda: model.export(path))
    session, images = open_session(path, 1), list(feeds_of(run.test[0].take_images(np.arange(CALLS)), model))
    for size, feeds in (("an image of hard-hat", images), (f"{CROWD:,} objects", [crowd(model)])):
        yield Case(
            "The post-processor in ONNX Runtime",
            size,
            lambda feeds=feeds: [session.run(None, feed) for feed in feeds],
            {"`model(...)`": lambda feeds=feeds: [model(**feed, if_unlike="model") for feed in feeds]},
            len(feeds),
        )
