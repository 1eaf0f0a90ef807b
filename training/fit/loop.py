"""The epochs of a run, as each rank goes through them."""

import contextlib
import itertools
import math
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...manifests.protocols import manipulations
from ..devices import describe_device
from ..loader.batches import Batch
from ..loader.clips import ClipLoader
from ..ranks import Rank
from ..runs import Epoch, RunRecord, best_epoch, describe_last, is_finished, load_run, record_device, write_history
from ..settings import ComputeSettings
from ..simba.losses import LOSSES
from .checkpoints import CHECKPOINT_FILE, Progress, Tally, load_checkpoint, save_checkpoint, save_model
from .curves import Curves
from .planning import open_loaders
from .step import Stepper
from .stopwatch import IdleStopwatch

# Reading a loss makes the host wait for the GPU, so losses are read this many steps at a time.
REPORT_STEPS = 10


def train_rank(rank: Rank, *, run: Location, compute: ComputeSettings, progress: bool) -> None:
    """Take a prepared run from its checkpoint to its end."""
    with (
        torch.random.fork_rng([rank.device] if rank.device.type == "cuda" else []),
        rank.minding_memory("spread the batch over more --gpus, or lower --batch-size"),
    ):
        Loop(rank, run, load_run(run).record, compute, shows=progress and rank.leads).run()


class Loop:
    def __init__(self, rank: Rank, run: Location, record: RunRecord, compute: ComputeSettings, *, shows: bool) -> None:
        self.rank, self.folder, self.record, self.compute, self.shows = rank, run, record, compute, shows
        self.loader, self.val_loader = open_loaders(
            [cache.location for cache in record.caches],
            record.settings,
            record.clips,
            audio=record.audio,
            batch_size=record.settings.batch_size // rank.world_size,
            workers=rank.workers,
            rank=rank.number,
            world_size=rank.world_size,
            pin_memory=rank.device.type == "cuda",
        )
        self.stepper = Stepper(record.new_model(), record.settings, compute, rank)
        self.idle = IdleStopwatch(rank.device)
        self.progress = load_checkpoint(run, self.stepper, self.loader)
        self.curves = Curves(run, after_step=self.progress.steps) if rank.leads else None
        # The schedule follows from the validation losses, so it needs no state of its own.
        self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(
            self.stepper.optimizer, patience=record.settings.plateau_patience, threshold=0
        )
        for epoch in self.progress.history:
            self.plateau.step(epoch.val_loss)

    def run(self) -> None:
        hardware = self._hardware()
        self.rank.on_leader(lambda: record_device(self.folder, hardware, steps_done=self.progress.steps))
        self._say(f"Training on {hardware}.")
        if self.stepper.compile_obstacle:
            self._say(f"The model trains without being compiled, which is slower: {self.stepper.compile_obstacle}.")
        if self.progress.steps:
            self._say(f"Resuming from {CHECKPOINT_FILE} at step {self.progress.steps}.")
        with contextlib.closing(self.curves) if self.curves else contextlib.nullcontext():
            while not is_finished(self.progress.history, self.record.settings):
                self._train_epoch()
                self._end_epoch(self._validate())
        self.rank.on_leader(lambda: write_history(self.folder, self.progress.history))

    def _hardware(self) -> str:
        """Such as "4 x NVIDIA H100 80GB HBM3, bfloat16, compiled"."""
        ranks = f"{self.rank.world_size} x " if self.rank.world_size > 1 else ""
        precision = str(self.stepper.precision).removeprefix("torch.")
        manner = "compiled" if self.stepper.compiled else "eager"
        return f"{ranks}{describe_device(self.rank.device)}, {precision}, {manner}"

    def _train_epoch(self) -> None:
        tally, done = self.progress.tally, len(self.progress.history)
        self.loader.set_epoch(done)
        unread: list[Tensor] = []
        hidden = None if self.shows else True
        saved_at = clock = time.perf_counter()
        self.idle.start_waiting()
        with tqdm(None, f"Epoch {done + 1}", len(self.loader), False, initial=tally.steps, disable=hidden) as bar:
            for batch in self._batches(self.loader):
                self.idle.stop_waiting()
                self._seed_dropout()
                unread.append(self.rank.sum(self.stepper.step(batch)))
                tally.steps += 1
                due = self.rank.leads and time.perf_counter() - saved_at >= 60 * self.compute.checkpoint_minutes
                if due or len(unread) == REPORT_STEPS or self.rank.device.type == "cpu":
                    self._report(unread)
                    bar.set_postfix(loss=tally.loss / tally.steps, refresh=False)
                tally.seconds += time.perf_counter() - clock
                if due:
                    self._save()
                    saved_at = time.perf_counter()
                bar.update()
                clock = time.perf_counter()
                self.idle.start_waiting()
        self._report(unread)
        tally.seconds += time.perf_counter() - clock

    def _validate(self) -> list[float]:
        self.rank.share_buffers(self.stepper.model)
        sums = torch.zeros(len(LOSSES), dtype=torch.float64, device=self.rank.device)
        for batch in self._batches(self.val_loader):
            sums += self.stepper.validate(batch)
        return self._finite((self.rank.sum(sums) / len(self.val_loader.rows)).tolist())

    def _end_epoch(self, val_losses: list[float]) -> None:
        history, tally = self.progress.history, self.progress.tally
        epoch = Epoch(
            number=len(history) + 1,
            steps=self.progress.steps,
            train_loss=tally.loss / tally.steps,
            val_loss=sum(val_losses),
            learning_rate=self.stepper.optimizer.param_groups[0]["lr"],
            seconds=tally.seconds,
            data_wait_s=tally.data_wait_s,
        )
        self.progress = Progress([*history, epoch], Tally())
        self.plateau.step(epoch.val_loss)
        share = epoch.data_wait_s / epoch.seconds
        self._plot(epoch.steps, "val", val_losses, learning_rate=epoch.learning_rate, data_wait_share=share)
        if self.rank.leads:
            # In this order, a kill between two files repeats the last steps and loses nothing.
            if best_epoch(self.progress.history) is epoch:
                save_model(self.folder, self.stepper.model)
            self._save()
            write_history(self.folder, self.progress.history)
        self._say(describe_last(self.progress.history))

    def _batches(self, loader: ClipLoader) -> Iterator[Batch]:
        numbers = dict(zip(self.record.classes, itertools.count()))
        classes = torch.tensor([numbers.get(name or "", -1) for name in manipulations(loader.rows)])
        for batch in loader:
            if batch["key"]:
                own = classes[batch["row"]]
                yield batch | {"class": own.pin_memory() if self.rank.device.type == "cuda" else own}

    def _seed_dropout(self) -> None:
        """From the step's number, so that a resumed run needs no stored generator."""
        entropy = [self.record.settings.seed, self.progress.steps, self.rank.number]
        device = self.rank.device
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))

    def _report(self, unread: list[Tensor]) -> None:
        for step, summed in enumerate(unread, self.progress.steps - len(unread) + 1):
            losses = self._finite((summed / self.rank.world_size).tolist())
            self.progress.tally.loss += sum(losses)
            self._plot(step, "train", losses)
        unread.clear()
        self.progress.tally.data_wait_s += self.idle.take_seconds()

    def _finite(self, losses: list[float]) -> list[float]:
        if not math.isfinite(sum(losses)):
            raise AvshardsError(
                f"The loss is not finite by step {self.progress.steps}; the last checkpoint is kept. "
                "Try --precision float32, or a new run with a lower --learning-rate."
            )
        return losses

    def _plot(self, step: int, split: str, losses: list[float], **others: float) -> None:
        if self.curves:
            named = {f"{split}/{name}_loss": loss for name, loss in zip(LOSSES, losses, strict=True)}
            self.curves.add(step, {f"{split}/loss": sum(losses), **named, **others})

    def _save(self) -> None:
        save_checkpoint(self.folder, self.stepper.model, self.loader, self.progress, self.stepper)
        if self.curves:
            self.curves.flush()

    def _say(self, line: str) -> None:
        if self.shows:
            tqdm.write(line, file=sys.stderr)
