"""Cutting sequences into stretches of time, for figures that need hold for the same scenes only."""

import numpy as np

# Enough to resample, and few enough that most frames lie far from a cut.
STRETCHES = 12


def in_time(name_ranks: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Return each image's place in time: by name, as listed, or along the links, whichever keeps like images close."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    count = len(name_ranks)
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count)).tocsr()
    along_links = np.argsort(reverse_cuthill_mckee(graph))
    for ranks in (name_ranks, np.arange(count)):
        # In an order that tells nothing, two images lie a third of the way apart.
        if np.abs(np.subtract(*ranks[links])).sum() <= links.shape[1] * count / 6:
            return ranks
    return along_links


def stretches(sequences: np.ndarray, ranks: np.ndarray, kept_whole: np.ndarray) -> np.ndarray:
    """Return each image's stretch, numbered in order. Stretch k is the k-th part of every sequence.

    Images with the same number in `kept_whole` stay together, at the place of their mean.
    """
    sizes = np.bincount(kept_whole)
    order = np.lexsort((kept_whole, (np.bincount(kept_whole, ranks) / np.maximum(sizes, 1))[kept_whole], sequences))
    places = np.empty(len(order))
    places[order] = np.arange(len(order)) - np.searchsorted(sequences[order], sequences[order]) + 0.5
    shares = np.bincount(kept_whole, places / np.bincount(sequences)[sequences])[kept_whole] / sizes[kept_whole]
    return np.unique((shares * STRETCHES).astype(np.int64), return_inverse=True)[1]
