"""YOLO data sets: a data.yaml that names the classes, and the images of each split."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.settings import setting
from boxwise.data.detections import MAX_CLASSES, BoxSet, Catalog
from boxwise.formats import text, yolo
from boxwise.formats.folders import write_text
from boxwise.formats.images import files_under
from boxwise.formats.listing import Listing, box_files, list_texts, read_names, swap_folder
from boxwise.formats.reading import Hints, as_text, no_such_split, read_bytes, read_lines
from boxwise.formats.recognise import MAX_YAML_BYTES, find_yaml
from boxwise.formats.yolo_paths import Places
from boxwise.pairing.names import IMAGE_SUFFIXES, without_suffix

# In the order in which one is chosen by default.
_SPLITS = ("val", "valid", "validation", "test", "train", "minival", "unlisted")
_NOTHING = ("", "null", "~", None)


class DataSet:
    """What a data.yaml says."""

    def __init__(self, path: Path) -> None:
        self.path = path
        content = as_text(read_bytes(path, MAX_YAML_BYTES), path)
        try:
            # This loader builds only text, lists and maps, so classes called `no` or `007` keep their names.
            settings = yaml.load(content.replace("\t", " "), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            reason = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())[:300]
            raise BoxwiseError(f"{path} is not valid YAML ({reason}). Correct it.") from error
        if not isinstance(settings, dict):
            raise BoxwiseError(f"{path} does not describe a YOLO data set. It needs names, and train, val or test.")
        # CVAT writes its subsets as people name them, such as Validation.
        self.settings = {
            key.lower(): value for key, value in settings.items() if key.lower() not in settings
        } | settings
        root = self.settings.get("path")
        self._places = Places(path, root if isinstance(root, str) and root not in _NOTHING else None)

    @property
    def splits(self) -> list[str]:
        return [name for name in _SPLITS if self.settings.get(name) not in _NOTHING]

    @property
    def classes(self) -> Catalog | None:
        names = self.settings.get("names")
        if names in _NOTHING:
            return None
        if isinstance(names, str):
            return read_names(self._places.find(names))
        names = {str(at): name for at, name in enumerate(names)} if isinstance(names, list) else names
        if not all(_is_count(key) and isinstance(name, str) for key, name in names.items()):
            raise BoxwiseError(f"{self.path}: names must be a list of class names, or lines like `0: person`.")
        by_id = dict(sorted((int(key), name) for key, name in names.items()))
        return Catalog(tuple(by_id), tuple(by_id.values()), counted_from=0)

    @property
    def keypoints(self) -> int:
        """How many numbers a pose adds to each line."""
        shape: Any = self.settings.get("kpt_shape")
        posed = isinstance(shape, list) and len(shape) == 2 and all(map(_is_count, shape))
        return int(shape[0]) * int(shape[1]) if posed else 0

    def images(self, split: str | None) -> tuple[list[str], list[str], list[str | None]]:
        """Return a split's image names, their files, which may be absent, and their label files."""
        if not self.splits:
            raise BoxwiseError(f"{self.path} names no images. Add a line like `val: images/val`.")
        split = split and (split.lower() if split.lower() in self.settings else split)
        if split is None or (split in _SPLITS[:3] and split not in self.splits and self.splits[0] in _SPLITS[:3]):
            split = self.splits[0]
        entries = self.settings.get(split)
        entries = [entries] if isinstance(entries, str) and entries not in _NOTHING else entries
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise no_such_split(self.path, split, [name for name in self.splits if name != split])
        labels: dict[str, str | None] = {}
        folders = []
        for entry in dict.fromkeys(entries):
            place = self._places.find(entry)
            if place.suffix.lower() in IMAGE_SUFFIXES and not place.is_dir():
                files = [place.as_posix()]
                folders.append(place.parent.as_posix())
            elif place.is_file():
                files = self._places.listed(read_lines(place), place)
                folders += set(map(os.path.dirname, files))
            else:
                folder = (place / "images" if (place / "images").is_dir() else place).as_posix()
                files = [f"{folder}/{name}" for name in files_under(folder, IMAGE_SUFFIXES)]
                folders.append(folder)
                if not files:
                    # Where only the labels are here, they name the images.
                    texts = swap_folder(folder, "images", "labels")
                    labels |= {f"{folder}/{name[:-4]}": f"{texts}/{name}" for name in box_files(Path(texts))}
            labels |= {file: _label_file(file) for file in files}
        if not labels:
            raise BoxwiseError(
                f"{self.path}: the split {split} has no images. Check its path, or give {setting('split')}."
            )
        root = Path(os.path.commonpath(folders)).as_posix().rstrip("/")
        return [file[len(root) + 1 :] for file in labels], list(labels), list(labels.values())


def _is_count(word: Any) -> bool:
    return isinstance(word, str) and word.isdecimal() and len(word) < 9 and int(word) <= MAX_CLASSES


def read(path: Path, hints: Hints) -> BoxSet:
    data = DataSet(path)
    names, files, labels = data.images(hints.split)
    if not any(labels):
        raise BoxwiseError(
            f"{path}: none of its {len(files):,} images, such as {files[0]}, has a label file. "
            f"Put the labels in a folder `labels` beside `images`, or give another {setting('split')}."
        )
    listing = Listing(str(path), (), (), classes=data.classes, keypoints=data.keypoints).with_images(
        names, files, labels
    )
    named_by_labels = all(labels) and not names[0].lower().endswith(IMAGE_SUFFIXES)
    return text.read_listed(replace(listing, names=names, images=()) if named_by_labels else listing, hints)


def _label_file(image: str) -> str | None:
    beside = without_suffix(image) + ".txt"
    return next(filter(os.path.isfile, (swap_folder(beside, "images", "labels"), beside)), None)


def read_texts(path: Path, hints: Hints) -> BoxSet:
    """Read text files, with the class names of any data set that they lie in."""
    home = path.absolute()
    above = home.parents[:2] if not hints.scored and "labels" in home.parts[-2:] else ()
    data = next((DataSet(file) for folder in above if (file := find_yaml(folder))), None)
    listing = list_texts(path, hints)
    if data is not None:
        listing = replace(listing, classes=data.classes or listing.classes, keypoints=data.keypoints)
    return text.read_listed(listing, hints)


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
