"""Beside a torchaudio or torchvision that does not load, whatever needs it stops before any work, and the rest runs."""

import pytest

from avshards.core.errors import AvshardsError
from avshards.training import clip_loader
from support.addons import install_unsuitable
from support.runs import FLAGS, labelled_videos, write_labelled

SMALL = (*FLAGS, "--epochs", 1)


def assert_stopped(result, addon="torchaudio"):
    status, _, error = result
    assert status == 2
    (line,) = error.splitlines()
    assert line.startswith(f"Error: {addon} does not load")
    assert "--force-reinstall" in line


def test_the_demo_and_preprocess_write_nothing(cli, tmp_path, monkeypatch):
    install_unsuitable("torchaudio", tmp_path, monkeypatch)
    assert_stopped(cli("demo", tmp_path / "out"))
    assert_stopped(cli("preprocess", tmp_path, tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_videos_that_name_nobody_wait_for_torchvision(cli, tmp_path, monkeypatch):
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos/one.mp4").write_bytes(b"never opened")
    install_unsuitable("torchvision", tmp_path, monkeypatch)
    assert_stopped(cli("preprocess", tmp_path / "videos", tmp_path / "cache"), "torchvision")
    assert not (tmp_path / "cache/manifest.parquet").exists()


def test_only_stored_mels_do_without_torchaudio(cli, tmp_path, monkeypatch):
    cache = write_labelled(tmp_path / "cache")
    other_rate = write_labelled(tmp_path / "other", [video | {"sample_rate": 8000} for video in labelled_videos()])
    install_unsuitable("torchaudio", tmp_path, monkeypatch)
    assert cli("train", cache, "--out", tmp_path / "run", *SMALL)[0] == 0
    assert cli("evaluate", tmp_path / "run", "--gpus", 0)[0] == 0

    assert_stopped(cli("evaluate", tmp_path / "run", other_rate, "--gpus", 0))
    assert_stopped(cli("train", cache, "--out", tmp_path / "out", "--sample-rate", 8000, *SMALL))
    assert_stopped(cli("study", "table2", cache, "--out", tmp_path / "out", *SMALL))
    assert not (tmp_path / "out").exists()
    with pytest.raises(AvshardsError, match="torchaudio does not load"):
        clip_loader(cache, sample_rate=8000)
