"""What a clip holds: its frames, its sound and its labels."""

import numpy as np
import pytest
import torch

from avshards.core.errors import AvshardsError
from avshards.pipeline.media.mel import SILENT_MEL, log_mel
from avshards.training import Batch, clip_loader
from support.caches import numbered_frames, write_cache


@pytest.fixture
def load(tmp_path):
    """A loader over a cache of these videos, whose frames show their own numbers."""

    def loader(*videos, **options):
        if videos:
            write_cache(tmp_path, [{"split": "train", "label": "real", **video} for video in videos], crop_size=16)
        return clip_loader(tmp_path, **{"workers": 1, **options})

    return loader


def numbers(batch):
    return batch["video"][:, :, 0, 0, 0].tolist()


def epochs(loader, count):
    return [batch for _ in range(count) for batch in loader]


def noise(seconds, rate=16000):
    return np.random.default_rng(0).normal(0, 0.1, round(seconds * rate))


def test_the_default_clip_is_16_frames_at_step_5_with_their_mel(load):
    waveform = noise(4)
    (batch,) = load({"num_frames": 100, "waveform": waveform, "label": "fake", "video_fake": True}, waveform=True)
    assert (batch["video"].shape, batch["video"].dtype) == ((1, 16, 16, 16, 3), torch.uint8)
    assert numbers(batch) == [list(range(0, 80, 5))]
    assert batch["frame_mask"].all() and batch["mel_mask"].all()
    np.testing.assert_allclose(batch["mel"][0], log_mel(waveform, 16000)[:, :320], atol=0.05)
    np.testing.assert_allclose(batch["waveform"][0], waveform[:51200], atol=2**-15)
    assert [batch[name].item() for name in ("label", "video_fake", "audio_fake")] == [1, 1, -1]


def test_a_batch_is_a_plain_dict_with_the_keys_of_its_type(load):
    (batch,), (with_waveform,) = load({}), load(waveform=True)
    assert type(batch) is dict
    assert batch.keys() == Batch.__required_keys__
    assert with_waveform.keys() == Batch.__annotations__.keys()


@pytest.mark.parametrize("step", [1, 3, 5])
def test_jitter_reaches_every_start_that_fits(load, step):
    batches = epochs(load({"num_frames": 4 * step + 3}, split="train", frames=4, step=step), 30)
    assert {tuple(numbers(batch)[0]) for batch in batches} == {tuple(range(s, s + 4 * step, step)) for s in range(4)}
    assert {batch["start_frame"].item() for batch in epochs(load(split="train", frames=2, jitter=False), 5)} == {0}


@pytest.mark.parametrize("options", [{}, {"sample_rate": 8000}], ids=["stored", "resampled"])
def test_sound_follows_uneven_frame_times_at_every_start(load, options):
    times = np.cumsum(np.random.default_rng(1).uniform(0.02, 0.08, 40))
    times -= times[0]
    waveform = np.zeros(round((times[-1] + 0.04) * 16000))
    waveform[round(times[20] * 16000) :][:80] = noise(0.005)
    video = {"num_frames": 40, "times_s": times, "waveform": waveform}
    loader = load(*[video] * 16, split="train", frames=8, step=3, **options)
    (batch,) = loader
    clicks_s = batch["mel"].exp().sum(1).argmax(1).numpy() * 160 / loader.sample_rate
    starts = batch["start_frame"].numpy()
    assert len(set(starts)) > 5
    np.testing.assert_allclose(times[starts] + clicks_s, times[20], atol=160 / loader.sample_rate)


def test_the_last_clip_of_ten_minutes_at_ntsc_rate_is_in_sync(load):
    times = np.arange(0, 17982, 9) * 1001 / 30000
    waveform = np.zeros(600 * 8000, np.float32)
    waveform[round(times[-2] * 8000) :][:80] = noise(0.005)
    states = [[0] * (len(times) - 4) + [2] * 4]
    video = {"num_frames": len(times), "times_s": times, "waveform": waveform, "sample_rate": 8000, "states": states}
    (batch,) = load(video, frames=4, step=1)
    assert batch["mel"].exp().sum(1).argmax().item() / 50 == pytest.approx(times[-2] - times[-4], abs=0.02)


def test_what_is_missing_is_padded_and_masked(load):
    videos = [
        {"path": "a.mp4", "num_frames": 12},
        {"path": "b.mp4", "num_frames": 30, "waveform": None},
        {"path": "c.mp4", "num_frames": 30, "waveform": noise(0.5), "audio_offset_s": 0.2},
        {"path": "d.mp4", "num_frames": 30, "states": [[0] * 3 + [2] * 5 + [0] + [1] * 21]},
    ]
    (batch,) = load(*videos, frames=4)
    assert numbers(batch) == [[0, 5, 10, 0], [0, 5, 10, 15], [0, 5, 10, 15], [3, 0, 13, 18]]
    assert batch["frame_mask"].tolist() == [[1, 1, 1, 0], [1] * 4, [1] * 4, [1, 0, 1, 1]]
    heard = [mask.nonzero().ravel().tolist() for mask in batch["mel_mask"]]
    assert heard == [list(range(48)), [], list(range(20, 50)), list(range(80))]
    assert (batch["mel"].transpose(1, 2)[~batch["mel_mask"]] == SILENT_MEL).all()


def test_a_video_too_short_for_a_whole_clip_is_still_jittered(load):
    assert len({batch["start_frame"].item() for batch in epochs(load({"num_frames": 60}, split="train"), 20)}) > 5


def test_trimming_cuts_silence_from_both_streams(load):
    waveform = np.concatenate([np.zeros(4000), noise(0.5), np.zeros(7200)])
    video = {"num_frames": 30, "waveform": waveform, "leading_silence_s": 0.25, "trailing_silence_s": 0.45}
    (whole,), (trimmed,) = load(video, frames=5), load(frames=5, trim_silence=True)
    assert whole["mel"][0, :, :20].max() < -15
    assert numbers(trimmed) == [[7, 12, 17, 0, 0]]
    assert trimmed["mel_mask"].sum() == 47
    assert trimmed["mel"][0][:, trimmed["mel_mask"][0]].mean(0).min() > -3


def test_evaluation_takes_several_clips_from_every_face(load):
    two = {"path": "a.mp4", "tracks": [numbered_frames(25, 16), numbered_frames(25, 16) + 100]}
    two["states"] = [[2] * 25, [0] * 12 + [2] * 13]
    (batch,) = load(two, {"path": "b.mp4", "num_frames": 99}, frames=2, clips=3, all_tracks=True)
    assert numbers(batch) == [[0, 5], [10, 15], [112, 117], [0, 5], [10, 15], [20, 25]]
    assert (batch["track"].tolist(), batch["clip"].tolist()) == ([0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 1, 2])


def test_a_clip_of_a_partial_fake_is_labelled_by_what_it_holds(load):
    video = {"num_frames": 50, "label": "fake", "video_fake": True, "audio_fake": True}
    video["video_fake_spans"] = [{"start_s": 0.45, "end_s": 0.7}]
    video["audio_fake_spans"] = [{"start_s": 1.3, "end_s": 1.35}]
    (batch,) = load(video, frames=2, clips=5)
    assert batch["video_fake"].tolist() == [0, 1, 0, 0, 0]
    assert batch["audio_fake"].tolist() == [0, 0, 0, 1, 0]
    assert batch["label"].tolist() == [0, 1, 0, 1, 0]


def test_videos_with_several_faces_stay_out_of_training_whatever_their_label(load):
    two = {"tracks": [numbered_frames(9, 16)] * 2}
    loader = load({}, two, two | {"label": "fake"}, {"status": "no_face"}, split="train")
    assert (loader.rows["path"].to_pylist(), loader.left_out) == (["0.mp4"], {"no_face": 1, "several_faces": 2})
    assert len(load(split="train", keep_several_faces=True).rows) == len(load().rows) == 3


def test_split_protocol_and_sql_choose_the_videos(load):
    fakes = [
        {"path": f"{split}-{method}.mp4", "split": split, "label": "fake", "method": method, "techniques": [method]}
        for split in ("train", "test")
        for method in ("swap", "lips")
    ]
    load(*fakes, {"path": "real.mp4"})

    def paths(**options):
        loader = load(**options)
        return sorted(loader.rows["path"][row].as_py() for batch in loader for row in batch["row"].tolist())

    assert paths(split="test") == ["test-lips.mp4", "test-swap.mp4"]
    assert paths(split="train", protocol="method:lips") == ["real.mp4", "train-swap.mp4"]
    assert paths(split="train", where="method = 'lips'") == ["train-lips.mp4"]


def test_caches_of_two_crop_sizes_need_a_frame_size(tmp_path):
    write_cache(tmp_path / "a", [{}], crop_size=16)
    write_cache(tmp_path / "b", [{}], crop_size=32, image_format="jpeg")
    with pytest.raises(AvshardsError, match="16 and 32 pixels; set frame_size"):
        clip_loader([tmp_path / "a", tmp_path / "b"])
    (batch,) = clip_loader([tmp_path / "a", tmp_path / "b"], frame_size=16, frames=3)
    assert (batch["video"].shape, numbers(batch)) == ((2, 3, 16, 16, 3), [[0, 5, 10]] * 2)


def test_a_slice_that_is_kept_is_never_decoded_over(load):
    loader = load({"num_frames": 200}, split="train", frames=2)
    kept = [(batch["video"][0, 0].numpy()[0], batch["start_frame"].item()) for _ in range(12) for batch in loader]
    assert all((row == start).all() for row, start in kept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "val"}, "no video to load in split val: no row of the manifest matches"),
        ({"split": "test"}, "1 pending; run `avshards preprocess`"),
        ({"split": "trian"}, "no split 'trian'"),
        ({"frame": 8}, "did you mean 'frames'"),
        ({"step": 0}, "step is 0; it must be at least 1"),
        ({"sample_rate": 16}, "sample_rate is 16"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"where": "lable = 'real'"}, "lable"),
    ],
)
def test_mistakes_get_one_line(load, options, message):
    with pytest.raises(AvshardsError, match=message) as raised:
        load({}, {"split": "test", "status": "pending"}, **options)
    assert "\n" not in str(raised.value)
