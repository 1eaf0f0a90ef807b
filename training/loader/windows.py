"""One clip: its frames, the sound of the same span, and the labels of what it holds."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...pipeline.shards.sample_reader import SampleReader
from .clip_starts import Row, Stretch, clip_starts, jittered_start, stretch_of
from .rates import AudioFormat
from .settings import ClipSettings
from .sound import ClipSound, cut_sound

FAKE, REAL, UNKNOWN = 1, 0, -1
# The manifest columns that `cut_window` reads from a row.
WINDOW_COLUMNS = (
    *("label", "video_fake", "audio_fake", "video_fake_spans", "audio_fake_spans"),
    *("duration_s", "frame_rate", "sample_rate", "audio_offset_s", "leading_silence_s", "trailing_silence_s"),
)


@dataclass(frozen=True)
class Window:
    key: str
    track: int
    clip: int
    start_frame: int
    video: np.ndarray  # uint8 RGB [frames, size, size, 3]; black where masked
    frame_mask: np.ndarray  # bool [frames]: the frame exists and shows the face
    sound: ClipSound
    label: int  # this and the next two: FAKE, REAL or UNKNOWN
    video_fake: int
    audio_fake: int


def cut_window(
    reader: SampleReader,
    row: Row,
    settings: ClipSettings,
    audio: AudioFormat,
    *,
    track: int = 0,
    clip: int = 0,
    draw: float | None = None,
    out: np.ndarray | None = None,
) -> Window:
    """Clip number `clip` of a track or, given a `draw` in [0, 1), a jittered one. Frames are decoded into `out`.

    `row` holds the video's measured manifest columns; labels that it lacks are unknown.
    """
    stretch = stretch_of(reader, row, settings, track)
    start = clip_starts(stretch, settings)[clip] if draw is None else jittered_start(stretch, settings, draw)
    numbers = np.arange(start, min(start + settings.span, len(stretch.usable)), settings.step)
    frame_mask = np.zeros(settings.frames, bool)
    frame_mask[: len(numbers)] = stretch.usable[numbers]
    shown = numbers[stretch.usable[numbers]]

    size = settings.frame_size or reader.crop_size
    video = np.empty((settings.frames, size, size, 3), np.uint8) if out is None else out
    # Absent frames in between are tiny and black, and reading them keeps the clip one range.
    wanted = numbers[numbers <= shown[-1]].tolist()
    if size == reader.crop_size:
        reader.frames(wanted, track=track, out=video)
    else:
        for frame, resized in zip(reader.frames(wanted, track=track), video, strict=False):
            cv2.resize(frame, (size, size), resized, interpolation=cv2.INTER_AREA)
    if len(shown) < settings.frames:
        video[~frame_mask] = 0

    start_s, end_s = span_of(reader, row, settings, start)
    sound = cut_sound(reader, row, audio, stretch, start_s=start_s, end_s=end_s, waveform=settings.waveform)
    labels = _labels(row, stretch, reader.times_s[shown], start_s, end_s)
    return Window(reader.key, track, clip, start, video, frame_mask, sound, *labels)


def cut_windows(reader: SampleReader, row: Row, settings: ClipSettings, audio: AudioFormat) -> list[Window]:
    """Every clip that evaluation takes from one video."""
    return [
        cut_window(reader, row, settings, audio, track=track, clip=clip)
        for track, clip in list_clips(reader, row, settings)
    ]


def list_clips(reader: SampleReader, row: Row, settings: ClipSettings) -> list[tuple[int, int]]:
    """The track and number of every clip that evaluation takes from one video."""
    return [
        (track, clip)
        for track in range(len(reader.states) if settings.all_tracks else 1)
        for clip in range(len(clip_starts(stretch_of(reader, row, settings, track), settings)))
    ]


def span_of(reader: SampleReader, row: Row, settings: ClipSettings, start: int) -> tuple[float, float]:
    """When the clip from frame `start` begins and ends, or the video does if that is sooner."""
    stop = start + settings.span
    end_s = reader.times_s[stop] if stop < len(reader.times_s) else row["duration_s"]
    return float(reader.times_s[start]), float(end_s)


def _labels(row: Row, stretch: Stretch, shown_s: np.ndarray, start_s: float, end_s: float) -> tuple[int, int, int]:
    label = {"fake": FAKE, "real": REAL, None: UNKNOWN}[row.get("label")]
    video, sound = (UNKNOWN if row.get(name) is None else int(row[name]) for name in ("video_fake", "audio_fake"))
    if video_spans := row.get("video_fake_spans"):
        video = int(any(((span["start_s"] <= shown_s) & (shown_s < span["end_s"])).any() for span in video_spans))
    if audio_spans := row.get("audio_fake_spans"):
        sound = int(
            any(span["start_s"] < min(end_s, stretch.end_s) and start_s < span["end_s"] for span in audio_spans)
        )
    if video_spans or audio_spans:
        label = FAKE if FAKE in (video, sound) else min(video, sound)
    return label, video, sound
