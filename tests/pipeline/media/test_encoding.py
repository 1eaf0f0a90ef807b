import av
import numpy as np
import pytest

from avshards.core.errors import AvshardsError
from avshards.pipeline.media.encoding import write_video

ORANGE = np.full((64, 96, 3), (220, 120, 40), np.uint8)


def decoded(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.mp4", {}),
        ("untagged.mp4", {"matrix": None}),
        ("full.mkv", {"matrix": "bt601", "full_range": True}),
        ("deep.mp4", {"pixel_format": "yuv420p10le"}),
        ("hevc.mov", {"codec": "libx265"}),
        ("browser.webm", {"matrix": "bt601"}),
    ],
)
def test_colours_come_back_as_written(tmp_path, name, options):
    write_video(tmp_path / name, [ORANGE] * 5, **options)
    frames = decoded(tmp_path / name)
    assert len(frames) == 5
    assert np.abs(frames[2].to_ndarray(format="rgb24").astype(int) - ORANGE).max() <= 4


def test_frames_keep_uneven_times(tmp_path):
    times = [0, 0.03, 0.1, 0.11, 0.5]
    write_video(tmp_path / "uneven.webm", [ORANGE] * 5, times_s=times)
    assert [frame.time for frame in decoded(tmp_path / "uneven.webm")] == pytest.approx(times, abs=1e-3)


@pytest.mark.parametrize("offset_s", [-0.2, 0, 0.2])
def test_audio_starts_at_its_offset_with_all_channels(tmp_path, offset_s):
    path, waveform = tmp_path / "offset.mkv", np.full((6, 8000), 0.25)
    write_video(path, [ORANGE] * 10, waveform=waveform, audio_codec="pcm_s16le", audio_offset_s=offset_s)
    with av.open(str(path)) as container:
        chunks = list(container.decode(audio=0))
    assert chunks[0].time - decoded(path)[0].time == pytest.approx(offset_s, abs=1e-3)
    assert (chunks[0].layout.nb_channels, sum(chunk.samples for chunk in chunks)) == waveform.shape


def test_no_frames_is_refused(tmp_path):
    with pytest.raises(AvshardsError, match="no frames to write"):
        write_video(tmp_path / "empty.mp4", [])
