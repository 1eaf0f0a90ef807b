"""Caches written straight from arrays, through the real shard writer, for tests that need no decoding."""

import zlib
from dataclasses import asdict

import numpy as np

from avshards.core.storage import Location
from avshards.manifests.schema import key_for, manifest_from_rows
from avshards.manifests.store import CacheRecord, write_manifest, write_record
from avshards.pipeline.media.mel import log_mel
from avshards.pipeline.settings import PreprocessSettings
from avshards.pipeline.shards.images import SUFFIXES, encode_image
from avshards.pipeline.shards.records import shard_name
from avshards.pipeline.shards.sample_writer import EncodedTrack, EncodedVideo, FaceState, pack_sample
from avshards.pipeline.shards.shard import SHARDS_FOLDER, write_shard


def numbered_frames(count, size):
    """Flat frames whose grey level is their number."""
    return np.broadcast_to(np.arange(count).astype(np.uint8)[:, None, None, None], (count, size, size, 3)).copy()


def write_cache(folder, videos, *, crop_size=32, image_format="png", per_shard=8, named_as_built=False):
    """`videos` are dicts of manifest columns, and optionally `tracks` (a list of uint8 [T, size, size, 3]),
    `states` ([tracks, T]), `face_sides` ([tracks]), `times_s` and
    `waveform` (float [S], or None for no audio). Returns the manifest."""
    location = Location.of(folder)
    settings = PreprocessSettings(crop_size=crop_size, image_format=image_format)
    samples = [_sample(number, dict(video), settings) for number, video in enumerate(videos)]
    for start in range(0, len(samples), per_shard):
        name, batch = f"{start:06d}.tar", samples[start : start + per_shard]
        if named_as_built:  # a build removes no shard with another name
            name = shard_name(start, [row for row, _ in batch])
        written = write_shard(location / SHARDS_FOLDER / name, batch)
        for (row, _), offset in zip(batch, written.sample_offsets, strict=True):
            row.update(shard=name, sample_offset=offset)
    manifest = manifest_from_rows(row for row, _ in samples)
    write_record(location, CacheRecord(source_root="videos", dataset="list", settings=asdict(settings)))
    write_manifest(location, manifest)
    return manifest


def _sample(number, video, settings):
    tracks = video.pop("tracks", None) or [numbered_frames(video.get("num_frames", 20), settings.crop_size)]
    count, rate = len(tracks[0]), video.pop("sample_rate", 16000)
    times = np.asarray(video.pop("times_s", np.arange(count) / 25), np.float64)
    duration = float(times[-1] + 1 / 25)
    states = np.asarray(video.pop("states", np.full((len(tracks), count), FaceState.DETECTED)), np.uint8)
    waveform = video.pop("waveform", np.random.default_rng(number).normal(0, 0.1, round(duration * rate)))
    row = {"path": f"{number}.mp4", "dataset": "list", "status": "ok", "num_frames": count, "num_tracks": len(tracks)}
    row |= {"key": key_for(video.get("path", row["path"])), "duration_s": duration, "frame_rate": count / duration}
    samples = mel = None
    if waveform is not None:
        samples = np.clip(np.round(waveform * 32768), -32768, 32767).astype(np.int16)
        mel = [log_mel(samples / 32768, rate)]
        row |= {"sample_rate": rate, "audio_offset_s": 0.0, "audio_excess_s": len(samples) / rate - duration}
        row |= {"leading_silence_s": 0.0, "trailing_silence_s": 0.0}
    geometry = [np.zeros((count, *shape), np.float32) for shape in [(5, 2), (), (2, 3)]]
    sides = np.array(video.pop("face_sides", [0] * len(tracks)))[:, None, None]
    boxes = np.where(states[..., None] == FaceState.ABSENT, np.nan, sides * [0, 0, 1, 1]).astype(np.float32)
    encoded = [
        EncodedTrack([encode_image(frame, settings) for frame in frames], state, track_boxes, *geometry)
        for frames, state, track_boxes in zip(tracks, states, boxes, strict=True)
    ]
    row |= video
    packed = pack_sample(row["key"], EncodedVideo(times, encoded, SUFFIXES[settings.image_format], samples, mel))
    row |= {"sample_bytes": len(packed.body), "index_bytes": packed.index_bytes, "index_crc": packed.index_crc}
    return row | {"sample_crc": zlib.crc32(packed.body)}, packed.body
