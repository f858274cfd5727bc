"""YOLO data sets: a data.yaml that names the classes, and the images of each split."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from boxwise._support.errors import BoxwiseError, warn
from boxwise.data.detections import MAX_CLASSES, BoxSet, Catalog
from boxwise.formats import yolo
from boxwise.formats.folders import write_text
from boxwise.formats.images import files_under, image_sizes
from boxwise.formats.reading import Hints, as_text, no_such_split, read_bytes, read_lines
from boxwise.formats.recognise import MAX_YAML_BYTES, box_files, find_yaml
from boxwise.pairing.names import IMAGE_SUFFIXES, without_suffix

# In the order in which one is chosen by default.
_SPLITS = ("val", "valid", "validation", "test", "train", "minival", "unlisted")
_NOTHING = ("", "null", "~", None)


class DataSet:
    """What a data.yaml says."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = as_text(read_bytes(path, MAX_YAML_BYTES), path)
        try:
            # This loader builds only text, lists and maps, so classes called `no` or `007` keep their names.
            self.settings = yaml.load(text.replace("\t", " "), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            reason = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())[:300]
            raise BoxwiseError(f"{path} is not valid YAML ({reason}). Correct it.") from error
        if not isinstance(self.settings, dict):
            raise BoxwiseError(f"{path} does not describe a YOLO data set. It needs names, and train, val or test.")

    @property
    def splits(self) -> list[str]:
        return [name for name in _SPLITS if self.settings.get(name) not in _NOTHING]

    @property
    def classes(self) -> Catalog | None:
        names = self.settings.get("names")
        if names in _NOTHING:
            return None
        if isinstance(names, str):
            return yolo.read_names(self._locate(names))
        names = {str(at): name for at, name in enumerate(names)} if isinstance(names, list) else names
        if not all(_is_count(key) and isinstance(name, str) for key, name in names.items()):
            raise BoxwiseError(f"{self.path}: names must be a list of class names, or lines like `0: person`.")
        by_id = dict(sorted((int(key), name) for key, name in names.items()))
        return Catalog(tuple(by_id), tuple(by_id.values()), counted_from=0)

    @property
    def keypoints(self) -> int:
        """How many numbers a pose adds to each line."""
        shape = self.settings.get("kpt_shape")
        posed = isinstance(shape, list) and len(shape) == 2 and all(map(_is_count, shape))
        return int(shape[0]) * int(shape[1]) if posed else 0

    def images(self, split: str | None) -> tuple[list[str], list[str]]:
        """Return a split's image names and files. Where only the labels are here, those stand in for the files."""
        if not self.splits:
            raise BoxwiseError(f"{self.path} names no images. Add a line like `val: images/val`.")
        if split is None or (split in _SPLITS[:3] and split not in self.splits and self.splits[0] in _SPLITS[:3]):
            split = self.splits[0]
        entries = self.settings.get(split)
        entries = [entries] if isinstance(entries, str) and entries not in _NOTHING else entries
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise no_such_split(self.path, split, [name for name in self.splits if name != split])
        files: list[str] = []
        folders = []
        for entry in dict.fromkeys(entries):
            place = self._locate(entry)
            if place.is_file():
                listed = [self._locate(line, place.parent).as_posix() for line in read_lines(place)]
                folders += [os.path.dirname(file) for file in listed]
            else:
                place = place / "images" if (place / "images").is_dir() else place
                labels = Path(yolo.swap_folder(place.as_posix(), "images", "labels"))
                names = files_under(place, IMAGE_SUFFIXES) or [name[:-4] for name in box_files(labels)]
                listed = [f"{place.as_posix()}/{name}" for name in names]
                folders.append(place.as_posix())
            files += listed
        if not (files := list(dict.fromkeys(files))):
            raise BoxwiseError(f"{self.path}: the split {split} has no images. Check its path, or give --split.")
        root = Path(os.path.commonpath(folders)).as_posix().rstrip("/")
        return [file[len(root) + 1 :] for file in files], files

    def _locate(self, entry: str, *first: Path) -> Path:
        """Find a path that may be relative to `path:` or to the file, or be left over from another machine."""
        home, root = self.path.absolute().parent, self.settings.get("path")
        root = os.path.expanduser(root.replace("\\", "/")) if isinstance(root, str) and "\0" not in root else ""
        given = Path(entry.replace("\\", "/"))
        places = [base / given for base in (*first, home / root, home, Path(root), home / Path(root).name)]
        places += [home.joinpath(*given.parts[at:]) for at in range(1, len(given.parts) - (given.parts[:1] != ("..",)))]
        for folder in ("images", "labels"):
            for place in places:
                if os.path.exists(yolo.swap_folder(place.as_posix(), "images", folder)):
                    return Path(os.path.abspath(place))
        raise BoxwiseError(f"{self.path} names {entry[:200]}, which is not in {home / root}. Correct the path.")


def _is_count(text: Any) -> bool:
    return isinstance(text, str) and text.isdecimal() and len(text) < 9 and int(text) <= MAX_CLASSES


def read(path: Path, hints: Hints) -> BoxSet:
    data = DataSet(path)
    names, files = data.images(hints.split)
    labels = [_label_file(file) for file in files]
    if not any(labels):
        raise BoxwiseError(
            f"{path}: none of its {len(files):,} images, such as {files[0]}, has a label file. "
            "Put the labels in a folder `labels` beside `images`, or give another --split."
        )
    boxes = yolo.read_labels(labels, names, hints, str(path), data.classes, data.keypoints)
    return replace(boxes, sizes=image_sizes(files)) if os.path.isfile(files[0]) else boxes


def _label_file(image: str) -> str | None:
    beside = without_suffix(image) + ".txt"
    return next(filter(os.path.isfile, (yolo.swap_folder(beside, "images", "labels"), beside)), None)


def read_folder(path: Path, hints: Hints) -> BoxSet:
    """Read a folder of labels, with the class names of the data set that it lies in."""
    home = path.absolute()
    above = home.parents[:2] if not hints.scored and "labels" in home.parts[-2:] else ()
    data = next((DataSet(file) for folder in above if (file := find_yaml(folder))), None)
    return yolo.read(path, hints) if data is None else yolo.read(path, hints, data.classes, data.keypoints)


def write_splits(splits: Mapping[str, tuple[BoxSet, Sequence[Path] | None]], path: Path) -> None:
    """Write `path`, and beside it the labels of each split and copies of its images. All share one class list."""
    settings: dict[str, Any] = {}
    for split, (boxes, files) in splits.items():
        stems = yolo.write_labels(boxes, path.parent / "labels" / split)
        (path.parent / "images" / split).mkdir(parents=True)
        for stem, file in zip(stems, files or (), strict=False):
            copy = path.parent / "images" / split / (stem + file.suffix)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        settings["val" if split in _SPLITS[:3] else split] = f"images/{split}"
    for needed in ("val", "train"):
        if needed not in settings:
            settings[needed] = settings.get("test" if needed == "val" else "trainval", next(iter(settings.values())))
            if files:
                warn(f"There is no {needed} split, so {path.name} uses {settings[needed]} for it.")
    classes = yolo.numbered(boxes)
    names = dict(zip(classes.ids or (), map(str, classes.keys), strict=True))
    settings["names"] = {key: names.get(key, str(key)) for key in range(max(names, default=-1) + 1)}
    write_text(path, yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))
