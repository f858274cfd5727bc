"""The detected frames that a video's labels leave out. They are no background: they show how the objects move."""

from dataclasses import replace

import numpy as np

from boxwise.data.conventions import in_pixels
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.data.timeline import Timeline, frame_name
from boxwise.runtime.video.footage import is_video


def context_places(found: Detections, where: np.ndarray) -> np.ndarray:
    """Return the images that are unlabelled frames of labelled videos. `where` is each one's place in the truth."""
    if where.min(initial=0) >= 0 or not is_video(found):
        return np.empty(0, np.int64)
    sequences = Timeline.of(found.images).sequences
    return np.flatnonzero((where < 0) & np.isin(sequences, sequences[where >= 0]))


def context_of(found: Detections, truth: Truth, where: np.ndarray) -> tuple[Detections, ...]:
    """Return those frames, with the truth's sequences, frame numbers and sizes."""
    if not len(places := context_places(found, where)):
        return ()
    own, theirs, matched = Timeline.of(found.images), Timeline.of(truth.images), np.flatnonzero(where >= 0)
    # One labelled frame of each sequence shows how the truth calls the others.
    example = np.zeros(len(own.names), np.int64)
    example[own.sequences[matched]] = matched
    examples = example[own.sequences[places]]
    frames = own.frames[places] - own.frames[examples] + theirs.frames[where[examples]]
    places, examples, frames = (each[frames >= 0] for each in (places, examples, frames))
    sequences = theirs.sequences[where[examples]].tolist()
    names = tuple(frame_name(theirs.names[at], frame) for at, frame in zip(sequences, frames.tolist(), strict=True))
    part = found.take_images(places)
    sizes = np.where(part.sizes.all(axis=1, keepdims=True), part.sizes, truth.sizes[where[examples]])
    return (in_pixels(replace(part, images=Catalog(names=names), sizes=sizes, context=())),)
