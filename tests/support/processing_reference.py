"""What each processing version makes of two committed videos.

To record a new version: `PYTHONPATH=tests python -m support.processing_reference NUMBER`.
"""

import sys
from pathlib import Path

import numpy as np

from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.toy.voices import Voice, speak

from .scenes import process, scene

FOLDER = Path(__file__).parents[1] / "released" / "processing"
# It is committed, since another encoder would give other pixels.
VIDEO = FOLDER / "two-people.mp4"
ANTIPHASE_VIDEO = FOLDER / "antiphase.mkv"
FRAMES = 40
SAMPLE_RATE = 44100

# Every setting is named, so that another default is not taken for another way of processing.
SETTINGS = {"crop_size": 32, "crop_scale": 1.36, "crop_drop": 0.23, "max_faces": 4, "jpeg_quality": 96}
SETTINGS |= {"cropped": False, "align": False, "image_format": "jpeg", "perturb": None, "perturb_seed": 0}
CASES = {
    "tracked": {},
    "aligned": {"align": True, "image_format": "png"},
    "cropped": {"cropped": True},
    "perturbed": {"perturb": "rotate"},
}
# The mean difference that other processors and libraries may cause: in grey levels, pixels, seconds, full scale and
# the logarithm of power. The lowest libraries differ by 1.5 levels and 0.11 pixels; a crop moved by 1% by 2.9 and 0.35.
TOLERANCES = {"frames": 2.5, "crops": 0.2, "states": 0, "times_s": 1e-6, "waveform": 1e-4, "mel": 0.02}
# These keep a record small.
FRAME_STEP = 8
SOUND_STEP = 16


def write_source():
    """One person walks across the picture, and a second is hidden for a moment. The sound starts late."""
    frames = []
    for number in range(FRAMES):
        people = [(1, 80 + number, 100, 80)]
        if number not in range(18, 21):
            people.append((2, 240, 120, 60))
        frames.append(scene(number, *people))
    speech = speak(Voice.from_seed(1), seconds=1.5, sample_rate=SAMPLE_RATE, seed=0)
    write_video(VIDEO, frames, crf=24, waveform=speech.waveform, sample_rate=SAMPLE_RATE, audio_offset_s=0.05)


def write_antiphase_source():
    """Black frames, and speech whose two channels cancel."""
    speech = speak(Voice.from_seed(1), seconds=0.5, sample_rate=16000, seed=0).waveform
    write_video(
        ANTIPHASE_VIDEO, np.zeros((13, 16, 16, 3), np.uint8), waveform=np.stack([speech, -speech]), audio_codec="flac"
    )


def make_samples(**changes):
    """By `case/part`, what the installed avshards stores."""
    arrays = {}
    for case, settings in CASES.items():
        stored = process(VIDEO, **SETTINGS | settings | changes)
        reader = stored.reader
        numbers = range(0, len(reader.times_s), FRAME_STEP)
        corners = np.array([[0, 0, 1], [reader.crop_size, reader.crop_size, 1]]).T
        arrays[f"{case}/frames"] = np.stack([reader.frames(numbers, track=n) for n in range(len(reader.states))])
        arrays[f"{case}/crops"] = np.nan_to_num(reader.geometry()["crop_transforms"] @ corners).astype(np.float32)
        arrays[f"{case}/states"] = reader.states
        arrays[f"{case}/times_s"] = reader.times_s
        if case == "tracked":
            arrays[f"{case}/waveform"] = stored.waveform[::SOUND_STEP]
            arrays[f"{case}/mel"] = reader.mel(0, reader.num_columns)[:, ::SOUND_STEP]
    arrays["antiphase/waveform"] = process(ANTIPHASE_VIDEO, **SETTINGS | {"cropped": True}).waveform[::SOUND_STEP]
    return arrays


def recorded(version):
    return dict(np.load(FOLDER / f"{version}.npz"))


def differing_parts(arrays, reference):
    def differs(name):
        if arrays[name].shape != reference[name].shape:
            return True
        return np.abs(arrays[name].astype(float) - reference[name]).mean() > TOLERANCES[name.partition("/")[2]]

    return [name for name in reference if differs(name)]


if __name__ == "__main__":
    if not VIDEO.exists():
        write_source()
    if not ANTIPHASE_VIDEO.exists():
        write_antiphase_source()
    samples = make_samples()
    with (FOLDER / f"{int(sys.argv[1])}.npz").open("xb") as file:  # a recorded version never changes
        np.savez_compressed(file, **samples)
