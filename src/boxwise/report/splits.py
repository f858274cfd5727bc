"""Which split of a YOLO data set a truth is of."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise.data.detections import Truth
from boxwise.formats import read_truth
from boxwise.formats.recognise import recognise
from boxwise.formats.yolo_set import DataSet
from boxwise.grouping.fitted import fingerprints
from boxwise.report.runs import quietly


def split_holding(truth: Truth, images: AnyPath) -> str | None:
    """Return the split of `images` that has the truth's labels, or None if it has no such split.

    Names would not do: splits may number their images alike, and the boxes would land on other photographs.
    """
    with suppress(BoxwiseError), quietly():
        kind, path = recognise(Path(images), False)
        for split in DataSet(path).splits if kind == "yolo_set" else ():
            with suppress(BoxwiseError):
                marks = fingerprints(truth)
                if 2 * np.isin(marks, fingerprints(read_truth(path, split=split))).sum() > len(marks):
                    return split
    return None
