"""Audio labels for datasets that have none, from comparing each fake's sound with its original's.

The original's sound is assumed to be real. A fake with the same sound then has real audio, and one with another sound
has fake audio. The column `audio_fake_basis` says how each label came about, and also marks the fakes that were
compared without a result, so that no run decodes them again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import StrEnum

import joblib
import numpy as np
import pyarrow as pa
from tqdm import tqdm

from ...core.storage import Location, Place
from ...manifests.rows import ManifestRow
from ...manifests.schema import Status, with_columns
from ...manifests.store import cache_lock, read_manifest, read_record, write_manifest
from ..media.decoding import RefusedVideoError
from ..media.sound import read_sound
from .sound_comparison import Verdict, compare_sounds, speech_band


class Basis(StrEnum):
    """The values of the column `audio_fake_basis`."""

    ASSUMED = "assumed real, being an original"
    SAME = "the same sound as its original, which is assumed real"
    DIFFERENT = "another sound than its original, which is assumed real"
    UNDECIDED = "unknown: comparing it with its original is inconclusive"
    NO_SOUND = "unknown: it or its original has no readable sound"


_BASIS_OF_VERDICT = {Verdict.SAME: Basis.SAME, Verdict.DIFFERENT: Basis.DIFFERENT, Verdict.UNDECIDED: Basis.UNDECIDED}
# The bases that settle `audio_fake`. Under any other it stays null.
_AUDIO_FAKE: dict[Basis | None, bool] = {Basis.ASSUMED: False, Basis.SAME: False, Basis.DIFFERENT: True}

_COLUMNS_READ = ["path", "original", "label", "status", "audio_fake", "audio_fake_basis"]
# Below this many fakes, starting processes costs more than it saves.
_MIN_FAKES_FOR_PROCESSES = 200
_EVERY_CORE = -1  # as joblib spells it


def label_audio(cache: Place, *, workers: int | None = None) -> tuple[pa.Table, list[str]]:
    """Derive the audio labels of a scanned cache, and store them in its manifest.

    Args:
        cache: A folder or an `s3://` prefix. Its source must still be where it was scanned.
        workers: How many processes decode sound; by default one for each core.

    Returns:
        The stored manifest, and notes for the user.

    Raises:
        AvshardsError: If `cache` is no cache, or another process is writing it.
    """
    with cache_lock(cache):
        root = Location.of(read_record(cache).source_root)
        manifest, notes = derive_audio_labels(read_manifest(cache), root, workers=workers)
        write_manifest(cache, manifest)
    return manifest, notes


def derive_audio_labels(
    manifest: pa.Table, root: Location, *, workers: int | None = None
) -> tuple[pa.Table, list[str]]:
    """Fill `audio_fake` and `audio_fake_basis` for the fakes whose audio is unknown, and for their originals.

    Args:
        manifest: Rows that have a label or a basis already stay as they are.
        root: What the manifest's paths are relative to.
        workers: How many processes decode sound; by default one for each core.

    Returns:
        The new manifest, and notes for the user.
    """
    videos: list[ManifestRow] = manifest.select(_COLUMNS_READ).to_pylist()
    unlabelled = [row for row, video in enumerate(videos) if _needs_comparing(video)]
    fakes_by_original = _by_original(unlabelled, videos)
    bases = _compare_all(fakes_by_original, [video["path"] for video in videos], root, workers)

    audio_fake = [video["audio_fake"] for video in videos]
    audio_fake_basis = [video["audio_fake_basis"] for video in videos]
    for original, fakes in fakes_by_original.items():
        for fake in fakes:
            audio_fake[fake] = _AUDIO_FAKE.get(bases[fake])
            audio_fake_basis[fake] = bases[fake]
        has_settled_a_fake = any(bases[fake] in _AUDIO_FAKE for fake in fakes)
        if has_settled_a_fake and audio_fake[original] is None:
            audio_fake[original] = _AUDIO_FAKE[Basis.ASSUMED]
            audio_fake_basis[original] = Basis.ASSUMED

    labelled = with_columns(manifest, audio_fake=audio_fake, audio_fake_basis=audio_fake_basis)
    return labelled, _notes(bases.values(), num_skipped=len(unlabelled) - len(bases))


def _needs_comparing(video: ManifestRow) -> bool:
    return video["label"] == "fake" and video["audio_fake"] is None and not video["audio_fake_basis"]


def _by_original(fakes: list[int], videos: list[ManifestRow]) -> dict[int, list[int]]:
    """The rows of the `fakes` that can be compared, by their original's row, so that each original is decoded once."""
    row_of_file = {video["path"]: row for row, video in enumerate(videos) if video["status"] != Status.MISSING}
    fakes_by_original = defaultdict(list)
    for row in fakes:
        fake = videos[row]
        if fake["path"] not in row_of_file or fake["original"] not in row_of_file:
            continue
        original = row_of_file[fake["original"]]
        if not videos[original]["audio_fake"]:  # a sound that is known to be fake is no reference
            fakes_by_original[original].append(row)
    return fakes_by_original


def _compare_all(
    fakes_by_original: dict[int, list[int]], paths: list[str], root: Location, workers: int | None
) -> dict[int, Basis | None]:
    """The result of `_compare_files` for each fake, by its row."""
    num_fakes = sum(len(fakes) for fakes in fakes_by_original.values())
    processes = workers or _EVERY_CORE
    if num_fakes < _MIN_FAKES_FOR_PROCESSES:
        processes = 1
    tasks = (
        joblib.delayed(_compare_files)(root / paths[original], [root / paths[fake] for fake in fakes])
        for original, fakes in fakes_by_original.items()
    )
    results = joblib.Parallel(processes, return_as="generator")(tasks)

    bases: dict[int, Basis | None] = {}
    with tqdm(desc="Comparing sound", total=num_fakes, unit="video", disable=None, leave=False) as progress:
        for result, fakes in zip(results, fakes_by_original.values(), strict=True):
            bases.update(zip(fakes, result, strict=True))
            progress.update(len(fakes))
    return bases


def _compare_files(original: Location, fakes: list[Location]) -> list[Basis | None]:
    """One basis for each fake. All are None where a file has gone, so that a later run tries again."""
    try:
        reference = _read_speech(original)
        return [_basis_for(reference, _read_speech(fake)) for fake in fakes]
    except FileNotFoundError:
        return [None] * len(fakes)


def _basis_for(reference: np.ndarray | None, speech: np.ndarray | None) -> Basis:
    if reference is None or speech is None:
        return Basis.NO_SOUND
    return _BASIS_OF_VERDICT[compare_sounds(reference, speech)]


def _read_speech(video: Location) -> np.ndarray | None:
    """The `speech_band` of a video, or None where it has no sound that can be decoded."""
    try:
        with video.open() as file:
            sound = read_sound(file)
    except RefusedVideoError:
        return None
    return speech_band(sound) if sound else None


def _notes(bases: Iterable[Basis | None], *, num_skipped: int) -> list[str]:
    labels = Counter(_AUDIO_FAKE.get(basis) for basis in bases)
    notes = []
    if labels:
        notes.append(
            f"Audio labels of {labels.total():,} fakes, assuming that each original's sound is real: "
            f"{labels[True]:,} fake, {labels[False]:,} real, {labels[None]:,} still unknown; "
            "see the column audio_fake_basis."
        )
    if num_skipped:
        notes.append(f"No audio label for {num_skipped:,} fakes: they or their originals are not in the source.")
    return notes
