"""All the work on one video, as a plain function that the Ray job and `predict` both call."""

import io
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import cv2
import numpy as np
import torch

from ..core.digests import content_hash
from ..core.memory import keep_freed_frames
from ..manifests.schema import Status
from .absence import with_absent_frames
from .faces.boxes import longer_sides
from .faces.whole_frames import whole_frame_track
from .media.clock import clock_of
from .media.decoding import MAX_FILE_BYTES, RefusedVideoError, check_duration, decode_pictures, inspect_video
from .media.mel import log_mel_spans
from .media.picture import Picture
from .media.sound import Sound, edge_silence_s, peak_level, read_sound
from .perturb.plan import plan_for
from .settings import PreprocessSettings
from .shards.images import SUFFIXES
from .shards.sample_writer import EncodedTrack, EncodedVideo, FaceState, PackedSample, pack_sample
from .spool import Spool

_COPY_IN_MEMORY_BYTES = 128 * 2**20


@dataclass(frozen=True)
class ProcessedVideo:
    row: dict[str, Any]  # the manifest's measured columns; for a stored sample, also its size and its index's
    sample: PackedSample | None


def set_up_worker() -> None:
    """For a process that does one video after another, on one core."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    keep_freed_frames()


def process_video(
    file: BinaryIO, *, key: str, settings: PreprocessSettings, device: str = "cpu", spool: Spool | None = None
) -> ProcessedVideo:
    """A fault of the video becomes its status. An error in reading `file` is the storage's, and is raised.

    Frames and sound wait in `spool`, by default a new one, so a long video takes little more memory than a short one.
    """
    spool = spool or Spool()
    started = time.perf_counter()
    row: dict[str, Any] = {"status": "ok", "error": None}
    sample = None
    try:
        # The source is read once, whatever the storage; FFmpeg then seeks in the copy.
        with tempfile.SpooledTemporaryFile(_COPY_IN_MEMORY_BYTES) as temporary:
            copy = cast(BinaryIO, temporary)
            _copy(file, copy)
            row["content_hash"] = content_hash(copy)
            sample = pack_sample(key, _encode(copy, key, row, settings, device, spool), spool)
        row |= {"sample_bytes": len(sample.body), "index_bytes": sample.index_bytes, "index_crc": sample.index_crc}
    except RefusedVideoError as refusal:
        row |= {"status": refusal.status, "error": str(refusal)}
    return ProcessedVideo(row | {"processing_s": time.perf_counter() - started}, sample)


def _copy(file: BinaryIO, copy: BinaryIO) -> None:
    file.seek(0, io.SEEK_END)
    if (size := file.tell()) > MAX_FILE_BYTES:
        raise RefusedVideoError(Status.TOO_LARGE, f"it has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
    if not size:
        raise RefusedVideoError(Status.UNREADABLE, "the file is empty")
    file.seek(0)
    shutil.copyfileobj(file, copy, min(size, 16 * 2**20))
    if copy.tell() < size:
        raise OSError(f"storage gave {copy.tell():,} of the file's {size:,} bytes")
    copy.seek(0)


def _encode(
    file: BinaryIO, key: str, row: dict[str, Any], settings: PreprocessSettings, device: str, spool: Spool
) -> EncodedVideo:
    """Measurements go into `row` as they are made, so that a video without a face keeps them."""
    facts = inspect_video(file)
    pictures, frame_step_s, perturbation = decode_pictures(file), facts.frame_step_s, None
    if settings.perturb:
        from .perturb.perturbation import Perturbation

        perturbation = Perturbation(plan_for(key, settings.perturb, settings.perturb_seed))
        pictures, frame_step_s = perturbation.apply(pictures, frame_step_s)
    stamps_s: list[float | None] = []
    damage: list[bool] = []

    def noted(pictures: Iterable[Picture]) -> Iterator[Picture]:
        for picture in pictures:
            row.update(width=picture.width, height=picture.height)
            stamps_s.append(picture.stamp_s)
            damage.append(picture.is_damaged)
            if not picture.is_damaged:
                yield picture

    tracks = _tracks(noted(pictures), frame_step_s, settings, device, spool)
    if any(damage):
        tracks = [with_absent_frames(track, np.array(damage), settings) for track in tracks]
    if perturbation and not settings.cropped:
        tracks = perturbation.without_pasted_faces(tracks)
    clock = clock_of(stamps_s, frame_step_s, facts.pauses)
    times_s = clock.times_s
    check_duration(times_s[-1])
    duration_s = float(times_s[-1]) * len(times_s) / (len(times_s) - 1) if times_s[-1] else frame_step_s
    row.update(
        num_frames=len(times_s),
        duration_s=duration_s,
        frame_rate=len(times_s) / duration_s,
        bit_rate=round(8 * facts.stream_bytes / duration_s),
        video_codec=facts.codec,
        num_tracks=len(tracks),
        damaged_frames=sum(damage),
    )
    is_muted = perturbation and perturbation.plan.mutes
    sound = None if is_muted else read_sound(file, origins_s=clock.origins_s, spool=spool)
    if sound:
        row.update(_sound_columns(sound, duration_s))
    if not tracks:
        raise RefusedVideoError(Status.NO_FACE, f"no lasting face was found in its {len(times_s)} frames")
    if not settings.cropped:
        row.update(_face_columns(tracks[0]))

    mel = log_mel_spans(sound.samples, sound.sample_rate) if sound else None
    return EncodedVideo(times_s, tracks, SUFFIXES[settings.image_format], sound.samples if sound else None, mel)


def _tracks(
    pictures: Iterator[Picture], frame_step_s: float, settings: PreprocessSettings, device: str, spool: Spool
) -> list[EncodedTrack]:
    if settings.cropped:
        return [whole_frame_track(pictures, settings, spool)]
    # Importing MTCNN takes seconds, which cropped videos need not spend.
    from .faces.linking import find_tracks

    return find_tracks(pictures, frame_step_s=frame_step_s, settings=settings, device=device, spool=spool)


def _sound_columns(sound: Sound, duration_s: float) -> dict[str, Any]:
    leading_s, trailing_s = edge_silence_s(sound.samples, sound.sample_rate)
    return {
        "audio_codec": sound.codec,
        "sample_rate": sound.sample_rate,
        "channels": sound.channels,
        "antiphase_share": sound.antiphase_share,
        "audio_offset_s": sound.offset_s,
        "audio_excess_s": len(sound.samples) / sound.sample_rate - duration_s,
        "peak_level": peak_level(sound.samples),
        "leading_silence_s": leading_s,
        "trailing_silence_s": trailing_s,
    }


def _face_columns(track: EncodedTrack) -> dict[str, Any]:
    detected = track.states == FaceState.DETECTED
    return {
        "face_size_px": float(np.median(longer_sides(track.face_boxes[detected]))),
        "face_score": float(track.scores[detected].mean()),
        "detected_share": float(detected.mean()),
    }
