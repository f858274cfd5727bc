"""Whether a VOC or MOTChallenge file counts pixels from 1, as those formats say, or from 0, as many tools do."""

import numpy as np

from boxwise._support.errors import warn
from boxwise._support.settings import setting
from boxwise.formats.reading import Hints


def pixel_count(starts: np.ndarray, hints: Hints, source: str, marked: bool = False) -> tuple[int, dict[str, str]]:
    """Return the first pixel's number, and the field `counting` that records it.

    `starts` are the boxes' left and top edges, which pile up on the first pixel where objects leave the image.
    `marked` says that the file bears another sign of a tool that counts from 0.
    """
    zeros, ones, beyond = (int(edge.any(axis=1).sum()) for edge in (starts == 0, starts == 1, starts < 0))
    if hints.pixels_from is not None:
        first = hints.pixels_from
    elif ones > max(1, zeros, beyond) and not marked:
        first = 1
    elif marked or zeros > max(1, ones, beyond):
        first = 0
    else:
        if zeros > max(ones, beyond):
            option = setting("truth_pixels_from" if hints.scored is False else "pixels_from", 0)
            warn(
                f"{source} is read as counting pixels from 1, but one box starts at 0. If all count so, give {option}."
            )
        return 1, {"counting": "assumed from 1"}
    return first, {"counting": f"from {first}"}
