"""The boxes drawn on what `detect` has run on: a JPEG of each image, or a video of each clip."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath, refuse_overwrite, staged
from boxwise._support.progress import progress
from boxwise._support.settings import setting
from boxwise._support.threads import in_threads
from boxwise.adapters.clips import WRITTEN_SUFFIXES, Load, write_clip
from boxwise.adapters.collecting import Seen
from boxwise.adapters.drawing import (
    USUAL_SCORE,
    Drawn,
    detector_panel,
    marked,
    model_panel,
    named,
    side_by_side,
)
from boxwise.adapters.footage import Clips, Footage
from boxwise.adapters.raw import RawBoxes
from boxwise.data.classes import positions_in
from boxwise.data.detections import Detections
from boxwise.data.timeline import VIDEO_SUFFIXES
from boxwise.formats.extras import track_ids
from boxwise.runtime.fitted import Fitted


class Pictures(ABC):
    """Draws once the detector has run, whole or not at all."""

    def __init__(self, footage: Footage, path: Path) -> None:
        self._footage, self._path = footage, path

    def noting(self, seen: Iterable[Seen]) -> Iterable[Seen]:
        """Pass the raw boxes on, and keep what is needed of them."""
        return seen

    @abstractmethod
    def save(self, found: Detections, names: dict[int, str], model: Fitted | None, floor: float | None) -> None:
        """Draw what was `found`, from the score `floor` up. The detector's classes have `names`."""


class DrawnStills(Pictures):
    """The detector's boxes and, beside them, the model's."""

    def noting(self, seen: Iterable[Seen]) -> Iterable[Seen]:
        self._raw = dict[int, RawBoxes]()
        for place, raw in seen:
            self._raw[place] = raw.take(np.flatnonzero(raw.scores >= USUAL_SCORE))
            yield place, raw

    def save(self, found: Detections, names: dict[int, str], model: Fitted | None, floor: float | None) -> None:
        after = list(_panels_of(found, floor)) if model else []
        # The old ending stays in a name, so that a.png and a.jpg get a picture each.
        parts = [PurePosixPath(str(key).replace("\\", "/")).parts for key in found.images.keys]
        files = ["/".join(part for part in name if part not in ("..", "/")) + ".jpg" for name in parts]

        def save(item: tuple[int, Load]) -> None:
            image, load = item
            raw = self._raw[image]
            before = detector_panel(raw.boxes, raw.scores, named(raw.classes, names), model, USUAL_SCORE)
            (draft / files[image]).parent.mkdir(parents=True, exist_ok=True)
            side_by_side(load(), [before, *after[image : image + 1]]).save(draft / files[image], "JPEG", quality=88)
            advance(1)

        with staged(self._path) as draft, progress("Drawing", len(files)) as advance:
            in_threads(save, self._footage.read(range(len(files))))


class DrawnClips(Pictures):
    """The clips are decoded a second time, so that no frame waits in memory for its boxes."""

    _footage: Clips

    def save(self, found: Detections, names: dict[int, str], model: Fitted | None, floor: float | None) -> None:
        footage, panels = self._footage, _panels_of(found, floor)
        timeline, places = footage.timeline, positions_in(found.images.keys, footage.images.keys)

        def drawn(load: Load) -> np.ndarray:
            advance(1)
            return marked(load(), next(panels))

        with staged(self._path) as draft, progress("Drawing", len(places)) as advance:
            for owner, frames in groupby(footage.read(places, quiet=True), lambda item: timeline.sequences[item[0]]):
                file = draft if _is_video(self._path) else draft / f"{timeline.names[owner]}.mp4"
                file.parent.mkdir(parents=True, exist_ok=True)
                write_clip(file, (drawn(load) for _, load in frames), like=footage.clips[owner])


def pictures_of(footage: Footage, path: AnyPath) -> Pictures:
    """Check, before any long work, that the footage can be drawn to `path`, and that this replaces nothing."""
    place, option = Path(path), setting("pictures")
    if _is_video(place) and not (isinstance(footage, Clips) and len(footage.clips) == 1):
        raise BoxwiseError(f"{path} is a video's name, but the input is not one video. Give {option} a new folder.")
    if _is_video(place) and place.suffix.lower() not in WRITTEN_SUFFIXES:
        raise BoxwiseError(f"boxwise cannot write {path}. End the name in one of {' '.join(WRITTEN_SUFFIXES)}.")
    if _is_video(place) and place.exists():
        raise BoxwiseError(f"{path} exists already. Give {option} a new name.")
    if place.is_file() or (place.is_dir() and any(place.iterdir())):
        raise BoxwiseError(f"{path} exists already. Give {option} a new or empty folder.")
    refuse_overwrite(path)
    return (DrawnClips if isinstance(footage, Clips) else DrawnStills)(footage, place)


def _panels_of(found: Detections, floor: float | None) -> Iterator[Drawn]:
    keys, tracks = dict(enumerate(map(str, found.classes.keys))), track_ids(found)
    for rows in map(found.rows_of, range(len(found.images))):
        yield model_panel(found.boxes[rows], found.scores[rows], named(found.labels[rows], keys), floor, tracks[rows])


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES
