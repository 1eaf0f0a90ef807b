"""Cutting a scaled, turned piece out of one plane of pixels, without aliasing and without touching the rest."""

import math
from typing import NamedTuple

import cv2
import numpy as np

# Bilinear sampling alone aliases too little to matter at a reduction under this.
_MIN_FILTERED_REDUCTION = 1.1
# The reduced pixels kept around a piece, which the blur and the interpolation reach into.
_MARGIN_PX = 3


class Affine(NamedTuple):
    """A transform [2, 3] from a piece to a plane, as plain floats, which are quicker than an array of six.

    A step across the piece, or down it, moves so far in the plane's x and y. The piece's corner lies at `x`, `y`.
    """

    x_across: float
    x_down: float
    x: float
    y_across: float
    y_down: float
    y: float

    def into_reduced(self, x_factor: int, y_factor: int) -> "Affine":
        """The same piece in a copy of the plane that is smaller by these factors, as a chroma plane is."""
        return Affine(
            self.x_across / x_factor,
            self.x_down / x_factor,
            self.x / x_factor,
            self.y_across / y_factor,
            self.y_down / y_factor,
            self.y / y_factor,
        )

    def at_double_size(self) -> "Affine":
        """The same piece with twice as many pixels each way."""
        return Affine(self.x_across / 2, self.x_down / 2, self.x, self.y_across / 2, self.y_down / 2, self.y)


def resample(plane: np.ndarray, transform: Affine, width: int, height: int) -> np.ndarray:
    """Like `warp`, but first remove the detail that a reduction would alias.

    The part of the plane under the piece is halved as often as the reduction allows, and blurred for what remains.
    """
    across = math.hypot(transform.x_across, transform.y_across)
    down = math.hypot(transform.x_down, transform.y_down)
    reduction = min(across, down)
    if reduction < _MIN_FILTERED_REDUCTION:
        return warp(plane, transform, width, height)

    halvings = int(math.log2(reduction))
    factor = 2**halvings
    plane_height, plane_width = plane.shape[:2]
    columns = _covered(transform.x, transform.x_across * width, transform.x_down * height, plane_width, factor)
    rows = _covered(transform.y, transform.y_across * width, transform.y_down * height, plane_height, factor)
    part = plane[rows, columns]
    if min(part.shape[:2]) < factor:  # the whole plane is too small to halve so often
        return warp(plane, transform, width, height)

    for _ in range(halvings):
        part_height, part_width = part.shape[:2]
        part = cv2.resize(part, (part_width // 2, part_height // 2), interpolation=cv2.INTER_AREA)
    remaining_reduction = reduction / factor
    if remaining_reduction >= _MIN_FILTERED_REDUCTION:
        # The blur grows from none at a reduction of 1.
        sigma = math.sqrt((remaining_reduction**2 - 1) / 5)
        part = cv2.GaussianBlur(part, (3, 3), sigma, borderType=cv2.BORDER_REPLICATE)
    into_part = transform._replace(x=transform.x - columns.start, y=transform.y - rows.start)
    return warp(part, into_part.into_reduced(factor, factor), width, height)


def warp(plane: np.ndarray, transform: Affine, width: int, height: int) -> np.ndarray:
    """Sample a piece of a plane bilinearly. The plane's edges repeat outwards.

    Args:
        plane: [H, W], or [H, W, 3].
        transform: From the piece to the plane, with coordinates on pixel edges.
        width: The piece's, in pixels.
        height: The piece's, in pixels.
    """
    x_across, x_down, x, y_across, y_down, y = transform
    # OpenCV counts from pixel centres.
    centred = np.array(
        [
            [x_across, x_down, x + (x_across + x_down - 1) / 2],
            [y_across, y_down, y + (y_across + y_down - 1) / 2],
        ]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(plane, centred, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _covered(corner: float, top_edge: float, left_edge: float, length: int, factor: int) -> slice:
    """The pixels along one axis of a plane that a piece needs. Both ends are multiples of `factor`.

    That fixed grid keeps a slowly moving crop from shimmering.

    Args:
        corner: Where the piece's top left corner lies on this axis.
        top_edge: How far its top edge runs along this axis; negative if backwards.
        left_edge: The same for its left edge.
        length: The plane's, along this axis.
        factor: By how much the plane will be reduced.
    """
    lowest = corner + min(top_edge, 0) + min(left_edge, 0)
    highest = corner + max(top_edge, 0) + max(left_edge, 0)
    start = int(lowest) // factor - _MARGIN_PX
    stop = int(highest) // factor + 1 + _MARGIN_PX
    # A piece that lies outside the plane still needs the edge, to repeat it.
    reduced_length = length // factor
    start = max(0, min(start, reduced_length - 1))
    stop = max(start + 1, min(stop, reduced_length))
    return slice(start * factor, stop * factor)
