"""When two spellings name the same image or class."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.classes import positions_in
from boxwise.pairing.respelling import as_uploaded, without_upload_prefixes

IMAGE_SUFFIXES = tuple(f".{kind}" for kind in "jpg jpeg png bmp tif tiff webp gif ppm pgm jp2 jfif mpo avif".split())  # noqa: SIM905
# Detectors read these, so they count as images, and are refused by name where one must be opened.
UNREADABLE_SUFFIXES = (".heic", ".heif", ".dng", ".pfm", ".jxl", ".exr")
IMAGE_SUFFIXES += UNREADABLE_SUFFIXES


def without_suffix(name: str) -> str:
    """Drop an image suffix only: the stem of `site.a.jpg` is `site.a`, and stays so."""
    return name[: name.rindex(".")] if name.lower().endswith(IMAGE_SUFFIXES) else name


def path_parts(name: str) -> list[str]:
    """Split a path of any system. macOS stores accents as separate characters."""
    return [part for part in unicodedata.normalize("NFC", name).replace("\\", "/").split("/") if part not in ("", ".")]


def stem(name: str) -> str:
    return without_suffix(name[max(name.rfind("/"), name.rfind("\\")) + 1 :])


def loose_stem(name: str) -> str:
    """A stem without what spreadsheets and file systems change: case, accents' encoding and a number's zeros."""
    text = unicodedata.normalize("NFC", stem(name)).casefold()
    return text.lstrip("0") or "0" if text.isdecimal() else text


def _folder(name: str) -> str:
    return "".join(path_parts(name)[-2:-1]).casefold() if "/" in name or "\\" in name else ""


def match_image_names(names: Sequence[str], known: Sequence[str], source: str, other: str) -> np.ndarray:
    """Return each image's position in `known`, or -1. Folders, suffixes and case count only where they must."""
    where = positions_in(names, known)
    if where.min(initial=0) >= 0:
        return where
    spelled = _with_whole_stems(names, known), _with_whole_stems(known, names)
    where = _match_loosely(*spelled, source, other)
    if where.min() < 0:
        bare = without_upload_prefixes(names), without_upload_prefixes(known)
        if (bare[0] is None) != (bare[1] is None):
            spelled = [*map(as_uploaded, bare[0] or names)], [*map(as_uploaded, bare[1] or known)]
            if np.sum((again := _match_loosely(*spelled, source, other)) >= 0) > np.sum(where >= 0):
                return again
    return where


def _with_whole_stems(names: Sequence[str], others: Sequence[str]) -> list[str]:
    """The text file of `a.jpg.png` names its image `a.jpg`, where `.jpg` is no suffix. Give it the real one again."""
    doubled = {stem(name): name[name.rindex(".") :] for name in others if stem(name).lower().endswith(IMAGE_SUFFIXES)}
    if not doubled or not set(names).isdisjoint(name for name in others if stem(name) in doubled):
        return list(names)
    return [name + doubled.get("".join(path_parts(name)[-1:]), "") for name in names]


def _match_loosely(names: Sequence[str], known: Sequence[str], source: str, other: str) -> np.ndarray:
    where = positions_in(names, known)
    namesakes: dict[str, list[int]] = {}
    for at, name in enumerate(known):
        namesakes.setdefault(loose_stem(name), []).append(at)
    # A folder that both sides know tells images apart. Any other is just where the images were kept at the time.
    telling = set(map(_folder, names)) & set(map(_folder, known)) - {""}
    claims: dict[int, list[int]] = {}
    for at, name in enumerate(names):
        choices = [int(where[at])] if where[at] >= 0 else namesakes.get(loose_stem(name), [])
        if telling:
            choices = [choice for choice in choices if not _apart(name, known[choice], telling)]
        if len(choices) > 1:
            choices = [choices[best] for best in _closest(name, [known[choice] for choice in choices])]
        if len(choices) > 1:
            raise BoxwiseError(
                f"The image {name} of {source} could be {known[choices[0]]} or {known[choices[1]]} in {other}. "
                "Name the images alike in both, with their folders."
            )
        if choices:
            claims.setdefault(choices[0], []).append(at)
    where[:] = -1
    for target, rivals in claims.items():
        best = _closest(known[target], [names[rival] for rival in rivals]) if len(rivals) > 1 else [0]
        if len(best) > 1:
            raise BoxwiseError(
                f"The image {known[target]} of {other} could be {names[rivals[best[0]]]} or {names[rivals[best[1]]]} "
                f"in {source}. Name the images alike in both, with their folders."
            )
        where[rivals[best[0]]] = target
    return where


def _apart(name: str, other: str, telling: set[str]) -> bool:
    folders = {_folder(name), _folder(other)} - {""}
    return len(folders) == 2 and not folders.isdisjoint(telling)


def _closest(name: str, choices: Sequence[str]) -> list[int]:
    """Return the positions of the choices that share the most trailing folders with `name`, then its spelling."""
    parts = path_parts(name) or [""]

    def likeness(choice: str) -> tuple[int, bool, bool, bool]:
        others = path_parts(choice) or [""]
        same = [a.casefold() == b.casefold() for a, b in zip(parts[-2::-1], others[-2::-1], strict=False)]
        return [*same, False].index(False), parts == others, parts[-1] == others[-1], stem(name) == stem(choice)

    scores = [likeness(choice) for choice in choices]
    best = max(scores)
    return [at for at, score in enumerate(scores) if score == best]
