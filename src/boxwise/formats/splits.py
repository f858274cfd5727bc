"""Choosing a part of a data set by its name. A split that is not there is never passed over."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import Catalog
from boxwise.formats.reading import Hints, first_line, no_such_split, read_lines
from boxwise.pairing.names import IMAGE_SUFFIXES, loose_stem, match_image_names, without_suffix

_USUAL = ("train", "val", "valid", "validation", "test")


def _plain(name: str) -> str:
    return re.sub("^valid(ation)?$", "val", name.lower())


def namesake(split: str, known: Iterable[str]) -> str | None:
    """Return the split of this name. Case counts only where it must, and val, valid and validation are one."""
    return min((name for name in known if _plain(name) == _plain(split)), key=split.__ne__, default=None)


def chosen_split(path: Path, hints: Hints, known: Iterable[str] = ()) -> str | None:
    """Return the one of the `known` splits that is asked for, or None to read all, or stop.

    Input without splits is read whole if the split is meant for other input, or if its path is named after the split.
    """
    split, known = hints.split, list(dict.fromkeys(known))
    if split is None or (chosen := namesake(split, known)):
        return split and chosen
    names = [*path.absolute().parts[-4:], *re.findall("[A-Za-z]+", path.name), *re.findall("[A-Za-z0-9]+", path.name)]
    if known or not (hints.scored or hints.images_have_split or namesake(split, names)):
        raise no_such_split(path, split, known)
    return None


def split_folders(path: Path, split: str | None) -> list[str]:
    """Return the folders in this one that have a usual split's name, or the one asked for."""
    inner = sorted(entry.name for entry in path.iterdir() if entry.is_dir()) if split and path.is_dir() else []
    return [name for name in inner if name.lower() in _USUAL or name == split]


def image_lists(folder: Path) -> dict[str, Path]:
    """Return Darknet's lists of each split's images, which lie in the folder of images and labels, or beside it."""
    for home in (folder, folder.absolute().parent):
        files = [home / f"{name}.txt" for name in _USUAL]
        lists = [file for file in files if file.is_file() and first_line(file).lower().endswith(IMAGE_SUFFIXES)]
        # Lists beside the folder may be of another one.
        if lists := [file for file in lists if home is folder or folder.name in re.split(r"[/\\]", first_line(file))]:
            return {file.stem: file for file in lists}
    return {}


def lists_validation(path: Path) -> bool:
    """Whether this is a VOC or Darknet data set with a list of validation images."""
    return (path / "ImageSets/Main/val.txt").is_file() or bool(path.is_dir() and namesake("val", image_lists(path)))


def split_place(path: Path, hints: Hints) -> tuple[Path, Path | None]:
    """Return the folder that has the split, and the list of its images if others are there too."""
    folders, lists = split_folders(path, hints.split), image_lists(path) if hints.split and path.is_dir() else {}
    chosen = chosen_split(path, hints, [*folders, *lists])
    return (path / chosen, None) if chosen and chosen in folders else (path, lists.get(chosen or ""))


def among_listed(names: Sequence[str], file: Path) -> list[str]:
    """Return those of these images that a list has. Its paths are those of the machine that trained."""
    where = match_image_names(list(dict.fromkeys(read_lines(file))), names, str(file), "its folder")
    if where.max() < 0:
        raise BoxwiseError(f"No image that {file} lists is in the folder. Correct the list, or give the right folder.")
    return [names[at] for at in sorted(where[where >= 0])]


def listed(file: Path) -> list[str]:
    return list(dict.fromkeys(without_suffix(line) for line in read_lines(file)))


def split_covering(lists: Mapping[str, Path], images: Catalog) -> str | None:
    """Return the smallest split that has all these images, if they make up most of it."""
    wanted = {loose_stem(str(key)) for key in images.keys}
    splits = {name: set(map(loose_stem, listed(file))) for name, file in lists.items()}
    fitting = [name for name, stems in splits.items() if wanted <= stems and 2 * len(wanted) > len(stems)]
    return min(fitting, key=lambda name: len(splits[name]), default=None)
