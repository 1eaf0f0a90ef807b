"""Augmenters that change every pixel of a frame.

Frames are uint8 RGB [H, W, 3], all of one size, and are never written to. They pass through as a stream, so a long
video takes no more memory than a short one.
"""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from .plan import Change

Frames = Iterator[np.ndarray]

# The weights of red, green and blue in the luma, by BT.601.
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
# From a change in luma and the two chromas to the change in red, green and blue, by BT.601.
_YCBCR_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344, -0.714], [1, 1.772, 0]], np.float32)
# The luma that a change of contrast leaves as it is.
_MID_GREY = 128
# What each level of `resolution_change` divides both sides by.
_RESOLUTION_DIVISORS = {"half": 2, "quarter": 4}
# How much wider and taller than a frame the field of noise is. It gives 65,536 windows, so frames seldom share one.
_NOISE_MARGIN_PX = 256
# The highest frame rate that the encoder is told, since a header may claim a thousand frames a second.
_MAX_ENCODER_FPS = 240


def augmented(frames: Frames, change: Change, random: np.random.Generator, frame_step_s: float) -> Frames:
    """Apply an augmenter to a video's frames.

    Args:
        frames: The frames in order.
        change: Any augmenter but `framerate_change` and `no_audio`.
        random: Draws the noise.
        frame_step_s: The usual time from one frame to the next.

    Returns:
        One new frame for each, computed when it is asked for.

    Raises:
        ValueError: If `change` does not act on pixels.
    """
    match change:
        case Change("blur", {"sigma": sigma}):
            return (cv2.GaussianBlur(frame, ksize=(0, 0), sigmaX=sigma) for frame in frames)
        case Change("brightness", {"level": level}):
            return _with_luma(frames, gain=1, offset=255 * level)
        case Change("contrast", {"level": level}):
            return _with_luma(frames, gain=level, offset=_MID_GREY * (1 - level))
        case Change("greyscale"):
            return (_greyscale(frame) for frame in frames)
        case Change("hflip"):
            return (cv2.flip(frame, flipCode=1) for frame in frames)
        case Change("noise", {"level": level}):
            return _noisy(frames, level, random)
        case Change("quality_level_change", {"quality": quality}):
            return _recompressed(frames, quality, frame_step_s)
        case Change("resolution_change", {"resolution": resolution}):
            return (_downscaled(frame, _RESOLUTION_DIVISORS[resolution]) for frame in frames)
        case Change("rotate", {"degrees": degrees}):
            return (_rotated(frame, degrees) for frame in frames)
    raise ValueError(f"{change} does not act on pixels")


def displacement(change: Change | None, width: int, height: int) -> np.ndarray:
    """Where an augmenter takes the points of a frame, to within a pixel.

    Args:
        change: The augmenter, if there is one.
        width: Of the frame before the change, in pixels.
        height: Likewise.

    Returns:
        An affine [3, 3] that acts on (x, y, 1). It is the identity where nothing moves.
    """
    match change:
        case Change("hflip"):
            return np.array([[-1, 0, width], [0, 1, 0], [0, 0, 1]])
        case Change("resolution_change", {"resolution": resolution}):
            scale = 1 / _RESOLUTION_DIVISORS[resolution]
            return np.diag([scale, scale, 1])
        case Change("rotate", {"degrees": degrees}):
            return np.vstack([_rotation(degrees, width, height), (0, 0, 1)])
    return np.eye(3)


def _with_luma(frames: Frames, *, gain: float, offset: float) -> Frames:
    """Turn each luma into `gain * luma + offset`.

    The same amount is added to red, green and blue, which leaves the chroma as it is.
    """
    linear = np.eye(3) + (gain - 1) * _LUMA_WEIGHTS
    affine = np.column_stack([linear, np.full(3, offset)])
    return (cv2.transform(frame, affine) for frame in frames)


def _greyscale(frame: np.ndarray) -> np.ndarray:
    luma = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    return cv2.cvtColor(luma, cv2.COLOR_GRAY2RGB)


def _downscaled(frame: np.ndarray, divisor: int) -> np.ndarray:
    height, width = frame.shape[:2]
    size = (max(1, width // divisor), max(1, height // divisor))
    return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def _rotated(frame: np.ndarray, degrees: float) -> np.ndarray:
    height, width = frame.shape[:2]
    return cv2.warpAffine(frame, _rotation(degrees, width, height), (width, height))


def _rotation(degrees: float, width: int, height: int) -> np.ndarray:
    """The affine [2, 3] that turns a frame clockwise about its centre."""
    centre = ((width - 1) / 2, (height - 1) / 2)
    return cv2.getRotationMatrix2D(centre, angle=-degrees, scale=1)


def _noisy(frames: Frames, level: float, random: np.random.Generator) -> Frames:
    """Add uniform noise within ±`level` / 2 to the luma and the chromas.

    Drawing noise takes far longer than decoding, so one field is drawn, and each frame gets another window of it.
    """
    first = next(frames)
    height, width = first.shape[:2]
    added, subtracted = _noise_field(height + _NOISE_MARGIN_PX, width + _NOISE_MARGIN_PX, level, random)
    for frame in itertools.chain([first], frames):
        top, left = random.integers(_NOISE_MARGIN_PX, size=2)
        window = np.s_[top : top + height, left : left + width]
        brightened = cv2.add(frame, added[window])
        yield cv2.subtract(brightened, subtracted[window])


def _noise_field(height: int, width: int, level: float, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The positive and the negative part of RGB noise, each uint8 [height, width, 3], so that frames can stay uint8."""
    noise: np.ndarray = random.random((height, width, 3), np.float32) - 0.5
    noise = cv2.transform(noise, level * _YCBCR_TO_RGB)
    positive = np.maximum(noise, 0).round().astype(np.uint8)
    negative = np.maximum(-noise, 0).round().astype(np.uint8)
    return positive, negative


def _recompressed(frames: Frames, rate_factor: int, frame_step_s: float) -> Frames:
    """Encode the frames as H.264 and decode them again. The encoder holds a few frames back."""
    first = next(frames)
    height, width = first.shape[:2]
    encoder = _h264_encoder(width, height, rate_factor, frame_step_s)
    decoder: Any = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    reformatter = VideoReformatter()
    packets = _encoded(itertools.chain([first], frames), encoder)
    for packet in itertools.chain(packets, [None]):  # None flushes the decoder
        for decoded in decoder.decode(packet):
            padded = reformatter.reformat(decoded, format="rgb24", threads=1).to_ndarray()
            yield padded[:height, :width]


def _h264_encoder(width: int, height: int, rate_factor: int, frame_step_s: float) -> Any:
    """An x264 encoder for frames of this size, padded to the even sides that 4:2:0 chroma needs."""
    encoder: Any = av.CodecContext.create("libx264", "w")
    encoder.width = width + width % 2
    encoder.height = height + height % 2
    encoder.pix_fmt = "yuv420p"
    # A rate factor allows fewer bits a frame the faster frames come, so the encoder has to know the rate.
    fps = max(round(1 / frame_step_s), 1)
    encoder.framerate = Fraction(min(fps, _MAX_ENCODER_FPS))
    encoder.time_base = 1 / encoder.framerate
    # With its processor-specific rate control, x264 can give other pixels on each run.
    encoder.options = {"crf": str(rate_factor), "preset": "veryfast", "x264-params": "cpu-independent=1"}
    encoder.thread_count = 1
    return encoder


def _encoded(frames: Frames, encoder: Any) -> Iterator[av.Packet]:
    """Every packet of the frames, each of which is padded to the encoder's size by repeating its edge."""
    reformatter = VideoReformatter()
    for number, frame in enumerate(frames):
        height, width = frame.shape[:2]
        padded: Any = cv2.copyMakeBorder(
            frame, top=0, bottom=height % 2, left=0, right=width % 2, borderType=cv2.BORDER_REPLICATE
        )
        rgb = av.VideoFrame.from_numpy_buffer(padded, "rgb24")
        yuv = reformatter.reformat(rgb, format="yuv420p", threads=1)
        yuv.pts = number
        yield from encoder.encode(yuv)
    yield from encoder.encode()  # what it held back
