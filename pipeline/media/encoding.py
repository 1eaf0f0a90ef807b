"""Writing RGB frames and a waveform to a video file."""

import itertools
import os
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ...core.errors import AvshardsError


class _Codecs(NamedTuple):
    video: str
    audio: str


class _Matrix(NamedTuple):
    scaler_name: str  # what swscale calls it
    tag: int  # the number that marks a stream with it


# The codecs that a file gets unless others are asked for. Any suffix that is not listed takes the default.
_DEFAULT_CODECS = _Codecs("libx264", "aac")
_CODECS_BY_SUFFIX = {".webm": _Codecs("libvpx", "libopus"), ".avi": _Codecs("mpeg4", "pcm_s16le")}
# These videos are previews and test material, so encoding quickly matters more than a small file.
_FAST_OPTIONS = {
    "libx264": {"preset": "superfast"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8", "b": "8M"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "b": "0"},
    "mpeg4": {"b": "8M"},
}
_MATRICES = {
    "bt601": _Matrix("ITU601", tag=6),
    "bt709": _Matrix("ITU709", tag=1),
    "bt2020": _Matrix("BT2020", tag=9),
    None: _Matrix("ITU601", tag=2),
}
# The NTSC rates, such as 30000/1001, have the largest denominator in use.
_MAX_RATE_DENOMINATOR = 1001
# The unit of timestamps where frames do not fall on whole frame steps. The usual steps are multiples of it.
_UNEVEN_TICK_S = Fraction(1, 60000)
# The samples that go to the audio encoder at a time. PyAV cuts them to the codec's own frame size.
_AUDIO_CHUNK_SAMPLES = 4096


def write_video(
    path: str | os.PathLike[str],
    frames: Iterable[np.ndarray],
    *,
    frame_rate: float | Fraction = 25,
    times_s: Sequence[float] | np.ndarray | None = None,
    codec: str | None = None,
    crf: int = 18,
    codec_options: dict[str, str] | None = None,
    pixel_format: str = "yuv420p",
    matrix: Literal["bt601", "bt709", "bt2020"] | None = "bt709",
    full_range: bool = False,
    rotation: int = 0,
    mirrored: bool = False,
    pixel_aspect: Fraction | None = None,
    waveform: np.ndarray | None = None,
    sample_rate: int = 16000,
    audio_codec: str | None = None,
    audio_offset_s: float = 0.0,
) -> None:
    """Encode a video, one frame at a time and on one thread.

    Args:
        path: The file to write, whose suffix picks the container. Missing folders are made.
        frames: uint8 RGB [H, W, 3], all of one size.
        frame_rate: Frames a second.
        times_s: Each frame's own time, where they are not evenly spaced.
        codec: FFmpeg's name for the video encoder. By default it suits the container.
        crf: The quality, for encoders that take one. Lower is better.
        codec_options: Further options for the video encoder, which override ours.
        pixel_format: FFmpeg's name for the format that is encoded.
        matrix: The colour matrix. None leaves the stream untagged, and encodes it as BT.601.
        full_range: Use all the levels, and not video's limited range.
        rotation: Degrees anticlockwise. Like the next two, it only tags the stream for players to apply.
        mirrored: Players are to flip the frames left to right.
        pixel_aspect: A pixel's width over its height.
        waveform: The sound, as float [S] or [channels, S] within ±1. Without it there is no audio stream.
        sample_rate: The waveform's samples a second.
        audio_codec: FFmpeg's name for the audio encoder. By default it suits the container.
        audio_offset_s: How long after the first frame the sound starts. It may be negative.

    Raises:
        AvshardsError: There are no frames.
    """
    path = Path(path).absolute()
    frames = iter(frames)
    first_frame = next(frames, None)
    if first_frame is None:
        raise AvshardsError(f"There are no frames to write to {path}.")

    usual_codecs = _CODECS_BY_SUFFIX.get(path.suffix.lower(), _DEFAULT_CODECS)
    codec = codec or usual_codecs.video
    options = {"crf": str(crf)} | _FAST_OPTIONS.get(codec, {}) | (codec_options or {})
    colour_matrix = _MATRICES[matrix]
    colour_range = ColorRange.JPEG if full_range else ColorRange.MPEG

    rate = Fraction(frame_rate).limit_denominator(_MAX_RATE_DENOMINATOR)
    # Containers disagree about negative times, so early audio delays the pictures instead.
    video_start_s = max(0.0, -audio_offset_s)
    audio_start_s = max(0.0, audio_offset_s)
    is_on_even_steps = times_s is None and video_start_s == 0
    tick_s = 1 / rate if is_on_even_steps else _UNEVEN_TICK_S

    path.parent.mkdir(parents=True, exist_ok=True)
    # With `bitexact`, the container holds no random identifier, so the same input gives the same file.
    with av.open(str(path), "w", options={"fflags": "+bitexact"}) as container:
        video: Any = container.add_stream(codec, rate=rate, options=options)
        video.height, video.width = first_frame.shape[:2]
        video.pix_fmt = pixel_format
        video.thread_count = 1
        video.codec_context.time_base = tick_s
        video.colorspace = colour_matrix.tag
        video.color_range = colour_range
        if rotation or mirrored:
            video.set_display_rotation(rotation, hflip=mirrored)
        if pixel_aspect:
            video.codec_context.sample_aspect_ratio = pixel_aspect

        if waveform is not None:
            _write_audio(container, waveform, sample_rate, audio_codec or usual_codecs.audio, start_s=audio_start_s)

        scaler = VideoReformatter()
        for number, rgb in enumerate(itertools.chain([first_frame], frames)):
            frame = scaler.reformat(
                av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24"),
                format=pixel_format,
                dst_colorspace=Colorspace[colour_matrix.scaler_name],
                dst_color_range=colour_range,
                threads=1,
            )
            time_s = number / rate if times_s is None else times_s[number]
            frame.pts = round((time_s + video_start_s) / tick_s)
            frame.time_base = tick_s
            container.mux(video.encode(frame))
        container.mux(video.encode())  # what the encoder still holds


def _write_audio(
    container: OutputContainer, waveform: np.ndarray, sample_rate: int, codec: str, *, start_s: float
) -> None:
    """Add an audio stream and encode all of it. The container interleaves it with the frames that follow."""
    channels = np.atleast_2d(waveform).astype(np.float32)
    num_channels, num_samples = channels.shape
    layout = av.AudioLayout(f"{num_channels}c")
    audio: Any = container.add_stream(codec, rate=sample_rate, layout=layout)
    if audio.codec_context.name == "aac":
        audio.options = {"aac_coder": "fast"}

    first_pts = round(start_s * sample_rate)
    for start in range(0, num_samples, _AUDIO_CHUNK_SAMPLES):
        samples = np.ascontiguousarray(channels[:, start : start + _AUDIO_CHUNK_SAMPLES])
        chunk = av.AudioFrame.from_ndarray(samples, format="fltp", layout=layout)
        chunk.sample_rate = sample_rate
        chunk.time_base = Fraction(1, sample_rate)
        chunk.pts = first_pts + start
        container.mux(audio.encode(chunk))
    container.mux(audio.encode())  # what the encoder still holds
