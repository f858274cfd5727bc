"""Where images stand in time. Their keys say it, so time survives every format and every selection."""

import re
from dataclasses import dataclass

import numpy as np

from boxwise.data.detections import Catalog

# The last number of a file's name, before any suffix. No frame has more than 15 digits.
_NUMBERED = re.compile(r"(.*?)([0-9]{1,15})([^0-9/\\]*?)(?:\.[A-Za-z][A-Za-z0-9]{1,3})?", re.DOTALL)
_VIDEO_KINDS = "mp4 m4v mov avi mkv webm mpg mpeg wmv asf ts mts m2ts flv ogv 3gp mxf h264 h265 hevc mjpeg"
VIDEO_SUFFIXES = tuple(f".{kind}" for kind in _VIDEO_KINDS.split())

# The extra column of track ids, with −1 for none.
TRACK = "track"
# How frames are counted. A table does not say.
FROM_0, FROM_1, UNSTATED = "from 0", "from 1", "unstated"
# Frames further than this from a labelled one say little about it.
CONTEXT_FRAMES = 60


def frame_name(sequence: str, frame: int) -> str:
    """Return what readers call a frame of a video."""
    return f"{sequence}/{frame:06}"


def frame_counting(images: Catalog) -> str:
    """Return how these frames are counted, by their format or else by their names. Photographs give ""."""

    def all_are(pattern: str) -> bool:
        return bool(images.names) and all(map(re.compile(pattern).fullmatch, images.names or ()))

    if images.frames:
        return images.frames
    if all_are(r".+/[0-9]+"):
        is_ours = all_are(r".+/[0-9]{6,}") and any(name[-7:-5] == "/0" for name in images.names or ())
        return FROM_1 if is_ours else UNSTATED
    # CVAT's names. People have FFmpeg write the same, from 1.
    is_cvats = all_are(r"(.*/)?frame_[0-9]{6}(\.[A-Za-z]+)?")
    return FROM_0 if is_cvats and any("frame_000000" in name for name in images.names or ()) else ""


def is_numbered(key: str | int) -> bool:
    return not isinstance(key, str) or bool(_NUMBERED.fullmatch(key))


def renumbered(key: str, offset: int) -> str:
    """Add to the number in a frame's name."""
    numbered = _NUMBERED.fullmatch(key)
    assert numbered is not None
    width = len(numbered[2]) if numbered[2].startswith("0") else 1
    return f"{numbered[1]}{int(numbered[2]) + offset:0{width}}{key[numbered.end(2) :]}"


def video_name(sequence: str) -> str:
    """Return a sequence's name without what tools add to the video's: `lane.mp4/frame` and `lane/img1` are `lane`."""
    name = re.sub(r"(?i)((^|[-_. /\\])(frames?|img1))+$", "", sequence)
    return name.rpartition(".")[0] if name.lower().endswith(VIDEO_SUFFIXES) else name


def split_key(key: str | int) -> tuple[str, int]:
    """Return an image's sequence and frame: `lane/000012.jpg` and `lane_12` are frame 12 of `lane`.

    An id is a frame of the sequence "". A name without a number is a sequence of one frame.
    """
    if not isinstance(key, str):
        return "", key
    if not (numbered := _NUMBERED.fullmatch(key)):
        return key, 0
    return numbered[1].rstrip("/\\_-. ") + numbered[3], int(numbered[2])


@dataclass(frozen=True, eq=False)
class Timeline:
    """The order that images' keys suggest. Photographs have numbers too, and only their boxes tell them from frames.

    Attributes:
        names: the sequences, in the order in which they first come.
        sequences: (images,) each image's position in `names`.
        frames: (images,) int64.
    """

    names: tuple[str, ...]
    sequences: np.ndarray
    frames: np.ndarray

    @classmethod
    def of(cls, images: Catalog) -> "Timeline":
        places: dict[str, int] = {}
        parts = [split_key(key) for key in images.keys]
        sequences = np.array([places.setdefault(name, len(places)) for name, _ in parts], np.int64)
        return cls(tuple(places), sequences, np.array([frame for _, frame in parts], np.int64))

    @property
    def order(self) -> np.ndarray:
        """The images' positions, sequence by sequence and in time."""
        return np.lexsort((self.frames, self.sequences))

    def near(self, images: np.ndarray) -> np.ndarray:
        """Return a mask of the images at these positions, and of their context."""
        order, times = self.order, np.zeros(len(self.frames), np.int64)
        steps = np.where(np.diff(self.sequences[order]), CONTEXT_FRAMES + 1, np.diff(self.frames[order]))
        times[order[1:]] = np.minimum(steps, CONTEXT_FRAMES + 1).cumsum()
        marks = np.sort(times[images])
        return np.searchsorted(marks, times - CONTEXT_FRAMES) < np.searchsorted(marks, times + CONTEXT_FRAMES, "right")
