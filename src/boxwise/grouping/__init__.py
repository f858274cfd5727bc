"""Finding the images that belong together: frames of one video, tiles of one photograph, copies of one image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.data.detections import Detections, Truth
from boxwise.data.groups import Groups
from boxwise.data.timeline import Timeline
from boxwise.grouping.families import Kinship, Names, numbered
from boxwise.grouping.given import given_groups
from boxwise.grouping.likeness import Likeness, components, copy_weights
from boxwise.grouping.sketch import Sketch
from boxwise.grouping.stretches import in_time, stretches
from boxwise.runtime.video.footage import is_video

# "auto", "off", a column, a regular expression over the images' names, or a mapping from each image to its group.
Grouping = str | Mapping[Any, Any]

# Links among fewer of the images than this are mostly chance, and change no figure.
_FEWEST_LINKED = 0.02
# With more of the images in one group, the rest is too little to fit on.
_LARGEST_SHARE = 0.85
# A group that is worth fewer distinct images than this is copies, and has no stretches.
_SHORTEST_SEQUENCE = 4


def find_groups(found: Detections | None, truth: Truth, groups: Grouping = "auto", same_scenes: bool = False) -> Groups:
    """Return the groups of paired images. With one sequence, or with `same_scenes`, they are stretches of time."""
    count = len(truth.images)
    if isinstance(groups, str) and groups == "off":
        if same_scenes:
            raise BoxwiseError(f"{setting('same_scenes', True)} needs groups. Leave out {setting('groups', 'off')}.")
        return Groups.singles(count)
    if count < 2:
        return Groups.singles(count)
    sketch, names = Sketch.of(truth, found), Names(truth.images.keys)
    links, certain = Likeness(sketch).links()
    if len(np.unique(links)) < _FEWEST_LINKED * count:
        links, certain = links[:, :0], certain[:0]
    alike = components(count, np.hstack([links, _chained(names.originals)]))
    if isinstance(groups, str) and groups == "auto":
        kinship = Kinship.of(names, sketch.traits(), truth)
        # One chance link would make two named sequences one.
        heeded = certain | ~np.isin(links, list(kinship.keys)).all(axis=0)
        of_image = components(count, np.hstack([links[:, heeded], _chained(kinship.of_image)]))
        bases = kinship.bases + ("the likeness of their boxes",) * bool(of_image.max() < kinship.of_image.max())
        if found is not None and is_video(found):
            by_video = components(count, np.hstack([_chained(of_image), _chained(Timeline.of(truth.images).sequences)]))
            of_image, bases = (by_video, ("video",)) if by_video.max() < of_image.max() else (of_image, bases)
        basis = "by " + " and ".join(bases) if bases else ""
    else:
        of_image, basis = given_groups(groups, found, truth)
    weights = np.minimum(copy_weights(sketch, of_image), 1 / np.bincount(names.originals)[names.originals], dtype="f4")
    sizes = np.bincount(of_image)
    if not same_scenes and sizes.max() <= _LARGEST_SHARE * count:
        return Groups(of_image, weights, basis)

    short = (np.bincount(of_image, weights) < _SHORTEST_SEQUENCE) & (sizes <= count / 4)
    # One run of numbers may hide several scenes, and those are better not cut.
    whole = np.bincount(alike)[alike] <= (1 / 24 if same_scenes else 0.6) * count
    whole &= np.bincount(np.unique(alike * count + of_image) // count)[alike] == 1
    kept_whole = np.where(short[of_image], of_image, count + np.where(whole, alike, count + np.arange(count)))
    cut = stretches(np.where(short[of_image], len(sizes), of_image), in_time(names.ranks, links), kept_whole)
    return Groups(cut, weights, basis or "in order", same_scenes=True)


def with_copies(groups: Groups, digests: Sequence[object]) -> Groups:
    """Join the groups that hold one file twice, which shows even where its labels differ."""
    originals = numbered(digests)
    of_image = components(len(originals), np.hstack([_chained(originals), _chained(groups.of_image)]))
    if groups.same_scenes or not 0 < of_image.max() < groups.of_image.max():
        return groups
    weights = np.minimum(groups.weights, 1 / np.bincount(originals)[originals], dtype=np.float32)
    return Groups(of_image, weights, groups.basis or "as copies of one file")


def _chained(groups: np.ndarray) -> np.ndarray:
    """Return links that connect each group's images."""
    firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)[1:]
    return np.array([firsts[inverse], np.arange(len(groups))])
