import shlex
import sys

import numpy as np
import pytest
import torch

from avshards.core.errors import AvshardsError
from avshards.core.torch_addons import check_addon, mending_command
from avshards.pipeline.media.mel import log_mel
from avshards.pipeline.people.network import FaceNetwork
from support.addons import install_unsuitable


@pytest.mark.parametrize(
    ("torch_version", "torchvision", "index"),
    [
        ("2.11.0+cu128", "0.26.0", "cu128"),
        ("2.12.1+rocm7.2", "0.27.1", "rocm7.2"),
        ("2.13.0+cpu", "0.28.0", "cpu"),
        ("2.16.0+cu126", "0.29", "cu126"),
        ("2.14.1", "0.29", "cpu"),
        ("2.17.0a0+git1234abc", "0.29", "cpu"),
    ],
)
def test_the_command_names_the_builds_for_that_torch_and_leaves_it_alone(torch_version, torchvision, index):
    words = shlex.split(mending_command(["torchaudio", "torchvision"], torch_version))
    assert sys.executable in words
    assert words[-6:] == [
        "--force-reinstall",
        "--no-deps",
        "torchaudio==2.11.*",
        f"torchvision=={torchvision}.*",
        "--index-url",
        f"https://download.pytorch.org/whl/{index}",
    ]


def test_one_line_names_the_cause_and_mends_only_what_is_broken(tmp_path, monkeypatch):
    install_unsuitable("torchaudio", tmp_path, monkeypatch)
    with pytest.raises(AvshardsError) as refusal:
        check_addon("torchaudio")
    (line,) = str(refusal.value).splitlines()
    assert line.startswith(f"torchaudio does not load beside torch {torch.__version__} (/nonexistent/libcudart.so.9")
    assert line.endswith(mending_command(["torchaudio"], torch.__version__))
    check_addon("torchvision")


def test_a_torchaudio_left_behind_by_an_upgrade_of_torch_is_caught(tmp_path, monkeypatch):
    install_unsuitable("torchaudio", tmp_path, monkeypatch, tag="cu130")
    (tmp_path / "version.py").write_text("__version__ = '2.16.0+cu132'\n")
    monkeypatch.setattr(torch.__spec__, "origin", str(tmp_path / "__init__.py"))
    with pytest.raises(AvshardsError, match="torchaudio does not load"):
        check_addon("torchaudio")


def test_one_command_mends_both(tmp_path, monkeypatch):
    install_unsuitable("torchaudio", tmp_path, monkeypatch)
    install_unsuitable("torchvision", tmp_path, monkeypatch)
    for use in (lambda: log_mel(np.zeros(1600), 16000), lambda: FaceNetwork(b"")):
        with pytest.raises(AvshardsError, match=r"torchaudio==2\.11.* 'torchvision==0\."):
            use()


def test_predict_stops_before_it_looks_at_a_video(cli, tmp_path, monkeypatch):
    install_unsuitable("torchaudio", tmp_path, monkeypatch)
    status, output, error = cli("predict", tmp_path / "run", tmp_path / "video.mp4")
    assert (status, output) == (2, "")
    assert error.startswith("Error: torchaudio does not load")
