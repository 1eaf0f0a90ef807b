"""All the work on one video, as a plain function that the Ray job and `predict` both call.

The source is copied and hashed, and its packets are inspected. Its pictures are then decoded once, in a stream that
the face tracker turns into encoded crops. Their timestamps give the clock on which the sound is placed. Last, crops,
sound and log-mel are packed into a sample.
"""

import io
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO, cast

import cv2
import numpy as np
import torch

from ..core.digests import content_hash
from ..core.memory import keep_freed_frames
from ..core.spool import Spool, writing_temporary_file
from ..manifests.rows import ManifestRow
from ..manifests.schema import Status
from .absence import with_absent_frames
from .faces.boxes import longer_sides
from .faces.subjects import subject_columns
from .faces.whole_frames import whole_frame_track
from .media.clock import Clock, clock_of
from .media.decoding import (
    MAX_FILE_BYTES,
    RefusedVideoError,
    VideoFacts,
    check_duration,
    decode_pictures,
    inspect_video,
)
from .media.levels import edge_silence_s, peak_level
from .media.mel import log_mel_spans
from .media.picture import Picture
from .media.sound import Sound, read_sound
from .perturb.plan import plan_for
from .settings import PreprocessSettings
from .shards.images import SUFFIXES
from .shards.sample_writer import EncodedTrack, EncodedVideo, FaceState, PackedSample, pack_sample

# A larger source is copied to a temporary file, so that it leaves a worker's memory to the frames.
_COPY_IN_MEMORY_BYTES = 128 * 2**20
# An ordinary clip is one read, which on S3 is one request.
_COPY_PART_BYTES = 16 * 2**20


@dataclass(frozen=True)
class ProcessedVideo:
    """What became of a video. Only one whose status is `ok` has a sample."""

    row: ManifestRow  # the manifest's measured columns; for a sample, also its size and its index's
    sample: PackedSample | None


def set_up_worker() -> None:
    """Suit this process to doing one video after another, on one core."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    keep_freed_frames()


def process_video(
    file: BinaryIO, *, key: str, settings: PreprocessSettings, device: str = "cpu", spool: Spool | None = None
) -> ProcessedVideo:
    """Turn a video file into a sample, and measure it.

    Args:
        file: The video, seekable.
        key: Names the sample's members, and decides its perturbations.
        settings: What is stored.
        device: Where the face detector runs.
        spool: Where frames and sound wait, so that a long video takes little more memory than a short one. By default
            a new one.

    Returns:
        The row and the sample. A fault of the video becomes the row's status, beside all that was measured until then.

    Raises:
        TemporaryFolderError: A long video does not fit the temporary folder.
        OSError: Storage failed to give `file`.
    """
    started = time.perf_counter()
    processor = _Processor(key, settings, device, spool or Spool())
    outcome: ManifestRow = {"status": Status.OK, "error": None}
    sample = None
    try:
        with _local_copy(file) as copy:
            sample = processor.make_sample(copy)
    except RefusedVideoError as refusal:
        outcome = {"status": refusal.status, "error": str(refusal)}
    row = outcome | processor.measured
    row["processing_s"] = time.perf_counter() - started
    return ProcessedVideo(row, sample)


@contextmanager
def _local_copy(file: BinaryIO) -> Iterator[BinaryIO]:
    """A copy of the source, at its start. The source is thus read once, whatever the storage, and FFmpeg can seek."""
    size = _checked_size(file)
    copy = tempfile.SpooledTemporaryFile(_COPY_IN_MEMORY_BYTES)  # noqa: SIM115
    try:
        file.seek(0)
        while part := file.read(min(size, _COPY_PART_BYTES)):
            with writing_temporary_file():
                copy.write(part)
                copy.flush()
        if copy.tell() < size:
            raise OSError(f"storage gave {copy.tell():,} of the file's {size:,} bytes")
        copy.seek(0)
        yield cast(BinaryIO, copy)
    finally:
        with suppress(OSError):  # after a failed write, closing fails too, and would hide the first error
            copy.close()


def _checked_size(file: BinaryIO) -> int:
    """The file's size in bytes. One that is empty or too large is refused."""
    file.seek(0, io.SEEK_END)
    size = file.tell()
    if size > MAX_FILE_BYTES:
        raise RefusedVideoError(Status.TOO_LARGE, f"it has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
    if size == 0:
        raise RefusedVideoError(Status.UNREADABLE, "the file is empty")
    return size


@dataclass(frozen=True)
class _Footage:
    """What one pass over a video's pictures gives."""

    tracks: list[EncodedTrack]  # the main face first; none where no face lasts
    clock: Clock
    duration_s: float
    is_muted: bool  # by a perturbation


class _Processor:
    """Makes one video's sample. `measured` grows with each step, so a video that is refused keeps what was found."""

    def __init__(self, key: str, settings: PreprocessSettings, device: str, spool: Spool) -> None:
        self._key = key
        self._settings = settings
        self._device = device
        self._spool = spool
        self._stamps_s: list[float | None] = []  # of the pictures so far
        self._is_damaged: list[bool] = []  # likewise
        self.measured: ManifestRow = {}

    def make_sample(self, file: BinaryIO) -> PackedSample:
        """Raises `RefusedVideoError` where the video gives none."""
        self.measured["content_hash"] = content_hash(file)
        facts = inspect_video(file)
        footage = self._read_footage(file, facts)
        self.measured |= _footage_columns(footage, facts)

        sound = None
        if not footage.is_muted:
            sound = read_sound(file, origins_s=footage.clock.origins_s, spool=self._spool)
        if sound:
            self.measured |= _sound_columns(sound, footage.duration_s)

        if not footage.tracks:
            num_frames = len(footage.clock.times_s)
            raise RefusedVideoError(Status.NO_FACE, f"no lasting face was found in its {num_frames} frames")
        face_boxes = np.stack([track.face_boxes for track in footage.tracks])
        self.measured |= subject_columns(face_boxes, footage.duration_s)
        if not self._settings.cropped:
            self.measured |= _face_columns(footage.tracks[0])

        sample = self._pack(footage, sound)
        self.measured |= _sample_columns(sample)
        return sample

    def _read_footage(self, file: BinaryIO, facts: VideoFacts) -> _Footage:
        settings = self._settings
        pictures = decode_pictures(file)
        frame_step_s = facts.frame_step_s
        perturbation = None
        if settings.perturb:
            from .perturb.perturbation import Perturbation

            perturbation = Perturbation(plan_for(self._key, settings.perturb, settings.perturb_seed))
            pictures, frame_step_s = perturbation.apply(pictures, frame_step_s)

        tracks = self._find_tracks(self._noting(pictures), frame_step_s)
        self.measured["damaged_frames"] = sum(self._is_damaged)
        if any(self._is_damaged):
            tracks = [with_absent_frames(track, np.array(self._is_damaged), settings) for track in tracks]
        if perturbation and not settings.cropped:
            tracks = perturbation.without_pasted_faces(tracks)

        clock = clock_of(self._stamps_s, frame_step_s, facts.pauses)
        check_duration(clock.times_s[-1])
        is_muted = perturbation is not None and perturbation.plan.mutes
        return _Footage(tracks, clock, _duration_s(clock.times_s, frame_step_s), is_muted)

    def _noting(self, pictures: Iterable[Picture]) -> Iterator[Picture]:
        """Pass the intact pictures on, and note the size and timestamps of all, since none is kept."""
        for picture in pictures:
            self.measured["width"] = picture.width
            self.measured["height"] = picture.height
            self._stamps_s.append(picture.stamp_s)
            self._is_damaged.append(picture.is_damaged)
            if not picture.is_damaged:
                yield picture
        if all(self._is_damaged):
            raise RefusedVideoError(Status.UNREADABLE, "damaged: its perturbation keeps only frames that are lost")

    def _find_tracks(self, pictures: Iterator[Picture], frame_step_s: float) -> list[EncodedTrack]:
        if self._settings.cropped:
            return [whole_frame_track(pictures, self._settings, self._spool)]
        # Importing MTCNN takes seconds, which cropped videos need not spend.
        from .faces.linking import find_tracks

        return find_tracks(
            pictures, frame_step_s=frame_step_s, settings=self._settings, device=self._device, spool=self._spool
        )

    def _pack(self, footage: _Footage, sound: Sound | None) -> PackedSample:
        video = EncodedVideo(
            times_s=footage.clock.times_s,
            tracks=footage.tracks,
            image_suffix=SUFFIXES[self._settings.image_format],
            waveform=sound.samples if sound else None,
            mel=log_mel_spans(sound.samples, sound.sample_rate) if sound else None,
        )
        return pack_sample(self._key, video, self._spool)


def _duration_s(times_s: np.ndarray, frame_step_s: float) -> float:
    """The time to the end of the last frame, which lasts as long as the others do on average."""
    last_start_s = float(times_s[-1])
    if last_start_s == 0:  # a single frame has no others
        return frame_step_s
    num_frames = len(times_s)
    return last_start_s * num_frames / (num_frames - 1)


def _footage_columns(footage: _Footage, facts: VideoFacts) -> ManifestRow:
    num_frames = len(footage.clock.times_s)
    return {
        "num_frames": num_frames,
        "duration_s": footage.duration_s,
        "frame_rate": num_frames / footage.duration_s,
        "bit_rate": round(8 * facts.stream_bytes / footage.duration_s),
        "video_codec": facts.codec,
        "num_tracks": len(footage.tracks),
    }


def _sound_columns(sound: Sound, video_duration_s: float) -> ManifestRow:
    leading_s, trailing_s = edge_silence_s(sound.samples, sound.sample_rate)
    return {
        "audio_codec": sound.codec,
        "sample_rate": sound.sample_rate,
        "channels": sound.channels,
        "antiphase_share": sound.antiphase_share,
        "audio_offset_s": sound.offset_s,
        "audio_excess_s": len(sound.samples) / sound.sample_rate - video_duration_s,
        "peak_level": peak_level(sound.samples),
        "leading_silence_s": leading_s,
        "trailing_silence_s": trailing_s,
    }


def _face_columns(main_track: EncodedTrack) -> ManifestRow:
    is_detected = main_track.states == FaceState.DETECTED
    sizes_px = longer_sides(main_track.face_boxes[is_detected])
    return {
        "face_size_px": float(np.median(sizes_px)),
        "face_score": float(main_track.scores[is_detected].mean()),
        "detected_share": float(is_detected.mean()),
    }


def _sample_columns(sample: PackedSample) -> ManifestRow:
    return {"sample_bytes": len(sample.body), "index_bytes": sample.index_bytes, "index_crc": sample.index_crc}
