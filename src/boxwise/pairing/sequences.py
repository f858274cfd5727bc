"""Matching the frames of videos that two tools name, and count, each in its own way."""

import re
from dataclasses import dataclass
from itertools import product

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.progress import remark
from boxwise._support.settings import setting
from boxwise.data.classes import positions_in
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.data.timeline import (
    FROM_0,
    FROM_1,
    UNSTATED,
    Timeline,
    frame_counting,
    is_numbered,
    renumbered,
    video_name,
)
from boxwise.pairing.names import match_image_names, stem
from boxwise.pairing.samples import SAME_OBJECT_IOU, draw_sample

_MOST_FRAMES = 200
# Boxes that are a little off to one side fit a neighbouring frame a little better, all through a video.
_LEAST_GAIN_IN_IOU = 0.01
_LEAST_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class _Side:
    """One side's frames. `firsts` are the numbers that a first frame could have, and `likely` the one to take."""

    timeline: Timeline
    counting: str
    firsts: tuple[int, ...]
    likely: int | None

    @classmethod
    def of(cls, images: Catalog) -> "_Side":
        timeline, counting = Timeline.of(images), frame_counting(images)
        if counting == FROM_0 or 0 in timeline.frames:
            return cls(timeline, counting, (0,), 0)
        if counting == FROM_1:
            return cls(timeline, counting, (1,), 1)
        is_ultralytics = all(re.fullmatch(r".+_[1-9][0-9]*", str(key)) for key in images.keys)
        return cls(timeline, counting, (0, 1), 1 if is_ultralytics else None)

    def places(self, known: "_Side", shift: int, source: str, other: str) -> np.ndarray:
        ours, theirs = self.timeline, known.timeline
        if len(ours.names) == len(theirs.names) == 1 and (self.counting or known.counting):
            sequences = np.zeros(1, np.int64)
        else:
            sequences = match_image_names(
                [*map(video_name, ours.names)], [*map(video_name, theirs.names)], source, other
            )
        wanted = zip(sequences[ours.sequences].tolist(), (ours.frames + shift).tolist(), strict=True)
        return positions_in(list(wanted), list(zip(theirs.sequences.tolist(), theirs.frames.tolist(), strict=True)))

    @property
    def is_distinct(self) -> bool:
        frames = self.timeline
        return not np.any(
            (np.diff(frames.sequences[order := frames.order]) == 0) & (np.diff(frames.frames[order]) == 0)
        )


def frame_places(images: Catalog, known: Catalog, shift: int, source: str, other: str) -> np.ndarray:
    """Return each frame's position in `known`, or -1. A lone video is the other side's lone one, whatever its name."""
    return _Side.of(images).places(_Side.of(known), shift, source, other)


def missing_frames(images: Catalog, known: Catalog, where: np.ndarray, shift: int) -> Catalog:
    """Return the frames that `known` lacks, spelled and counted as its own frames of the same video are."""
    timeline = Timeline.of(images)
    siblings = {timeline.sequences[at]: at for at in np.flatnonzero(where >= 0)}

    def respelled(at: int) -> str:
        if (sibling := siblings.get(timeline.sequences[at])) is None:
            return renumbered(str(images.keys[at]), shift)
        return renumbered(str(known.keys[where[sibling]]), int(timeline.frames[at] - timeline.frames[sibling]))

    missing = np.flatnonzero(where < 0)
    if known.names is None:
        return Catalog(tuple((timeline.frames[missing] + shift).tolist()))
    return Catalog(names=tuple(map(respelled, missing.tolist())))


@dataclass(frozen=True)
class FrameMatch:
    """The ways in which frames could correspond.

    Attributes:
        places: for each shift that could be added to the frames' numbers, their positions on the other side.
        usual: the shift that the formats and names suggest, if they suggest one.
    """

    places: dict[int, np.ndarray]
    usual: int | None

    @classmethod
    def of(cls, images: Catalog, known: Catalog, source: str, other: str) -> "FrameMatch | None":
        """Return None where the images are no frames of the same videos, or where their names settle the matter."""
        if not (len(images) and len(known) and all(map(is_numbered, (*images.keys, *known.keys)))):
            return None
        common = {stem(str(key)) for key in images.keys} & {stem(str(key)) for key in known.keys}
        if not all(map(str.isdecimal, common)):
            return None
        ours, theirs = _Side.of(images), _Side.of(known)
        countings = {ours.counting, theirs.counting} - {""}
        alike = bool(common) and len(countings) < 2
        suggested = {0} if images.shifted else _suggested_shifts(ours, theirs, alike)
        if not (ours.is_distinct and theirs.is_distinct):
            return None
        is_sure = images.shifted or (alike and suggested == {0} and UNSTATED not in countings)
        possible = set() if is_sure else {b - a for a, b in product(ours.firsts, theirs.firsts)}
        places = {shift: ours.places(theirs, shift, source, other) for shift in sorted(suggested | possible)}
        if not (places := {shift: where for shift, where in places.items() if where.max() >= 0}):
            return None
        left = [shift for shift in places if shift in suggested or len(places) == 1]
        # Where nothing is suggested, a shift is wrong if it alone moves frames past the video's end.
        left = left or [shift for shift, where in places.items() if where.min() >= 0]
        return cls(places, left[0] if len(left) == 1 else None)

    def settle(self, found: Detections, truth: Truth) -> int:
        """Return the shift that the boxes clearly bear out, or else the usual one, or stop."""
        best = self._best_fitting(found, truth) if len(self.places) > 1 else None
        if best is not None and best not in (self.usual, 0):
            remark(f"Adding {best} to the frame numbers of {found.source}, as its boxes then fit {truth.source} best.")
        if (shift := self.usual if best is None else best) is None:
            choices = " or ".join(setting("image_offset", shift) for shift in self.places)
            raise BoxwiseError(
                f"{found.source} and {truth.source} do not both say whether their frames count from 0 or from 1, and "
                f"the boxes do not show it. Give what to add to the detections' frame numbers: {choices}."
            )
        return shift

    def _best_fitting(self, found: Detections, truth: Truth) -> int | None:
        """Compare the shifts on the same boxes or, where only some frames are labelled, on the same objects."""
        places = np.array([*self.places.values()])
        places[(np.append(truth.counts, 0)[places] == 0) | (found.counts == 0)] = -1
        detected = np.flatnonzero((places >= 0).all(axis=0))
        labelled = np.flatnonzero(np.bincount(places[places >= 0]) == len(places))
        by_box = len(detected) > len(labelled)
        frames = detected if by_box else labelled
        chosen = np.isin(np.arange(places.shape[1]) if by_box else places, frames[:: 1 + len(frames) // _MOST_FRAMES])
        samples = [draw_sample(found, truth, where) for where in np.where(chosen, places, -1)]
        ious = np.array([sample.best_ious(found if by_box else truth) for sample in samples])
        # NaN fails the first test. Objects that no shift finds say nothing.
        ious = ious[:, (ious >= 0).all(axis=0) & (ious >= SAME_OBJECT_IOU).any(axis=0)]
        if ious.shape[1] < 2:
            return None
        best = ious.sum(axis=1).argmax()
        gains = np.delete(ious[best] - ious, best, axis=0)
        errors = gains.std(axis=1, ddof=1) / np.sqrt(ious.shape[1])
        is_clear = np.all(gains.mean(axis=1) > np.maximum(_LEAST_GAIN_IN_IOU, _LEAST_STANDARD_ERRORS * errors))
        return list(self.places)[best] if is_clear else None


def _suggested_shifts(ours: _Side, theirs: _Side, alike: bool) -> set[int]:
    """Frames that are spelled alike are usually counted alike, and images that were cut from a video from 1."""
    if ours.likely is not None and theirs.likely is not None:
        return {theirs.likely - ours.likely} | ({0} if alike else set())
    unknown, other = (ours, theirs) if ours.likely is None else (theirs, ours)
    return {0} if alike or other.likely is None or (other.likely == 1 and not unknown.counting) else set()
