"""CVAT's own XML, for images and for video, in continuous pixels."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.text import some
from boxwise.data.detections import BoxSet, Catalog
from boxwise.data.timeline import FROM_0, video_name
from boxwise.formats.documents import parse_xml
from boxwise.formats.reading import MAX_FRAMES, Hints, labelled_frames
from boxwise.formats.shapes import Corners, Shapes, extent
from boxwise.formats.splits import chosen_split
from boxwise.pairing.names import stem

# One file holds the whole data set.
MAX_CVAT_BYTES = 512 << 20


def read(path: Path, hints: Hints) -> BoxSet:
    root, shapes, frames = parse_xml(path, "annotations", MAX_CVAT_BYTES), Shapes(str(path)), None
    if (sheets := root.findall("image")) and root.find("track") is not None:
        raise BoxwiseError(f"{path} has both images and tracks. Export it again, as CVAT for images.")
    try:
        subsets = [each.attrib["subset"] for each in root if "subset" in each.attrib]
        subsets += [each.text for each in root.iterfind("meta/*/subset") if each.text]
        subset = chosen_split(path, hints, [name for name in subsets if name != "default"])
        if sheets:
            _add_images([sheet for sheet in sheets if subset in (None, sheet.get("subset", subset))], shapes)
        else:
            frames = _add_video(root, shapes)
    except BoxwiseError:
        raise
    except (KeyError, ValueError) as error:
        place = f", image {shapes.names[-1]}" if sheets and shapes.names else ""
        problem = f"the attribute {error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise BoxwiseError(f"{path}{place}: {problem}. Correct it, or export it from CVAT again.") from error
    # The parts of a skeleton are labels too. CVAT numbers the others in this order when it exports YOLO.
    labels = (label for label in root.iterfind("meta/*/labels/label") if not label.findtext("parent"))
    names = tuple(dict.fromkeys(label.findtext("name", "").strip() for label in labels))
    classes = Catalog(tuple(range(len(names))), names, counted_from=0)
    return shapes.boxes(hints, classes, images=Catalog(frames, tuple(shapes.names), frames="" if sheets else FROM_0))


def _add_images(sheets: list[Element], shapes: Shapes) -> None:
    uses = Counter(sheet.attrib["name"] for sheet in sheets)
    for sheet in sheets:
        name = sheet.attrib["name"]
        name = f"{sheet.attrib['subset']}/{name}" if uses[name] > 1 and "subset" in sheet.attrib else name
        image = shapes.add_image(name, float(sheet.get("width") or 0), float(sheet.get("height") or 0))
        for shape in sheet:
            if shape.tag != "tag":
                _add_shape(shapes, image, shape, shape.attrib)


def _add_video(root: Element, shapes: Shapes) -> tuple[int, ...]:
    """Return the frames, which count from 0 and are named as in CVAT's other exports. Tracks list all their frames."""
    tracks = root.findall("track")
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise BoxwiseError(f"{shapes.source} has several videos. Export it as CVAT for images, or one task at a time.")

    def stated(tag: str, default: int = 0) -> int:
        return int(re.sub("^step=", "", root.findtext(f"meta//{tag}") or str(default)))

    first, last = stated("start_frame"), stated("stop_frame", stated("start_frame") + stated("size") - 1)
    if last - first > MAX_FRAMES:
        raise BoxwiseError(f"{shapes.source} has over {MAX_FRAMES:,} frames, which is the limit. Export a part.")
    drawn = [{int(shape.attrib["frame"]): shape for shape in track if shape.tag != "attribute"} for track in tracks]
    shown = [{frame: shape for frame, shape in each.items() if shape.get("outside") != "1"} for each in drawn]
    with_objects = set().union(*shown)
    frames = sorted(with_objects.union(range(first, last + 1, stated("frame_filter", 1))))
    if deleted := _deleted_frames(frames, drawn, with_objects):
        warn(
            f"The tracks of {shapes.source} pass over {len(deleted):,} frames ({some(sorted(deleted))}), as they do "
            "where frames were deleted in CVAT. Those are taken as unlabelled."
        )
    frames = [frame for frame in frames if frame not in deleted]
    # CVAT exports a shape that was drawn on one frame as a track of its own, which identifies nothing.
    if not (tracked := any(len(each) > 1 for each in shown)):
        frames = labelled_frames(np.array(frames), np.array(list(with_objects)), shapes.source).tolist()
    video = video_name(stem((root.findtext("meta//source") or "").strip()))
    size = stated("original_size/width"), stated("original_size/height")
    images = {frame: shapes.add_image(f"{video}/frame_{frame:06}".lstrip("/"), *size) for frame in frames}
    for at, (track, each) in enumerate(zip(tracks, shown, strict=True)):
        for frame, shape in each.items():
            _add_shape(shapes, images[frame], shape, track.attrib, int(track.get("id", at)) if tracked else -1)
    return tuple(images)


def _deleted_frames(frames: list[int], tracks: list[dict[int, Element]], with_objects: set[int]) -> set[int]:
    """The export does not list them. But a track has a shape on every frame that is left, until one is `outside`."""
    following, deleted = dict(pairwise(frames)), set()
    for track in tracks:
        for frame, shape in track.items():
            at = following.get(frame) if shape.get("outside") != "1" else None
            while at is not None and not (at in track or at in with_objects or at in deleted):
                deleted.add(at)
                at = following.get(at)
    return deleted


def _add_shape(shapes: Shapes, image: int, shape: Element, owner: dict[str, str], track: int = -1) -> None:
    """`owner` holds the label and the group: the attributes of the shape itself, or of its track."""
    if (corners := _corners(shape.tag, shape.attrib)) is None:
        shapes.skipped[shape.tag] += 1
        return
    details: dict[str, Any] = {"degrees": float(shape.get("rotation") or 0), "oval": shape.tag == "ellipse"}
    if shape.tag in ("polygon", "mask") and owner.get("group_id", "0") != "0":
        details["group"] = owner["group_id"]
    for attribute in shape:
        name, text = attribute.get("name", "").lower(), (attribute.text or "").strip().lower()
        if name in ("difficult", "iscrowd", "is_crowd", "ignored") and text in ("true", "1"):
            details["difficult"] = True
        elif name in ("score", "confidence") and re.fullmatch(r"[0-9]*\.?[0-9]+(e-?[0-9]+)?", text):
            details["score"] = float(text)
    shapes.add(image, owner["label"], corners, track=track, **details)


def _corners(kind: str, given: dict[str, str]) -> Corners | None:
    if kind == "box":
        return extent([(float(given["xtl"]), float(given["ytl"])), (float(given["xbr"]), float(given["ybr"]))])
    if kind == "polygon":
        return extent([tuple(map(float, point.split(","))) for point in given["points"].strip("; ").split(";")])
    if kind == "ellipse":
        x, y, across, down = (float(given[name]) for name in ("cx", "cy", "rx", "ry"))
        return extent([(x - across, y - down), (x + across, y + down)])
    if kind == "mask":
        x, y, width, height = (float(given[name]) for name in ("left", "top", "width", "height"))
        return x, y, x + width, y + height
    return None
