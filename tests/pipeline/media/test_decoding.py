import http.server
import io
import threading
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from avshards.pipeline import PreprocessSettings, video
from avshards.pipeline.media import decoding
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.media.picture import upright_transform
from support.scenes import delayed, process, remuxed, scene, talking


def pictures(path):
    with path.open("rb") as file:
        return list(decoding.decode_pictures(file))


def numbered(count):
    """Frames whose number is burnt in as eight black or white bars."""
    bits = np.unpackbits(np.arange(count, dtype=np.uint8)[:, None], axis=1) * 255
    return [np.broadcast_to(np.repeat(row, 8)[None, :, None], (64, 64, 3)) for row in bits]


def read_numbers(frames):
    return np.packbits(frames[:, 32, 4::8, 0] > 127, axis=1)[:, 0].tolist()


def noise(count):
    return np.random.default_rng(0).integers(0, 255, (count, 64, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("store", "tags"),
    [
        (lambda frame: np.rot90(frame, -1), {"rotation": 90}),
        (lambda frame: np.rot90(frame, 2), {"rotation": 180}),
        (lambda frame: np.rot90(frame, 1), {"rotation": 270}),
        (lambda frame: frame[:, ::-1], {"mirrored": True}),
        (lambda frame: np.rot90(frame[:, ::-1], -1), {"rotation": 90, "mirrored": True}),
        (lambda frame: cv2.resize(frame, (240, 240)), {"pixel_aspect": Fraction(4, 3)}),
    ],
)
def test_tagged_videos_give_the_crop_of_the_upright_video(tmp_path, store, tags):
    frames = [scene(number, (1, 110, 90, 80)) for number in range(6)]
    write_video(tmp_path / "plain.mp4", frames, crf=8)
    write_video(tmp_path / "tagged.mp4", map(store, frames), crf=8, **tags)
    plain, tagged = process(tmp_path / "plain.mp4"), process(tmp_path / "tagged.mp4")
    assert (tagged.row["width"], tagged.row["height"]) == (320, 240)
    assert np.abs(tagged.geometry("face_boxes") - plain.geometry("face_boxes")).max() < 4
    assert np.abs(tagged.frames().astype(int) - plain.frames()).mean() < 6


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", ["bt601", "bt709", "bt2020", None])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p", "yuv444p", "yuv420p10le", "gray"])
def test_colours_agree_with_pyav(tmp_path, pixel_format, matrix, full_range):
    write_video(tmp_path / "v.mkv", talking(1), pixel_format=pixel_format, matrix=matrix, full_range=full_range)
    with av.open(tmp_path / "v.mkv") as container:
        expected = next(container.decode(video=0)).to_ndarray(format="rgb24")
    (picture,) = pictures(tmp_path / "v.mkv")
    assert (
        np.abs(picture.cut(upright_transform(100, 40, 1), 101, 151).astype(int) - expected[40:191, 100:201]).mean() < 2
    )


def test_a_reduced_cut_does_not_alias(tmp_path):
    stripes = np.broadcast_to((np.arange(640) % 2 * 255).astype(np.uint8)[None, :, None], (640, 640, 3))
    write_video(tmp_path / "v.mkv", [stripes], crf=0)
    for scale in (2, 2.7, 5):
        assert pictures(tmp_path / "v.mkv")[0].cut(upright_transform(20.3, 20, scale), 64, 64).std() < 8


def test_png_keeps_a_cropped_video_exactly(tmp_path):
    write_video(tmp_path / "v.mp4", talking(4, width=224, height=224))
    with av.open(tmp_path / "v.mp4") as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert np.array_equal(process(tmp_path / "v.mp4", cropped=True, image_format="png").frames(), expected)


def test_odd_sizes_are_kept(tmp_path):
    write_video(tmp_path / "v.webm", talking(6, width=321, height=239), codec="libvpx-vp9")
    row = process(tmp_path / "v.webm").row
    assert (row["status"], row["width"], row["height"]) == ("ok", 321, 239)


def test_hdr_is_tone_mapped(tmp_path):
    # HDR's reference white is 58% of PQ's range: left unmapped it would be a mid grey.
    tags = {"color_trc": "smpte2084", "color_primaries": "bt2020"}
    white = np.full((64, 64, 3), round(0.58 * 255), np.uint8)
    write_video(tmp_path / "v.mkv", [white], pixel_format="yuv420p10le", matrix="bt2020", codec_options=tags)
    assert process(tmp_path / "v.mkv", cropped=True, crop_size=64).frames().mean() > 175


def test_uneven_frames_keep_their_true_times(tmp_path):
    times_s = np.cumsum([0, *np.random.default_rng(0).integers(10, 200, 39)]) / 1000
    write_video(tmp_path / "v.webm", numbered(40), times_s=times_s)
    stored = process(tmp_path / "v.webm", cropped=True, crop_size=64)
    assert read_numbers(stored.frames()) == list(range(40))
    assert stored.reader.times_s == pytest.approx(times_s, abs=1e-3)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "h264"])
def test_a_long_gop_video_gives_exactly_the_frames_asked_for(tmp_path, suffix):
    path = tmp_path / f"v.{suffix}"
    write_video(path, numbered(120), codec="libx264", codec_options={"g": "250", "bf": "3", "preset": "fast"})
    stored = process(path, cropped=True, crop_size=64)
    assert read_numbers(stored.reader.frames(range(7, 120, 5), track=0)) == list(range(7, 120, 5))
    assert stored.reader.times_s == pytest.approx(np.arange(120) / 25, abs=1e-3)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.95])
@pytest.mark.parametrize("suffix", ["mp4", "faststart.mp4", "fragmented.mp4", "mkv", "webm", "avi", "ts", "flv"])
def test_a_truncated_file_is_not_ok(tmp_path, suffix, share):
    path = tmp_path / f"v.{suffix}"
    write_video(path, noise(30), waveform=np.zeros(19200))
    if flags := {"faststart.mp4": "faststart", "fragmented.mp4": "frag_keyframe+empty_moov"}.get(suffix):
        path = remuxed([path], tmp_path / "moved.mp4", options={"movflags": flags})
    assert process(path, cropped=True, crop_size=64).row["status"] == "ok"
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    row = process(path, cropped=True, crop_size=64).row
    assert row["status"] == "unreadable"
    assert "truncated" in row["error"] or "cut off" in row["error"]


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("mpg", {"codec": "mpeg2video", "audio_codec": "mp2", "waveform": np.zeros(19200)}),
        ("ogv", {"codec": "libvpx"}),
        ("gif", {"codec": "gif", "pixel_format": "rgb8"}),
        ("wmv", {"codec": "wmv2"}),
        ("mxf", {"codec": "mpeg2video"}),
        ("y4m", {"codec": "rawvideo"}),
        ("nut", {}),
    ],
)
def test_a_cut_that_the_demuxer_takes_for_the_end_is_noticed(tmp_path, suffix, options):
    path = tmp_path / f"v.{suffix}"
    write_video(path, noise(30), **options)
    whole = path.read_bytes()
    decoding.inspect_video(io.BytesIO(whole))
    for share in (0.41, 0.63, 0.87):
        with pytest.raises(decoding.RefusedVideoError, match=r"truncated|cut off"):
            decoding.inspect_video(io.BytesIO(whole[: int(share * len(whole))]))


def test_frames_without_timestamps_of_their_own_are_evenly_spaced(tmp_path):
    write_video(tmp_path / "v.mpg", numbered(200), frame_rate=30)
    assert process(tmp_path / "v.mpg", cropped=True, crop_size=16).reader.times_s == pytest.approx(np.arange(200) / 30)


def test_a_thumbnail_stream_is_passed_over(tmp_path):
    write_video(tmp_path / "thumbnail.mp4", talking(1))
    write_video(tmp_path / "film.mp4", numbered(20))
    path = remuxed([tmp_path / "thumbnail.mp4", tmp_path / "film.mp4"], tmp_path / "v.mp4")
    assert len(pictures(path)) == 20


def test_an_edit_list_trims_the_start(tmp_path):
    write_video(tmp_path / "whole.mp4", numbered(30))
    path = remuxed([tmp_path / "whole.mp4"], tmp_path / "v.mp4", change=lambda packet: delayed(packet, -0.4))
    assert read_numbers(process(path, cropped=True, crop_size=64).frames()) == list(range(10, 30))


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"hello\n" * 200, "not a video")])
def test_other_files_are_unreadable_with_a_cause(tmp_path, content, cause):
    (tmp_path / "v.mp4").write_bytes(content)
    row = process(tmp_path / "v.mp4").row
    assert row["status"] == "unreadable"
    assert cause in row["error"]


def test_a_playlist_or_concat_list_reads_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "real.ts", talking(5))
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requests.append(arguments)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            "ffconcat version 1.0\nfile real.ts\n",
            playlist.format("real.ts"),
            playlist.format(f"http://127.0.0.1:{server.server_port}/real.ts"),
        ):
            (tmp_path / "list.mp4").write_text(text)
            assert process(tmp_path / "list.mp4").row["status"] == "unreadable"
        server.shutdown()
    assert requests == []


def test_a_name_that_looks_like_a_protocol_is_a_name(tmp_path, monkeypatch):
    write_video(tmp_path / "take:1.mp4", talking(3))
    monkeypatch.chdir(tmp_path)
    assert process((tmp_path / "take:1.mp4").relative_to(tmp_path)).row["status"] == "ok"


@pytest.mark.parametrize(
    ("module", "limit", "value", "named"),
    [
        (decoding, "MAX_PIXELS", 1000, "64×64"),
        (decoding, "MAX_FRAMES", 10, "10 frames"),
        (video, "MAX_FILE_BYTES", 100, "limit is 100"),
    ],
)
def test_a_video_past_a_limit_is_refused_undecoded(tmp_path, monkeypatch, module, limit, value, named):
    write_video(tmp_path / "v.mp4", numbered(20))
    monkeypatch.setattr(module, limit, value)
    monkeypatch.setattr(video, "decode_pictures", None)
    row = process(tmp_path / "v.mp4").row
    assert row["status"] == "too_large"
    assert named in row["error"]


def test_a_video_over_an_hour_is_too_large(tmp_path):
    write_video(tmp_path / "v.mkv", numbered(3), times_s=[0, 2000, 4000])
    row = process(tmp_path / "v.mkv").row
    assert (row["status"], row["error"]) == ("too_large", "it lasts 4000 s, and the limit is 3600 s")


def test_a_storage_error_is_raised_and_blames_no_video():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            raise OSError("connection reset")

    with pytest.raises(OSError, match="connection reset"):
        video.process_video(Failing(b"video"), key="key", settings=PreprocessSettings())


def test_media_libraries_test_files_are_all_readable(shared):
    for path in (shared / "media" / "formats").iterdir():
        row = process(path).row
        if path.suffix == ".mp3":
            assert (row["status"], row["error"]) == ("unreadable", "it has no video stream, only audio")
        else:
            assert row["status"] in ("ok", "no_face"), (path.name, row["error"])


@pytest.mark.parametrize("padding", [b"\n", bytes(500)])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *[(suffix, {}) for suffix in ("mp4", "mkv", "webm", "avi", "ts", "m2ts", "flv", "nut")],
        ("mpg", {"codec": "mpeg2video"}),
        ("ogv", {"codec": "libvpx"}),
        ("gif", {"codec": "gif", "pixel_format": "rgb8"}),
        ("wmv", {"codec": "wmv2"}),
    ],
)
def test_padding_after_a_whole_file_is_no_truncation(tmp_path, suffix, options, padding):
    path = tmp_path / f"v.{suffix}"
    write_video(path, numbered(10), **options)
    path.write_bytes(path.read_bytes() + padding)
    assert read_numbers(process(path, cropped=True, crop_size=64).frames()) == list(range(10))


@pytest.mark.parametrize(
    ("ending", "status"),
    [(b"\xa3", "ok"), (b"\x1f\x43", "ok"), (b"\xa3\x40", "ok"), (b"\n", "ok"), (b"\xa3\x90\x81\0", "unreadable")],
)
def test_a_live_recording_may_stop_within_a_header_but_not_within_a_block(tmp_path, ending, status):
    write_video(tmp_path / "whole.webm", numbered(10))
    path = remuxed([tmp_path / "whole.webm"], tmp_path / "v.webm", options={"live": "1"})
    path.write_bytes(path.read_bytes() + ending)
    row = process(path, cropped=True, crop_size=64).row
    assert (row["status"], row.get("num_frames")) == (status, 10 if status == "ok" else None)


def test_an_empty_packet_repeats_the_frame_before_it(tmp_path):
    # PyAV has no Theora encoder, but Ogg carries VP8's empty packets in the same way.
    write_video(tmp_path / "whole.ogv", numbered(10), codec="libvpx", codec_options={"g": "1"})

    def change(packet):
        if round(packet.pts * packet.time_base * 25) not in (3, 4, 9):
            return packet
        empty = av.Packet(b"")
        empty.pts = empty.dts = packet.pts
        empty.time_base = packet.time_base
        empty.duration = packet.duration
        return empty

    stored = process(remuxed([tmp_path / "whole.ogv"], tmp_path / "v.nut", change=change), cropped=True, crop_size=64)
    assert read_numbers(stored.frames()) == [0, 1, 2, 2, 2, 5, 6, 7, 8, 8]
    assert stored.reader.times_s == pytest.approx(np.arange(10) / 25)
