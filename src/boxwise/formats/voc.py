"""Pascal VOC annotations: one XML file for each image, perhaps with ImageSets that list the splits.

VOC counts pixels from 1 and includes both ends, so the left and top edges are 1 less in continuous pixels.
Many tools write continuous pixels all the same.
"""

import re
import shutil
from collections.abc import Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.data.classes import positions_in
from boxwise.data.conventions import in_pixels
from boxwise.data.detections import BoxSet, Catalog, Truth
from boxwise.formats.documents import parse_xml
from boxwise.formats.extras import short_decimals
from boxwise.formats.folders import file_stems, write_text
from boxwise.formats.images import files_under, image_size
from boxwise.formats.pixel_count import pixel_count
from boxwise.formats.reading import Hints, assemble, image_name, no_such_split
from boxwise.formats.shapes import turned_extents
from boxwise.formats.splits import listed
from boxwise.pairing.names import IMAGE_SUFFIXES, stem, without_suffix

MAX_XML_BYTES = 32 << 20
_CELLS = 8
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {
    "0": False,
    "": False,
    "false": False,
    "no": False,
    "unspecified": False,
    "1": True,
    "true": True,
    "yes": True,
}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def annotation_folder(path: Path) -> Path:
    return next((path / name for name in ("Annotations", "annotations") if (path / name).is_dir()), path)


def split_lists(path: Path) -> dict[str, Path]:
    """Return the file that lists each split's images."""
    folder = annotation_folder(path).absolute().parent / "ImageSets"
    files = sorted(folder.glob("Main/*.txt")) or sorted(folder.glob("*.txt"))
    # Beside `val`, the lists `cat_val` and `dog_val` are for classification.
    return {
        file.stem: file
        for file in files
        if not ("_" in file.stem and file.with_stem(file.stem.split("_")[-1]) in files)
    }


def image_files(path: Path) -> dict[str, Path]:
    """Return the data set's image files by their stems."""
    folder = annotation_folder(path if path.is_dir() else path.parent).absolute()
    for place in (folder.parent / "JPEGImages", folder, folder.parent / "images"):
        if names := files_under(place, IMAGE_SUFFIXES):
            return {without_suffix(name): place / name for name in names}
    return {}


def _xml_files(path: Path, split: str | None) -> dict[str, str]:
    """Return each annotation file by its stem."""
    if path.is_file():
        return {path.stem: str(path)}
    folder = annotation_folder(path)
    if split is not None and (folder / split).is_dir():
        return _xml_files(folder / split, None)
    files = {name[:-4]: f"{folder}/{name}" for name in files_under(folder, [".xml"])}
    lists = split_lists(path) if split is not None else {}
    if split is None or (not lists and split in path.absolute().parts[-2:]):
        return files
    if split not in lists:
        raise no_such_split(path, split, list(lists))
    stems = [name if name in files else stem(name) for name in listed(lists[split])]
    if missing := [name for name in stems if name not in files]:
        raise BoxwiseError(f"{lists[split]} lists {missing[0]}, which has no XML file in {folder}. Add or remove it.")
    return {name: files[name] for name in stems}


def read(path: Path, hints: Hints) -> BoxSet:
    files = _xml_files(path, hints.split)
    names: list[str] = []
    counts: list[int] = []
    writers: list[str] = []
    sizes: list[str] = []
    objects: list[ElementTree.Element] = []
    cells: list[str | None] = []
    for name, file in files.items():
        root = parse_xml(file, "annotation", MAX_XML_BYTES)
        names.append(image_name(name, (root.findtext("filename") or "").strip()))
        if len(writers) < 20:
            writers.append(_writer(root))
        size = root.find("size")
        sizes += ("", "") if size is None else (size.findtext("width", ""), size.findtext("height", ""))
        # Only direct children: a person's <part> has a name and a box of its own.
        objects = root.findall("object")
        counts.append(len(objects))
        for item in objects:
            box = item.find("bndbox")
            text, side = item.findtext, (item if box is None else box).findtext
            cells += (side("xmin"), side("ymin"), side("xmax"), side("ymax"), text("name"), text("difficult", ""))
            cells += (text("score") or text("confidence"), _rotation(item, file))
    image_index = np.repeat(np.arange(len(names)), counts)
    table = _Objects(cells, image_index, list(files.values()))
    x1, y1, x2, y2 = (table.numbers(at, side) for at, side in enumerate(_SIDES))
    # A box that was dragged from right to left is the same box.
    corners = np.stack([np.minimum(x1, x2), np.minimum(y1, y2), np.maximum(x1, x2), np.maximum(y1, y2)], axis=1)
    # Fractions are no pixel indices.
    fractional = "boxwise" not in writers and 2 * np.any(corners % 1, axis=1).sum() > len(corners)
    continuous = bool(fractional and np.count_nonzero(corners[:, :2] == 1) < 2)
    first, counting = pixel_count(
        corners[:, :2], hints, str(path), continuous or 2 * writers.count("CVAT") > len(writers)
    )
    corners = turned_extents(corners - np.array([first, first, 0, 0]), table.numbers(7, "rotation"), str(path))
    classes, labels = table.classes()
    scores = table.numbers(6, "score") if any(cells[6::_CELLS]) else None
    fields = {"boxes": corners, "labels": labels, "classes": classes, "ignored": table.flags(), "normalised": False}
    fields |= {"images": Catalog(names=tuple(names)), "sizes": _sizes(sizes, list(files), path), "source": str(path)}
    return assemble(image_index, hints, scores, **fields, **counting)


def _writer(root: ElementTree.Element) -> str:
    """Name the tool that wrote a file, where its habits show it."""
    if root.findtext("source/annotation") == root.findtext("source/image") == "Unknown":
        return "CVAT"
    tags = [element.tag for element in islice(root.iter(), 10)]
    own = ["annotation", "filename", "size", "width", "height", "depth", "object", "name", "difficult", "bndbox"]
    return "boxwise" if tags == own else ""


def _rotation(item: ElementTree.Element, file: str) -> str:
    """CVAT keeps a box's angle among its attributes."""
    if item.find("robndbox") is not None:
        raise BoxwiseError(f"{file} has rotated boxes, in <robndbox>. Write their upright extents as <bndbox>.")
    attributes = item.find("attributes")
    angles = (
        each.findtext("value")
        for each in ([] if attributes is None else attributes)
        if each.findtext("name") == "rotation"
    )
    return next(angles, None) or "0"


class _Objects:
    """The texts of each object: four sides, name, difficult, score and rotation."""

    def __init__(self, cells: list[str | None], image_index: np.ndarray, files: list[str]) -> None:
        self.cells, self.image_index, self.files = cells, image_index, files

    def refuse(self, row: int, column: int, tag: str, wanted: str) -> BoxwiseError:
        image, text = self.image_index[row], self.cells[_CELLS * row + column]
        number = row - np.searchsorted(self.image_index, image) + 1
        state = repr(text[:80]) if text else "missing"
        return BoxwiseError(f"{self.files[image]}, object {number}: <{tag}> is {state}. Make it {wanted}.")

    def numbers(self, column: int, tag: str) -> np.ndarray:
        texts = self.cells[column::_CELLS]
        try:
            values = np.array(texts, np.float64)
        except ValueError:
            values = np.array([_number(text or "") for text in texts])
        if not np.isfinite(values).all():
            raise self.refuse(int(np.isfinite(values).argmin()), column, tag, "a number")
        return values

    def classes(self) -> tuple[Catalog, np.ndarray]:
        texts = [(text or "").strip() for text in self.cells[4::_CELLS]]
        if "" in texts:
            raise self.refuse(texts.index(""), 4, "name", "the class's name")
        names = tuple(sorted(set(texts)))
        return Catalog(names=names), positions_in(texts, names)

    def flags(self) -> np.ndarray:
        flags = [_FLAGS.get((text or "").strip().lower()) for text in self.cells[5::_CELLS]]
        if None in flags:
            raise self.refuse(flags.index(None), 5, "difficult", "0 or 1")
        return np.array(flags, bool)


def _number(text: str) -> float:
    """Parse a number that may have a decimal comma; one that could as well mark thousands is none."""
    try:
        return np.nan if re.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*", text) else float(text.replace(",", "."))
    except ValueError:
        return np.nan


def _sizes(texts: list[str], stems: list[str], path: Path) -> np.ndarray:
    """Return the stated sizes. Labelling tools write 0 when they fail to measure; then the image is measured."""
    sizes = np.array([_number(text) for text in texts]).reshape(-1, 2)
    unknown = np.flatnonzero(~np.all((sizes > 0) & (sizes < 1e9), axis=1))
    files = image_files(path) if len(unknown) else {}
    for at in unknown:
        sizes[at] = image_size(files[stems[at]]) if stems[at] in files else 0
    return sizes


def pixel_indices(boxes: BoxSet) -> np.ndarray:
    """Return `xmin ymin xmax ymax` as VOC counts them."""
    return (short_decimals(in_pixels(boxes).boxes) + np.array([1, 1, 0, 0])).round(10)


def _escaped(text: object) -> str:
    if _NOT_IN_XML.search(str(text)):
        raise BoxwiseError(f"The name {text!r} holds a control character, which XML cannot. Rename it.")
    return str(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")


def write_annotations(truth: Truth, folder: Path) -> list[str]:
    """Write a file for each image, and return the files' stems."""
    classes = [_escaped(key) for key in truth.classes.keys]
    objects = [
        f"  <object>\n    <name>{classes[label]}</name>\n    <difficult>{ignored:d}</difficult>\n    <bndbox>"
        + "".join(f"<{tag}>{side:.12g}</{tag}>" for tag, side in zip(_SIDES, box, strict=True))
        + "</bndbox>\n  </object>\n"
        for label, ignored, box in zip(truth.labels, truth.ignored.tolist(), pixel_indices(truth).tolist(), strict=True)
    ]
    stems = file_stems(truth.images, truth.source)
    folder.mkdir(parents=True, exist_ok=True)
    for at, (name, key, (width, height)) in enumerate(zip(stems, truth.images.keys, truth.sizes.tolist(), strict=True)):
        head = f"<annotation>\n  <filename>{_escaped(key)}</filename>\n"
        size = f"  <size><width>{width:.0f}</width><height>{height:.0f}</height><depth>3</depth></size>\n"
        write_text(folder / f"{name}.xml", head + size + "".join(objects[truth.rows_of(at)]) + "</annotation>\n")
    return stems


def write_splits(splits: Mapping[str, tuple[Truth, Sequence[Path] | None]], path: Path) -> None:
    """Write Annotations, ImageSets and copies of the images."""
    owners: dict[str, tuple[str, Path | None]] = {}
    for split, (truth, files) in splits.items():
        stems = write_annotations(truth, path / "Annotations")
        write_text(path / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{name}\n" for name in stems))
        for name, file in zip_longest(stems, files or ()):
            other, other_file = owners.setdefault(name.casefold(), (split, file))
            if other != split and (file is None or file != other_file):
                raise BoxwiseError(
                    f"The splits {other} and {split} both have an image {name}, and VOC keeps all in one folder. "
                    f"Convert one at a time, with {setting('split')}."
                )
            if file is not None:
                copy = path / "JPEGImages" / (name + file.suffix)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
