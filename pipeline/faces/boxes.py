"""Arithmetic on boxes: arrays whose last axis is x0 y0 x1 y1."""

import numpy as np

# Keeps the overlap of two empty boxes from dividing by zero.
_MIN_AREA = 1e-9


def centres(boxes: np.ndarray) -> np.ndarray:
    """The x and y of each box's centre, [..., 2]."""
    return (boxes[..., :2] + boxes[..., 2:4]) / 2


def longer_sides(boxes: np.ndarray) -> np.ndarray:
    """Each box's width or height, whichever is greater."""
    widths = boxes[..., 2] - boxes[..., 0]
    heights = boxes[..., 3] - boxes[..., 1]
    return np.maximum(widths, heights)


def squares(boxes: np.ndarray, scale: float = 1) -> np.ndarray:
    """Square boxes around the same centres, whose side is `scale` times the longer side."""
    centre = centres(boxes)
    half_side = longer_sides(boxes)[..., None] * (scale / 2)
    return np.concatenate([centre - half_side, centre + half_side], axis=-1)


def overlaps(first: np.ndarray, second: np.ndarray, *, of_smaller: bool = False) -> np.ndarray:
    """How much boxes overlap, from 0 to 1: their intersection over their union.

    Args:
        first: Boxes [..., 4].
        second: Boxes whose leading axes broadcast with those of `first`.
        of_smaller: Divide by the area of the smaller box instead, so that a box inside another gives 1.
    """
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    intersection = np.maximum(bottom_right - top_left, 0).prod(axis=-1)
    if of_smaller:
        smaller = np.minimum(_areas(first), _areas(second))
        return intersection / np.maximum(smaller, _MIN_AREA)
    union = _areas(first) + _areas(second) - intersection
    return intersection / np.maximum(union, _MIN_AREA)


def non_maximum_suppression(
    boxes: np.ndarray, scores: np.ndarray, max_overlap: float, *, of_smaller: bool = False
) -> list[int]:
    """Keep the best box of each overlapping group.

    Args:
        boxes: [N, 4].
        scores: [N]. Of two boxes with one score, the earlier wins.
        max_overlap: A box is dropped if it overlaps a better one that is kept by more than this.
        of_smaller: As in `overlaps`.

    Returns:
        The indices of the boxes that are kept, best first.
    """
    is_duplicate = overlaps(boxes[:, None], boxes[None], of_smaller=of_smaller) > max_overlap
    is_dropped = np.zeros(len(boxes), bool)
    kept = []
    for index in np.argsort(-scores, kind="stable").tolist():
        if not is_dropped[index]:
            kept.append(index)
            is_dropped |= is_duplicate[index]
    return kept


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(axis=-1)
