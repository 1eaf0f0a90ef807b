"""Drawn, shaded faces that MTCNN finds. Lengths are in face sizes, measured from the centre of the face.

A portrait is a stack of soft ovals, painted from back to front. Painting is slow, so portraits are cached for a few
sizes and mouth openings, and a frame only scales and shifts one into place. The ovals' figures are a drawing, and have
no reason but how it looks.
"""

import functools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from .painter import PORTRAIT_HEIGHT, PORTRAIT_LEFT, PORTRAIT_TOP, PORTRAIT_WIDTH, Colour, Painter, blank_portrait
from .seeds import Stream, generator

# How far below the centre of the face the closed mouth lies.
MOUTH_Y = 0.245

# Portraits are painted at multiples of this size, so that faces of nearly one size share them.
_SIZE_STEP_PX = 32
# A mouth opens in this many steps, so that a video needs few portraits.
_MOUTH_STEPS = 8

# From the lightest to the darkest. A person's skin lies between two of them.
_SKIN_TONES = np.array([[246, 208, 184], [226, 176, 142], [190, 134, 98], [134, 90, 64]])
_HAIR_COLOURS = np.array([[24, 20, 20], [62, 40, 26], [112, 70, 36], [138, 58, 30], [176, 140, 76], [120, 118, 120]])
# Steps of the golden ratio around a circle keep neighbouring seeds far apart, in skin and in clothes.
_TONE_STEP = 0.618
_HUE_STEP = 0.382
# The directions of a face's two halves along x.
_SIDES = (-1, 1)


@dataclass(frozen=True)
class Person:
    """What makes one person's face their own."""

    tone: float  # 0 is the lightest skin, 1 the darkest
    hair: Colour
    iris: Colour
    clothes: Colour
    long_hair: bool
    parting: float  # how far the fringe leans to the right
    half_width: float  # of the face
    eye_gap: float  # between the pupils
    brow_weight: float  # half a brow's thickness
    nose_width: float  # from its middle
    mouth_width: float  # from its middle

    @classmethod
    def from_seed(cls, seed: int) -> "Person":
        """The same person for the same seed. Odd seeds have long hair."""
        random = generator(seed, Stream.FACE)
        clothes = _rgb(
            hue_degrees=(seed * _HUE_STEP) % 1 * 360,
            saturation=random.uniform(0.4, 0.8),
            value=random.uniform(90, 210),
        )
        hair = _HAIR_COLOURS[random.integers(len(_HAIR_COLOURS))]
        iris = random.uniform([30, 25, 15], [75, 70, 75])
        return cls(
            tone=(0.2 + seed * _TONE_STEP) % 1,
            hair=tuple(hair.tolist()),
            iris=tuple(iris.tolist()),
            clothes=clothes,
            long_hair=seed % 2 == 1,
            parting=random.uniform(-0.2, 0.2),
            half_width=random.uniform(0.35, 0.41),
            eye_gap=random.uniform(0.31, 0.36),
            brow_weight=random.uniform(0.014, 0.026),
            nose_width=random.uniform(0.06, 0.085),
            mouth_width=random.uniform(0.125, 0.16),
        )

    @property
    def skin(self) -> np.ndarray:
        """The colour of `tone`, as float RGB [3]."""
        tones = np.linspace(0, 1, len(_SKIN_TONES))
        return np.array([np.interp(self.tone, tones, channel) for channel in _SKIN_TONES.T])


def backdrop(height: int, width: int, seed: int = 0) -> np.ndarray:
    """A softly mottled wall, as uint8 RGB [height, width, 3]."""
    random = generator(seed, Stream.BACKDROP)
    colour = random.uniform(90, 190, 3)
    shading = random.normal(0, 12, (3, 4, 1))  # a coarse grid, which resizing smooths
    coarse = (colour + shading).clip(0, 255).astype(np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def draw_face(
    canvas: np.ndarray, person: Person, *, centre: tuple[float, float], size: float, mouth_open: float = 0
) -> None:
    """Draw a head and shoulders, in place.

    Args:
        canvas: uint8 RGB [height, width, 3]. What falls outside it is cut off.
        person: Whom to draw.
        centre: The x and y of the middle of the face, in pixels. Fractions count, so slow movement is smooth.
        size: About the height of the box that MTCNN will find, in pixels.
        mouth_open: From 0 to 1.
    """
    centre_x, centre_y = centre
    left = centre_x + PORTRAIT_LEFT * size
    top = centre_y + PORTRAIT_TOP * size
    rows = _covering_pixels(top, PORTRAIT_HEIGHT * size)
    columns = _covering_pixels(left, PORTRAIT_WIDTH * size)
    region = canvas[rows, columns]
    if region.size == 0:
        return

    painted_size_px = math.ceil(size / _SIZE_STEP_PX) * _SIZE_STEP_PX
    painted_mouth_open = round(mouth_open * _MOUTH_STEPS) / _MOUTH_STEPS
    portrait = _portrait(person, painted_size_px, painted_mouth_open)

    scale = size / painted_size_px
    transform = np.array([[scale, 0, left - columns.start], [0, scale, top - rows.start]])
    height, width, _ = region.shape
    placed = cv2.warpAffine(portrait, transform, (width, height))
    region[:] = _composite(placed, region)


def _rgb(*, hue_degrees: float, saturation: float, value: float) -> Colour:
    pixel = np.array([[[hue_degrees, saturation, value]]], np.float32)
    return tuple(cv2.cvtColor(pixel, cv2.COLOR_HSV2RGB).ravel().tolist())


def _covering_pixels(start: float, length: float) -> slice:
    """The whole pixels that a span touches. No end is negative, since that would count from the far edge."""
    return slice(max(0, int(start)), max(0, int(start + length) + 1))


def _composite(foreground: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Premultiplied uint8 RGBA laid over uint8 RGB."""
    alpha = foreground[..., 3]
    transparency = cv2.cvtColor(255 - alpha, cv2.COLOR_GRAY2RGB)
    showing_through = cv2.multiply(background, transparency, scale=1 / 255)
    return cv2.add(showing_through, cv2.cvtColor(foreground, cv2.COLOR_RGBA2RGB))


@functools.lru_cache(maxsize=32)
def _portrait(person: Person, size_px: int, mouth_open: float) -> np.ndarray:
    """A whole portrait, as premultiplied uint8 RGBA [height, width, 4]."""
    pixels = _portrait_without_mouth(person, size_px).copy()
    _paint_mouth(Painter(pixels, size_px), person, mouth_open)
    return pixels


@functools.lru_cache(maxsize=8)
def _portrait_without_mouth(person: Person, size_px: int) -> np.ndarray:
    pixels = blank_portrait(size_px)
    painter = Painter(pixels, size_px)
    _paint_head(painter, person)
    for side in _SIDES:
        _paint_half_of_face(painter, person, side)
    _paint_nose(painter, person)
    return pixels.round().astype(np.uint8)


def _paint_head(painter: Painter, person: Person) -> None:
    skin = person.skin
    hair = np.array(person.hair)
    half_width = person.half_width
    if person.long_hair:
        painter.oval((0, 0.05), (half_width + 0.14, 0.72), hair * 0.8)
    painter.oval((0, 1.25), (0.95, 0.62), person.clothes)  # shoulders
    painter.oval((0, 0.5), (0.23, 0.32), skin * 0.68)  # neck
    painter.oval((0, -0.24), (half_width + 0.06, 0.46), hair)
    for side in _SIDES:
        painter.oval((side * half_width, 0), (0.05, 0.11), skin * 0.75)  # ear
    painter.oval((0, -0.03), (half_width, 0.53), skin * 0.78)  # the face, in shade
    painter.oval((0, -0.04), (half_width - 0.07, 0.44), skin, soft=0.14)  # its lit middle
    painter.oval((0, -0.3), (0.2, 0.08), skin * 1.12, soft=0.14, opacity=0.7)  # light on the forehead
    painter.oval((person.parting / 2, -0.54), (half_width - 0.09, 0.12), hair, soft=0.03)  # fringe


def _paint_half_of_face(painter: Painter, person: Person, side: int) -> None:
    skin = person.skin
    eye_x = side * person.eye_gap / 2
    brow_colour = np.minimum(np.array(person.hair) * 0.7, skin * 0.35)
    painter.oval((side * 0.19, 0.07), (0.08, 0.07), skin * (1.14, 1.06, 1.05), soft=0.12, opacity=0.7)  # cheek
    painter.oval((eye_x, -0.125), (0.115, 0.07), skin * 0.58, soft=0.08, opacity=0.8)  # eye socket
    painter.oval((eye_x * 1.06, -0.205), (0.1, person.brow_weight), brow_colour, soft=0.025)
    painter.oval((eye_x, -0.118), (0.072, 0.031), (34, 24, 22))  # lashes
    painter.oval((eye_x, -0.111), (0.062, 0.023), skin * 0.4 + 120)  # white of the eye
    painter.oval((eye_x, -0.114), (0.03, 0.029), person.iris)
    painter.oval((eye_x, -0.114), (0.014, 0.014), (10, 8, 8))  # pupil
    painter.oval((side * 0.058, 0.01), (0.022, 0.11), skin * 0.72, soft=0.05, opacity=0.6)  # shade beside the nose
    painter.oval((side * 0.14, 0.17), (0.016, 0.06), skin * 0.68, soft=0.04, opacity=0.5)  # smile line


def _paint_nose(painter: Painter, person: Person) -> None:
    skin = person.skin
    painter.oval((0, 0.112), (person.nose_width + 0.015, 0.034), skin * 0.6, soft=0.04, opacity=0.85)  # underside
    painter.oval((0, -0.02), (0.024, 0.11), skin * 1.15, soft=0.04, opacity=0.8)  # bridge
    painter.oval((0, 0.07), (0.045, 0.036), skin * 1.12, soft=0.04)  # tip
    for side in _SIDES:
        painter.oval((side * person.nose_width * 0.62, 0.114), (0.02, 0.011), skin * 0.25, soft=0.014)  # nostril


def _paint_mouth(painter: Painter, person: Person, mouth_open: float) -> None:
    skin = person.skin
    # A mouth narrows as it opens, and it opens downwards.
    width = person.mouth_width * (1 - 0.12 * mouth_open)
    gap = 0.05 * mouth_open
    middle_y = MOUTH_Y + gap / 2
    teeth_opacity = min(1, 2 * mouth_open)
    painter.oval((0, MOUTH_Y + 0.085 + gap), (width * 0.7, 0.022), skin * 0.65, soft=0.05, opacity=0.6)  # shade below
    painter.oval((0, middle_y + 0.004), (width, 0.04 + gap), skin * (0.8, 0.55, 0.6), soft=0.016)  # lips
    painter.oval((0, middle_y), (width * 0.92, 0.008 + gap * 0.85), (48, 16, 20))  # inside
    painter.oval((0, MOUTH_Y - gap * 0.1), (width * 0.55, 0.002 + gap * 0.22), (232, 226, 214), opacity=teeth_opacity)
