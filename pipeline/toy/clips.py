"""One toy video: a swaying, talking person, and the forgeries that can be applied to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ..media.encoding import write_video
from ..settings import PreprocessSettings
from .faces import MOUTH_Y, Person, backdrop, draw_face
from .voices import Voice, speak

FRAME_RATE = 25
_SCENE_SHAPE = (144, 192)


@dataclass(frozen=True)
class Patch:
    """A region that a forger redraws, and the flaws that give it away. Lengths are in face sizes."""

    y: float
    half_width: float
    half_height: float
    tint: tuple[float, float, float]  # gains of red, green and blue
    flicker: float


PATCHES = {
    "face": Patch(0.06, 0.29, 0.33, (0.82, 1.0, 1.22), 0.08),
    "greenish_face": Patch(0.04, 0.31, 0.35, (0.84, 1.06, 1.0), 0.05),
    "flickering_face": Patch(0.06, 0.29, 0.33, (0.92, 1.0, 1.1), 0.16),
    "mouth": Patch(MOUTH_Y + 0.03, 0.26, 0.17, (0.8, 0.98, 1.25), 0.1),
    "jaw": Patch(MOUTH_Y, 0.3, 0.22, (0.86, 0.92, 1.2), 0.06),
}


@dataclass(frozen=True, kw_only=True)
class Clip:
    """People are given by their seeds. Clips that share `take` share the scene, the movement and the real speech."""

    person: int
    take: int
    swap: str | None = None  # the patch that shows the face donor
    face_donor: int = 0
    lip_sync: str | None = None  # the patch in which the mouth follows other speech
    voice_donor: int | None = None  # whose cloned voice replaces the sound; it starts with silence


def write_clip(
    path: Path, clip: Clip, *, seconds: float = 2, sample_rate: int = 16000, crop_size: int | None = None
) -> None:
    """Write a small scene or, with `crop_size`, a face crop framed as preprocessing would frame it."""
    random = np.random.default_rng([clip.take, 5])
    spoken = heard = speak(Voice.from_seed(clip.person), seconds=seconds, sample_rate=sample_rate, seed=clip.take)
    if clip.voice_donor is not None:
        voice, silence_s = Voice.from_seed(clip.voice_donor), random.uniform(0.06, 0.2)
        heard = speak(
            voice, seconds=seconds, sample_rate=sample_rate, seed=clip.take + 1, cloned=True, silence_s=silence_s
        )
    at_frames = np.arange(round(seconds * FRAME_RATE)) * sample_rate // FRAME_RATE
    frames = _frames(clip, spoken.mouth_open[at_frames], heard.mouth_open[at_frames], crop_size)
    # Varied quality keeps the bit rate from giving the forgeries away.
    crf = int(np.random.default_rng([clip.take, *path.name.encode()]).integers(16, 26))
    write_video(path, frames, frame_rate=FRAME_RATE, crf=crf, waveform=heard.waveform, sample_rate=sample_rate)


def _frames(clip: Clip, spoken: np.ndarray, heard: np.ndarray, crop_size: int | None) -> Iterator[np.ndarray]:
    random = np.random.default_rng([clip.take, 6])
    if crop_size:
        framing = PreprocessSettings()
        wall, size = backdrop(crop_size, crop_size, clip.take), crop_size / framing.crop_scale
        rest, reach = np.array([crop_size / 2, crop_size / 2 - framing.crop_drop * size]), 0.015
    else:
        wall, size = backdrop(*_SCENE_SHAPE, clip.take), random.uniform(58, 72)
        rest, reach = np.array([random.uniform(0.4, 0.6), 0.42]) * _SCENE_SHAPE[::-1], 0.08
    speeds, phases = random.uniform(1, 3, 2), random.uniform(0, 2 * np.pi, 2)
    person = Person.from_seed(clip.person)
    shown = Person.from_seed(clip.face_donor) if clip.swap else person
    for number in range(len(spoken)):
        x, y = rest + size * reach * np.array([1, 0.4]) * np.sin(speeds * number / FRAME_RATE + phases)
        frame = wall.copy()
        draw_face(frame, person, centre=(x, y), size=size, mouth_open=spoken[number])
        for patch, mouth_open in [(clip.swap, spoken[number]), (clip.lip_sync, heard[number])]:
            if patch:
                forged = wall.copy()
                draw_face(forged, shown, centre=(x, y), size=size, mouth_open=mouth_open)
                frame = _paste(frame, forged, PATCHES[patch], centre=(x, y), size=size, random=random)
        yield frame


def _paste(
    frame: np.ndarray,
    forged: np.ndarray,
    patch: Patch,
    *,
    centre: tuple[float, float],
    size: float,
    random: np.random.Generator,
) -> np.ndarray:
    gains = np.diag(patch.tint) * (1 + patch.flicker * random.uniform(-1, 1))
    forged = cv2.transform(cv2.GaussianBlur(forged, (0, 0), size / 90), gains)
    mask: np.ndarray = np.zeros(frame.shape[:2], np.float32)
    outline = (centre[0], centre[1] + patch.y * size), (2 * patch.half_width * size, 2 * patch.half_height * size), 0
    mask = cv2.blur(cv2.ellipse(mask, outline, (1,), cv2.FILLED), (3, 3))
    return cv2.blendLinear(forged, frame, mask, 1 - mask)
