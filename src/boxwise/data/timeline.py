"""Where images stand in time. Their keys say it, so time survives every format and every selection."""

import re
from dataclasses import dataclass

import numpy as np

from boxwise.data.detections import Catalog

# The last number of a file's name, before any suffix. No frame has more than 15 digits.
_NUMBERED = re.compile(r"(.*?)([0-9]{1,15})([^0-9/\\]*?)(?:\.[A-Za-z][A-Za-z0-9]{1,3})?", re.DOTALL)


def frame_name(sequence: str, frame: int) -> str:
    """Return what readers call a frame of a video."""
    return f"{sequence}/{frame:06}"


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
