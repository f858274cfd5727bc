"""Synthetic pages of handwritten digits, laid out by rules that a model can learn.

The digits are those that scikit-learn ships: E. Alpaydin and C. Kaynak's "Optical Recognition of
Handwritten Digits", from the UCI Machine Learning Repository.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from boxwise.data.detections import Catalog, Truth, offsets_of

WIDTH, HEIGHT = 192, 144
CLASSES = ("zero", "one", "three", "four", "seven", "eight")
RULES = (
    "threes come in rows, and so do eights",
    "a one stands on a zero, and a seven on a four",
    "a page has threes, ones and zeros, or else eights, sevens and fours",
)

_DIGITS = (0, 1, 3, 4, 7, 8)
_UNLABELLED_DIGITS = (2, 5, 6, 9)
# For each kind of page: the digit that forms a row, and the upper and lower digits of a stack.
_PAGES = ((3, 1, 0), (8, 7, 4))
_SMALLEST, _LARGEST = 24, 36
_NOISE = 0.1
# Each seed draws from one share of the handwriting, so that seeds 0, 1 and 2 have no digit in common.
_SHARES = 3


@dataclass(frozen=True)
class Scenes:
    """`pixels` is (images, height, width) uint8 grey, in the order of `truth.images`."""

    pixels: np.ndarray
    truth: Truth

    def save_images(self, folder: Path) -> None:
        """Write each image under the name that the truth gives it."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, pixels in zip(self.truth.images.keys, self.pixels, strict=True):
            Image.fromarray(pixels).save(folder / str(name), compress_level=1)


def draw_scenes(count: int, seed: int = 0) -> Scenes:
    """Draw `count` pages that follow `RULES`, among noise and digits of no class."""
    rng = np.random.default_rng(seed)
    pages = [_Page(rng, _handwriting(seed % _SHARES)) for _ in range(count)]
    truth = Truth(
        boxes=np.array([box for page in pages for box in page.boxes]),
        labels=np.array([label for page in pages for label in page.labels]),
        offsets=offsets_of(np.array([len(page.labels) for page in pages])),
        images=Catalog(tuple(range(1, count + 1)), tuple(f"page-{seed}-{at:04}.png" for at in range(1, count + 1))),
        classes=Catalog(tuple(range(1, len(CLASSES) + 1)), CLASSES),
        sizes=np.tile([WIDTH, HEIGHT], (count, 1)),
        source="the synthetic scenes",
    )
    return Scenes(np.stack([page.photograph() for page in pages]), truth)


@cache
def _handwriting(share: int) -> list[np.ndarray]:
    """Return, for each digit, its samples' ink from 0 to 1. The outer columns are blank, and are cut."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    ink = (digits.images[:, :, 1:7] / 16).astype(np.float32)
    return [ink[digits.target == digit][share::_SHARES] for digit in range(10)]


class _Page:
    def __init__(self, rng: np.random.Generator, handwriting: list[np.ndarray]) -> None:
        self.rng, self.handwriting = rng, handwriting
        self.ink = np.zeros((HEIGHT, WIDTH), np.float32)
        self.used = np.zeros((HEIGHT, WIDTH), bool)
        self.boxes: list[tuple[int, int, int, int]] = []
        self.labels: list[int] = []
        in_row, upper, lower = _PAGES[rng.integers(len(_PAGES))]
        groups = [[[in_row] * rng.integers(2, 5)]] if rng.random() < 0.8 else []
        groups += [[[upper], [lower]]] * rng.integers(0 if groups else 1, 3)
        groups += [[[digit]] for digit in rng.choice(_UNLABELLED_DIGITS, rng.integers(2, 5))]
        for group in groups:
            self._place(group)

    def _place(self, lines: list[list[int]]) -> None:
        """Write lines of digits of one size at a free spot, if one turns up."""
        height = int(self.rng.integers(_SMALLEST, _LARGEST + 1))
        width = round(height * self.rng.uniform(0.7, 0.9))
        across, down = width + 3, height + 2
        block = len(lines) * down, len(lines[0]) * across
        for top, left in self.rng.integers(2, (HEIGHT - block[0], WIDTH - block[1]), (20, 2)):
            spot = self.used[top : top + block[0], left : left + block[1]]
            if not spot.any():
                spot[:] = True
                for (line, column), digit in np.ndenumerate(lines):
                    self._write(int(digit), left + column * across, top + line * down, width, height)
                return

    def _write(self, digit: int, left: int, top: int, width: int, height: int) -> None:
        samples = self.handwriting[digit]
        glyph = Image.fromarray(samples[self.rng.integers(len(samples))])
        # Some digits are so faint that only their neighbours give them away.
        pressure = self.rng.uniform(0.15, 0.6)
        self.ink[top : top + height, left : left + width] = pressure * np.asarray(
            glyph.resize((width, height), Image.Resampling.BICUBIC)
        )
        if digit in _DIGITS:
            self.boxes.append((left, top, left + width, top + height))
            self.labels.append(_DIGITS.index(digit))

    def photograph(self) -> np.ndarray:
        """Return the page on blotchy, grainy paper."""
        blotches = Image.fromarray(self.rng.standard_normal((HEIGHT // 6, WIDTH // 6), np.float32))
        paper = 0.8 + 0.4 * _NOISE * np.asarray(blotches.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
        grain = 0.4 * _NOISE * self.rng.standard_normal((HEIGHT, WIDTH), np.float32)
        return (255 * (paper + grain - self.ink)).clip(0, 255).astype(np.uint8)
