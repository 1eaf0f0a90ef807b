"""One sample rate for a model, so that a video's own rate tells nothing."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.signal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from avshards.core.errors import AvshardsError
from avshards.pipeline.media.mel import log_mel
from avshards.training import AudioFormat, clip_loader
from avshards.training.loader.rates import choose_audio_format
from support.caches import write_cache


def recording(seed, rate):
    """Coloured noise, brought from 48 kHz to `rate` as a dataset's maker would."""
    random = np.random.default_rng(seed)
    sound = scipy.signal.lfilter(
        [1], [1, -random.uniform(0.85, 0.9)], random.normal(0, random.uniform(0.03, 0.04), 28800)
    )
    return scipy.signal.resample_poly(sound, rate, 48000)


def auc_of_a_classifier(cache, **options):
    (batch,) = clip_loader(cache, split="train", batch_size=999, frames=2, workers=1, **options)
    heard = [mel[:, mask].numpy() for mel, mask in zip(batch["mel"], batch["mel_mask"], strict=True)]
    features = [[*mel.mean(1), *mel.std(1), mel[:, 0].mean(), mel[:, -1].mean(), mel.shape[1]] for mel in heard]
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return cross_val_score(model, features, batch["label"].numpy(), scoring="roc_auc").mean()


@pytest.mark.parametrize(("real_rate", "fake_rate"), [(48000, 16000), (44100, 48000)])
def test_a_classifier_stays_at_chance_where_only_the_rate_differs(tmp_path, real_rate, fake_rate):
    kinds = [("real", real_rate), ("fake", fake_rate)] * 150
    videos = [
        {"split": "train", "label": label, "sample_rate": rate, "num_frames": 15, "waveform": recording(seed, rate)}
        for seed, (label, rate) in enumerate(kinds)
    ]
    write_cache(tmp_path, videos, crop_size=16, per_shard=300)
    assert auc_of_a_classifier(tmp_path) == pytest.approx(0.5, abs=0.1)
    # The controls: the paper's literal way, and resampling alone with bands up to the Nyquist frequency.
    assert auc_of_a_classifier(tmp_path, sample_rate="native") > 0.99
    assert auc_of_a_classifier(tmp_path, audio=AudioFormat(min(real_rate, fake_rate))) > 0.99


@pytest.mark.parametrize(
    ("reals", "fakes", "expected"),
    [
        ([16000] * 5, [16000] * 5 + [None], AudioFormat(16000)),
        ([48000] * 5, [44100] * 5, AudioFormat(44100, 18742.5)),
        ([48000] * 50, [48000] * 49 + [8000], AudioFormat(48000, 20400)),
        ([16000] * 3, [48000] * 97, AudioFormat(16000, 6800)),
        ([None], [None], AudioFormat(16000)),
    ],
    ids=["shared", "lowest", "rare", "rare but a whole class", "mute"],
)
def test_the_model_takes_the_lowest_rate_that_is_not_rare(reals, fakes, expected):
    labels = ["real"] * len(reals) + ["fake"] * len(fakes)
    assert choose_audio_format(pa.table({"sample_rate": pa.array(reals + fakes, "int32"), "label": labels})) == expected


@pytest.mark.parametrize(("own_rate", "rate"), [(48000, 16000), (48000, 44100), (8000, 16000), (22050, 16000)])
def test_a_resampled_clip_is_a_slice_of_the_resampled_whole(tmp_path, own_rate, rate):
    def tones(rate):
        times = np.arange(2 * rate) / rate
        return sum(0.1 * np.sin(2 * np.pi * hz * times) for hz in (217, 1033, 3001))

    write_cache(tmp_path, [{"num_frames": 50, "sample_rate": own_rate, "waveform": tones(own_rate)}], crop_size=16)
    loader = clip_loader(tmp_path, frames=2, clips=3, sample_rate=rate, waveform=True)
    (batch,) = loader
    first, count = round(0.8 * rate / 160), batch["mel_mask"][2].sum().item()
    np.testing.assert_allclose(
        batch["waveform"][2, : count * 160], tones(rate)[first * 160 :][: count * 160], atol=1e-3
    )
    whole = log_mel(tones(rate), rate, max_hz=loader.audio.max_hz)
    np.testing.assert_allclose(batch["mel"][2, :, :count].exp(), np.exp(whole[:, first:][:, :count]), 0.01, 1e-3)


def test_rate_and_statistics_come_from_the_training_split_alone(tmp_path):
    waveform = recording(0, 16000)
    train = {"split": "train", "num_frames": 15, "waveform": waveform}
    write_cache(tmp_path, [train, {"split": "test", "sample_rate": 8000}], crop_size=16)
    loader, test = clip_loader(tmp_path, split="train", frames=15, step=1), clip_loader(tmp_path, split="test")
    assert test.audio == loader.audio == AudioFormat(16000)
    mel = log_mel(waveform, 16000)
    assert loader.mel_statistics() == pytest.approx((mel.mean(), mel.std()), abs=0.05)
    with pytest.raises(AvshardsError, match="come from the training split"):
        test.mel_statistics()
