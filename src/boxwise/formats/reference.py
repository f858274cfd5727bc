"""Where a data set's images are, and what it calls them and its classes."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath
from boxwise._support.settings import setting
from boxwise.data.detections import Catalog
from boxwise.formats.images import image_sizes, list_images
from boxwise.formats.listing import images_of
from boxwise.formats.reading import Hints, failures_worded
from boxwise.formats.recognise import find_yaml, recognise
from boxwise.formats.registry import read_boxes
from boxwise.formats.splits import among_listed, chosen_split, image_lists, split_folders, split_place
from boxwise.pairing.names import IMAGE_SUFFIXES, match_image_names, path_parts, without_suffix


@dataclass(frozen=True)
class Reference:
    """What `--images` supplies. A COCO file states `sizes` and `classes`; anything else has `files` to measure."""

    source: str
    images: Catalog
    files: list[Path] | None = None
    sizes: np.ndarray | None = None
    classes: Catalog | None = None

    def sizes_at(self, positions: np.ndarray) -> np.ndarray:
        if self.sizes is not None:
            return self.sizes[positions]
        return image_sizes([(self.files or [])[at] for at in positions])


def read_reference(path: AnyPath, split: str | None = None) -> Reference:
    path = Path(path)
    if path.suffix.lower() == ".json" and path.is_file():
        from boxwise.formats.coco import read_lists

        with failures_worded(path):
            images, sizes, classes = read_lists(path)
        return Reference(str(path), images, sizes=sizes, classes=classes)
    return Reference(str(path), *find_images(path, split))


def find_images(path: AnyPath, split: str | None = None) -> tuple[Catalog, list[Path]]:
    """Return the images of a folder, data.yaml, VOC folder or COCO file, as its truth names them, and their files."""
    path = Path(path)
    with failures_worded(path):
        if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
            return Catalog(names=(path.name,)), [path]
        described = not path.is_dir() or any(path.glob("*.y*ml")) or any(path.glob("[Aa]nnotations/*.xml"))
        kind, place = recognise(path, False) if described or any(path.glob("*.xml")) else ("", path)
        if kind == "yolo_set":
            from boxwise.formats.yolo_set import DataSet

            names, files, _ = DataSet(place).images(split)
            if not any(map(os.path.isfile, files)):
                raise BoxwiseError(f"{path}: the images are not in {os.path.dirname(files[0])}. Put them there.")
            return Catalog(names=tuple(names)), [Path(file) for file in files]
        if kind == "voc":
            from boxwise.formats import voc

            images = voc.read(place, Hints(None, split)).images
            by_stem = voc.image_files(place)
            return images, _all_of([by_stem.get(without_suffix(name)) for name in images.names or ()], images, path)
        if kind in ("cvat", "label_studio"):
            images = read_boxes(place, Hints(False, split)).images
            return images, _beside_file(images, place)
        if kind == "coco" and place == path:
            images = read_reference(path).images
            return images, _beside_file(images, path)
        if not path.is_dir():
            raise BoxwiseError(f"{path} does not say where the images are. Give their folder, or a data.yaml.")
        if "labels" in path.absolute().parts[-2:]:
            path = images_of(path)[0]
        # Images that are not divided may serve any split of the truth.
        folder, image_list = split_place(
            path / "images" if split_folders(path / "images", split) else path, Hints(True, split)
        )
        names = [file.relative_to(folder).as_posix() for file in list_images(folder)]
        names = among_listed(names, image_list) if image_list else names
        return Catalog(names=tuple(names)), [folder / name for name in names]


def has_split(path: Path, split: str) -> bool:
    """Whether `find_images` makes use of a split here. Where there are splits, it refuses any other."""
    described = path.is_dir() and (
        find_yaml(path) or any(path.glob("*.xml")) or (path / "ImageSets").is_dir() or image_lists(path)
    )
    divided = split_folders(path, split) or split_folders(path / "images", split)
    return bool(path.suffix.lower() in (".yaml", ".yml", ".xml") or described or divided)


def require_split(path: Path, split: str | None) -> None:
    """Stop where a split can be meant only for these images, and they have none."""
    if split is not None and not has_split(path, split):
        chosen_split(path, Hints(False, split))


def files_of(images: Catalog, folder: AnyPath, source: str, split: str | None = None) -> list[Path]:
    """Return the file in `folder` of each of these images."""
    known, files = find_images(folder, split)
    where = match_image_names(tuple(map(str, images.keys)), tuple(map(str, known.keys)), source, str(folder))
    return _all_of([files[at] if at >= 0 else None for at in where], images, folder)


def _beside_file(images: Catalog, path: Path) -> list[Path]:
    """Look in the places where COCO itself, CVAT and Roboflow keep images. A name cannot lead out of those."""
    names = ["/".join(part for part in path_parts(str(key)) if part != "..") for key in images.keys]
    split = path.stem.rpartition("_")[2]
    homes = (path.absolute().parent, path.absolute().parent.parent)
    folders = [
        home / inner for home in homes for inner in ("", f"images/{split}", split, "images", "data", "JPEGImages")
    ]
    for spelled in (names, [name.rpartition("/")[2] for name in names]):
        for folder in folders:
            if spelled and os.path.isfile(folder / spelled[0]):
                files = [folder / name for name in spelled]
                return _all_of([file if os.path.isfile(file) else None for file in files], images, folder)
    return _all_of([None] * len(names), images, path)


def _all_of(files: list[Path | None], images: Catalog, place: AnyPath) -> list[Path]:
    if None in files:
        raise BoxwiseError(
            f"Cannot find the image {images.keys[files.index(None)]} in or beside {place}. "
            f"Give the folder that has the images, with {setting('images')}."
        )
    return [file for file in files if file is not None]
