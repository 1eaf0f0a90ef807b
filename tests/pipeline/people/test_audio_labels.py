import json

import numpy as np
import pytest

from avshards.manifests import read_manifest
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.media.sound import read_sound
from avshards.pipeline.people.audio_labels import Basis
from avshards.pipeline.people.sound_comparison import Verdict, compare_sounds, speech_band
from avshards.pipeline.toy.voices import Voice, speak

RATE = 48000


def write(path, waveform, sample_rate=RATE, **options):
    write_video(path, np.zeros((5, 16, 16, 3), np.uint8), waveform=waveform, sample_rate=sample_rate, **options)


def speech(person):
    return speak(Voice.from_seed(person), seconds=3, sample_rate=RATE, seed=1).waveform


def test_a_fakes_audio_is_labelled_by_its_originals(cli, tmp_path):
    part, own, other = tmp_path / "part", speech(1), speech(2)
    write(part / "real.mp4", own)
    write(part / "encoded_again.mp4", own / 2, audio_codec="libopus", audio_offset_s=0.1)
    write(part / "converted.mp4", other)
    write(part / "half_converted.mp4", np.concatenate([own[: len(own) // 2], other[len(own) // 2 :]]))
    write(part / "mute.mp4", None)
    (part / "broken.mp4").write_text("not a video")
    write(part / "orphan.mp4", own)
    entries = {path.name: {"label": "FAKE", "split": "train", "original": "real.mp4"} for path in part.iterdir()}
    entries["real.mp4"], entries["orphan.mp4"]["original"] = {"label": "REAL", "split": "train"}, "absent.mp4"
    (part / "metadata.json").write_text(json.dumps(entries))

    status, output, _ = cli("scan", part, tmp_path / "cache", "--derive-audio-labels")
    assert status == 0
    assert "2 fake, 1 real, 2 still unknown" in output
    assert "No audio label for 1 fakes" in output
    cli("scan", part, tmp_path / "cache")
    rows = read_manifest(tmp_path / "cache").to_pylist()
    assert {row["path"]: (row["audio_fake"], row["audio_fake_basis"]) for row in rows} == {
        "real.mp4": (False, Basis.ASSUMED),
        "encoded_again.mp4": (False, Basis.SAME),
        "converted.mp4": (True, Basis.DIFFERENT),
        "half_converted.mp4": (True, Basis.DIFFERENT),
        "mute.mp4": (None, Basis.NO_SOUND),
        "broken.mp4": (None, Basis.NO_SOUND),
        "orphan.mp4": (None, None),
    }

    # The cache remembers the flag, for the videos that come later.
    write(part / "later.mp4", other)
    (part / "metadata.json").write_text(json.dumps(entries | {"later.mp4": entries["converted.mp4"]}))
    assert "1 fake, 0 real" in cli("scan", part, tmp_path / "cache")[1]


@pytest.mark.parametrize("codec", ["aac", "libmp3lame"])
def test_real_speech_is_the_same_after_encoding_and_unlike_other_speech(shared, tmp_path, codec):
    def sound_of(path):
        with path.open("rb") as file:
            return read_sound(file)

    one, other = (sound_of(shared / "media/dfdc" / name) for name in ("abqwwspghj.mp4", "adylbeequz.mp4"))
    write(tmp_path / "again.mp4", one.waveform / 32768, one.sample_rate, audio_codec=codec)
    one, again, other = map(speech_band, (one, sound_of(tmp_path / "again.mp4"), other))
    assert compare_sounds(one, again) == Verdict.SAME
    assert compare_sounds(one, other) == Verdict.DIFFERENT
