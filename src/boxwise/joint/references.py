"""The χ² kernels of the fitted regions, within a memory budget, and the regions that new ones are compared with."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxwise._support.archive import MAX_UNPACKED_BYTES
from boxwise._support.errors import BoxwiseError
from boxwise._support.progress import progress, remark
from boxwise._support.settings import setting
from boxwise.joint.chi2 import chi2_distances, kernel_of
from boxwise.joint.kernels import Kernels, NystromKernels, WholeKernels
from boxwise.joint.regions import region_counts
from boxwise.joint.training import Classifiers
from boxwise.joint.words import Bag

# New images are handled so many at a time, which bounds the memory.
BATCH = 1024
DEFAULT_MEMORY = 3e9
_FEWEST_LANDMARKS, _MOST_LANDMARKS = 32, 2000


@dataclass(frozen=True)
class References:
    """`counts` is (kernels, references, words) uint16. `gammas` is one over each kernel's mean distance."""

    counts: np.ndarray
    gammas: np.ndarray

    def margins(self, sets: Sequence[Classifiers], bags: Sequence[Bag], boxes: np.ndarray) -> np.ndarray:
        """Return (sets, images, classes, 2) decision values for new regions. All sets share each kernel."""
        margins = np.array([np.broadcast_to(each.biases, (len(bags), *each.biases.shape)) for each in sets])
        batches = [slice(first, first + BATCH) for first in range(0, len(bags), BATCH)]
        with progress("Comparing regions", len(self.counts)) as advance:
            for which, counts in enumerate(self.counts):
                factors = np.stack([each.coefficients[which] for each in sets], axis=1)
                used = np.flatnonzero(factors.any(axis=(1, 2, 3)))
                known = _shares(counts[used])
                for batch in batches:
                    new = _shares(region_counts(bags[batch], boxes[batch], which, counts.shape[1]))
                    values = kernel_of(chi2_distances(new, known), self.gammas[which])
                    margins[:, batch] += np.tensordot(values, factors[used], 1).swapaxes(0, 1)
                advance(1)
        return margins


def kernel_budget() -> float:
    """Return the bytes that kernels may take: a third of the machine's or the container's memory, up to 3 GB."""
    limits = [3 * DEFAULT_MEMORY]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    container = Path("/sys/fs/cgroup/memory.max")
    if container.is_file() and (limit := container.read_text().strip()).isdecimal():
        limits.append(int(limit))
    return min(limits) / 3


def reference_count(rows: int, kernels: int, words: int, budget: float) -> int:
    """Return `rows` if whole kernels fit the budget, and otherwise how many landmarks do."""
    # A model file holds each reference's counts, and its coefficients for every class under up to six weightings.
    storable = int(0.9 * MAX_UNPACKED_BYTES / kernels / (2 * words + 48 * kernels))
    # In training, it has a column of each kernel, its counts, and two weightings' coefficients for every fold.
    row_bytes = 4 * rows + 2 * words + 64 * kernels
    if kernels * rows * row_bytes <= budget and rows <= storable:
        return rows
    counts = np.arange(min(_MOST_LANDMARKS, storable, rows - 1) + 1)
    count = int(counts[kernels * counts * (row_bytes + 4 * counts) <= budget].max())
    if count < min(_FEWEST_LANDMARKS, rows - 1):
        raise BoxwiseError(
            f"The kernels of {rows:,} images and {kernels - 1} classes do not fit in {budget / 1e9:.2g} GB, even "
            f"approximately. Raise {setting('memory')}, or give fewer images."
        )
    return count


def build_kernels(
    bags: Sequence[Bag], boxes: np.ndarray, words: int, count: int, seed: int
) -> tuple[Kernels, References]:
    """Return the kernels of (rows, classes, 4) boxes: whole if `count` is all rows, else on so many landmarks."""
    rows, kernels = len(bags), boxes.shape[1] + 1
    landmarks = np.sort(np.random.default_rng(seed).permutation(rows)[:count])
    if count < rows:
        remark(f"Whole kernels would not fit in memory; approximating them from {count:,} images.")
    values = np.empty((kernels, rows, count), np.float32)
    references = References(np.empty((kernels, count, words), np.uint16), np.empty(kernels))
    with progress("Computing kernels", kernels) as advance:
        for which, distances in enumerate(values):
            counts = region_counts(bags, boxes, which, words)
            references.counts[which] = counts[landmarks]
            chi2_distances(_shares(counts), None if count == rows else _shares(counts[landmarks]), out=distances)
            # Missing candidates are all alike, and would shrink the mean. Featureless images can make it 0.
            filled = counts.max(axis=1) > 0
            total = filled @ (distances @ filled[landmarks].astype(np.float32)).astype(float)
            references.gammas[which] = 1 / max(total / max(filled.sum() * filled[landmarks].sum(), 1), 0.01)
            kernel_of(distances, references.gammas[which])
            advance(1)
    return WholeKernels(values) if count == rows else NystromKernels.in_place_of(values, landmarks), references


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=1, keepdims=True, dtype=np.float32).clip(1)
