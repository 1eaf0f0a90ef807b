"""From a decoder's planes to the RGB that a player shows."""

import functools
import re
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter


class _LumaWeights(NamedTuple):
    """The shares of red and blue in luma. Green has the rest."""

    red: float
    blue: float


_BT601 = _LumaWeights(red=0.299, blue=0.114)
_BT709 = _LumaWeights(red=0.2126, blue=0.0722)
_BT2020 = _LumaWeights(red=0.2627, blue=0.0593)
_DISPLAY_P3 = _LumaWeights(red=0.2290, blue=0.0793)
# By the number of FFmpeg's matrix tag, which is that of ITU-T H.273.
_LUMA_WEIGHTS = {
    1: _BT709,
    2: _BT601,  # untagged, which FFmpeg takes as BT.601
    3: _BT601,  # reserved, and so no better than untagged
    5: _BT601,  # PAL
    6: _BT601,  # NTSC
    9: _BT2020,
}
_YCGCO = 8
_CONSTANT_LUMINANCE = 10  # BT.2020's
# With this tag the weights follow from the primaries, here by the number of their tag.
_FROM_PRIMARIES = 12
_LUMA_WEIGHTS_BY_PRIMARIES = {1: _BT709, 9: _BT2020, 12: _DISPLAY_P3}
# The matrices that FFmpeg converts too. It refuses any other.
_FFMPEGS_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_MATRIX_NAMES = {8: "YCgCo", 11: "SMPTE 2085", 14: "ICtCp", 15: "IPT-C2", 16: "YCgCo-Re", 17: "YCgCo-Ro"}

# PQ and HLG.
_HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
# Three planes of 8, 10, 12 or 16 bits, with any chroma subsampling.
_PLANAR_YUV = re.compile(r"yuvj?4\d\dp(1[026]le)?")

# The levels of Y, U and V that stand for zero, and how many levels each spans, at 8 bits.
_FULL_RANGE_ZEROS = (0, 128, 128)
_LIMITED_RANGE_ZEROS = (16, 128, 128)
_LIMITED_RANGE_SPANS = (219, 224, 224)
# YCgCo is formed from RGB that is already in the limited range.
_LIMITED_RANGE_YCGCO_SPANS = (219, 219, 219)
_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]])

# With constant luminance, BT.2020 scales each colour difference by one factor below zero and by another above.
_BLUE_DIFFERENCE_SCALES = (1.9404, 1.5816)
_RED_DIFFERENCE_SCALES = (1.7184, 0.9936)
# BT.2020's curve is a line of this slope up to this much light, and from there a power with this gain.
_CURVE_SLOPE = 4.5
_CURVE_KNEE = 0.0181
_CURVE_POWER = 0.45
_CURVE_GAIN = 1.0993


class _HdrTags(NamedTuple):
    curve: int
    primaries: int


class YuvColour:
    """Converts small pieces of planar YUV frames like `frame`, so that no whole frame need be converted."""

    def __init__(self, frame: av.VideoFrame) -> None:
        bits = frame.format.components[0].bits
        self.dtype = np.dtype(np.uint8 if bits == 8 else np.uint16)  # of the planes
        self.peak = 2**bits - 1  # their highest level
        self.hdr = _HdrTags(frame.color_trc, frame.color_primaries) if frame.color_trc in _HDR_CURVES else None
        # Whether FFmpeg, which is faster on a whole frame, gives the same colours.
        self.is_as_ffmpeg_converts = self.hdr is None and frame.colorspace in _FFMPEGS_MATRICES
        # RGB comes out in the planes' own type, and fills its range.
        self._white = 255 if bits == 8 else 65535
        self._has_constant_luminance = frame.colorspace == _CONSTANT_LUMINANCE
        # No matrix gives RGB from constant luminance, so there this only scales the levels.
        linear = np.eye(3) if self._has_constant_luminance else _yuv_to_rgb(frame)
        self._matrix = _from_levels(frame, bits, linear, white=self._white)

    @staticmethod
    def suits(frame: av.VideoFrame) -> bool:
        """Whether such a frame can be converted here. Any other is left to FFmpeg, whole."""
        is_known = frame.colorspace in (_YCGCO, _CONSTANT_LUMINANCE) or _luma_weights(frame) is not None
        return is_known and _PLANAR_YUV.fullmatch(frame.format.name) is not None

    def to_rgb(self, planes: list[np.ndarray], *, tone_map: bool) -> np.ndarray:
        """Convert a piece of a frame.

        Args:
            planes: Y, U and V, each [H, W].
            tone_map: Bring HDR into BT.709, which takes longer. Other video is the same either way.

        Returns:
            uint8 RGB [H, W, 3].
        """
        levels = cv2.merge(planes)
        if self._has_constant_luminance:
            yuv = cv2.transform(levels.astype(np.float32), self._matrix) / self._white
            rgb = np.rint(_from_constant_luminance(yuv) * self._white).astype(self.dtype)
        else:
            rgb = cv2.transform(levels, self._matrix)
        if tone_map and self.hdr:
            return _tone_mapped(rgb, self.hdr)
        if self.dtype == np.uint8:
            return rgb
        # From 16 bits to 8. Rounded down, to stay within 2 levels of swscale, which gives 10-bit video slightly dark.
        return cv2.convertScaleAbs(rgb, alpha=255 / 65535, beta=-0.5)


def unsupported_matrix(frame: av.VideoFrame) -> str | None:
    """The name of the frame's colour matrix, if neither `YuvColour` nor FFmpeg can convert the frame."""
    needs_no_matrix = frame.format.is_rgb or frame.format.has_palette or len(frame.format.components) < 3
    if needs_no_matrix or frame.colorspace in _FFMPEGS_MATRICES or YuvColour.suits(frame):
        return None
    name = _MATRIX_NAMES.get(frame.colorspace, f"matrix {frame.colorspace}")
    return f"{name} in {frame.format.name}"


def _luma_weights(frame: av.VideoFrame) -> _LumaWeights | None:
    if frame.colorspace == _FROM_PRIMARIES:
        return _LUMA_WEIGHTS_BY_PRIMARIES.get(frame.color_primaries)
    return _LUMA_WEIGHTS.get(frame.colorspace)


def _yuv_to_rgb(frame: av.VideoFrame) -> np.ndarray:
    """The frame's matrix [3, 3], for Y from 0 to 1, and U and V from -0.5 to 0.5."""
    weights = _luma_weights(frame)
    if weights is None:
        return _YCGCO_TO_RGB
    red, blue = weights
    green = 1 - red - blue
    return np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 2 * (1 - blue), 0],
        ]
    )


def _from_levels(frame: av.VideoFrame, bits: int, matrix: np.ndarray, *, white: int) -> np.ndarray:
    """The affine transform [3, 4] that applies `matrix` to a frame's levels, and gives values from 0 to `white`."""
    depth_factor = 2 ** (bits - 8)
    is_full_range = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
    if is_full_range:
        zeros = np.array(_FULL_RANGE_ZEROS) * depth_factor
        spans = np.full(3, 2**bits - 1)
    else:
        zeros = np.array(_LIMITED_RANGE_ZEROS) * depth_factor
        spans_at_8_bits = _LIMITED_RANGE_YCGCO_SPANS if frame.colorspace == _YCGCO else _LIMITED_RANGE_SPANS
        spans = np.array(spans_at_8_bits) * depth_factor
    linear = matrix * (white / spans)
    return np.column_stack([linear, -linear @ zeros]).astype(np.float32)


def _from_constant_luminance(yuv: np.ndarray) -> np.ndarray:
    """RGB [H, W, 3] from 0 to 1. Y is the true luminance, so green is what it leaves of the light of red and blue."""
    luma, blue_difference, red_difference = np.moveaxis(yuv, -1, 0)
    blue = luma + blue_difference * np.where(blue_difference < 0, *_BLUE_DIFFERENCE_SCALES)
    red = luma + red_difference * np.where(red_difference < 0, *_RED_DIFFERENCE_SCALES)
    green_weight = 1 - _BT2020.red - _BT2020.blue
    green_light = (_light_of(luma) - _BT2020.red * _light_of(red) - _BT2020.blue * _light_of(blue)) / green_weight
    return np.stack([red, _signal_of(green_light), blue], axis=-1).clip(0, 1)


def _light_of(signal: np.ndarray) -> np.ndarray:
    signal = signal.clip(0, 1)
    on_power = ((signal + _CURVE_GAIN - 1) / _CURVE_GAIN) ** (1 / _CURVE_POWER)
    return np.where(signal < _CURVE_SLOPE * _CURVE_KNEE, signal / _CURVE_SLOPE, on_power)


def _signal_of(light: np.ndarray) -> np.ndarray:
    light = light.clip(0, 1)
    on_power = _CURVE_GAIN * light**_CURVE_POWER - (_CURVE_GAIN - 1)
    return np.where(light < _CURVE_KNEE, _CURVE_SLOPE * light, on_power)


def _tone_mapped(rgb: np.ndarray, tags: _HdrTags) -> np.ndarray:
    frame = av.VideoFrame.from_ndarray(rgb, format="rgb24" if rgb.dtype == np.uint8 else "rgb48le")
    frame.color_trc = tags.curve
    frame.color_primaries = tags.primaries
    mapped = _tone_mapper(tags, rgb.shape).reformat(
        frame, format="rgb24", dst_color_trc=ColorTrc.BT709, dst_color_primaries=ColorPrimaries.BT709, threads=1
    )
    return np.ascontiguousarray(mapped.to_ndarray())


@functools.lru_cache(maxsize=4)
def _tone_mapper(tags: _HdrTags, shape: tuple[int, ...]) -> VideoReformatter:
    """A converter kept for each kind of input, since FFmpeg spends seconds building its table whenever that changes."""
    return VideoReformatter()
