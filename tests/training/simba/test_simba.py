import copy
import hashlib
import math

import pytest
import safetensors.torch
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from avshards.core.errors import AvshardsError
from avshards.training import ComputeSettings, Simba
from avshards.training.fit.batch_norm import sync_batch_norm
from avshards.training.fit.step import Stepper
from avshards.training.ranks import Rank
from avshards.training.simba import kinetics
from avshards.training.simba.device import INPUTS
from avshards.training.simba.losses import clip_losses
from avshards.training.simba.model import Outputs, class_probabilities
from support.runs import small
from support.steps import assert_close_steps, padded_batch, random_batch, take_steps, without_dropout

ALONE = Rank(0, 1, torch.device("cpu"), 0)


def unsettle(model):
    """A new batch norm maps zero to zero, which would hide a leak through padding."""
    for name, tensor in model.state_dict().items():
        if name.endswith(("running_mean", "bias")):
            tensor.normal_(0, 0.1)
    return model


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return unsettle(Simba("small")).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def full():
    return Simba()


@pytest.fixture(scope="module")
def reference():
    torch.manual_seed(0)
    return unsettle(torchvision.models.video.r2plus1d_18())


@pytest.fixture(scope="module")
def weights_file(reference, tmp_path_factory):
    """Named by its hash, as torch's hub expects."""
    file = tmp_path_factory.mktemp("weights") / "weights.pth"
    torch.save(reference.state_dict(), file)
    return file.rename(file.with_name(f"weights-{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}.pth"))


def test_the_full_size_is_the_papers(full):
    audio = full.audio
    assert (full.projection.in_features, full.projection.out_features) == (512, 256)
    assert (full.fusion[0].in_features, full.fusion[0].out_features) == (512, 256)
    assert [layer.self_attn.num_heads for layer in audio.attention] == [8, 8]
    assert round(sum(p.numel() for p in [*audio.blocks.parameters(), *audio.steps.parameters()]), -3) == 272_000
    assert torchvision.models.video.R2Plus1D_18_Weights.KINETICS400_V1.url == kinetics.KINETICS_URL


def test_the_video_encoder_gives_torchvisions_features_and_gradients(full, reference, weights_file):
    kinetics.load_starting_weights(full.video, str(weights_file))
    theirs = copy.deepcopy(reference).eval()
    theirs.fc = torch.nn.Identity()
    ours, video = full.video.eval(), torch.randn(2, 3, 5, 24, 24)
    features = [encoder(video) for encoder in (ours, theirs)]
    torch.testing.assert_close(*features, rtol=1e-4, atol=1e-5)
    for one in features:
        one.square().sum().backward()
    own, expected = ours.stem[0].weight.grad, theirs.stem[0].weight.grad
    assert (own[:45] - expected).norm() < 1e-2 * expected.norm()
    assert not own[45:].any()


def test_kinetics_weights_are_fetched_once_into_the_hub_folder(full, reference, weights_file, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    for folder in (weights_file.parent, tmp_path / "gone"):
        monkeypatch.setattr(kinetics, "KINETICS_URL", (folder / weights_file.name).as_uri())
        full.video.layer4[1].conv2[0][3].weight.data.zero_()
        kinetics.load_starting_weights(full.video, "kinetics")
        assert torch.equal(full.video.layer4[1].conv2[0][3].weight, reference.layer4[1].conv2[0][3].weight)


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (str(self.file), "w")


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("absent.pth", lambda file: None, "No such file"),
        ("page.pth", lambda file: file.write_text("<html>Sign in</html>"), "not a file of plain tensors"),
        ("code.pth", lambda file: torch.save(Trap(file.with_name("ran")), file), "not a file of plain tensors"),
        ("other.pth", lambda file: torch.save({"conv1.weight": torch.zeros(1)}, file), "no 'stem.0.weight'"),
        (
            "r3d.safetensors",
            lambda file: safetensors.torch.save_file({"stem.0.weight": torch.zeros(45, 3, 3, 7, 7)}, file),
            r"has the shape \[45, 3, 3, 7, 7\]",
        ),
    ],
)
def test_unusable_weights_are_refused_with_the_remedy(full, tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(AvshardsError, match=f"{cause}.*--weights FILE.*--weights none"):
        kinetics.load_starting_weights(full.video, str(tmp_path / name))
    assert not (tmp_path / "ran").exists()


@given(frames=st.integers(1, 8), columns=st.integers(1, 48))
def test_padding_does_not_change_a_score(model, frames, columns):
    batch = random_batch(2)
    alone = model(batch["video"][:1, :frames], None, batch["mel"][:1, :, :columns], batch["mel_mask"][:1, :columns])
    batch["frame_mask"][0, frames:] = batch["mel_mask"][0, columns:] = False
    padded = model(*(batch[name] for name in INPUTS))
    for short, long in zip(alone, padded, strict=True):
        torch.testing.assert_close(short[0], long[0], rtol=1e-4, atol=1e-5)


def test_what_lies_under_a_mask_is_never_seen(model):
    batch = random_batch(2)
    batch["frame_mask"][:, 2:4] = batch["mel_mask"][0] = batch["mel_mask"][1, :13] = False
    before = model(*(batch[name] for name in INPUTS)).fused
    batch["video"][:, 2:4] = batch["mel"][0] = batch["mel"][1, :, :13] = 77
    assert before.isfinite().all()
    assert torch.equal(model(*(batch[name] for name in INPUTS)).fused, before)


def test_unknown_labels_and_absent_sound_add_no_loss():
    logits = torch.tensor([2.0, 2.0, 2.0])
    batch = {"label": [1, -1, 0], "video_fake": [-1, 0, 0], "audio_fake": [1, -1, 0], "mel_mask": [[1], [1], [0]]}
    batch = {name: torch.tensor(values) for name, values in batch.items()}
    right, wrong = math.log1p(math.exp(-2)), math.log1p(math.exp(2))
    expected = torch.tensor([[0, right, right], [wrong, 0, 0], [wrong, 0, wrong]])
    torch.testing.assert_close(clip_losses(Outputs(logits, logits, logits[:, None], None), batch), expected)


def test_the_multiclass_loss_follows_the_window_and_accepts_any_fake_class_for_an_unknown_one():
    batch = random_batch() | {"label": torch.tensor([1, 0, 1, -1]), "class": torch.tensor([2, 2, -1, -1])}
    fused = torch.tensor([0.5, 0.2, 0.3]).log().expand(4, 3)
    losses = clip_losses(Outputs(torch.zeros(4), torch.zeros(4), fused, None), batch)
    torch.testing.assert_close(losses[:, 2], -torch.tensor([0.3, 0.5, 0.5, 1]).log())


def test_confident_scores_do_not_tie():
    assert class_probabilities(torch.tensor([[20.0], [21.0]]))[:, 1].diff() > 0


def test_the_fused_step_matches_a_plain_one():
    torch.manual_seed(0)
    plain, expected = without_dropout(Simba("small")), []
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0.05)
    batch = padded_batch()
    for _ in range(4):
        expected.append(clip_losses(plain(*(batch[name] for name in INPUTS)), batch).mean(0).sum())
        optimizer.zero_grad()
        expected[-1].backward()
        optimizer.step()
    torch.testing.assert_close(take_steps(ALONE).losses, torch.stack(expected), rtol=1e-3, atol=0)


def test_added_channels_stay_zero():
    stepper = Stepper(Simba("small"), small(), ComputeSettings(), ALONE)
    for _ in range(3):
        stepper.step(random_batch())
    space, _, _, time = list(stepper.model.video.stem)[:4]
    assert space.weight[4].any() and not space.weight[5:].any() and not time.weight[:, 5:].any()


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_gives_float32s_losses_and_gradients(precision):
    assert_close_steps(take_steps(ALONE, precision=precision), take_steps(ALONE), precision)


def test_synced_batch_norm_keeps_the_weights_names_and_the_scores(model):
    synced = copy.deepcopy(model)
    sync_batch_norm(synced)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d) for layer in synced.modules())
    assert list(synced.state_dict()) == list(model.state_dict())
    inputs = [random_batch()[name] for name in INPUTS]
    torch.testing.assert_close(synced.eval()(*inputs).fused, model(*inputs).fused)
