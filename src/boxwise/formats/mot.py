"""MOTChallenge text: `frame, track, left, top, width, height, score, ...`, with frames counted from 1."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import setting
from boxwise.data.conventions import from_corners, in_pixels, to_corners
from boxwise.data.detections import MAX_CLASSES, BoxSet, Catalog, Detections, Truth
from boxwise.data.timeline import (
    FROM_0,
    FROM_1,
    UNSTATED,
    Timeline,
    frame_counting,
    frame_name,
    is_numbered,
    video_name,
)
from boxwise.formats.extras import short_decimals, track_column, track_ids
from boxwise.formats.folders import file_stems, write_text
from boxwise.formats.grammar import Check, TextFormat
from boxwise.formats.listing import Listing
from boxwise.formats.pixel_count import pixel_count
from boxwise.formats.reading import MAX_FRAMES, Hints, assemble, catalog_of_ids, labelled_frames, read_lines
from boxwise.formats.words import Words, as_lines, is_whole
from boxwise.pairing.names import loose_stem

_PEDESTRIAN = 1
# Person on a vehicle, static person, distractor and reflection: finding one is neither right nor wrong.
_LOOKALIKES = (2, 7, 8, 12)
# In MOT20, the same goes for prams and the like.
_VEHICLE_WITHOUT_MOTOR = 6


def _checks(words: Words) -> Iterator[Check]:
    yield words.widths >= 7, "is too short"
    yield words.tails == words.widths, "holds a word that is not a number"
    yield is_whole(words.numbers(0), 0, MAX_FRAMES), "has an impossible frame"
    yield is_whole(words.numbers(1), -1, 2**53), "has an impossible track id"


def has_visdrone_classes(words: Words) -> bool:
    """VisDrone's videos have ten columns too, but end in a class and two flags, where MOT has -1 or a place."""
    kinds, cut, hidden = (words.numbers(at) for at in (7, 8, 9))
    shaped = (words.widths == 10) & is_whole(kinds, 0, 11) & is_whole(cut, 0, 2) & is_whole(hidden, 0, 2)
    return bool(shaped.mean() > 0.5 and kinds[shaped].max() > 1)


def _doubt(words: Words, listing: Listing, hints: Hints) -> str:
    if np.mean(words.boxes(2)[:, 2:].min(axis=1) > 1) <= 0.5:
        return "its boxes would be no larger than a pixel"
    if words.separator == " " and (
        words.usual_tail > 9 or not (len(listing.files) == 1 or listing.files[0][-6:] == "gt.txt")
    ):
        return "it has no commas"
    if np.mean((words.widths > 10) & (words.numbers(9) != -1)) > 0.5:
        return "it has over ten columns, as the files of KITTI's 3D trackers have, whose boxes are two corners"
    if np.mean(is_whole(words.numbers(6), 2, np.inf) & (words.numbers(1) >= 0)) > 0.5:
        return "its scores could as well be coordinates"
    return "its last columns are VisDrone's" if has_visdrone_classes(words) else ""


def _ends_in_score(flags: np.ndarray, last: np.ndarray, hints: Hints) -> bool:
    """Some trackers write the truth's layout, with the score in place of the visibility, which is often 0 or 1."""
    if hints.scored is False or np.any(np.abs(flags) != 1):
        return False
    return bool(np.mean((last > 0) & (last < 1)) > (0 if hints.scored else 0.95))


def _read(words: Words, listing: Listing, hints: Hints) -> BoxSet:
    sequences = dict(zip(listing.names, map(Path, listing.files), strict=True))
    files = list(sequences.values())
    widths_of_first = words.widths[np.searchsorted(words.files, words.files)]
    words.require(words.widths == widths_of_first, "has more or fewer numbers than the file's first line")
    frames, scores = words.whole_column(0, "frame", 0, MAX_FRAMES), words.column(6, "score")
    width = int(words.widths.min()) if len(words) else 0
    if width == 9 and files[0].name != "gt.txt" and _ends_in_score(scores, words.column(8, "number"), hints):
        scores = words.column(8, "score")
    flags_only = bool(np.isin(scores, (-1, 0, 1)).all())
    signs = (
        flags_only,
        hints.scored is False,
        files[0].name == "gt.txt" or (flags_only and hints.scored is None and width == 9),
    )
    is_truth = sum(signs) >= 2
    corners = to_corners(words.boxes(2), hints.box_format or "xywh")
    # CVAT adds this list, and counts from 0.
    names_file = files[0].with_name("labels.txt")
    first, counting = pixel_count(corners[:, :2], hints, listing.source, marked=names_file.is_file())
    fields: dict[str, Any] = {"boxes": corners - first, "source": listing.source, **counting}
    fields["extras"] = track_column(words.whole_column(1, "track id", -1, 2**53))
    ids = np.full(len(words), _PEDESTRIAN)
    # The eighth number is a class, except in MOT15's ten columns, where the last three may be a place in the world.
    classed = width >= 8 and bool(np.all(words.column(7, "class") >= 0))
    if classed := classed and (width < 10 or bool(np.all(words.column(9, "number") == -1))):
        ids = words.whole_column(7, "class", 0, MAX_CLASSES)
    kept = np.ones(len(words), bool)
    if is_truth:
        fields["ignored"] = scores == 0
        years = np.array([_benchmark_year(file) for file in files])[words.files]
        counted = (ids == _PEDESTRIAN) | (years > 0)
        if not names_file.is_file() and counted.any() and np.all(counted | (scores == 0)):
            # As in TrackEval, a pedestrian whom the benchmark has marked with 0 is no object at all.
            own = (years > 0) & (bool(_settings(files[0])) or np.any(ids != _PEDESTRIAN))
            # MOT15 is known by its ten columns.
            own |= width == 10
            kept = (ids == _PEDESTRIAN) & ((scores != 0) | ~own)
            kept |= np.isin(ids, _LOOKALIKES) | ((ids == _VEHICLE_WITHOUT_MOTOR) & (years == 20))
            fields["ignored"] |= ids != _PEDESTRIAN
            ids = np.full(len(words), _PEDESTRIAN)
    seen, fields["labels"] = catalog_of_ids(ids)
    fields["classes"] = seen if classed or is_truth else Catalog((_PEDESTRIAN,), stand_in=True)
    if names_file.is_file():
        names = read_lines(names_file)
        words.require((ids >= 1) & (ids <= len(names)), f"has a class that {names_file} does not list")
        fields["classes"], fields["labels"] = Catalog(tuple(range(1, len(names) + 1)), tuple(names)), ids - 1
    elif is_truth and seen.ids == (_PEDESTRIAN,) and _settings(files[0]):
        fields["classes"] = Catalog(seen.ids, ("pedestrian",))
    index, fields["images"], fields["sizes"] = _frames(sequences, words.files, frames, is_truth)
    boxes = assemble(index, hints, None if is_truth else scores, normalised=False, **fields)
    return boxes if kept.all() else boxes.take(kept[np.argsort(index, kind="stable")])


FORMAT = TextFormat(
    "mot",
    "MOTChallenge",
    "A MOTChallenge line is: frame, track id, left, top, width, height, score.",
    _checks,
    _read,
    _doubt,
)


def _benchmark_year(file: Path) -> int:
    """Return 20 for the truth of a sequence of MOT20, and so on, or 0 for one of no benchmark."""
    home = file.absolute().parent.parent
    about = read_lines(home / "seqinfo.ini") if (home / "seqinfo.ini").is_file() else []
    named = re.search(r"\bMOT(16|17|20)-\d\d", " ".join([*about, home.name, file.stem]))
    return int(named[1]) if named else 0


def _settings(file: Path) -> dict[str, int]:
    """Return the numbers in the seqinfo.ini of this file's sequence."""
    path = file.absolute().parent.parent / "seqinfo.ini"
    entries = [line.replace('"', "").partition("=") for line in read_lines(path)] if path.is_file() else []
    numbers = {key.strip().lower(): re.match(r"\s*([0-9]{1,9})\b", value) for key, _, value in entries}
    return {key: int(number[1]) for key, number in numbers.items() if number}


def _frames(
    sequences: dict[str, Path], files: np.ndarray, frames: np.ndarray, is_truth: bool
) -> tuple[np.ndarray, Catalog, np.ndarray]:
    """Return each row's image, the images and their sizes. In truth, a frame without lines has no objects."""
    index = np.empty(len(frames), np.int64)
    keys: list[tuple[str, int]] = []
    sizes = []
    for at, (name, file) in enumerate(sequences.items()):
        settings, rows = _settings(file), files == at
        length = min(settings.get("seqlength", frames[rows].max(initial=0) if is_truth else 0), MAX_FRAMES)
        numbers = np.union1d(frames[rows], np.arange(1, length + 1))
        if is_truth:
            numbers = labelled_frames(numbers, frames[rows], str(file))
        index[rows] = len(keys) + np.searchsorted(numbers, frames[rows])
        keys += [(name, number) for number in numbers.tolist()]
        sizes.append(np.tile([settings.get("imwidth", 0), settings.get("imheight", 0)], (len(numbers), 1)))
    if list(sequences) == [""]:
        return index, Catalog(ids=tuple(number for _, number in keys), frames=FROM_1), np.vstack(sizes)
    return index, Catalog(names=tuple(frame_name(*key) for key in keys), frames=FROM_1), np.vstack(sizes)


def _sequences_and_frames(boxes: BoxSet) -> tuple[list[str], np.ndarray]:
    """Return each image's sequence, as a file's name, and its frame."""
    images, counting = boxes.images, frame_counting(boxes.images)
    bare = all(stem.isdecimal() and len(stem) < 10 for stem in (loose_stem(str(key)) for key in images.keys))
    if images.ids is not None and not (bare or counting):
        folders = [stem.rpartition("/")[0].replace("/", "-") for stem in file_stems(images, boxes.source)]
        return folders, np.array(images.ids, np.int64)
    timeline = Timeline.of(images)
    if not all(map(is_numbered, images.keys)) or (not bare and timeline.frames.max(initial=0) > MAX_FRAMES):
        raise BoxwiseError(f"MOTChallenge needs frame numbers, but {boxes.source} has images with other names.")
    from_zero = counting == FROM_0 or ((counting == UNSTATED or not bare) and 0 in timeline.frames)
    if counting == UNSTATED and not (from_zero or images.shifted):
        warn(
            f"The frames of {boxes.source} are taken to count from 1, as MOTChallenge's do. If they count from 0, "
            f"give {setting('image_offset', 1)}."
        )
    files = file_stems(Catalog(names=tuple(video_name(name) or "sequence" for name in timeline.names)), boxes.source)
    return [files[at].replace("/", "-") for at in timeline.sequences], timeline.frames + (
        from_zero and not images.shifted
    )


def write(boxes: BoxSet, path: Path) -> None:
    """Write one sequence to a .txt file, or a folder with a file for each sequence."""
    boxes = in_pixels(boxes)
    folders, frames = _sequences_and_frames(boxes)
    values = from_corners(short_decimals(boxes.boxes) + 1, "xywh").round(10)
    ids = np.array(boxes.classes.ids or range(1, len(boxes.classes) + 1), np.int64)[boxes.labels]
    if isinstance(boxes, Truth) and boxes.classes.names and boxes.classes.counted_from == 0:
        ids += 1
    unset = np.full(len(boxes), -1)
    if isinstance(boxes, Truth):
        tail = [1 - boxes.ignored, ids, -unset]
    elif isinstance(boxes, Detections):
        tail = [boxes.scores, unset if np.all(ids == _PEDESTRIAN) else ids, unset, unset]
    lines = as_lines([frames[boxes.image_index], track_ids(boxes), *values.T, *tail], ",")
    texts: dict[str, list[str]] = {}
    for at, folder in enumerate(folders):
        texts.setdefault(folder, []).extend(lines[boxes.rows_of(at)])
    if path.suffix.lower() != ".txt":
        path.mkdir()
        for folder, text in texts.items():
            name = folder or "sequence"
            write_text(path / (f"{name}/gt/gt.txt" if isinstance(boxes, Truth) else f"{name}.txt"), "".join(text))
    elif len(texts) > 1:
        raise BoxwiseError(
            f"{boxes.source} has several sequences. Write them to a folder, with {setting('to', 'mot')}."
        )
    else:
        write_text(path, "".join(lines))
