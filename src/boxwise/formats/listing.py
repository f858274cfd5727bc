"""The text files that make up an input, and what lies around them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from boxwise.data.classes import positions_in
from boxwise.data.detections import MAX_CLASSES, BoxSet, Catalog
from boxwise.formats.images import files_under, image_sizes
from boxwise.formats.reading import Hints, as_text, assemble, catalog_of_ids, first_line, read_bytes
from boxwise.formats.splits import among_listed, split_place
from boxwise.pairing.names import IMAGE_SUFFIXES, without_suffix

if TYPE_CHECKING:
    from boxwise.formats.words import Words

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_LISTS_AND_NOTES = re.compile(r"(?i)(^|/)(classes|labels|readme[^/]*|license|(train|val|valid|validation|test)+)\.txt$")
LABEL_FOLDERS = ("labels", "label_2")


@dataclass(frozen=True)
class Listing:
    """Text files, each of an image, a class or a sequence: the format decides which.

    Attributes:
        names: each file's path within its folder, without `.txt`. A lone file has the empty name.
        images: the images' names, if the images are known apart from the text files.
        owners: each file's position in `images`.
        image_files: the images' files, if they are at hand.
        keypoints: how many numbers a pose adds to a line, if that is known.
    """

    source: str
    files: Sequence[str]
    names: Sequence[str]
    images: Sequence[str] = ()
    owners: Sequence[int] = ()
    image_files: Sequence[str] = ()
    classes: Catalog | None = None
    keypoints: int | None = None

    def numbered_classes(self, words: "Words") -> dict[str, Any]:
        """Return the classes and labels of lines that start with a class id."""
        seen, labels = catalog_of_ids(words.whole_column(0, "class id", 0, MAX_CLASSES))
        if self.classes is None:
            return {"classes": Catalog(seen.ids, counted_from=0), "labels": labels}
        labels = positions_in(seen.ids or (), self.classes.ids or ())[labels]
        words.require(labels >= 0, f"has a class id that is not among the data set's {len(self.classes)} classes")
        return {"classes": self.classes, "labels": labels}

    def by_image(self, files: np.ndarray, hints: Hints, scores: np.ndarray | None, **fields: Any) -> BoxSet:
        """Build boxes from files that are each of one image. `files` is each box's position among them."""
        # An image without objects needs no file, so files alone cannot list every image.
        images = Catalog(names=tuple(self.images or self.names), mentioned=not self.images)
        index = np.array(self.owners, np.int64)[files] if self.images else files
        return assemble(
            index, hints, scores, images=images, sizes=image_sizes(self.image_files), source=self.source, **fields
        )

    def with_images(self, names: Sequence[str], files: Sequence[str], labels: Sequence[str | None]) -> "Listing":
        """Keep the text files that are these images' labels."""
        owners = [at for at, label in enumerate(labels) if label is not None]
        texts = {"files": list(filter(None, labels)), "names": [without_suffix(names[at]) for at in owners]}
        at_hand = files if any(map(os.path.isfile, files)) else ()
        return replace(self, images=names, owners=owners, image_files=at_hand, **texts)  # type: ignore[arg-type]


def swap_folder(path: str, old: str, new: str) -> str:
    """Replace the last folder called `old`: this is how YOLO gets from images to labels."""
    return f"/{new}/".join(f"{path}/".rsplit(f"/{old}/", 1))[:-1]


def read_names(path: Path) -> Catalog:
    """Read one class name a line. An empty line leaves its id unused."""
    lines = as_text(read_bytes(path), path).splitlines()
    named = {at: line.strip() for at, line in enumerate(lines) if line.strip()}
    return Catalog(tuple(named), tuple(named.values()), counted_from=0)


def box_files(folder: Path) -> list[str]:
    """Return a folder's text files without its lists and notes. `train.txt` may also be a class's, or an image's."""
    return [
        name
        for name in files_under(folder, [".txt"])
        if not _LISTS_AND_NOTES.search(name) or re.search(r"(\s+[-+0-9.,eE]+){4}$", first_line(folder / name)[-200:])
    ]


def images_of(folder: Path) -> tuple[Path, list[str]]:
    """Return the folder of the images that these labels belong to, and their names in it."""
    whole = folder.absolute().as_posix()
    for place in (Path(swap_folder(swap_folder(whole, "labels", "images"), "label_2", "image_2")), folder):
        if names := files_under(place, IMAGE_SUFFIXES):
            return place, names
    return folder, []


def sequence_files(folder: Path, scored: bool | None) -> dict[str, Path]:
    """Return the files in MOTChallenge's own folders, by their sequences. A lone sequence has the empty name."""
    for name in ("det/det.txt", "gt/gt.txt") if scored else ("gt/gt.txt", "det/det.txt"):
        for single in (folder / name, folder / Path(name).name):
            if single.is_file():
                return {"": single}
        if files := [inner / name for inner in _subfolders(folder) if (inner / name).is_file()]:
            return {file.parents[1].name: file for file in files}
    return {}


def _subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in os.scandir(folder) if entry.is_dir())


def _label_folder(path: Path) -> Path:
    return next((path / name for name in LABEL_FOLDERS if (path / name).is_dir()), path)


def list_texts(path: Path, hints: Hints) -> Listing:
    folder, image_list = split_place(_label_folder(path), hints)
    folder = _label_folder(folder)
    if lone := {"": path} if path.is_file() else sequence_files(folder, hints.scored):
        return Listing(str(path), list(map(str, lone.values())), list(lone))
    texts = {name[:-4]: f"{folder}/{name}" for name in box_files(folder)}
    homes = [folder] if hints.scored else [folder, folder.absolute().parent]
    classes = next((read_names(home / name) for home in homes for name in _NAME_LISTS if (home / name).is_file()), None)
    image_folder, names = (folder, []) if hints.scored else images_of(folder)
    if image_list and names:
        names = among_listed(names, image_list)
    elif image_list:
        texts = {name: texts[name] for name in among_listed(list(texts), image_list)}
    listing = Listing(str(path), list(texts.values()), list(texts), classes=classes)
    labels = [texts.get(without_suffix(name)) for name in names]
    if any(labels) or (image_list and names):
        return listing.with_images(names, [f"{image_folder}/{name}" for name in names], labels)
    return listing
