"""A picture of the boxes on each image that `detect` has run on."""

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath, refuse_overwrite, staged
from boxwise._support.progress import progress
from boxwise._support.settings import setting
from boxwise._support.threads import in_threads
from boxwise.adapters.drawing import USUAL_SCORE, detector_panel, model_panel, named, shown_from, side_by_side
from boxwise.adapters.raw import RawBoxes
from boxwise.data.detections import Detections
from boxwise.formats.images import open_image


class Pictures:
    """Notes the raw boxes while a detector runs, and then fills a folder, whole or not at all."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder, self._raw = Path(folder), dict[int, RawBoxes]()
        if self._folder.is_file() or (self._folder.is_dir() and any(self._folder.iterdir())):
            raise BoxwiseError(f"{folder} exists already. Give {setting('pictures')} a new or empty folder.")
        refuse_overwrite(folder)

    def note(self, image: int, raw: RawBoxes) -> None:
        self._raw[image] = raw.take(np.flatnonzero(raw.scores >= USUAL_SCORE))

    def save(
        self, paths: list[Path], found: Detections, names: dict[int, str], model: Any, keeping: dict[str, Any]
    ) -> None:
        """Draw the detector's boxes, whose classes have `names`. With a model, draw what it `found` beside them."""
        floor, keys = model and shown_from(model, keeping), dict(enumerate(map(str, found.classes.keys)))
        # The old ending stays in a name, so that a.png and a.jpg get a picture each.
        parts = [PurePosixPath(str(key).replace("\\", "/")).parts for key in found.images.keys]
        files = ["/".join(part for part in name if part not in ("..", "/")) + ".jpg" for name in parts]

        def save(image: int) -> None:
            raw, rows = self._raw[image], found.rows_of(image)
            panels = [detector_panel(raw.boxes, raw.scores, named(raw.classes, names), model, USUAL_SCORE)]
            if model:
                panels += [model_panel(found.boxes[rows], found.scores[rows], named(found.labels[rows], keys), floor)]
            (draft / files[image]).parent.mkdir(parents=True, exist_ok=True)
            side_by_side(open_image(paths[image]), panels).save(draft / files[image], "JPEG", quality=88)
            advance(1)

        with staged(self._folder) as draft, progress("Drawing", len(paths)) as advance:
            in_threads(save, range(len(paths)))
