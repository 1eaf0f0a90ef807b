"""Moving a distractor's items over the frames of a video. `overlays.py` says what the items look like.

An item's position is a pair of shares (x, y) of the room that the frame leaves it: 0 is against the left or top edge,
and 1 against the right or bottom one. A drifting item's position runs on past these, and is folded back, so that the
item bounces off the edges.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .overlays import overlay_for
from .plan import Change, Movement

# The shortest and the longest time that a drifting item takes from one edge to the other.
_CROSSING_RANGE_S = (4, 10)
# The axes (x, y) along which an item drifts.
_DRIFT_AXES = {
    Movement.STILL: (0, 0),
    Movement.HORIZONTAL: (1, 0),
    Movement.VERTICAL: (0, 1),
    Movement.JUMPING: (0, 0),
}
_FRAME_CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
# How far from its corner a still face may lie, as a share of the room. It is small, since speakers are near the middle.
_MAX_CORNER_INSET = 0.04


@dataclass(frozen=True)
class DistractedFrame:
    """A frame with a distractor, and where its items are."""

    pixels: np.ndarray  # uint8 RGB [H, W, 3], a copy of the frame with the items drawn on it
    boxes: np.ndarray  # int [items, 4], x0 y0 x1 y1 in pixels


def distracted(
    frames: Iterator[np.ndarray], change: Change, random: np.random.Generator, frame_step_s: float
) -> Iterator[DistractedFrame]:
    """Draw a distractor over a video's frames.

    Args:
        frames: uint8 RGB [H, W, 3], all of one size. They are not written to.
        change: The distractor.
        random: Draws the items' appearance and their paths.
        frame_step_s: The usual time from one frame to the next, which sets the speed of drifting.

    Yields:
        Each frame with the items on it, and where they are.
    """
    first = next(frames)
    height, width = first.shape[:2]
    overlay = overlay_for(change, random, min(width, height))
    item_size = np.array([overlay.width, overlay.height])
    room_px = np.maximum(np.array([width, height]) - item_size, 0)

    movement = Movement(change.parameters["movement"])
    starts = random.random((overlay.count, 2))
    if change.name == "faces" and movement == Movement.STILL:  # elsewhere it could hide the speaker throughout
        starts = _moved_into_corners(starts, random)
    steps = _drift_per_frame(overlay.count, movement, random, frame_step_s)

    for number, frame in enumerate(itertools.chain([first], frames)):
        positions = random.random(starts.shape) if movement == Movement.JUMPING else starts + number * steps
        top_lefts = (_bounced(positions) * room_px).round().astype(int)
        canvas = frame.copy()
        for item, (left, top) in enumerate(top_lefts.tolist()):
            patch = canvas[top : top + overlay.height, left : left + overlay.width]
            overlay.paint(patch, item, number)
        yield DistractedFrame(canvas, boxes=np.hstack([top_lefts, top_lefts + item_size]))


def _moved_into_corners(positions: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Positions [items, 2], each near a corner of its own. The given ones decide how near."""
    corners = random.permutation(_FRAME_CORNERS)[: len(positions)]
    insets = _MAX_CORNER_INSET * positions
    return np.abs(corners - insets)


def _drift_per_frame(count: int, movement: Movement, random: np.random.Generator, frame_step_s: float) -> np.ndarray:
    """How far each item's position moves in one frame, as [items, 2]. All have one speed, each in its own direction."""
    directions = random.choice([-1, 1], (count, 1))
    crossing_s = random.uniform(*_CROSSING_RANGE_S)
    steps = directions * frame_step_s / crossing_s
    return steps * _DRIFT_AXES[movement]


def _bounced(positions: np.ndarray) -> np.ndarray:
    """Fold positions into the range from 0 to 1: 1.2 becomes 0.8, and -0.2 becomes 0.2."""
    return np.abs((positions + 1) % 2 - 1)
