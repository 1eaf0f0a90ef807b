"""What each distractor looks like: dots, shapes, text, images or faces.

Sizes are shares of the frame's shorter side, so that a distractor looks alike at any resolution. Each video draws its
size between the two bounds below. The order of the random draws decides the pixels, so it must not change.
"""

import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..toy.faces import Person, backdrop, draw_face
from .plan import Change

_DOT_SIZES = (0.015, 0.03)
_SHAPE_SIZES = (0.1, 0.25)
# A card is a square picture: a generated image, or a drawn face on its backdrop.
_CARD_SIZES = (0.18, 0.28)
_LETTER_HEIGHTS = (0.04, 0.07)

# How many cards are made where each frame picks its own, since making one for every frame would be slow.
_CARDS_TO_CHOOSE_FROM = 12
# The size of a face as a share of its card's side, which leaves room for the hair.
_FACE_SHARE_OF_CARD = 0.62
# The radii of an image's shapes as shares of its side. The largest comes first, so that it hides no other.
_COLLAGE_RADII = np.geomspace(0.3, 0.03, 24)
# A triangle, a square, a pentagon, and a polygon that looks like a disc.
_CORNER_COUNTS = [3, 4, 5, 48]
_CHARACTERS = list(string.ascii_letters + string.digits)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
# A letter's stroke grows by one pixel for this many pixels of its height.
_HEIGHT_PER_STROKE = 12


@dataclass(frozen=True)
class Overlay:
    """The items of one distractor, which all have one size in pixels."""

    count: int
    width: int
    height: int
    # Draws one item in place, given the patch of the frame that it covers, its number and the frame's number.
    paint: Callable[[np.ndarray, int, int], None]


@dataclass(frozen=True)
class _Polygon:
    corners: np.ndarray  # int32 [corners, 2], x y
    colour: list[int]

    def draw_on(self, canvas: np.ndarray) -> None:
        cv2.fillConvexPoly(canvas, self.corners, self.colour, cv2.LINE_AA)


def overlay_for(change: Change, random: np.random.Generator, frame_side: int) -> Overlay:
    """Make the items of a distractor.

    Args:
        change: The distractor.
        random: Draws their size and appearance. Cards that change go on drawing from it as they are painted.
        frame_side: The frame's shorter side, in pixels.
    """
    makers = {"dots": _dots, "faces": _faces, "imgs": _images, "shapes": _shapes, "text": _text}
    return makers[change.name](change.parameters, random, frame_side)


def _dots(parameters: dict[str, Any], random: np.random.Generator, frame_side: int) -> Overlay:
    """Small discs that are coloured, or that blur what lies under them."""
    count = parameters["num_dots"]
    size = _random_size(_DOT_SIZES, frame_side, random)
    colours = random.integers(256, size=(count, 3)).tolist()
    disc_mask = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
    centre = (size // 2, size // 2)
    radius = (size - 1) // 2

    def paint(patch: np.ndarray, item: int, _frame_number: int) -> None:
        if parameters["dot_type"] == "blur":
            blurred = cv2.blur(patch, (size, size))
            cv2.copyTo(blurred, disc_mask, patch)
        else:
            cv2.circle(patch, centre, radius, colours[item], cv2.FILLED, cv2.LINE_AA)

    return Overlay(count, size, size, paint)


def _shapes(parameters: dict[str, Any], random: np.random.Generator, frame_side: int) -> Overlay:
    """Filled polygons, each of one colour."""
    count = parameters["num_shapes"]
    size = _random_size(_SHAPE_SIZES, frame_side, random)
    radius = size / 2
    centre = np.array([radius, radius])
    polygons = [_random_polygon(centre, radius, random) for _ in range(count)]

    def paint(patch: np.ndarray, item: int, _frame_number: int) -> None:
        polygons[item].draw_on(patch)

    return Overlay(count, size, size, paint)


def _text(parameters: dict[str, Any], random: np.random.Generator, frame_side: int) -> Overlay:
    """One line of random letters and digits."""
    length = parameters["text_len"]
    frames_per_text = parameters["text_change_nth"]  # 0 where the text never changes
    letter_height = _random_size(_LETTER_HEIGHTS, frame_side, random)
    colour = random.integers(256, size=3).tolist()
    seed = int(random.integers(2**32))

    thickness = 1 + letter_height // _HEIGHT_PER_STROKE
    scale = cv2.getFontScaleFromHeight(_FONT, letter_height, thickness)
    baseline_start = (0, letter_height + thickness)
    # N stands for a letter of the usual width. Half a height more leaves room for the tails of g and y.
    (width, _), _ = cv2.getTextSize("N" * length, _FONT, scale, thickness)
    height = 3 * letter_height // 2

    def paint(patch: np.ndarray, _item: int, frame_number: int) -> None:
        text_number = frame_number // frames_per_text if frames_per_text else 0
        characters = np.random.default_rng([seed, text_number]).choice(_CHARACTERS, length)
        cv2.putText(patch, "".join(characters), baseline_start, _FONT, scale, colour, thickness, cv2.LINE_AA)

    return Overlay(1, width, height, paint)


def _images(parameters: dict[str, Any], random: np.random.Generator, frame_side: int) -> Overlay:
    return _cards(_collage, random, frame_side, count=parameters["num_imgs"], changing=parameters["random_imgs"])


def _faces(parameters: dict[str, Any], random: np.random.Generator, frame_side: int) -> Overlay:
    return _cards(_portrait, random, frame_side, count=parameters["num_faces"], changing=parameters["random_faces"])


def _cards(
    make_card: Callable[[int, np.random.Generator], np.ndarray],
    random: np.random.Generator,
    frame_side: int,
    *,
    count: int,
    changing: bool,
) -> Overlay:
    """Square pictures. If they are `changing`, each item shows a random one in every frame."""
    size = _random_size(_CARD_SIZES, frame_side, random)
    num_cards = _CARDS_TO_CHOOSE_FROM if changing else count
    cards = [make_card(size, random) for _ in range(num_cards)]

    def paint(patch: np.ndarray, item: int, _frame_number: int) -> None:
        shown = random.integers(num_cards) if changing else item
        patch[:] = cards[shown]

    return Overlay(count, size, size, paint)


def _collage(size: int, random: np.random.Generator) -> np.ndarray:
    """A stand-in for a photograph, uint8 RGB [size, size, 3]: polygons of many sizes on a wash of colour."""
    colours = random.integers(256, size=(4, 4, 3), dtype=np.uint8)
    card = cv2.resize(colours, (size, size), interpolation=cv2.INTER_CUBIC)
    for radius in _COLLAGE_RADII * size:
        centre = random.uniform(0, size, 2)
        _random_polygon(centre, radius, random).draw_on(card)
    return card


def _portrait(size: int, random: np.random.Generator) -> np.ndarray:
    """A drawn face, uint8 RGB [size, size, 3]. One taken from the dataset would carry a person across splits."""
    seed = int(random.integers(2**20))
    card = backdrop(size, size, seed)
    draw_face(card, Person.from_seed(seed), centre=(size / 2, size / 2), size=_FACE_SHARE_OF_CARD * size)
    return card


def _random_polygon(centre: np.ndarray, radius: float, random: np.random.Generator) -> _Polygon:
    """A regular polygon with a random number of corners, rotation and colour."""
    num_corners = random.choice(_CORNER_COUNTS)
    rotation = random.uniform(0, 2 * np.pi)
    colour = random.integers(256, size=3).tolist()
    angles = np.linspace(0, 2 * np.pi, num_corners, endpoint=False) + rotation
    corners = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return _Polygon(corners.round().astype(np.int32), colour)


def _random_size(shares: tuple[float, float], frame_side: int, random: np.random.Generator) -> int:
    """A size in pixels between these two shares of the frame's side."""
    return max(1, round(frame_side * random.uniform(*shares)))
