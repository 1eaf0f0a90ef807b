from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.media.levels import edge_silence_s
from support.scenes import delayed, process, remuxed


def tone(seconds, rate=16000):
    return 0.5 * np.sin(np.arange(round(seconds * rate)) * (2 * np.pi * 1000 / rate))


def flashes(count, frame_rate):
    """White in the first frame of each second but the first."""
    seconds = np.floor(np.arange(count) / float(frame_rate) + 1e-9)
    return (np.full((16, 16, 3), 255 * lit, np.uint8) for lit in np.diff(seconds, prepend=0) > 0)


def beeps(seconds, rate, offset_s=0.0):
    """Sound that starts at `offset_s`, and beeps at each whole second of the pictures' clock but the first."""
    clock_s = offset_s + np.arange(round(seconds * rate)) / rate
    return tone(seconds, rate) * ((clock_s % 1 < 0.05) & (clock_s >= 1))


def lags_s(stored):
    """From each flash to its beep."""
    flashed_s = stored.reader.times_s[stored.frames()[:, 8, 8, 0] > 127]
    loud_s = np.flatnonzero(np.abs(stored.waveform) > 0.2) / stored.row["sample_rate"]
    return loud_s[np.diff(loud_s, prepend=-1) > 0.5] - flashed_s


def stored_from(path, frames, **options):
    write_video(path, frames, **options)
    return process(path, cropped=True, crop_size=16)


@pytest.mark.parametrize("offset_s", [-0.2, 0, 0.2])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "webm"])
def test_flashes_and_beeps_agree_whenever_the_sound_starts(tmp_path, suffix, offset_s):
    sound = {"waveform": beeps(3.6, 48000, offset_s), "sample_rate": 48000, "audio_offset_s": offset_s}
    stored = stored_from(tmp_path / f"v.{suffix}", flashes(95, 25), **sound)
    assert lags_s(stored) == pytest.approx([0, 0, 0], abs=0.01)
    assert stored.row["audio_offset_s"] == pytest.approx(offset_s, abs=0.025)


def test_ten_minutes_at_an_ntsc_rate_stay_in_sync(tmp_path):
    rate = Fraction(30000, 1001)
    sound = {"waveform": beeps(600, 8000), "sample_rate": 8000, "audio_codec": "pcm_s16le"}
    lags = lags_s(stored_from(tmp_path / "v.mkv", flashes(17980, rate), frame_rate=rate, **sound))
    assert len(lags) == 599
    assert np.abs(lags).max() <= 1 / rate + 0.002


def test_a_gap_in_the_sound_is_filled_with_silence(tmp_path):
    write_video(tmp_path / "whole.mkv", flashes(95, 25), waveform=beeps(3.8, 16000))

    def change(packet):
        return None if packet.stream.type == "audio" and 1.3 < packet.pts * packet.time_base < 1.8 else packet

    path = remuxed([tmp_path / "whole.mkv"], tmp_path / "v.mkv", change=change)
    assert lags_s(process(path, cropped=True, crop_size=16)) == pytest.approx([0, 0, 0], abs=0.01)


def test_b_frames_in_avi_do_not_delay_the_pictures(tmp_path):
    stored = stored_from(tmp_path / "v.avi", flashes(70, 25), waveform=beeps(2.8, 16000), codec_options={"bf": "2"})
    assert lags_s(stored) == pytest.approx([0, 0], abs=0.01)


@pytest.mark.parametrize("suffix", ["ts", "mpg"])
def test_joined_recordings_stay_in_sync_though_their_sound_ends_early(tmp_path, suffix):
    parts = []
    for side in (16, 32, 16):
        frames = (np.resize(frame, (side, side, 3)) for frame in flashes(50, 25))
        sound = {"waveform": beeps(1.6, 48000), "sample_rate": 48000, "audio_codec": "mp2"}
        write_video(tmp_path / f"v.{suffix}", frames, codec="libx264" if suffix == "ts" else "mpeg2video", **sound)
        parts.append((tmp_path / f"v.{suffix}").read_bytes())
    (tmp_path / f"v.{suffix}").write_bytes(b"".join(parts))
    stored = process(tmp_path / f"v.{suffix}", cropped=True, crop_size=16)
    assert stored.row["duration_s"] == pytest.approx(6, abs=0.1)
    assert lags_s(stored) == pytest.approx([0, 0, 0], abs=0.01)


@pytest.mark.parametrize(("suffix", "leap_s", "last_s"), [("ts", 5000, 2.76), ("ts", 3, 5.76), ("mkv", 20, 22.76)])
def test_a_leap_in_the_timestamps_is_a_pause_unless_a_broadcast_clock_broke(tmp_path, suffix, leap_s, last_s):
    write_video(tmp_path / "whole.mp4", flashes(70, 25), waveform=beeps(2.8, 16000), codec_options={"bf": "0"})

    def change(packet):
        return delayed(packet, leap_s * (packet.dts * packet.time_base > 1.5))

    path = remuxed([tmp_path / "whole.mp4"], tmp_path / f"v.{suffix}", change=change)
    stored = process(path, cropped=True, crop_size=16)
    assert stored.reader.times_s[-1] == pytest.approx(last_s, abs=0.002)
    assert lags_s(stored) == pytest.approx([0, 0], abs=0.01)


@pytest.mark.parametrize(("spoilt_s", "status"), [(0.03, "ok"), (1, "unreadable")])
def test_a_few_bad_packets_of_sound_become_silence(tmp_path, spoilt_s, status):
    write_video(
        tmp_path / "whole.mkv", flashes(70, 25), waveform=beeps(2.8, 48000), sample_rate=48000, audio_codec="mp2"
    )

    def change(packet):
        if packet.stream.type == "audio" and 1.3 < packet.pts * packet.time_base < 1.3 + spoilt_s:
            packet.update(bytes([1]) * packet.size)
        return packet

    stored = process(remuxed([tmp_path / "whole.mkv"], tmp_path / "v.mov", change=change), cropped=True, crop_size=16)
    assert stored.row["status"] == status
    if stored.reader:
        assert lags_s(stored) == pytest.approx([0, 0], abs=0.015)


def test_sound_that_starts_after_the_part_that_ffmpeg_probes_is_found(tmp_path):
    sound = {"waveform": tone(1, 48000), "sample_rate": 48000, "audio_codec": "mp2", "audio_offset_s": 8}
    frames = np.random.default_rng(0).integers(0, 255, (250, 64, 64, 3), np.uint8)
    stored = stored_from(tmp_path / "v.mpg", frames, codec="mpeg2video", **sound)
    assert stored.row["audio_offset_s"] == pytest.approx(8, abs=0.02)


def test_a_video_without_sound_is_kept(tmp_path):
    stored = stored_from(tmp_path / "v.mp4", flashes(10, 25))
    assert (stored.row["status"], stored.row.get("sample_rate"), len(stored.waveform)) == ("ok", None, 0)


def test_surround_sound_keeps_the_centre_channel(tmp_path):
    channels = np.zeros((6, 48000))
    channels[2] = tone(1, 48000)
    stored = stored_from(tmp_path / "v.mp4", flashes(25, 25), waveform=channels, sample_rate=48000)
    assert stored.row["channels"] == 6
    assert 0.1 < stored.row["peak_level"] < 0.6


def test_sound_that_ends_early_is_not_padded(tmp_path):
    stored = stored_from(tmp_path / "v.mkv", flashes(50, 25), waveform=tone(0.5), audio_codec="pcm_s16le")
    assert stored.waveform == pytest.approx(tone(0.5), abs=1e-4)
    assert stored.row["audio_excess_s"] == pytest.approx(-1.5)
    assert stored.reader.num_columns == 50


def test_sound_shorter_than_the_mel_window_is_kept(tmp_path):
    stored = stored_from(tmp_path / "v.mkv", flashes(5, 25), waveform=tone(0.005), audio_codec="pcm_s16le")
    assert (stored.row["status"], len(stored.waveform)) == ("ok", 80)


def test_thirty_milliseconds_of_leading_silence_survive_aac(tmp_path):
    stored = stored_from(tmp_path / "v.mp4", flashes(25, 25), waveform=np.concatenate([np.zeros(480), tone(1)]))
    assert stored.row["leading_silence_s"] == pytest.approx(0.03, abs=0.006)


@given(st.integers(0, 300), st.integers(0, 300), st.sampled_from([16000, 44100, 48000]), st.integers(300, 30000))
def test_edge_silence_is_measured_at_any_rate_and_level(leading_ms, trailing_ms, rate, level):
    parts = [np.zeros(leading_ms * rate // 1000), tone(0.2, rate) * level, np.zeros(trailing_ms * rate // 1000)]
    measured = edge_silence_s(np.concatenate(parts).astype(np.int16), rate)
    for seconds, true_ms in zip(measured, (leading_ms, trailing_ms), strict=True):
        assert abs(seconds * 1000 - true_ms) <= 5.1 or (seconds == 0 and true_ms < 25.1)
