"""Which of the truth's images each detected image is."""

from dataclasses import dataclass, replace

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import either, setting
from boxwise._support.text import some
from boxwise.data.classes import positions_in
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.data.timeline import Timeline, frame_counting
from boxwise.pairing.moving import with_sizes
from boxwise.pairing.names import loose_stem, match_image_names
from boxwise.pairing.samples import CONVINCING, Sample, draw_sample, fit_other_images, share
from boxwise.pairing.sequences import FrameMatch, frame_places, missing_frames

# A detector may find nothing in a few labelled images. Beyond this share, their names have probably changed.
_MOST_UNDETECTED = 0.2
_FEWEST_FRAMES = 3


class OtherImages(BoxwiseError):
    """The two files have no image in common."""


@dataclass(frozen=True)
class ImageLookup:
    """Looks images up by name, by id, or by frame. `shift` is added to the frames' numbers."""

    by: str
    known: Catalog
    source: str
    other: str
    shift: int = 0

    def places(self, images: Catalog) -> np.ndarray:
        """Return each image's position in `known`, or -1."""
        if self.by == "id":
            return positions_in(images.ids or (), self.known.ids or ())
        if self.by == "frame":
            return frame_places(images, self.known, self.shift, self.source, self.other)
        if text_ids := self.known.text_ids:
            where = positions_in(tuple(map(str, images.keys)), tuple(map(str, text_ids)))
            if where.min(initial=0) >= 0:
                return where
        names, known = (tuple(map(str, catalog.keys)) for catalog in (images, self.known))
        return match_image_names(names, known, self.source, self.other)


def usual_lookup(images: Catalog, known: Catalog, source: str, other: str) -> ImageLookup:
    """Return the lookup for where there are no boxes to ask."""
    plain = _plain_lookup(images, known, source, other)
    videos = sum(bool(frame_counting(each)) for each in (images, known))
    if videos > (plain.by == "id") and (match := FrameMatch.of(images, known, source, other)):
        return replace(plain, by="frame", shift=match.usual or 0)
    return plain


def _plain_lookup(images: Catalog, known: Catalog, source: str, other: str) -> ImageLookup:
    """Names come before ids, since many tools make ids up."""
    by_id = None in (images.names, known.names) and None not in (images.ids, known.ids)
    return ImageLookup("id" if by_id else "name", known, source, other)


def settle_images(found: Detections, truth: Truth, trust_ids: bool) -> tuple[ImageLookup, np.ndarray, Sample]:
    """Return the lookup that the files bear out, the images' places by it, and a sample to check the rest on."""
    lookup = _plain_lookup(found.images, truth.images, found.source, truth.source)
    by_frame = _frame_lookup(found, truth, lookup) if _is_video(found, truth) else None
    where = (by_frame or lookup).places(found.images)
    # Numbered images may be frames too, which is tried only if no names agree.
    if lookup.by == "name" and np.all(where < 0) and (by_frame := _frame_lookup(found, truth, lookup)):
        where = by_frame.places(found.images)
    sample = draw_sample(found, truth, where)
    if by_frame:
        return by_frame, where, sample
    landed = sample.landings() >= 0
    if trust_ids or not len(found) or (share(landed) >= CONVINCING and where.min() >= 0):
        return lookup, where, sample
    if lookup.by == "id" and (_numbered_stems(truth.images) or _numbered_stems(found.images)):
        by_stem = ImageLookup("name", truth.images, found.source, truth.source)
        others = by_stem.places(found.images)
        other_sample = draw_sample(found, truth, others)
        if _beats(other_sample, landed) or where.max() < 0:
            return by_stem, others, other_sample
    if lookup.by == "id" or found.images.names is None:
        _refuse_other_numberings(found, truth, where, landed)
    return lookup, where, sample


def _frame_lookup(found: Detections, truth: Truth, plain: ImageLookup) -> ImageLookup | None:
    if not (match := FrameMatch.of(found.images, truth.images, found.source, truth.source)):
        return None
    # A frame's number may be the id that a COCO file gave the image, whatever number its name holds.
    if plain.by == "id" and not all(map(frame_counting, (found.images, truth.images))):
        landed = max((draw_sample(found, truth, where).landings() >= 0 for where in match.places.values()), key=share)
        if _beats(draw_sample(found, truth, plain.places(found.images)), landed):
            return None
    return replace(plain, by="frame", shift=match.settle(found, truth))


def _is_video(found: Detections, truth: Truth) -> bool:
    return bool(frame_counting(found.images) or frame_counting(truth.images))


def _numbered_stems(images: Catalog) -> bool:
    stems = [loose_stem(name) for name in images.names or ()]
    return any(map(str.isdecimal, stems)) and len(set(stems)) == len(stems)


def _beats(sample: Sample, landed: np.ndarray) -> bool:
    other = sample.landings() >= 0
    return bool(other.sum() >= max(3, landed.sum()) and share(other) >= 1.5 * share(landed) + 0.2)


def _refuse_other_numberings(found: Detections, truth: Truth, where: np.ndarray, landed: np.ndarray) -> None:
    ids = found.images.ids or ()
    numberings: dict[str, tuple[int, ...] | range] = {}
    for offset in (1, -1) if truth.images.ids else ():
        advice = f"their image ids are off by one. Give {setting('image_offset', offset)}"
        numberings[advice] = tuple(key - offset for key in truth.images.ids or ())
    for first in (0, 1):
        advice = (
            f"their image ids only count the images from {first}. "
            f"Write file names into them, or give {setting('images')} with the COCO file whose ids they use"
        )
        numberings[advice] = range(first, first + len(truth.images))
    for advice, numbering in numberings.items():
        others = positions_in(ids, numbering)
        sample = draw_sample(found, truth, others)
        accounts = others.min() >= 0 > where.min() and share(sample.landings() >= 0) > max(share(landed), CONVINCING)
        if accounts or _beats(sample, landed):
            raise BoxwiseError(f"The boxes of {found.source} fit other images of {truth.source}: {advice}.")


def refuse_shuffled_images(found: Detections, truth: Truth, sample: Sample) -> None:
    """Tell a useless detector, which may be scored, from a good one whose images are matched wrongly."""
    if fit_other_images(sample, truth):
        raise BoxwiseError(
            f"The boxes of {found.source} fit other images of {truth.source} than those with their ids or names: the "
            f"images were probably numbered anew. Give {setting('images')} with the COCO file that the detector "
            f"was run on, or {setting('image_offset', 0)} if the ids are right."
        )


def refuse_strangers(found: Detections, truth: Truth, where: np.ndarray, sure: bool, told: bool) -> None:
    """Stop unless the files show that images outside the truth are simply unlabelled.

    `sure` vouches for the images that did match, and `told` says that the user has settled the matter.
    """
    strangers = np.flatnonzero((where < 0) & (found.counts > 0))
    if not len(strangers):
        return
    examples = some(found.images.take(strangers[:5]).keys)
    if where.max() < 0:
        raise OtherImages(
            f"No image of {found.source} ({examples}) is in {truth.source} ({some(truth.images.keys)}). Check that "
            f"they are of the same images and {setting('split')}. For ids without names, give "
            f"{setting('images')} with their COCO file."
        )
    if told or (_is_video(found, truth) and _reaches_every_sequence(where, truth)):
        return
    check = f"Check the names, or give {setting('images')} with the COCO file whose ids the detections use"
    undetected = truth.counts > 0
    undetected[where[where >= 0]] = False
    if undetected.sum() > _MOST_UNDETECTED * np.count_nonzero(truth.counts):
        lacking = some(truth.images.take(np.flatnonzero(undetected)[:5]).keys)
        doubt = f"and {undetected.sum():,} of its own ({lacking}) have no detections. {check}"
    elif not sure:
        doubt = f"and few boxes fit the rest. {check}"
    elif truth.images.mentioned and truth.counts.all() and not _objects_outlast_labels(found, truth, where):
        doubt = "which lists only images with objects"
    else:
        return
    raise BoxwiseError(
        f"{len(strangers):,} images of {found.source} ({examples}) are not in {truth.source}, {doubt}. "
        f"Give {either('pair or read_pair ', '')}{setting('extra_images', 'ignore')} if they were not labelled, "
        f"or {setting('extra_images', 'empty')} if they have no objects."
    )


def _reaches_every_sequence(where: np.ndarray, truth: Truth) -> bool:
    """People label some frames of a video. It is a whole video without detections that points to changed names."""
    timeline = Timeline.of(truth.images)
    return len(np.unique(timeline.sequences[where[where >= 0]])) == len(timeline.names)


def _objects_outlast_labels(found: Detections, truth: Truth, where: np.ndarray) -> bool:
    """Whether the image after a labelled one still shows its objects, and so is an unlabelled frame of video."""
    order = Timeline.of(found.images).order
    earlier = np.full(len(where), -1)
    earlier[order[1:]] = where[order[:-1]]
    sample = draw_sample(found, truth, np.where(where < 0, earlier, -1))
    return len(set(sample.images)) >= _FEWEST_FRAMES and share(sample.landings() >= 0) >= CONVINCING


def with_detected_sizes(truth: Truth, found: Detections) -> Truth:
    """Fill in the truth's unknown sizes. All frames of a video have one size, also those without detections."""
    where = usual_lookup(found.images, truth.images, found.source, truth.source).places(found.images)
    truth = with_sizes(truth, where, found.sizes)
    if not frame_counting(truth.images):
        return truth
    sequences = Timeline.of(truth.images).sequences
    sizes = np.zeros((sequences.max() + 1, 2), np.float32)
    np.maximum.at(sizes, sequences, truth.sizes)
    return with_sizes(truth, np.arange(len(sequences)), sizes[sequences])


def with_empty_images(truth: Truth, found: Detections, where: np.ndarray, lookup: ImageLookup) -> Truth:
    """Add the detected images that the truth lacks to it, as images without objects."""
    added = np.flatnonzero(where < 0)
    strangers, ids, names = found.images.take(added), truth.images.ids, truth.images.names
    if lookup.by == "frame":
        strangers = missing_frames(found.images, truth.images, where, lookup.shift)
    if ids is not None:
        free = strangers.ids is not None and set(ids).isdisjoint(strangers.ids)
        ids += strangers.ids or () if free else tuple(range(max(ids) + 1, max(ids) + 1 + len(added)))
    if names is not None or strangers.ids is None:
        names = tuple(map(str, (*truth.images.keys, *strangers.keys)))
    offsets = np.append(truth.offsets, np.full(len(added), len(truth)))
    sizes = np.vstack([truth.sizes, found.sizes[added]])
    return replace(truth, images=Catalog(ids, names, frames=truth.images.frames), offsets=offsets, sizes=sizes)
