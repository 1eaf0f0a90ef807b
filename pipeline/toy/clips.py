"""One toy video: a swaying, talking person, and the forgeries that can be applied to them.

A forgery of the picture draws the frame a second time, with another person or another mouth, and pastes a patch of that
drawing over the first. The patch is blurred, tinted and flickering, so that a small model can learn to find it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ..media.encoding import write_video
from ..settings import PreprocessSettings
from .faces import MOUTH_Y, Person, backdrop, draw_face
from .seeds import Stream, generator
from .voices import Speech, Voice, speak

FRAME_RATE = 25
# A scene is small, so that it is quick to draw and to search for faces.
_SCENE_HEIGHT_PX = 144
_SCENE_WIDTH_PX = 192
_SCENE_FACE_RANGE_PX = (58, 72)
# Where the face rests in a scene, as shares of its width and height: near the middle, with room for the shoulders.
_SCENE_X_RANGE = (0.4, 0.6)
_SCENE_Y = 0.42
# How far a head sways to each side, in face sizes. A crop follows its face, so little movement is left in it.
_SCENE_SWAY = 0.08
_CROP_SWAY = 0.015
# A head moves less up and down than sideways.
_SWAY_SHARES_XY = np.array([1, 0.4])
_SWAY_RANGE_RADIANS_PER_S = (1, 3)
# The standard deviation of a patch's blur is the face's size over this.
_FACE_SIZE_PER_BLUR = 90
# The silence before a cloned voice, which is the shortcut that the audit should find.
_CLONE_SILENCE_RANGE_S = (0.06, 0.2)
# Each video gets a random x264 quality from this range, which keeps the bit rate from giving the forgeries away.
_CRF_RANGE = (16, 26)


@dataclass(frozen=True)
class Patch:
    """An oval region that a forger redraws, and the flaws that give it away. Lengths are in face sizes."""

    y: float  # of its middle, below the centre of the face
    half_width: float
    half_height: float
    tint: tuple[float, float, float]  # gains of red, green and blue
    flicker: float  # the most by which its brightness strays in a frame, as a share


PATCHES = {
    "face": Patch(y=0.06, half_width=0.29, half_height=0.33, tint=(0.82, 1.0, 1.22), flicker=0.08),
    "greenish_face": Patch(y=0.04, half_width=0.31, half_height=0.35, tint=(0.84, 1.06, 1.0), flicker=0.05),
    "flickering_face": Patch(y=0.06, half_width=0.29, half_height=0.33, tint=(0.92, 1.0, 1.1), flicker=0.16),
    "mouth": Patch(y=MOUTH_Y + 0.03, half_width=0.26, half_height=0.17, tint=(0.8, 0.98, 1.25), flicker=0.1),
    "jaw": Patch(y=MOUTH_Y, half_width=0.3, half_height=0.22, tint=(0.86, 0.92, 1.2), flicker=0.06),
}


@dataclass(frozen=True, kw_only=True)
class Clip:
    """What a video shows. People are given by their seeds, and patches by their names in `PATCHES`."""

    person: int
    take: int  # a seed: clips that share it share the scene, the movement and the real speech
    swap: str | None = None  # the patch that shows the face donor
    face_donor: int = 0
    lip_sync: str | None = None  # the patch in which the mouth follows other speech
    voice_donor: int | None = None  # whose cloned voice replaces the sound; it starts with silence


@dataclass(frozen=True)
class _Scene:
    """A wall, and how a face moves before it. Each pair is for x and y."""

    wall: np.ndarray  # uint8 RGB [height, width, 3]
    face_size_px: float
    rest_px: np.ndarray
    sway_px: np.ndarray
    radians_per_s: np.ndarray
    phases: np.ndarray

    def face_centre(self, frame_number: int) -> tuple[float, float]:
        angles = self.radians_per_s * frame_number / FRAME_RATE + self.phases
        x, y = self.rest_px + self.sway_px * np.sin(angles)
        return x, y

    def draw(self, person: Person, centre: tuple[float, float], mouth_open: float) -> np.ndarray:
        frame = self.wall.copy()
        draw_face(frame, person, centre=centre, size=self.face_size_px, mouth_open=mouth_open)
        return frame


def write_clip(
    path: Path, clip: Clip, *, seconds: float = 2, sample_rate: int = 16000, crop_size: int | None = None
) -> None:
    """Draw, voice and encode one video.

    Args:
        path: The file to write. Its name helps to choose the encoder's quality.
        clip: What the video shows.
        seconds: Its length.
        sample_rate: Of its sound, in Hz.
        crop_size: The side in pixels of a face crop, framed as preprocessing would frame it. None gives a small scene.
    """
    spoken = speak(Voice.from_seed(clip.person), seconds=seconds, sample_rate=sample_rate, seed=clip.take)
    heard = spoken
    if clip.voice_donor is not None:
        heard = _cloned_speech(clip.voice_donor, clip.take, seconds=seconds, sample_rate=sample_rate)

    frame_numbers = np.arange(round(seconds * FRAME_RATE))
    sample_of_frame = frame_numbers * sample_rate // FRAME_RATE
    frames = _frames(clip, spoken.mouth_open[sample_of_frame], heard.mouth_open[sample_of_frame], crop_size)

    # A fake shares its take with its original, so the file's name is part of this seed.
    random = np.random.default_rng([clip.take, *path.name.encode()])
    crf = int(random.integers(*_CRF_RANGE))
    write_video(path, frames, frame_rate=FRAME_RATE, crf=crf, waveform=heard.waveform, sample_rate=sample_rate)


def _cloned_speech(donor: int, take: int, *, seconds: float, sample_rate: int) -> Speech:
    """Other syllables than the take's own, in a clone of the donor's voice."""
    silence_s = generator(take, Stream.LEADING_SILENCE).uniform(*_CLONE_SILENCE_RANGE_S)
    voice = Voice.from_seed(donor)
    return speak(voice, seconds=seconds, sample_rate=sample_rate, seed=take + 1, cloned=True, silence_s=silence_s)


def _frames(
    clip: Clip, mouth_as_spoken: np.ndarray, mouth_as_heard: np.ndarray, crop_size: int | None
) -> Iterator[np.ndarray]:
    """The clip's frames, as uint8 RGB. The mouth's openings are float [frames], for the real and the final sound."""
    random = generator(clip.take, Stream.SCENE)
    scene = _random_scene(clip.take, crop_size, random)
    person = Person.from_seed(clip.person)
    forged_person = Person.from_seed(clip.face_donor) if clip.swap else person

    for number in range(len(mouth_as_spoken)):
        centre = scene.face_centre(number)
        frame = scene.draw(person, centre, mouth_as_spoken[number])
        # A face swap keeps the real lip movement. A lip sync comes on top of it, and follows the final sound.
        forgeries = [(clip.swap, mouth_as_spoken[number]), (clip.lip_sync, mouth_as_heard[number])]
        for patch_name, mouth_open in forgeries:
            if patch_name:
                forged = scene.draw(forged_person, centre, mouth_open)
                patch = PATCHES[patch_name]
                flawed = _with_flaws(forged, patch, scene.face_size_px, random)
                frame = _paste(flawed, frame, patch, centre, scene.face_size_px)
        yield frame


def _random_scene(take: int, crop_size: int | None, random: np.random.Generator) -> _Scene:
    if crop_size:
        framing = PreprocessSettings()
        wall = backdrop(crop_size, crop_size, take)
        face_size_px = crop_size / framing.crop_scale
        rest_x = crop_size / 2
        rest_y = crop_size / 2 - framing.crop_drop * face_size_px
        sway = _CROP_SWAY
    else:
        wall = backdrop(_SCENE_HEIGHT_PX, _SCENE_WIDTH_PX, take)
        face_size_px = random.uniform(*_SCENE_FACE_RANGE_PX)
        rest_x = random.uniform(*_SCENE_X_RANGE) * _SCENE_WIDTH_PX
        rest_y = _SCENE_Y * _SCENE_HEIGHT_PX
        sway = _SCENE_SWAY
    return _Scene(
        wall=wall,
        face_size_px=face_size_px,
        rest_px=np.array([rest_x, rest_y]),
        sway_px=face_size_px * sway * _SWAY_SHARES_XY,
        radians_per_s=random.uniform(*_SWAY_RANGE_RADIANS_PER_S, size=2),
        phases=random.uniform(0, 2 * np.pi, size=2),
    )


def _with_flaws(frame: np.ndarray, patch: Patch, face_size_px: float, random: np.random.Generator) -> np.ndarray:
    """The whole frame blurred, tinted, and a little brighter or darker."""
    brightness = 1 + patch.flicker * random.uniform(-1, 1)
    blurred = cv2.GaussianBlur(frame, (0, 0), face_size_px / _FACE_SIZE_PER_BLUR)
    return cv2.transform(blurred, np.diag(patch.tint) * brightness)


def _paste(
    forged: np.ndarray, frame: np.ndarray, patch: Patch, face_centre: tuple[float, float], face_size_px: float
) -> np.ndarray:
    """`frame` with the patch's oval taken from `forged`, and a slightly soft seam."""
    face_x, face_y = face_centre
    centre = (face_x, face_y + patch.y * face_size_px)
    diameters = (2 * patch.half_width * face_size_px, 2 * patch.half_height * face_size_px)
    upright_box = (centre, diameters, 0)
    blank = np.zeros(frame.shape[:2], np.float32)
    hard_mask = cv2.ellipse(blank, upright_box, (1,), cv2.FILLED)
    mask = cv2.blur(hard_mask, (3, 3))
    return cv2.blendLinear(forged, frame, mask, 1 - mask)
