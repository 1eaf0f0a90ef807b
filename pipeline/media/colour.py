"""From a decoder's planes to the RGB that a player shows."""

import functools
import re

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

# The luma weights of red and blue, by FFmpeg's matrix tag. FFmpeg takes an untagged stream (2) as BT.601.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 2: (0.299, 0.114), 5: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
_HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


class YuvColour:
    """Converts small pieces of planar YUV frames, so that no whole frame need be converted."""

    def __init__(self, frame: av.VideoFrame) -> None:
        bits = frame.format.components[0].bits
        self.dtype = np.dtype(np.uint8 if bits == 8 else np.uint16)
        self.peak = 2**bits - 1
        self.hdr = (frame.color_trc, frame.color_primaries) if frame.color_trc in _HDR_CURVES else None

        red, blue = _LUMA_WEIGHTS[frame.colorspace]
        green = 1 - red - blue
        to_rgb = np.array(
            [
                [1, 0, 2 * (1 - red)],
                [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
                [1, 2 * (1 - blue), 0],
            ]
        )
        full = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        unit = 2 ** (bits - 8)
        spans = np.full(3, self.peak) if full else np.array([219, 224, 224]) * unit
        zeros = np.array([0 if full else 16, 128, 128]) * unit
        to_rgb *= (256**self.dtype.itemsize - 1) / spans
        self._matrix = np.column_stack([to_rgb, -to_rgb @ zeros]).astype(np.float32)

    @staticmethod
    def suits(frame: av.VideoFrame) -> bool:
        return frame.colorspace in _LUMA_WEIGHTS and bool(re.fullmatch(r"yuvj?4\d\dp(1[026]le)?", frame.format.name))

    def to_rgb(self, planes: list[np.ndarray], *, tone_map: bool) -> np.ndarray:
        """uint8 [H, W, 3] from Y, U and V of one size."""
        rgb: np.ndarray = cv2.transform(cv2.merge(planes), self._matrix)
        if not (tone_map and self.hdr):
            # Rounded down, to stay within 2 levels of swscale, which gives 10-bit video slightly dark.
            return rgb if self.dtype == np.uint8 else cv2.convertScaleAbs(rgb, alpha=1 / 257, beta=-0.5)
        frame = av.VideoFrame.from_ndarray(rgb, format="rgb24" if self.dtype == np.uint8 else "rgb48le")
        frame.color_trc, frame.color_primaries = self.hdr
        mapped = _tone_mapper(self.hdr, rgb.shape).reformat(
            frame, format="rgb24", dst_color_trc=ColorTrc.BT709, dst_color_primaries=ColorPrimaries.BT709, threads=1
        )
        return np.ascontiguousarray(mapped.to_ndarray())


@functools.lru_cache(maxsize=4)
def _tone_mapper(tags: tuple[int, int], shape: tuple[int, ...]) -> VideoReformatter:
    """One for each kind of input, since FFmpeg spends seconds building its table."""
    return VideoReformatter()
