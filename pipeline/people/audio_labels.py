"""Audio labels for datasets that have none, from comparing each fake's sound with its original's."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import joblib
import numpy as np
import pyarrow as pa
from scipy import signal
from tqdm import tqdm

from ...core.storage import Location, Place
from ...manifests.schema import with_columns
from ...manifests.store import cache_lock, read_manifest, read_record, write_manifest
from ..media.decoding import RefusedVideoError
from ..media.sound import Sound, read_sound

ASSUMED = "assumed real, being an original"
SAME = "the same sound as its original, which is assumed real"
DIFFERENT = "another sound than its original, which is assumed real"
UNDECIDED = "unknown: comparing it with its original is inconclusive"
NO_SOUND = "unknown: it or its original has no readable sound"
_LABELS = {ASSUMED: False, SAME: False, DIFFERENT: True}

# Codecs keep the shape of the wave in the band of speech, even at low bit rates; voice conversion does not.
RATE = 8000
BAND_HZ = (150, 2500)
MAX_SHIFT_S = 0.5
STRETCH_S = 0.25
QUIET_DB = 20
# Below this many videos, starting processes costs more than it saves.
_WORTH_PROCESSES = 200


def label_audio(cache: Place, *, workers: int | None = None) -> tuple[pa.Table, list[str]]:
    """`derive_audio_labels` for a scanned cache, whose manifest is stored again."""
    with cache_lock(cache):
        root = Location.of(read_record(cache).source_root)
        manifest, notes = derive_audio_labels(read_manifest(cache), root, workers=workers)
        write_manifest(cache, manifest)
    return manifest, notes


def derive_audio_labels(
    manifest: pa.Table, root: Location, *, workers: int | None = None
) -> tuple[pa.Table, list[str]]:
    """Fill `audio_fake` and `audio_fake_basis` for fakes of unknown audio and their originals, once each."""
    paths, originals, labels, status, audio, basis = (
        manifest[name].to_pylist() for name in ("path", "original", "label", "status", "audio_fake", "audio_fake_basis")
    )
    present = {path: row for row, path in enumerate(paths) if status[row] != "missing"}
    unknown = [row for row, label in enumerate(labels) if label == "fake" and audio[row] is None and not basis[row]]
    groups = defaultdict(list)
    for row in unknown:
        if paths[row] in present and originals[row] in present and not audio[present[originals[row]]]:
            groups[present[originals[row]]].append(row)
    count = sum(map(len, groups.values()))

    parallel = joblib.Parallel(1 if count < _WORTH_PROCESSES else workers or -1, return_as="generator")
    compare = joblib.delayed(_compare_files)
    results = parallel(
        compare(root / paths[real], [root / paths[row] for row in rows]) for real, rows in groups.items()
    )
    outcomes: Counter[bool | None] = Counter()
    with tqdm(desc="Comparing sound", total=count, unit="video", disable=None, leave=False) as progress:
        for found, (real, rows) in zip(results, groups.items(), strict=True):
            for row, reason in zip(rows, found, strict=True):
                audio[row], basis[row] = _LABELS.get(reason), reason if reason else None
                outcomes[audio[row]] += 1
            if audio[real] is None and _LABELS.keys() & found:
                audio[real], basis[real] = False, ASSUMED
            progress.update(len(rows))

    notes = []
    if count:
        notes.append(
            f"Audio labels of {count:,} fakes, assuming that each original's sound is real: {outcomes[True]:,} fake, "
            f"{outcomes[False]:,} real, {outcomes[None]:,} still unknown; see the column audio_fake_basis."
        )
    if len(unknown) > count:
        notes.append(
            f"No audio label for {len(unknown) - count:,} fakes: they or their originals are not in the source."
        )
    return with_columns(manifest, audio_fake=audio, audio_fake_basis=basis), notes


def compare_sounds(original: np.ndarray, other: np.ndarray) -> str:
    """SAME, DIFFERENT or UNDECIDED for two results of `speech_band`, whatever their gain and a small shift."""
    correlation = np.abs(signal.correlate(other, original, method="fft"))
    lags = signal.correlation_lags(len(other), len(original))
    lag = int(lags[np.where(np.abs(lags) <= MAX_SHIFT_S * RATE, correlation, -1).argmax()])
    original, other = original[max(-lag, 0) :], other[max(lag, 0) :]
    stretch = round(STRETCH_S * RATE)
    length = min(len(original), len(other)) // stretch * stretch
    pair = np.stack([original[:length], other[:length]]).reshape(2, -1, stretch)
    power = np.square(np.abs(pair)).sum(axis=2)
    if not power.any(axis=1).all():
        return UNDECIDED
    loud = (power > power.max(axis=1, keepdims=True) / 10 ** (QUIET_DB / 10)).any(axis=0)
    likeness = (np.abs((pair[0] * pair[1].conj()).sum(axis=1)) / np.sqrt(power.prod(axis=0) + 1e-12))[loud]
    changed = (likeness < 0.6).sum()
    if changed >= 2:
        return DIFFERENT
    return SAME if not changed and np.median(likeness) > 0.9 else UNDECIDED


def speech_band(sound: Sound) -> np.ndarray:
    """Complex [S] at RATE. As an analytic signal, it compares equal across a shift by part of a sample."""
    common = math.gcd(RATE, sound.sample_rate)
    samples = signal.resample_poly(sound.waveform / 32768, RATE // common, sound.sample_rate // common)
    return signal.hilbert(signal.sosfilt(signal.butter(4, BAND_HZ, "bandpass", fs=RATE, output="sos"), samples))


def _compare_files(original: Location, fakes: list[Location]) -> list[str]:
    """One basis per fake; "" where a file has gone, so that a later run tries again."""
    try:
        reference, *others = _read([original, *fakes])
    except FileNotFoundError:
        return [""] * len(fakes)
    return [NO_SOUND if reference is None or other is None else compare_sounds(reference, other) for other in others]


def _read(files: list[Location]) -> Iterator[np.ndarray | None]:
    for location in files:
        try:
            with location.open() as file:
                sound = read_sound(file)
        except RefusedVideoError:
            sound = None
        yield speech_band(sound) if sound else None
