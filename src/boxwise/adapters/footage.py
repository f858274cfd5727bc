"""What a detector is run on: image files, or the frames of video files."""

import os
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np

from boxwise import formats
from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise._support.text import counted
from boxwise._support.threads import thread_count
from boxwise.adapters.clips import Clip, Load, video_files
from boxwise.data.detections import Catalog, Truth
from boxwise.data.timeline import FROM_1, VIDEO_SUFFIXES, Timeline, frame_name
from boxwise.formats.images import image_sizes, open_image
from boxwise.formats.reading import Hints
from boxwise.formats.splits import split_place
from boxwise.pairing.images import usual_lookup

Images = AnyPath | Sequence[AnyPath]

# An image to a core beats all cores on one image, but each image in flight holds the network's activations.
MOST_IMAGES_AT_ONCE = 8
# Decoding takes about ten bytes a pixel.
_MOST_PIXELS_AT_ONCE = 100_000_000


class Footage(ABC):
    """Images that are yet to be decoded, and their names."""

    images: Catalog
    timeline: Timeline

    @abstractmethod
    def read(self, places: Sequence[int] | np.ndarray, quiet: bool = False) -> Iterator[tuple[int, Load]]:
        """Yield the images at these places, each with its place. Frames go in order, and a damaged file lacks some."""

    @abstractmethod
    def _most_pixels(self) -> float: ...

    @cached_property
    def at_once(self) -> int:
        """How many images to detect in at the same time."""
        fitting = max(int(_MOST_PIXELS_AT_ONCE // self._most_pixels()), 1)
        return min(thread_count(), len(self.images), MOST_IMAGES_AT_ONCE, fitting)

    def places_in(self, truth: Truth) -> np.ndarray:
        """Return each image's position in the truth, or -1. Names that could be either of two are left to pairing."""
        with suppress(BoxwiseError):
            return usual_lookup(self.images, truth.images, "", "").places(self.images)
        return np.full(len(self.images), -1)


@dataclass(frozen=True)
class Stills(Footage):
    images: Catalog
    paths: list[Path]

    @cached_property
    def timeline(self) -> Timeline:  # type: ignore[override]
        return Timeline.of(self.images)

    def read(self, places: Sequence[int] | np.ndarray, quiet: bool = False) -> Iterator[tuple[int, Load]]:
        return ((int(place), partial(open_image, self.paths[place])) for place in places)

    def _most_pixels(self) -> float:
        return image_sizes(self.paths[:: -(-len(self.paths) // MOST_IMAGES_AT_ONCE)]).prod(axis=1).max()


@dataclass(frozen=True, eq=False)
class Clips(Footage):
    """Frames of the `clips`, which are in the order of the timeline's sequences."""

    clips: list[Clip]
    images: Catalog
    timeline: Timeline

    @classmethod
    def of(cls, paths: list[Path], folder: AnyPath) -> Self:
        """Name each clip by its path in `folder`, without the suffix."""
        names = [path.relative_to(folder).with_suffix("").as_posix() for path in paths]
        if not names:
            raise BoxwiseError(f"{folder} holds no videos. Give the folder that has them.")
        name, uses = Counter(names).most_common(1)[0]
        if uses > 1:
            raise BoxwiseError(f"{uses} videos in {folder} are called {name}. Give each a name of its own.")
        clips = list(map(Clip.at, paths))
        lengths = [clip.length for clip in clips]
        owners, numbers = np.repeat(range(len(clips)), lengths), np.concatenate([np.arange(n) + 1 for n in lengths])
        keys = (frame_name(names[owner], n) for owner, n in zip(owners.tolist(), numbers.tolist(), strict=True))
        return cls(clips, Catalog(names=tuple(keys), frames=FROM_1), Timeline(tuple(names), owners, numbers))

    def read(self, places: Sequence[int] | np.ndarray, quiet: bool = False) -> Iterator[tuple[int, Load]]:
        for owner, group in groupby(map(int, places), self.timeline.sequences.item):
            own = list(group)
            loads = self.clips[owner].frames(self.timeline.frames[own].tolist(), quiet)
            # The clip is asked first, so that it comes to its end, and to its warning.
            yield from ((place, load) for load, place in zip(loads, own, strict=False))

    def _most_pixels(self) -> float:
        return max(clip.pixel_count for clip in self.clips)

    def near(self, truth: Truth) -> Self:
        """Keep the labelled frames and their context. If none is labelled, pairing will say why."""
        if not len(labelled := np.flatnonzero(self.places_in(truth) >= 0)):
            return self
        kept = np.flatnonzero(self.timeline.near(labelled))
        timeline = replace(self.timeline, sequences=self.timeline.sequences[kept], frames=self.timeline.frames[kept])
        return replace(self, images=replace(self.images.take(kept), frames=FROM_1), timeline=timeline)


def are_clips(images: Any) -> bool:
    """Say whether this is a video, a folder of them, or a list that has some."""
    return any(map(video_files, images if isinstance(images, list | tuple) else [images]))


def footage_of(images: Images | Footage, split: str | None = None) -> Footage:
    """Open a file, a folder, a data set or a list of files. Files in a list are named from the folder they share."""
    if isinstance(images, Footage):
        return images
    if isinstance(images, str | os.PathLike):
        if videos := video_files(images):
            if not os.path.isdir(images):
                return Clips.of(videos, videos[0].parent)
            folder = split_place(Path(images), Hints(True, split))[0]
            return Clips.of([video for video in videos if video.is_relative_to(folder)], folder)
        if os.path.isdir(images) and (videos := _videos_in(images)):
            warn(f"{images} has images, so its {counted(len(videos), 'video')} will not be read. Give videos by name.")
        return Stills(*formats.find_images(images, split=split))
    paths = [Path(os.path.abspath(file)) for image in images for file in video_files(image) or [Path(image)]]
    if not paths or len(set(paths)) < len(paths):
        raise BoxwiseError("The list of images is empty or names a file twice. Give each image once.")
    shared = os.path.commonpath([path.parent for path in paths])
    if not are_clips(paths):
        return Stills(Catalog(names=tuple(path.relative_to(shared).as_posix() for path in paths)), paths)
    if other := next((path for path in paths if not video_files(path)), None):
        raise BoxwiseError(f"{other} is not a video, as the other files are. Give either images or videos.")
    return Clips.of(paths, shared)


def truth_if_any(labels: Any, split: str | None) -> Truth | None:
    # Images need not have labels. Whoever needs them reads them too, and reports their faults.
    with suppress(BoxwiseError), warnings.catch_warnings(action="ignore"):
        return formats.read_truth(labels, split=split)
    return None


def _videos_in(folder: AnyPath) -> list[Path]:
    return [path for path in Path(folder).iterdir() if path.suffix.lower() in VIDEO_SUFFIXES]
