"""The names that common tools give to a table's columns."""

import re
from collections.abc import Sequence

# For each role, the names that fill it, best first, in lower case and without separators.
_FRAME = "frame frameid frameindex frameidx framenumber framenum frameno"
_ROLES = {
    "image": "image imagename filename file imagefile imagefilename imagepath filepath path img imgname imgpath "
    f"imgfile sourceimage picture photo {_FRAME} framename imageid imgid",
    "image_id": "imageid imgid",
    "class": "classname categoryname labelname class category label cls name objectclass classlabel classes labels "
    "object type classid categoryid labelid clsid classindex classidx",
    "class_id": "classid categoryid labelid clsid classindex classidx class cls category label name",
    "score": "score confidence conf confidencescore detectionscore scores probability prob",
    "image_width": "imagewidth imgwidth imagew imgw framewidth",
    "image_height": "imageheight imgheight imageh imgh frameheight",
    "ignored": "ignored iscrowd difficult ignore isgroupof",
    "area": "area",
    "split": "split subset",
    "frame": _FRAME,
    "video": "video videoname videopath videofile videofilename videoid sequence sequencename seq sequenceid clip "
    "clipname clipid camera cameraid",
    "track": "track trackid trackerid",
}
_BOXES = (
    ("xyxy", "x0 y0 x1 y1"),
    ("xyxy", "x1 y1 x2 y2"),
    ("xyxy", "xmin ymin xmax ymax"),
    ("xyxy", "minx miny maxx maxy"),
    ("xyxy", "left top right bottom"),
    ("xyxy", "xtl ytl xbr ybr"),
    *(
        (box_format, f"{start} {sides}")
        for box_format, starts in (
            ("xywh", ("left top", "xmin ymin", "x1 y1", "x0 y0")),
            ("cxcywh", ("cx cy", "xc yc", "xcenter ycenter", "centerx centery", "xcentre ycentre", "centrex centrey")),
            ("xywh", ("x y",)),
        )
        for start in starts
        for sides in ("w h", "width height")
    ),
)
_BOX_PREFIXES = ("", "bbox", "box", "bb", "bndbox")
_WHOLE_BOXES = {"xyxy": "xyxy", "xywh": "xywh", "bbox": "xywh", "box": "xyxy", "boxes": "xyxy"}


def plain(name: str) -> str:
    """Lower-case a column's name, and drop separators and a unit in brackets."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.lower())


def is_angle(name: str) -> bool:
    return bool(re.fullmatch("(b?box)?(angle|rotation|rot|theta)(deg(rees)?|rad(ians)?)?", plain(name)))


def find_roles(names: Sequence[str]) -> dict[str, str]:
    """Return the column that fills each role, for the roles that some column fills."""
    given = {plain(name): name for name in reversed(names)}
    roles: dict[str, str] = {}
    for role, aliases in _ROLES.items():
        if role == "class" and "image" not in roles and "name" in given:
            roles["image"] = given["name"]
        free = [given[alias] for alias in aliases.split() if alias in given and given[alias] not in roles.values()]
        if free:
            roles[role] = free[0]
    return roles


def find_box(names: Sequence[str]) -> tuple[str, list[str]] | None:
    """Return the box format, and the four columns that hold the box or the one that holds all of it."""
    given = {plain(name): name for name in reversed(names)}
    for box_format, parts in _BOXES:
        for prefix in _BOX_PREFIXES:
            if all(prefix + part in given for part in parts.split()):
                return box_format, [given[prefix + part] for part in parts.split()]
    return next(((box_format, [given[name]]) for name, box_format in _WHOLE_BOXES.items() if name in given), None)
