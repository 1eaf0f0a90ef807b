"""Cutting one clip from a sample: its frames, the sound of the same time, and the labels of what it holds."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...manifests.rows import ManifestRow
from ...pipeline.shards.sample_reader import SampleReader
from .clip_starts import clip_starts, clip_times_s, jittered_start, usable_span_of
from .labels import CLIP_LABEL_COLUMNS, ClipLabels, label_clip
from .rates import AudioFormat
from .settings import ClipSettings
from .sound import ClipSound, cut_sound

# The manifest columns that `cut_window` reads from a row.
WINDOW_COLUMNS = (
    *CLIP_LABEL_COLUMNS,
    "duration_s",
    "frame_rate",
    "sample_rate",
    "audio_offset_s",
    "leading_silence_s",
    "trailing_silence_s",
)


@dataclass(frozen=True)
class Window:
    """A clip that has been cut, before it is stacked into a batch."""

    key: str
    track: int
    clip: int  # which of the track's clips
    start_frame: int
    video: np.ndarray  # uint8 RGB [frames, size, size, 3]; black where masked
    frame_mask: np.ndarray  # bool [frames]: the frame exists and shows the face
    sound: ClipSound
    labels: ClipLabels


def cut_window(
    reader: SampleReader,
    row: ManifestRow,
    settings: ClipSettings,
    audio: AudioFormat,
    *,
    track: int = 0,
    clip: int = 0,
    draw: float | None = None,
    decode_into: np.ndarray | None = None,
) -> Window:
    """Read one clip of one face.

    Args:
        reader: Reads the video's sample.
        row: The video's measured columns, and whichever labels are known.
        settings: How the clip is cut.
        audio: The format of its mel.
        track: Which face.
        clip: Which of the clips that evaluation takes from that face.
        draw: Uniform in [0, 1). If it is given, it places a jittered clip, whatever `clip` is.
        decode_into: The clip's part of a batch's tensor, which becomes the window's `video`. This is for speed: it
            saves copying every frame.

    Returns:
        The clip, padded and masked where the video, the face or the sound is missing.
    """
    span = usable_span_of(reader, row, settings, track)
    start_frame = clip_starts(span, settings)[clip] if draw is None else jittered_start(span, settings, draw)
    stop_frame = min(start_frame + settings.span, len(span.usable))
    numbers = np.arange(start_frame, stop_frame, settings.step)
    is_usable = span.usable[numbers]
    usable_numbers = numbers[is_usable]
    frame_mask = np.zeros(settings.frames, bool)
    frame_mask[: len(numbers)] = is_usable

    video = decode_into
    if video is None:
        size = settings.frame_size or reader.crop_size
        video = np.empty((settings.frames, size, size, 3), np.uint8)
    # Absent frames before the last usable one are tiny and black, and reading them keeps the clip one range.
    numbers_to_read = numbers[numbers <= usable_numbers[-1]].tolist()
    _decode_resized_into(video, reader, numbers_to_read, track)
    if len(usable_numbers) < settings.frames:
        video[~frame_mask] = 0

    start_s, end_s = clip_times_s(reader, row, settings, start_frame)
    sound = cut_sound(reader, row, audio, span, start_s=start_s, end_s=end_s, waveform=settings.waveform)
    labels = label_clip(
        row, frame_times_s=reader.times_s[usable_numbers], start_s=start_s, end_s=min(end_s, span.end_s)
    )
    return Window(reader.key, track, clip, start_frame, video, frame_mask, sound, labels)


def cut_windows(reader: SampleReader, row: ManifestRow, settings: ClipSettings, audio: AudioFormat) -> list[Window]:
    """Read every clip that evaluation takes from one video."""
    return [
        cut_window(reader, row, settings, audio, track=track, clip=clip)
        for track, clip in list_clips(reader, row, settings)
    ]


def list_clips(reader: SampleReader, row: ManifestRow, settings: ClipSettings) -> list[tuple[int, int]]:
    """The track and number of every clip that evaluation takes from one video."""
    num_tracks = len(reader.states) if settings.all_tracks else 1
    clips: list[tuple[int, int]] = []
    for track in range(num_tracks):
        starts = clip_starts(usable_span_of(reader, row, settings, track), settings)
        clips += [(track, clip) for clip in range(len(starts))]
    return clips


def _decode_resized_into(video: np.ndarray, reader: SampleReader, numbers: list[int], track: int) -> None:
    """Fill the first frames of `video`, which may be of another size than the stored ones."""
    size = video.shape[1]
    if size == reader.crop_size:
        reader.decode_frames_into(video, numbers, track=track)
        return
    for position, frame in enumerate(reader.frames(numbers, track=track)):
        cv2.resize(frame, (size, size), dst=video[position], interpolation=cv2.INTER_AREA)
