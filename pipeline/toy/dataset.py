"""A labelled dataset of toy videos, with a shortcut to find: every cloned voice starts with silence."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from ...core.errors import AvshardsError
from ...core.storage import Location
from .clips import Clip, write_clip
from .faces import Person

LIST_FILE = "videos.csv"


def generate_dataset(
    folder: str | os.PathLike[str],
    *,
    people: int = 12,
    takes: int = 1,
    seconds: float = 2,
    sample_rate: int = 16000,
    cropped: bool = False,
    crop_size: int = 224,
    seed: int = 0,
    on_video: Callable[[], object] = lambda: None,
) -> Path:
    """Write `videos_per_take()` videos for each person and take, and return the path of their CSV list.

    People lend faces and voices to each other in pairs, so an identity-disjoint split loses no video.
    """
    if people < 2:
        raise AvshardsError(f"people is {people}; a toy dataset needs at least 2, to lend each other faces and voices.")
    folder, first = Path(folder), seed * 1000
    clips = {}
    for number, take in itertools.product(range(people), range(takes)):
        partner = number ^ 1 if number ^ 1 < people else number - 1
        for kind, clip in _clips(first + number, first + partner, take).items():
            clips[f"{_name(clip.person)}/{take}-{kind}.mp4"] = clip

    def write(path: str) -> None:
        size = crop_size if cropped else None
        write_clip(folder / path, clips[path], seconds=seconds, sample_rate=sample_rate, crop_size=size)

    with ThreadPoolExecutor(2) as pool:
        for _ in pool.map(write, clips):
            on_video()
    rows = [_row(path, clip) for path, clip in clips.items()]
    with (Location.of(folder) / LIST_FILE).create() as stream:
        csv.write_csv(pa.Table.from_pylist(rows), stream)
    return folder / LIST_FILE


def videos_per_take() -> int:
    return len(_clips(0, 1, 0))


def _clips(person: int, partner: int, take: int) -> dict[str, Clip]:
    first, second, third = (Clip(person=person, take=(person * 1000 + take * 3 + scene) * 2) for scene in range(3))
    return {
        "real-a": first,
        "real-b": second,
        "real-c": third,
        "faceswap": replace(first, swap="face", face_donor=partner),
        "voiceclone": replace(second, voice_donor=partner),
        "lipsync": replace(third, lip_sync="mouth", voice_donor=partner),
    }


def _row(path: str, clip: Clip) -> dict[str, object]:
    audio_fake = clip.voice_donor is not None
    method = "faceswap" if clip.swap else "lipsync" if clip.lip_sync else "voiceclone" if audio_fake else None
    donor, person = clip.face_donor if clip.swap else clip.voice_donor, Person.from_seed(clip.person)
    return {
        "path": path,
        "label": "fake" if method else "real",
        "identity": _name(clip.person),
        "donors": None if donor is None else _name(donor),
        "method": method,
        "video_fake": bool(clip.swap or clip.lip_sync),
        "audio_fake": audio_fake,
        "race": "darker" if person.tone > 0.5 else "lighter",
        "gender": "women" if person.long_hair else "men",
    }


def _name(person: int) -> str:
    return f"person{person:03d}"
