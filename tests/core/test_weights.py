"""The one reader of weight files, on stand-ins in the format from before torch 1.6."""

import hashlib
import io
import pickle
import pickletools

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from facenet_pytorch import InceptionResnetV1

from avshards.core.errors import AvshardsError
from avshards.core.weights import NotTensorsError, read_tensors
from avshards.pipeline.people.network import FaceNetwork
from avshards.training.simba import kinetics
from avshards.training.simba.model import Simba


def saved(state, *, old=True):
    file = io.BytesIO()
    torch.save(state, file, _use_new_zipfile_serialization=not old)
    return file.getvalue()


def old_parts(state):
    """The five pickles of a file in the old format, and then its storages."""
    content = saved(state)
    stream = io.BytesIO(content)
    parts = []
    for _ in range(5):
        start = stream.tell()
        list(pickletools.genops(stream))
        parts.append(content[start : stream.tell()])
    return [*parts, stream.read()]


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (str(self.file), "w")


@pytest.mark.parametrize("old", [True, False])
def test_every_kind_of_tensor_comes_back(old):
    grid = torch.arange(24.0).reshape(4, 6)
    state = {
        "grid": grid,
        "view of the same storage": grid[1:, ::2].T,
        "counter": torch.tensor(7),
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(torch.ones(2)),
    }
    for dtype in (torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int16, torch.int8, torch.bool):
        state[str(dtype)] = grid.to(dtype)
    torch.testing.assert_close(read_tensors(saved(state | {"epoch": 3}, old=old)), state, rtol=0, atol=0)


def test_safetensors_are_known_by_their_content():
    state = {"weight": torch.arange(6.0)}
    torch.testing.assert_close(read_tensors(safetensors.torch.save(state)), state)


def test_a_file_saved_from_a_gpu_opens_on_the_cpu():
    content = saved({"weight": torch.ones(3)})
    from_gpu = content.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
    assert from_gpu != content
    assert read_tensors(from_gpu)["weight"].tolist() == [1, 1, 1]


def test_tensors_as_torch_0_3_wrote_them_come_back():
    class Early:
        def __reduce__(self):
            return torch._utils._rebuild_tensor, (torch.arange(4.0)._typed_storage(), 1, (3,), (1,))

    assert read_tensors(saved({"weight": Early()}))["weight"].tolist() == [1, 2, 3]


def test_a_parameter_with_attributes_comes_back():
    weight = torch.nn.Parameter(torch.ones(3))
    weight.no_decay = True
    assert read_tensors(saved({"weight": weight}))["weight"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("old", [True, False])
def test_a_state_dict_that_would_run_code_is_refused(tmp_path, old):
    content = saved({"weight": torch.ones(3), "trap": Trap(tmp_path / "ran")}, old=old)
    with pytest.raises(NotTensorsError):
        read_tensors(content)
    assert not (tmp_path / "ran").exists()
    torch.load(io.BytesIO(content), weights_only=False)["trap"].close()
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("position", range(5))
def test_none_of_the_old_formats_pickles_runs_code(tmp_path, position):
    parts = old_parts({"weight": torch.ones(3)})
    assert read_tensors(b"".join(parts)).keys() == {"weight"}
    parts[position] = pickle.dumps(Trap(tmp_path / "ran"), protocol=2)
    with pytest.raises(NotTensorsError):
        read_tensors(b"".join(parts))
    assert not (tmp_path / "ran").exists()


def test_a_file_cut_at_any_byte_is_refused():
    content = saved({"weight": torch.ones(3), "bias": torch.ones(2)})
    for length in range(len(content)):
        with pytest.raises(NotTensorsError):
            read_tensors(content[:length])


def test_a_tensor_cannot_reach_beyond_its_storage():
    *pickles, _ = old_parts({"weight": torch.ones(3)})
    *_, shorter_storage = old_parts({"weight": torch.ones(2)})
    with pytest.raises(NotTensorsError):
        read_tensors(b"".join([*pickles, shorter_storage]))


def test_kinetics_in_the_old_format_is_checked_by_its_hash_and_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    published = torchvision.models.video.r2plus1d_18()
    content = saved(published.state_dict())
    encoder = Simba().video

    file = tmp_path / "r2plus1d_18-00000000.pth"
    file.write_bytes(content)
    monkeypatch.setattr(kinetics, "KINETICS_URL", file.as_uri())
    with pytest.raises(AvshardsError, match="invalid hash value"):
        kinetics.load_starting_weights(encoder, "kinetics")
    assert not list((tmp_path / "torch/hub/checkpoints").iterdir())

    file = file.rename(tmp_path / f"r2plus1d_18-{hashlib.sha256(content).hexdigest()[:8]}.pth")
    monkeypatch.setattr(kinetics, "KINETICS_URL", file.as_uri())
    kinetics.load_starting_weights(encoder, "kinetics")
    assert torch.equal(encoder.layer4[1].conv2[0][3].weight, published.layer4[1].conv2[0][3].weight)


def test_vggface2_in_the_old_format_embeds_as_in_the_new():
    state = InceptionResnetV1(classify=True, num_classes=2).state_dict()
    faces = list(np.random.default_rng(0).integers(256, size=(1, 160, 160, 3), dtype=np.uint8))
    from_old, from_new = (FaceNetwork(saved(state, old=old))(faces, (0, 0, 160, 160)) for old in (True, False))
    assert np.linalg.norm(from_old) == pytest.approx(1, abs=1e-3)
    np.testing.assert_array_equal(from_old, from_new)
