"""Whether two sightings within one video show the same person.

An appearance is a small patch around a face. Two are compared in colour, by histograms of the hair, skin and clothes,
which hold when the head turns; and in shape, by the correlation of their edges, which tells apart people of like
colours. This is not face recognition, and does not carry across videos.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...core.spool import Spool, SpooledBytes
from ..media.picture import Picture, upright_transform
from .boxes import squares

# The patch has this side in pixels, and covers this many box sides. So the face fills rows 16 to 48.
_PATCH_SIDE = 64
_PATCH_SCALE = 2
# The rows and columns that hold the hair, face and collar, and little of the background.
_PERSON = np.s_[10:60, 18:46]
# Seen is judged above the mouth, since hands come and go below it.
_ABOVE_MOUTH = np.s_[:36]
# There, the means of red, green and blue are scaled to add up to this: a middle grey.
_EVEN_EXPOSURE = 330
# The memory that an appearance takes, with all that comparing it derives from its pixels.
_APPEARANCE_BYTES = 64_000

# Each colour channel is counted in bins of this many levels, wide enough to ignore noise and slight shading.
_BIN_LEVELS = 21
_BINS = 13
# There are two grids of bins, half a bin apart, so that a flat colour on the edge of a bin does not decide alone.
_GRID_SHIFTS = (0, 10)
# Edges are the detail between two Gaussian blurs, in pixels: finer is noise, and coarser is lighting.
_NOISE_SIGMA = 0.8
_LIGHTING_SIGMA = 3

# A match needs this likeness in colour, however alike the shapes are.
_MIN_COLOUR_LIKENESS = 0.9
# The better the colours agree, the more the head may have turned: 0.87 in shape at 0.9 in colour, 0.57 at 0.96.
_SHAPE_WEIGHT = 0.2
# Two speakers before one studio backdrop reach a total of 1.055; one speaker's sightings, 1.09 and more.
_MIN_TOTAL_LIKENESS = 1.075
# A loose match needs only this likeness in colour, which leaves room for a turned head or a hand.
_MIN_LOOSE_COLOUR_LIKENESS = 0.8
# In black and white, or one tint, everybody agrees in colour. It then counts as this at most, and the shape decides.
_MONOCHROME_COLOUR_LIKENESS = 0.92
# A patch is monochrome if its colours stray from one line by less than this many levels, as rounding makes them do.
_MAX_MONOCHROME_LEVELS = 1.5
# Two people reach 0.75 in shape. One person under another light keeps this, and this correlation in each channel.
_MIN_RELIT_SHAPE_LIKENESS = 0.9
_MIN_RELIT_CORRELATION = 0.985

# These bound the cost of comparing two long lists: how many of each are compared in colour, and how many pairs go on.
_MAX_COMPARED = 64
_MAX_PAIRS = 16


class Appearance:
    """A head and its surroundings in one frame, small, with the exposure evened out."""

    def __init__(self, box: np.ndarray, rgb: np.ndarray) -> None:
        self.box = box  # the face's, in the picture
        self._rgb = rgb

    @classmethod
    def at(cls, picture: Picture, box: np.ndarray) -> "Appearance":
        """The appearance of the face that has this box in `picture`."""
        left, top, right, _ = squares(box, _PATCH_SCALE)
        rgb = picture.cut(upright_transform(left, top, (right - left) / _PATCH_SIDE), _PATCH_SIDE, _PATCH_SIDE)
        exposure = sum(cv2.mean(rgb[_ABOVE_MOUTH]))
        gain = _EVEN_EXPOSURE / max(exposure, 1)
        return cls(box, cv2.convertScaleAbs(rgb, alpha=gain))

    def kept_in(self, spool: Spool) -> "KeptAppearance":
        """Keep this appearance until the video ends: in memory while the spool's budget lasts, then in its file."""
        if spool.reserve(_APPEARANCE_BYTES):
            return self
        return SpooledAppearance(self.box, spool.write(self._rgb.tobytes()))

    def load(self) -> "Appearance":
        """This appearance itself, so that callers need not know where one was kept."""
        return self

    def matches(self, other: "Appearance") -> bool:
        """Whether the two are one person, by colour and shape. This is the test for when they may well not be."""
        colour = self.colour_likeness(other)
        if colour < _MIN_COLOUR_LIKENESS:
            return False
        if self._is_monochrome and other._is_monochrome:
            colour = min(colour, _MONOCHROME_COLOUR_LIKENESS)
        return colour + _SHAPE_WEIGHT * self._shape_likeness(other) >= _MIN_TOTAL_LIKENESS

    def matches_loosely(self, other: "Appearance") -> bool:
        """Whether the two could be one person, by colour alone. This is the test for when nothing suggests another."""
        return self.colour_likeness(other) >= _MIN_LOOSE_COLOUR_LIKENESS

    def differs_only_in_light(self, other: "Appearance") -> bool:
        """Whether `other`, the same place a frame later, is this under another light, which scales each channel."""
        if self._shape_likeness(other) < _MIN_RELIT_SHAPE_LIKENESS:
            return False
        channels = zip(cv2.split(self._rgb), cv2.split(other._rgb), strict=True)
        return all(_correlation(ours, theirs) >= _MIN_RELIT_CORRELATION for ours, theirs in channels)

    def colour_likeness(self, other: "Appearance") -> float:
        """The Bhattacharyya coefficient of the two colour histograms: from 0 to 1, and little affected by pose."""
        return float(self.colours @ other.colours)

    @functools.cached_property
    def colours(self) -> np.ndarray:
        """The square root of the person's colour histogram, which makes it a unit vector."""
        person = np.ascontiguousarray(self._rgb[_PERSON])
        histograms = []
        for shift in _GRID_SHIFTS:
            level_range = [-shift, _BINS * _BIN_LEVELS - shift]
            histograms.append(cv2.calcHist([person], [0, 1, 2], None, [_BINS] * 3, level_range * 3))
        counts = np.ravel(histograms)
        return np.sqrt(counts / counts.sum())

    @functools.cached_property
    def grey(self) -> np.ndarray:
        """The patch in grey with its noise smoothed away, float32 [64, 64]."""
        grey = cv2.cvtColor(self._rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
        return cv2.GaussianBlur(grey, (0, 0), _NOISE_SIGMA)

    def _shape_likeness(self, other: "Appearance") -> float:
        return _correlation(self._edges, other._edges)

    @functools.cached_property
    def _edges(self) -> np.ndarray:
        return self.grey - cv2.GaussianBlur(self.grey, (0, 0), _LIGHTING_SIGMA)

    @functools.cached_property
    def _is_monochrome(self) -> bool:
        """Whether the colours lie along one line, so that their second principal component is next to nothing."""
        some_pixels = self._rgb[::4, ::4].reshape(-1, 3)
        _, second_variance, _ = np.linalg.eigvalsh(np.cov(some_pixels.T))
        return second_variance < _MAX_MONOCHROME_LEVELS**2


@dataclass(frozen=True, slots=True)
class SpooledAppearance:
    """An appearance whose pixels wait in a spool's file."""

    box: np.ndarray
    pixels: SpooledBytes

    def load(self) -> Appearance:
        rgb = np.frombuffer(bytes(self.pixels), np.uint8).reshape(_PATCH_SIDE, _PATCH_SIDE, 3)
        return Appearance(self.box, rgb)


KeptAppearance = Appearance | SpooledAppearance


def sample_evenly(appearances: Sequence[KeptAppearance], count: int) -> list[Appearance]:
    """Load at most `count` of `appearances`, evenly spaced, with the first and the last."""
    count = min(count, len(appearances))
    indices = np.linspace(0, len(appearances) - 1, count).round().astype(int)
    return [appearances[index].load() for index in indices]


def closest_pairs(
    earlier: Sequence[KeptAppearance], later: Sequence[KeptAppearance]
) -> list[tuple[Appearance, Appearance]]:
    """The few pairs, of one appearance from each list, that agree best in colour. The best comes first."""
    earlier_sample = sample_evenly(earlier, _MAX_COMPARED)
    later_sample = sample_evenly(later, _MAX_COMPARED)
    earlier_colours = np.stack([appearance.colours for appearance in earlier_sample])
    later_colours = np.stack([appearance.colours for appearance in later_sample])
    likeness = earlier_colours @ later_colours.T
    best = np.argsort(-likeness, axis=None, kind="stable")[:_MAX_PAIRS]
    rows, columns = np.unravel_index(best, likeness.shape)
    return [(earlier_sample[row], later_sample[column]) for row, column in zip(rows, columns, strict=True)]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The normalised correlation of two patches' middles, at the best shift of up to 4 pixels each way."""
    search_area = first[6:-6, 6:-6]
    template = second[10:-10, 10:-10]
    return float(cv2.matchTemplate(search_area, template, cv2.TM_CCOEFF_NORMED).max())
