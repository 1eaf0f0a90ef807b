import av
import numpy as np
import pytest

from avshards.pipeline.media.decoding import decode_pictures
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.perturb.perturbation import Perturbation
from avshards.pipeline.perturb.plan import Change, PerturbationPlan
from avshards.training.loader.clip_starts import clip_starts, usable_span_of
from avshards.training.loader.settings import ClipSettings
from support.scenes import process, talking

# A keyframe every 12 frames. Packets 12 to 16 hold frames 12 (I), 16 (P), 14 (B, a reference in H.264), 13 and 15.
H264 = {"codec": "libx264", "codec_options": {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0"}}
OPEN_H264 = {
    "codec": "libx264",
    "codec_options": {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1"},
}
MPEG2 = {"codec": "mpeg2video", "codec_options": {"g": "12", "bf": "2", "sc_threshold": "1000000000", "b": "4M"}}
HEVC = {"codec": "libx265", "codec_options": {"x265-params": "log-level=none:pools=none:keyint=12:open-gop=0"}}
VP9 = {"codec": "libvpx-vp9", "codec_options": {"g": "12", "keyint_min": "12"}}


def drifting(count=36):
    """A texture that moves and is grainy, so that each frame is predicted from others and has data of its own."""
    random = np.random.default_rng(0)
    texture = random.integers(0, 200, (64, 64, 3), np.uint8)
    return [np.roll(texture, number, axis=1) + random.integers(0, 50, (64, 64, 1), np.uint8) for number in range(count)]


def spoilt(path, frames, *, from_share=0.5):
    """A copy in which the packets of these frames are overwritten, from `from_share` of their length on."""
    with av.open(path) as container:
        packets = sorted((packet for packet in container.demux() if packet.size), key=lambda packet: packet.pts)
    content = bytearray(path.read_bytes())
    for packet in (packets[frame] for frame in frames):
        start = packet.pos + int(from_share * packet.size)
        stop = packet.pos + packet.size
        content[start:stop] = bytes(stop - start)
    path.with_stem("spoilt").write_bytes(content)
    return path.with_stem("spoilt")


def stored_whole(path):
    return process(path, cropped=True, crop_size=64, image_format="png")


def lost_frames(stored, clean):
    """The absent frames, which must be black and counted, while every other is that of the clean video."""
    is_visible = stored.visible()
    assert stored.reader.times_s == pytest.approx(clean.reader.times_s)
    assert np.array_equal(stored.frames()[is_visible], clean.frames()[is_visible])
    assert not stored.frames()[~is_visible].any()
    assert np.isnan(stored.geometry("face_boxes")[~is_visible]).all()
    assert stored.row["damaged_frames"] == np.count_nonzero(~is_visible)
    return np.flatnonzero(~is_visible).tolist()


@pytest.mark.parametrize(
    ("options", "frame", "from_share", "lost"),
    [
        (H264, 35, 0.5, range(33, 36)),  # the B-frames before the last are predicted from it
        (H264, 16, 0.5, range(13, 24)),
        (H264, 16, 0, range(13, 24)),  # the decoder gives no frame at all
        (H264, 13, 0.5, [13]),  # nothing is predicted from it
        (H264, 14, 0.5, [13, 14, 15, *range(17, 24)]),
        (H264, 0, 0.5, range(12)),
        (H264, 0, 0, range(12)),  # only the index tells that it is a keyframe
        (OPEN_H264, 12, 0.5, range(9, 24)),
        (MPEG2, 15, 0.5, range(13, 24)),
        (MPEG2, 13, 0.5, [13]),
        (HEVC, 12, 0, range(12, 24)),
        (VP9, 15, 0, range(15, 24)),
    ],
)
def test_a_damaged_frame_and_those_predicted_from_it_are_absent(tmp_path, options, frame, from_share, lost):
    write_video(tmp_path / "v.mp4", drifting(), **options)
    stored = stored_whole(spoilt(tmp_path / "v.mp4", [frame], from_share=from_share))
    assert lost_frames(stored, stored_whole(tmp_path / "v.mp4")) == list(lost)


def test_a_video_is_refused_only_when_most_is_lost(tmp_path):
    write_video(tmp_path / "v.mp4", drifting(), **H264)
    assert stored_whole(tmp_path / "v.mp4").row["damaged_frames"] == 0
    row = stored_whole(spoilt(tmp_path / "v.mp4", [0, 12])).row
    assert (row["status"], row["error"]) == ("unreadable", "damaged: 24 of its 36 frames are lost")


def test_frames_after_one_that_a_broadcast_dropped_are_absent(tmp_path):
    write_video(tmp_path / "v.ts", drifting(), **H264)
    with av.open(tmp_path / "v.ts") as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    whole = (tmp_path / "v.ts").read_bytes()
    (tmp_path / "holed.ts").write_bytes(whole[: starts[17]] + whole[starts[17] + 188 :])

    stored = stored_whole(tmp_path / "holed.ts")
    shown = np.rint(stored.reader.times_s[stored.visible()] * 25).astype(int)
    assert shown.tolist() == [*range(17), *range(24, 36)]
    assert np.array_equal(stored.frames()[stored.visible()], stored_whole(tmp_path / "v.ts").frames()[shown])


@pytest.mark.parametrize(("suffix", "options"), [("ts", H264), ("h264", H264), ("m2v", MPEG2)])
def test_a_stream_that_breaks_off_within_a_frame_is_truncated(tmp_path, suffix, options):
    path = tmp_path / f"v.{suffix}"
    write_video(path, drifting(), **options)
    path.write_bytes(path.read_bytes()[: -2 * 188])
    row = stored_whole(path).row
    assert row["status"] == "unreadable"
    assert row["error"].startswith("truncated")


def test_a_face_is_one_track_across_damage_and_no_clip_starts_in_it(tmp_path):
    write_video(tmp_path / "v.mp4", talking(36), **H264)
    stored = process(spoilt(tmp_path / "v.mp4", [12]))
    assert stored.row["num_tracks"] == 1
    assert np.flatnonzero(~stored.visible()).tolist() == list(range(12, 24))
    assert stored.row["detected_share"] == pytest.approx(2 / 3)

    settings = ClipSettings(frames=12, step=1, clips=3)
    span = usable_span_of(stored.reader, stored.row | {"sample_rate": None}, settings)
    assert clip_starts(span, settings) == [0, 24]


def test_damaged_frames_stay_marked_through_a_perturbation(tmp_path):
    write_video(tmp_path / "v.mp4", drifting(), **H264)
    plan = PerturbationPlan(augmenter=Change("hflip", {}), distractor=None, pixel_seed=0)
    with spoilt(tmp_path / "v.mp4", [12]).open("rb") as file:
        pictures, _ = Perturbation(plan).apply(decode_pictures(file), 0.04)
        assert [number for number, picture in enumerate(pictures) if picture.is_damaged] == list(range(12, 24))
