"""A training step of the full SIMBA, beside the same model built on torchvision's R(2+1)D-18 and trained by hand.

All start from the same weights and learn from the same batch, so their losses should agree step by step.
"""

import argparse
import copy
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from avshards.cli.terminal import print_table
from avshards.core.memory import claim_process
from avshards.training import ComputeSettings, Simba, TrainSettings
from avshards.training.devices import CPU, describe_device
from avshards.training.fit.step import Stepper
from avshards.training.ranks import Rank
from avshards.training.simba.device import INPUTS
from avshards.training.simba.losses import clip_losses
from tests.support.steps import without_dropout

from . import results

FRAMES = 16
MEL_COLUMNS = 320  # 3.2 s at 16 kHz
Batch = dict[str, Tensor]
Step = Callable[[Batch], Tensor]


class StockEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = torchvision.models.video.r2plus1d_18()
        self.network.fc = nn.Identity()
        self.layout = torch.contiguous_format

    def forward(self, video: Tensor, frame_mask: Tensor | None) -> Tensor:
        return self.network(video.contiguous(memory_format=self.layout))


@functools.cache
def starting_models() -> tuple[Simba, Simba]:
    """The stock model and ours, with the same weights."""
    torch.manual_seed(0)
    ours = without_dropout(Simba())
    encoder = StockEncoder()
    ours.video.load_torchvision(encoder.network.state_dict())
    stock = copy.deepcopy(ours)
    stock.video = encoder
    return stock, ours


def stock_step(device: torch.device, *, tuned: bool, compiled: bool = False) -> Step:
    """`tuned` is what a skilled user sets: bfloat16, channels last, fused AdamW and cuDNN's autotuner."""
    model = copy.deepcopy(starting_models()[0]).to(device)
    if tuned:
        model.video.layout = torch.channels_last_3d
        model.video.to(memory_format=torch.channels_last_3d)
        torch.backends.cudnn.benchmark = True
    if compiled:
        model.compile(dynamic=False)
    recipe = TrainSettings()
    # Where bfloat16 is lacking, float16 costs the same. Unscaled it may not learn, but only its time counts.
    is_old_gpu = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    precision = torch.float16 if is_old_gpu else torch.bfloat16
    optimizer = torch.optim.AdamW(
        model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=tuned
    )

    def step(batch: Batch) -> Tensor:
        batch = {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
        with torch.autocast(device.type, precision, enabled=tuned):
            outputs = model(*(batch[name] for name in INPUTS))
        losses = clip_losses(outputs, batch).mean(0)
        losses.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return losses.detach()

    return step


def our_step(device: torch.device, **compute: Any) -> Step:
    model = copy.deepcopy(starting_models()[1])
    return Stepper(model, TrainSettings(), ComputeSettings(**compute), Rank(0, 1, device, workers=0)).step


# The stock ways go first, since on a CPU ours changes how the process allocates memory.
WAYS: dict[str, Callable[[torch.device], Step]] = {
    "plain": functools.partial(stock_step, tuned=False),
    "stock": functools.partial(stock_step, tuned=True),
    "stock-compiled": functools.partial(stock_step, tuned=True, compiled=True),
    "float32": functools.partial(our_step, precision="float32", compile=False),
    "eager": functools.partial(our_step, compile=False),
    "compiled": functools.partial(our_step, compile=True),
    "default": our_step,
}


def random_batch(size: int, side: int) -> Batch:
    torch.manual_seed(0)
    labels = torch.arange(size) % 2
    return dict.fromkeys(("label", "video_fake", "audio_fake", "class"), labels) | {
        "video": torch.randint(256, (size, FRAMES, side, side, 3), dtype=torch.uint8),
        "frame_mask": torch.ones(size, FRAMES, dtype=torch.bool),
        "mel": torch.randn(size, 64, MEL_COLUMNS),
        "mel_mask": torch.ones(size, MEL_COLUMNS, dtype=torch.bool),
    }


def measure(step: Step, batch: Batch, *, rounds: int, steps: int) -> dict[str, Any]:
    """The median of `rounds`. Within one, the host does not wait for the device, as in training."""
    started = time.perf_counter()
    losses = [step(batch).sum().item()]  # compiles, chooses kernels and claims memory
    first_step_s = time.perf_counter() - started
    each_step_s = []
    for _ in range(rounds):
        started = time.perf_counter()
        losses += torch.stack([step(batch).sum() for _ in range(steps)]).tolist()
        each_step_s.append((time.perf_counter() - started) / steps)
    return {
        "step_s": statistics.median(each_step_s),
        "each_step_s": each_step_s,
        "first_step_s": first_step_s,
        "losses": losses[:3],
    }


def compare(device: torch.device, ways: Sequence[str], *, batch_size: int, side: int) -> dict[str, dict[str, Any]]:
    """Times and prints each of `ways`, with its speed-up over the first."""
    batch = random_batch(batch_size, side)
    on_gpu = device.type == "cuda"
    if on_gpu:
        batch = {name: tensor.pin_memory() for name, tensor in batch.items()}
    figures = {}
    for name in sorted(ways, key=list(WAYS).index):
        if on_gpu:
            torch.cuda.reset_peak_memory_stats(device)
            figures[name] = measure(WAYS[name](device), batch, rounds=5, steps=10)
            figures[name]["peak_bytes"] = torch.cuda.max_memory_allocated(device)
        else:
            figures[name] = measure(WAYS[name](device), batch, rounds=2, steps=1)
    rows = []
    for name, figure in figures.items():
        figure["speedup"] = figures[ways[0]]["step_s"] / figure["step_s"]
        losses = " ".join(f"{loss:.4f}" for loss in figure["losses"])
        rows.append([name, round(figure["step_s"], 4), round(figure["speedup"], 2), losses])
    print(f"{batch_size} clips of {FRAMES}×{side}×{side} on {describe_device(device)}")
    print_table(["way", "s a step", f"× {ways[0]}", "losses of the first steps"], rows)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__}\nThis times the CPU; `make gpu-check` times a GPU.")
    # At one clip, torch gives the plain recipe a slower convolution than any real batch would get.
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--also", nargs="*", default=[], choices=WAYS, help="ways to try beside plain and default")
    options = parser.parse_args()
    claim_process()  # as `avshards train` does
    figures = compare(CPU, ["plain", "default", *options.also], batch_size=options.batch_size, side=options.side)
    results.save(
        "training_step", {"device": f"CPU, {torch.get_num_threads()} threads", **vars(options), "ways": figures}
    )


if __name__ == "__main__":
    main()
