"""Clusters of unit vectors, in memory that grows with their number and not with its square."""

import numpy as np

from ...core.arrays import NONE, components, incidence

_BLOCK = 2048  # similarities are computed in squares of this side


def cluster(vectors: np.ndarray, similarity: float) -> np.ndarray:
    """int [vectors]. In rounds, each cluster joins the one most like it on average, if that reaches `similarity`.

    Joining every similar pair would let one stray face chain two people together. Here it takes one side.
    """
    labels, active, means = np.arange(len(vectors)), np.arange(len(vectors)), vectors.astype(np.float32, copy=False)
    weights = np.ones(len(vectors), np.float32)
    while len(active) > 1:
        partners, alike = nearest(means)
        # A cluster that is like no other is like no average of others either, so it is final.
        joining = np.flatnonzero(alike >= similarity)
        if not len(joining):
            break
        pairs = np.concatenate([joining, partners[joining]])
        links = incidence(np.tile(joining, 2), pairs, (len(active),) * 2)
        _, first, merged = np.unique(components(links)[joining], return_index=True, return_inverse=True)
        members = incidence(merged, joining, (len(first), len(active))).astype(np.float32) * weights
        weights = members.sum(axis=1)
        means = members @ means / weights[:, None]
        renamed = np.arange(len(vectors))
        renamed[active[joining]] = active[joining[first]][merged]
        labels, active = renamed[labels], active[joining[first]]
    return np.unique(labels, return_inverse=True)[1]


def nearest(vectors: np.ndarray, among: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """For each vector, the one of `among` (by default the other vectors) with the largest product, and that product."""
    best, alike = np.full(len(vectors), NONE), np.full(len(vectors), -np.inf, np.float32)

    def consider(products: np.ndarray, start: int, other: int) -> None:
        rows = start + np.flatnonzero(products.max(axis=1) > alike[start : start + _BLOCK])
        columns = products[rows - start].argmax(axis=1)
        best[rows], alike[rows] = other + columns, products[rows - start, columns]

    others = vectors if among is None else among
    for start in range(0, len(vectors), _BLOCK):
        for other in range(start if among is None else 0, len(others), _BLOCK):
            products = vectors[start : start + _BLOCK] @ others[other : other + _BLOCK].T
            if among is None and other == start:
                np.fill_diagonal(products, -np.inf)
            elif among is None:
                consider(products.T, other, start)
            consider(products, start, other)
    return best, alike
