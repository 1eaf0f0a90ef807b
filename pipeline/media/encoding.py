"""RGB frames and a waveform to a video file."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ...core.errors import AvshardsError

# The video and audio codecs that a suffix gets unless others are asked for.
_USUAL_CODECS = {".webm": ("libvpx", "libopus"), ".avi": ("mpeg4", "pcm_s16le")}
_FAST_OPTIONS = {
    "libx264": {"preset": "superfast"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8", "b": "8M"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "b": "0"},
    "mpeg4": {"b": "8M"},
}
# swscale's name for each matrix, and the number that tags a stream with it.
_MATRICES = {"bt601": ("ITU601", 6), "bt709": ("ITU709", 1), "bt2020": ("BT2020", 9), None: ("ITU601", 2)}
_UNEVEN_TICK_S = Fraction(1, 60000)
_AUDIO_CHUNK = 4096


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
    """Encode uint8 RGB [H, W, 3] frames, one at a time and on one thread. The suffix of `path` picks the container.

    `times_s` gives each frame its own time. `matrix=None` leaves the stream untagged, and encodes it as BT.601.
    `rotation` (degrees anticlockwise), `mirrored` and `pixel_aspect` only tag the stream for players to apply.
    `waveform` is float [S] or [channels, S] within ±1, and starts `audio_offset_s` after the first frame.
    """
    path, frames = Path(path).absolute(), iter(frames)
    first = next(frames, None)
    if first is None:
        raise AvshardsError(f"There are no frames to write to {path}.")
    usual_video, usual_audio = _USUAL_CODECS.get(path.suffix.lower(), ("libx264", "aac"))
    codec, rate = codec or usual_video, Fraction(frame_rate).limit_denominator(1001)
    # Containers disagree about negative times, so early audio delays the pictures instead.
    delay_s = max(0.0, -audio_offset_s)
    tick_s = 1 / rate if times_s is None and not delay_s else _UNEVEN_TICK_S
    scaler_matrix, matrix_tag = _MATRICES[matrix]
    colour_range = ColorRange.JPEG if full_range else ColorRange.MPEG

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options={"fflags": "+bitexact"}) as container:
        options = {"crf": str(crf)} | _FAST_OPTIONS.get(codec, {}) | (codec_options or {})
        video: Any = container.add_stream(codec, rate=rate, options=options)
        video.height, video.width = first.shape[:2]
        video.pix_fmt, video.thread_count, video.codec_context.time_base = pixel_format, 1, tick_s
        video.colorspace, video.color_range = matrix_tag, colour_range
        if rotation or mirrored:
            video.set_display_rotation(rotation, hflip=mirrored)
        if pixel_aspect:
            video.codec_context.sample_aspect_ratio = pixel_aspect
        if waveform is not None:
            channels = np.atleast_2d(waveform).astype(np.float32)
            layout = av.AudioLayout(f"{len(channels)}c")
            audio: Any = container.add_stream(audio_codec or usual_audio, rate=sample_rate, layout=layout)
            if audio.codec_context.name == "aac":
                audio.options = {"aac_coder": "fast"}
            for chunk in _audio_chunks(channels, layout, sample_rate, start_s=max(0.0, audio_offset_s)):
                container.mux(audio.encode(chunk))
            container.mux(audio.encode())

        scaler = VideoReformatter()
        for number, rgb in enumerate(itertools.chain([first], frames)):
            frame = scaler.reformat(
                av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24"),
                format=pixel_format,
                dst_colorspace=Colorspace[scaler_matrix],
                dst_color_range=colour_range,
                threads=1,
            )
            time_s = number / rate if times_s is None else times_s[number]
            frame.pts, frame.time_base = round((time_s + delay_s) / tick_s), tick_s
            container.mux(video.encode(frame))
        container.mux(video.encode())


def _audio_chunks(
    channels: np.ndarray, layout: av.AudioLayout, sample_rate: int, *, start_s: float
) -> Iterator[av.AudioFrame]:
    for start in range(0, channels.shape[1], _AUDIO_CHUNK):
        samples = np.ascontiguousarray(channels[:, start : start + _AUDIO_CHUNK])
        chunk = av.AudioFrame.from_ndarray(samples, format="fltp", layout=layout)
        chunk.sample_rate, chunk.time_base = sample_rate, Fraction(1, sample_rate)
        chunk.pts = round(start_s * sample_rate) + start
        yield chunk
