"""Clustering unit vectors by cosine similarity, in memory that grows with their number and not with its square.

This is agglomerative clustering with average linkage, done in rounds. The product of two clusters' mean vectors is the
mean similarity of their members, so a cluster needs only its mean and its size. In each round every cluster joins the
one most like it, if they are alike enough. Joining every similar pair instead would let one ambiguous face chain two
people together; here that face takes one side.
"""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import NONE
from ...core.matrices import components, incidence

# Similarities are computed in squares of this side, which take 16 MiB each.
_BLOCK = 2048


@dataclass(frozen=True)
class Neighbours:
    """The nearest neighbour of each of some vectors."""

    indices: np.ndarray  # int [vectors]; NONE where there was no candidate
    similarities: np.ndarray  # float32 [vectors]; minus infinity there


def cluster(vectors: np.ndarray, similarity: float) -> np.ndarray:
    """Group vectors that are alike.

    Args:
        vectors: [vectors, dimensions], each of length 1.
        similarity: The least mean cosine similarity at which two clusters join.

    Returns:
        Each vector's cluster as int [vectors], numbered from 0 in the order of their first members.
    """
    # A cluster's id is the index of its first vector.
    cluster_of_vector = np.arange(len(vectors))
    # These three describe the clusters that may still grow.
    ids = np.arange(len(vectors))
    means = vectors.astype(np.float32, copy=False)
    sizes = np.ones(len(vectors), np.float32)

    while len(ids) > 1:
        neighbours = nearest(means)
        # A cluster that is like no other is like no average of others either, so it is final, and drops out.
        joining = np.flatnonzero(neighbours.similarities >= similarity)
        if not len(joining):
            break
        component = _linked_components(joining, neighbours.indices[joining], len(ids))
        _, first_parts, merged_into = np.unique(component[joining], return_index=True, return_inverse=True)
        merged_ids = ids[joining[first_parts]]

        new_id = np.arange(len(vectors))
        new_id[ids[joining]] = merged_ids[merged_into]
        cluster_of_vector = new_id[cluster_of_vector]

        parts = incidence(merged_into, joining, (len(merged_ids), len(ids)))
        part_sizes = parts.astype(np.float32) * sizes  # [merged clusters, clusters before]
        ids = merged_ids
        sizes = part_sizes.sum(axis=1)
        means = part_sizes @ means / sizes[:, None]

    _, cluster_numbers = np.unique(cluster_of_vector, return_inverse=True)
    return cluster_numbers


def _linked_components(starts: np.ndarray, ends: np.ndarray, num_nodes: int) -> np.ndarray:
    """The connected component of each node, as int [nodes], given one link from each of `starts` to its end."""
    # Each link is a row that ties its two nodes together.
    link_rows = np.concatenate([starts, starts])
    nodes = np.concatenate([starts, ends])
    return components(incidence(link_rows, nodes, (num_nodes, num_nodes)))


def nearest(vectors: np.ndarray, among: np.ndarray | None = None) -> Neighbours:
    """Find the candidate with which each vector has the largest dot product.

    Args:
        vectors: [vectors, dimensions].
        among: The candidates, [candidates, dimensions]. By default they are the other `vectors`.
    """
    indices = np.full(len(vectors), NONE)
    similarities = np.full(len(vectors), -np.inf, np.float32)

    def keep_closer(products: np.ndarray, first_vector: int, first_candidate: int) -> None:
        """Take up the candidates of one block [vectors, candidates] that beat the best so far."""
        best_so_far = similarities[first_vector : first_vector + _BLOCK]
        rows = np.flatnonzero(products.max(axis=1) > best_so_far)
        columns = products[rows].argmax(axis=1)
        indices[first_vector + rows] = first_candidate + columns
        similarities[first_vector + rows] = products[rows, columns]

    for start in range(0, len(vectors), _BLOCK):
        block = vectors[start : start + _BLOCK]
        if among is not None:
            for other in range(0, len(among), _BLOCK):
                keep_closer(block @ among[other : other + _BLOCK].T, start, other)
            continue

        products = block @ block.T
        np.fill_diagonal(products, -np.inf)  # no vector is its own neighbour
        keep_closer(products, start, start)
        # The products are symmetric, so each pair of blocks is computed once and serves both.
        for other in range(start + _BLOCK, len(vectors), _BLOCK):
            products = block @ vectors[other : other + _BLOCK].T
            keep_closer(products, start, other)
            keep_closer(products.T, other, start)
    return Neighbours(indices, similarities)
