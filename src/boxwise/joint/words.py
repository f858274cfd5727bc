"""From image files to visual words, through a cache on disk that knows an image by its content."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from boxwise._jit.compiling import kernel
from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath, staged
from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.formats.images import open_image
from boxwise.joint.codebook import AXES, Codebook
from boxwise.joint.sift import DESCRIPTOR_LENGTH, PLACES, describe, keypoint_places

Result = TypeVar("Result")

# Part of every cache key. Raise it whenever the descriptors or the codebook's learning change.
_RECIPE = 1
_CODEBOOK_IMAGES = 200
_DESCRIPTORS_PER_WORD = 100


@dataclass(frozen=True)
class Bag:
    """One image's upright width and height, its (keypoints,) uint16 words, and their (keypoints, 2) uint8 places."""

    size: tuple[int, int]
    words: np.ndarray
    places: np.ndarray


def count_words(bags: Sequence[Bag], boxes: np.ndarray, words: int) -> np.ndarray:
    """Return (images, words) counts within one box for each image, given as shares of the image's size."""
    counts = np.zeros((len(bags), words), np.uint16)
    edges = np.ceil(boxes.clip(0, 1) * PLACES - 0.5).astype(np.int64)
    for bag, box, row in zip(bags, edges, counts, strict=True):
        _count_inside(bag.words, bag.places, box, row)
    return counts


@kernel
def _count_inside(words: np.ndarray, places: np.ndarray, box: np.ndarray, counts: np.ndarray) -> None:
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    for at in range(len(words) if left < right else 0):
        if top <= places[at, 1] < bottom and left <= places[at, 0] < right:
            counts[words[at]] += 1


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boxwise" / "words"


class WordReader:
    """Reads some image files. `cache` is a folder, True for the default one, or False for none."""

    def __init__(self, paths: Sequence[Path], side: int, cache: AnyPath | bool) -> None:
        self.paths, self.side = paths, side
        self._folder = default_cache() if cache is True else None if cache is False else Path(cache)
        self.digests = in_threads(_file_digest, paths)
        self._checked: set[int] = set()

    def learn_codebook(self, words: int, seed: int) -> Codebook:
        """Learn words from a sample of the images, which depends on neither their names nor their order."""
        sample = sorted(range(len(self.paths)), key=self.digests.__getitem__)[:_CODEBOOK_IMAGES]
        name = self._key(repr((words, seed, [self.digests[at] for at in sample])).encode()) + ".codebook"
        rows = np.frombuffer(self._recall(name), np.float32).reshape(-1, AXES)
        if len(rows):
            return Codebook(rows[:DESCRIPTOR_LENGTH], rows[DESCRIPTOR_LENGTH:])
        self.check(range(len(self.paths)))
        share = -(-words * _DESCRIPTORS_PER_WORD // len(sample))

        def draw(number: int) -> np.ndarray:
            descriptors = self._describe(sample[number])[1]
            return descriptors[np.random.default_rng([seed, number]).permutation(len(descriptors))[:share]]

        drawn = _each("Sampling descriptors", draw, range(len(sample)))
        with progress("Learning the codebook", None):
            codebook = Codebook.learn(np.concatenate(drawn), words, seed)
        self._keep(name, codebook.axes.tobytes() + codebook.centres.tobytes())
        return codebook

    def check(self, images: Sequence[int]) -> None:
        """Decode these images, so that a damaged one stops the run before the long work."""
        _each("Checking images", lambda at: open_image(self.paths[at]).shape, sorted(set(images) - self._checked))
        self._checked.update(images)

    def check_uncached(self, codebook: Codebook) -> None:
        names = self._names(codebook)
        self.check([at for at, name in enumerate(names) if not (self._folder and os.path.isfile(self._folder / name))])

    def bags(self, codebook: Codebook, images: range) -> list[Bag]:
        names = self._names(codebook)

        def read(at: int) -> Bag:
            if not (content := self._recall(names[at])):
                size, descriptors = self._describe(at)
                content = np.array(size, np.uint32).tobytes() + codebook.words_of(descriptors).tobytes()
                self._keep(names[at], content)
            width, height = np.frombuffer(content, np.uint32, 2).tolist()
            words, places = np.frombuffer(content, np.uint16, offset=8), keypoint_places(width, height, self.side)
            if len(words) != len(places) or words.max() >= len(codebook):
                raise BoxwiseError(f"The cache {self._folder} holds words that boxwise did not write. Delete it.")
            return Bag((width, height), words, places)

        return _each("Reading visual words", read, images)

    def _describe(self, at: int) -> tuple[tuple[int, int], np.ndarray]:
        pixels = open_image(self.paths[at])
        return (pixels.shape[1], pixels.shape[0]), describe(pixels, self.side)

    def _key(self, content: bytes) -> str:
        return _digest(repr((_RECIPE, self.side)).encode() + content).hex()

    def _names(self, codebook: Codebook) -> list[str]:
        folder = self._key(codebook.axes.tobytes() + codebook.centres.tobytes())
        return [f"{folder}/{digest}" for digest in self.digests]

    def _recall(self, name: str) -> bytes:
        """Return what was kept under a name, or nothing if it is missing or damaged."""
        try:
            stored = (self._folder / name).read_bytes() if self._folder else b""
        except OSError:
            return b""
        return stored[16:] if stored[:16] == _digest(stored[16:]) else b""

    def _keep(self, name: str, content: bytes) -> None:
        if folder := self._folder:
            try:
                with staged(folder / name) as draft:
                    draft.write_bytes(_digest(content) + content)
            except BoxwiseError:
                self._folder = None
                warn(f"Cannot write to the cache {folder}, so the next run will read the images again.")


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _file_digest(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise BoxwiseError(f"Cannot open the image {path}: {error.strerror}. Check the path.") from error


def _each(description: str, work: Callable[[int], Result], images: Sequence[int]) -> list[Result]:
    with progress(description, len(images)) as advance:

        def counted(image: int) -> Result:
            result = work(image)
            advance(1)
            return result

        return in_threads(counted, images)
