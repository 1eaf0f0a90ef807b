"""A labelled dataset of toy videos, with a shortcut to find: every cloned voice starts with silence."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

import pyarrow as pa
from pyarrow import csv

from ...core.errors import AvshardsError
from ...core.storage import Location
from .clips import Clip, write_clip
from .faces import Person

LIST_FILE = "videos.csv"

# Each dataset's seed owns a block of this many people, so that two toy datasets share nobody.
_PEOPLE_PER_SEED = 1000
# Each person owns a block of this many scenes, so that no two people share a wall or their speech.
_SCENES_PER_PERSON = 1000
# A take has three real videos, each the original of one fake.
_SCENES_PER_TAKE = 3
# A scene uses its seed and the next, which is for its cloned speech.
_SEEDS_PER_SCENE = 2
# Drawing and encoding mostly release the GIL, so two videos are written at once.
_WRITER_THREADS = 2


class _ListRow(TypedDict):
    """One line of the CSV list."""

    path: str
    label: str
    identity: str
    donors: str | None
    method: str | None
    video_fake: bool
    audio_fake: bool
    race: str
    gender: str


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
    """Write a toy dataset, half real and half fake, and its CSV list.

    People lend faces and voices to each other in pairs, so an identity-disjoint split loses no video.

    Args:
        folder: Where to write it.
        people: How many people it shows.
        takes: How many sets of `videos_per_take()` videos each person has.
        seconds: The length of each video.
        sample_rate: Of their sound, in Hz.
        cropped: Whether the videos are face crops rather than small scenes.
        crop_size: The side of those crops, in pixels.
        seed: Chooses the people. The same arguments give the same files.
        on_video: Called once for each video that is written.

    Returns:
        The path of the list.

    Raises:
        AvshardsError: There are fewer than two people.
    """
    if people < 2:
        raise AvshardsError(f"people is {people}; a toy dataset needs at least 2, to lend each other faces and voices.")
    folder = Path(folder)
    first_person = seed * _PEOPLE_PER_SEED
    clips = {}
    for number, take in itertools.product(range(people), range(takes)):
        person = first_person + number
        partner = first_person + _partner_of(number, people)
        for kind, clip in _clips_of_take(person, partner, take).items():
            clips[f"{_name(person)}/{take}-{kind}.mp4"] = clip

    def write(path: str) -> None:
        size = crop_size if cropped else None
        write_clip(folder / path, clips[path], seconds=seconds, sample_rate=sample_rate, crop_size=size)

    with ThreadPoolExecutor(_WRITER_THREADS) as pool:
        for _ in pool.map(write, clips):
            on_video()
    rows = [_row(path, clip) for path, clip in clips.items()]
    with (Location.of(folder) / LIST_FILE).create() as stream:
        csv.write_csv(pa.Table.from_pylist(rows), stream)
    return folder / LIST_FILE


def videos_per_take() -> int:
    """How many videos each person has in each take."""
    return len(_clips_of_take(person=0, partner=1, take=0))


def _partner_of(number: int, people: int) -> int:
    """Who lends to person `number`: 0 and 1 are a pair, as are 2 and 3. An odd one out takes the one before."""
    if number % 2 == 0 and number + 1 < people:
        return number + 1
    return number - 1


def _clips_of_take(person: int, partner: int, take: int) -> dict[str, Clip]:
    """Three real clips and a fake of each, by the names that their files get."""
    first_scene = person * _SCENES_PER_PERSON + take * _SCENES_PER_TAKE
    scenes = range(first_scene, first_scene + _SCENES_PER_TAKE)
    first, second, third = (Clip(person=person, take=scene * _SEEDS_PER_SCENE) for scene in scenes)
    return {
        "real-a": first,
        "real-b": second,
        "real-c": third,
        "faceswap": replace(first, swap="face", face_donor=partner),
        "voiceclone": replace(second, voice_donor=partner),
        "lipsync": replace(third, lip_sync="mouth", voice_donor=partner),
    }


def _method_of(clip: Clip) -> str | None:
    if clip.swap:
        return "faceswap"
    if clip.lip_sync:
        return "lipsync"
    if clip.voice_donor is not None:
        return "voiceclone"
    return None


def _row(path: str, clip: Clip) -> _ListRow:
    method = _method_of(clip)
    donor = clip.face_donor if clip.swap else clip.voice_donor
    person = Person.from_seed(clip.person)
    return {
        "path": path,
        "label": "fake" if method else "real",
        "identity": _name(clip.person),
        "donors": None if donor is None else _name(donor),
        "method": method,
        "video_fake": bool(clip.swap or clip.lip_sync),
        "audio_fake": clip.voice_donor is not None,
        "race": "darker" if person.tone > 0.5 else "lighter",
        "gender": "women" if person.long_hair else "men",
    }


def _name(person: int) -> str:
    return f"person{person:03d}"
