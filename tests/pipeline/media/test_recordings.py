"""Sound from recorders and broadcasts, whose timestamps, rates and wiring cannot be trusted, and real faulty files."""

from functools import partial

import numpy as np
import pytest

from avshards.pipeline.media.encoding import write_video
from support.scenes import delayed, process, remuxed


def black(seconds):
    return np.zeros((round(25 * seconds), 16, 16, 3), np.uint8)


def hum(seconds, rate):
    return 0.5 * np.sin(np.arange(round(seconds * rate)) * (2 * np.pi * 440 / rate))


def stored_from(path):
    return process(path, cropped=True, crop_size=16)


def holes_s(stored):
    """Where the sound is exactly zero for a millisecond or more, each as its start and its length."""
    rate = stored.row["sample_rate"]
    edges = np.flatnonzero(np.diff(stored.waveform == 0, prepend=False, append=False)).reshape(-1, 2)
    return [(start / rate, (stop - start) / rate) for start, stop in edges if stop - start >= rate / 1000]


def restamped(tmp_path, lateness_s, seconds=4):
    """An unbroken hum in packets of 20 ms, of which each is stamped `lateness_s(its true time)` late."""
    sound = {"waveform": hum(seconds, 48000), "sample_rate": 48000, "audio_codec": "libopus"}
    write_video(tmp_path / "whole.webm", black(seconds), **sound)

    def change(packet):
        time_s = float(packet.pts * packet.time_base)
        return delayed(packet, lateness_s(time_s)) if packet.stream.type == "audio" and time_s > 0 else packet

    return remuxed([tmp_path / "whole.webm"], tmp_path / "v.webm", change=change)


@pytest.mark.parametrize(
    "lateness_s",
    [
        lambda time_s: -time_s % 0.1,
        lambda time_s: -time_s % 0.5,
        lambda time_s: -(time_s % 0.1),
        lambda time_s: 0.05 * np.sin(time_s * 12),
        lambda time_s: max(0, 2.6 - time_s) * (time_s > 2),
    ],
    ids=["rounded up", "in bursts", "rounded down", "swaying", "one stall"],
)
def test_jitter_in_the_timestamps_moves_no_sample(tmp_path, lateness_s):
    stored = stored_from(restamped(tmp_path, lateness_s))
    assert np.array_equal(stored.waveform, stored_from(tmp_path / "whole.webm").waveform)


def test_a_lasting_offset_among_jitter_is_one_gap(tmp_path):
    stored = stored_from(restamped(tmp_path, lambda time_s: -time_s % 0.06 + 0.5 * (time_s > 2)))
    assert holes_s(stored) == [pytest.approx((2, 0.5), abs=0.06)]


@pytest.mark.parametrize(("rounding_s", "gap_s"), [(0.06, 0.06), (0.1, 0.15), (0.3, 0.4), (0.1, 2)])
def test_sound_is_in_step_after_a_gap_among_jitter(tmp_path, rounding_s, gap_s):
    stored = stored_from(restamped(tmp_path, lambda time_s: -time_s % rounding_s + gap_s * (time_s > 2)))
    [(start_s, length_s)] = holes_s(stored)
    assert start_s == pytest.approx(2, abs=rounding_s)
    assert length_s == pytest.approx(gap_s, abs=0.021)


def test_gaps_in_quick_succession_each_keep_their_place(tmp_path):
    stored = stored_from(restamped(tmp_path, lambda time_s: 0.04 * ((time_s > 2) + (time_s > 2.2) + (time_s > 3.9))))
    assert holes_s(stored) == [pytest.approx((start_s, 0.04), abs=0.015) for start_s in (2.01, 2.25, 3.99)]


@pytest.mark.parametrize(
    ("suffix", "codec", "rates"),
    [
        ("ts", "aac", (44100, 48000)),
        ("ts", "aac", (48000, 8000, 48000)),
        ("ts", "aac", (8000, 48000)),
        ("ts", "mp2", (16000, 48000)),
        ("ts", "libmp3lame", (48000, 16000)),
        ("ts", "ac3", (48000, 32000)),
        ("mpg", "mp2", (48000, 16000)),
        ("mpg", "mp2", (16000, 48000)),
    ],
)
def test_sound_stays_unbroken_and_at_its_pitch_through_a_change_of_rate(tmp_path, suffix, codec, rates):
    parts = []
    for rate in rates:
        sound = {"waveform": hum(2, rate), "sample_rate": rate, "audio_codec": codec}
        write_video(tmp_path / f"part.{suffix}", black(2), codec="mpeg2video", **sound)
        # Remuxing with FFmpeg's usual delay puts many packets of sound under one timestamp.
        part = remuxed([tmp_path / f"part.{suffix}"], tmp_path / f"v.{suffix}", options={"max_delay": "700000"})
        parts.append(part.read_bytes())
    (tmp_path / f"v.{suffix}").write_bytes(b"".join(parts))

    stored = stored_from(tmp_path / f"v.{suffix}")
    rate = stored.row["sample_rate"]
    assert rate == rates[0]
    assert stored.row["audio_excess_s"] == pytest.approx(0, abs=0.07)
    for start_s in range(0, 2 * len(rates), 2):
        middle = stored.waveform[round((start_s + 0.05) * rate) : round((start_s + 1.85) * rate)]
        # An unbroken hum has all its power at one frequency, and any shift of samples spreads it.
        power = np.abs(np.fft.rfft(middle)) ** 2
        assert power[round(440 * 1.8)] > 0.98 * power.sum()


@pytest.mark.parametrize("suffix", ["ts", "mpg"])
def test_a_frozen_picture_keeps_its_time_while_the_sound_runs_on(tmp_path, suffix):
    times_s = np.arange(50) / 25 + 12 * (np.arange(50) >= 25)
    frames = np.random.default_rng(0).integers(0, 255, (50, 96, 96, 3), np.uint8)
    sound = {"waveform": hum(14, 16000), "audio_codec": "mp2"}
    write_video(tmp_path / f"v.{suffix}", frames, times_s=times_s, codec_options={"bf": "0"}, **sound)
    stored = stored_from(tmp_path / f"v.{suffix}")
    assert stored.reader.times_s == pytest.approx(times_s, abs=0.002)
    assert holes_s(stored) == []


@pytest.mark.parametrize("recordings", [[(14, 0), (2, 0), (2, 14)], [(2, 0), (2, 14), (14, 0)]])
def test_the_sound_of_another_recording_makes_no_pause_of_a_leap(tmp_path, recordings):
    parts = []
    for seconds, start_s in recordings:
        write_video(tmp_path / "part.ts", black(seconds), waveform=hum(seconds, 16000), audio_codec="mp2")
        part = remuxed([tmp_path / "part.ts"], tmp_path / "v.ts", change=partial(delayed, seconds=start_s))
        parts.append(part.read_bytes())
    (tmp_path / "v.ts").write_bytes(b"".join(parts))
    row = stored_from(tmp_path / "v.ts").row
    assert (row["duration_s"], row["audio_excess_s"]) == pytest.approx((18, 0), abs=0.05)


def test_a_loud_subwoofer_does_not_hide_antiphase(tmp_path):
    left = hum(1.5, 16000)
    channels = np.zeros((6, len(left)))
    channels[[0, 1, 3]] = left, -left, left
    write_video(tmp_path / "v.mkv", black(1.5), waveform=channels, audio_codec="flac")
    stored = stored_from(tmp_path / "v.mkv")
    assert stored.row["antiphase_share"] == 1
    assert stored.row["peak_level"] == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("codec", ["aac", "pcm_s16le", "pcm_u8", "flac"])
@pytest.mark.parametrize(("right_gain", "level", "share"), [(-1, 0.5, 1), (-0.8, 0.45, 1), (1, 0.5, 0), (0, 0.25, 0)])
def test_channels_in_antiphase_do_not_cancel(tmp_path, codec, right_gain, level, share):
    left = hum(1.5, 16000)
    write_video(tmp_path / "v.mkv", black(1.5), waveform=np.stack([left, right_gain * left]), audio_codec=codec)
    stored = stored_from(tmp_path / "v.mkv")
    assert stored.waveform[1600:-3200].std() * 2**0.5 == pytest.approx(level, abs=0.02)
    assert stored.row["antiphase_share"] == share


def test_only_the_part_that_is_in_antiphase_is_inverted(tmp_path):
    left = hum(8, 16000)
    right = left * np.where(np.arange(len(left)) < 4 * 16384, 1, -1)
    write_video(tmp_path / "v.mov", black(8), waveform=np.stack([left, right]), audio_codec="pcm_s16le")
    stored = stored_from(tmp_path / "v.mov")
    assert stored.waveform == pytest.approx(left, abs=1e-3)
    assert stored.row["antiphase_share"] == pytest.approx(0.49, abs=0.01)


def test_unrelated_channels_are_mixed_as_they_are(tmp_path):
    channels = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 32000))
    write_video(tmp_path / "v.mov", black(2), waveform=channels, audio_codec="pcm_s16le")
    assert stored_from(tmp_path / "v.mov").waveform == pytest.approx(channels.mean(axis=0), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("coarse_stamps.webm", {"num_frames": 75, "audio_excess_s": 0}),
        ("rate_44100_48000.ts", {"num_frames": 75, "damaged_frames": 0, "audio_excess_s": 0}),
        ("picture_freezes_20s.ts", {"num_frames": 75}),
        ("antiphase.mp4", {"antiphase_share": 1}),
        ("stray_byte.webm", {"num_frames": 75, "damaged_frames": 0}),
        ("theora_black_start.ogv", {"num_frames": 100, "frame_rate": 25}),
        ("bt2020c.mp4", {"num_frames": 75}),
        ("anim.gif", {"num_frames": 10}),
        ("damaged_last_frame.mp4", {"num_frames": 75, "damaged_frames": 1}),
    ],
)
def test_real_faulty_recordings_are_kept(shared, name, expected):
    stored = stored_from(shared / "media" / "faults" / name)
    assert {column: stored.row.get(column) for column in expected} == pytest.approx(expected, abs=0.03)
    if name == "picture_freezes_20s.ts":
        assert stored.reader.times_s[38] == pytest.approx(21.52)
    if name in ("coarse_stamps.webm", "antiphase.mp4"):
        assert [start_s for start_s, _ in holes_s(stored) if 0.1 < start_s < 2.9] == []
