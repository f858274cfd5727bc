"""Writing one file for each image, under names that came from a user's data."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from boxwise._support.errors import BoxwiseError
from boxwise.data.detections import Catalog
from boxwise.pairing.names import path_parts, without_suffix

_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*]|^\.')


def file_stems(images: Catalog, source: str, reserved: Sequence[str] = ()) -> list[str]:
    """Return a relative path without suffix for each image. No two are alike, and none leaves its folder."""
    paths = [[part for part in path_parts(str(key)) if part != ".."] or ["_"] for key in images.keys]
    levels = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    stems = ["/".join(_UNSAFE.sub("_", part) for part in path[shared:]) for path in paths]
    # Names that came from text files are stems already, also the `a.jpg` of `a.jpg.png`.
    if not images.mentioned or 2 * sum(stem != without_suffix(stem) for stem in stems) > len(stems):
        stems = list(map(without_suffix, stems))
    owners: dict[str, object] = {name: f"the list {name}" for name in reserved}
    for stem, key in zip(stems, images.keys, strict=True):
        # Windows and macOS ignore case.
        if stem.casefold() in owners:
            raise BoxwiseError(
                f"{source}: {owners[stem.casefold()]} and {key} would be written to one file. "
                "Rename one, or write a table or COCO JSON."
            )
        owners[stem.casefold()] = key
    return stems


def write_text(path: Path, text: str) -> None:
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True)
    path.write_bytes(text.encode())
