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
# By the number of FFmpeg's matrix tag.
_LUMA_WEIGHTS = {
    1: _BT709,
    2: _BT601,  # untagged, which FFmpeg takes as BT.601
    5: _BT601,  # PAL
    6: _BT601,  # NTSC
    9: _BT2020,
}
# PQ and HLG.
_HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
# Three planes of 8, 10, 12 or 16 bits, with any chroma subsampling.
_PLANAR_YUV = re.compile(r"yuvj?4\d\dp(1[026]le)?")

# The levels of Y, U and V that stand for zero, and how many levels each spans, at 8 bits.
_FULL_RANGE_ZEROS = (0, 128, 128)
_LIMITED_RANGE_ZEROS = (16, 128, 128)
_LIMITED_RANGE_SPANS = (219, 224, 224)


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
        # RGB comes out in the planes' own type, and fills its range.
        self._matrix = _levels_to_rgb(frame, bits, white=255 if bits == 8 else 65535)

    @staticmethod
    def suits(frame: av.VideoFrame) -> bool:
        """Whether such a frame can be converted here. Any other is left to FFmpeg, whole."""
        return frame.colorspace in _LUMA_WEIGHTS and _PLANAR_YUV.fullmatch(frame.format.name) is not None

    def to_rgb(self, planes: list[np.ndarray], *, tone_map: bool) -> np.ndarray:
        """Convert a piece of a frame.

        Args:
            planes: Y, U and V, each [H, W].
            tone_map: Bring HDR into BT.709, which takes longer. Other video is the same either way.

        Returns:
            uint8 RGB [H, W, 3].
        """
        rgb: np.ndarray = cv2.transform(cv2.merge(planes), self._matrix)
        if tone_map and self.hdr:
            return _tone_mapped(rgb, self.hdr)
        if self.dtype == np.uint8:
            return rgb
        # From 16 bits to 8. Rounded down, to stay within 2 levels of swscale, which gives 10-bit video slightly dark.
        return cv2.convertScaleAbs(rgb, alpha=255 / 65535, beta=-0.5)


def _levels_to_rgb(frame: av.VideoFrame, bits: int, *, white: int) -> np.ndarray:
    """The affine transform [3, 4] from a frame's levels of Y, U and V to RGB from 0 to `white`."""
    red, blue = _LUMA_WEIGHTS[frame.colorspace]
    green = 1 - red - blue
    # For Y from 0 to 1, and U and V from -0.5 to 0.5.
    yuv_to_rgb = np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 2 * (1 - blue), 0],
        ]
    )

    depth_factor = 2 ** (bits - 8)
    is_full_range = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
    if is_full_range:
        zeros = np.array(_FULL_RANGE_ZEROS) * depth_factor
        spans = np.full(3, 2**bits - 1)
    else:
        zeros = np.array(_LIMITED_RANGE_ZEROS) * depth_factor
        spans = np.array(_LIMITED_RANGE_SPANS) * depth_factor
    linear = yuv_to_rgb * (white / spans)
    return np.column_stack([linear, -linear @ zeros]).astype(np.float32)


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
