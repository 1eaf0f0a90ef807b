"""The epochs of a run, as each rank goes through them.

Every rank loads the run's checkpoint, and then trains and validates until the run is finished. Losses are summed over
the ranks, so all of them hold the same history and take the same decisions. Only the leader writes files and prints.

A resumed run goes on as an unbroken one would. The checkpoint holds the weights, the optimiser and the loader's
position. The learning-rate schedule follows from the history, and dropout from the step's number.
"""

import contextlib
import math
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau
from tqdm import tqdm

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...manifests.protocols import manipulations
from ..devices import describe_device
from ..loader.clips import ClipLoader
from ..ranks import Rank
from ..runs import Epoch, RunRecord, best_epoch, describe_last, is_finished, load_run, record_device, write_history
from ..settings import ComputeSettings
from ..simba.losses import LOSSES, UNKNOWN_CLASS
from .checkpoints import CHECKPOINT_FILE, TrainingState, load_checkpoint, save_checkpoint, save_model
from .curves import Curves
from .planning import open_loaders
from .step import Stepper
from .stopwatch import IdleStopwatch

# Reading a loss makes the host wait for the GPU, so losses are read this many steps at a time.
REPORT_STEPS = 10


def train_rank(rank: Rank, *, run: Location, compute: ComputeSettings, progress: bool) -> None:
    """Take a prepared run from its checkpoint to its end. Every rank calls this.

    Args:
        rank: This process's place among the ranks.
        run: The run's folder, which holds a record and a checkpoint.
        compute: The precision, compiling and checkpoints of this start.
        progress: Whether the leader shows a bar, and a line for each epoch.
    """
    gpus = [rank.device] if rank.on_gpu else []
    with (
        torch.random.fork_rng(gpus),  # each step seeds the generator, which is also the caller's
        warnings.catch_warnings(),
        rank.minding_memory("spread the batch over more --gpus, or lower --batch-size"),
    ):
        # DistributedDataParallel warns of strides that differ only along axes of length 1, which changes no layout.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        record = load_run(run).record
        Loop(rank, run, record, compute, shows_progress=progress and rank.leads).run()


class Loop:
    """One rank's share of training, from the run's checkpoint on."""

    def __init__(
        self, rank: Rank, folder: Location, record: RunRecord, compute: ComputeSettings, *, shows_progress: bool
    ) -> None:
        self.rank = rank
        self.folder = folder
        self.record = record
        self.compute = compute
        self.shows_progress = shows_progress
        self.train_loader, self.val_loader = open_loaders(
            [cache.location for cache in record.caches],
            record.settings,
            record.clips,
            admits_bystanders=record.admits_bystanders,
            audio=record.audio,
            batch_size=record.settings.batch_size // rank.world_size,
            workers=rank.workers,
            rank=rank.number,
            world_size=rank.world_size,
            pin_memory=rank.on_gpu,
        )
        self.stepper = Stepper(record.new_model(), record.settings, compute, rank)
        self.state = load_checkpoint(folder, self.stepper, self.train_loader)
        self.scheduler = self._replay_schedule()
        self.idle = IdleStopwatch(rank.device)
        self.curves = Curves(folder, after_step=self.state.steps) if rank.leads else None
        # The losses [3] of each step that is not yet in the tally, summed over the ranks and still on the device.
        self._unread_losses: list[Tensor] = []

    def run(self) -> None:
        """Train and validate, epoch by epoch, until the run is finished."""
        self._announce_start()
        with contextlib.closing(self.curves) if self.curves else contextlib.nullcontext():
            while not is_finished(self.state.history, self.record.settings):
                self._train_epoch()
                val_losses = self._validate()
                self._end_epoch(val_losses)
        # A kill may have come between the last checkpoint and its history.
        self.rank.on_leader(lambda: write_history(self.folder, self.state.history))

    def _replay_schedule(self) -> ReduceLROnPlateau:
        """The schedule follows from the validation losses, so it needs no stored state."""
        patience = self.record.settings.plateau_patience
        scheduler = ReduceLROnPlateau(self.stepper.optimizer, patience=patience, threshold=0)
        for epoch in self.state.history:
            scheduler.step(epoch.val_loss)
        return scheduler

    def _announce_start(self) -> None:
        hardware = self._describe_hardware()
        self.rank.on_leader(lambda: record_device(self.folder, hardware, steps_done=self.state.steps))
        self._say(f"Training on {hardware}.")
        if self.stepper.compile_obstacle:
            self._say(f"The model trains without being compiled, which is slower: {self.stepper.compile_obstacle}.")
        if self.state.steps:
            self._say(f"Resuming from {CHECKPOINT_FILE} at step {self.state.steps}.")

    def _describe_hardware(self) -> str:
        """Such as "4 x NVIDIA H100 80GB HBM3, bfloat16, compiled"."""
        devices = describe_device(self.rank.device)
        if self.rank.world_size > 1:
            devices = f"{self.rank.world_size} x {devices}"
        precision = str(self.stepper.precision).removeprefix("torch.")
        mode = "compiled" if self.stepper.compiled else "eager"
        return f"{devices}, {precision}, {mode}"

    def _train_epoch(self) -> None:
        """Take the steps that remain of this epoch. Time spent on checkpoints is not counted in its seconds."""
        tally = self.state.tally
        self.train_loader.set_epoch(len(self.state.history))
        saved_at = time.perf_counter()
        step_began_at = saved_at
        self.idle.start_waiting()
        with self._progress_bar() as bar:
            for batch in self._batches(self.train_loader):
                self.idle.stop_waiting()
                self._take_step(batch)
                is_checkpoint_due = self._is_checkpoint_due(saved_at)
                if is_checkpoint_due or self._is_reading_due():
                    self._read_losses()
                    bar.set_postfix(loss=tally.loss / tally.steps, refresh=False)
                tally.seconds += time.perf_counter() - step_began_at

                if is_checkpoint_due:
                    self._save_checkpoint()
                    saved_at = time.perf_counter()
                bar.update()
                step_began_at = time.perf_counter()
                self.idle.start_waiting()
        self._read_losses()
        tally.seconds += time.perf_counter() - step_began_at

    def _progress_bar(self) -> tqdm:
        return tqdm(
            desc=f"Epoch {len(self.state.history) + 1}",
            total=len(self.train_loader),
            initial=self.state.tally.steps,
            leave=False,
            disable=None if self.shows_progress else True,  # None shows it on a terminal alone
        )

    def _batches(self, loader: ClipLoader) -> Iterator[dict[str, Any]]:
        """The loader's batches, each with the `class` of its clips' videos."""
        number_of_class = {name: number for number, name in enumerate(self.record.classes)}
        names = manipulations(loader.rows)
        class_of_row = torch.tensor([number_of_class.get(name or "", UNKNOWN_CLASS) for name in names])
        for batch in loader:
            if not batch["key"]:  # the last validation step may leave this rank no clip
                continue
            classes = class_of_row[batch["row"]]
            if self.rank.on_gpu:
                classes = classes.pin_memory()
            yield {**batch, "class": classes}

    def _take_step(self, batch: dict[str, Any]) -> None:
        self._seed_dropout()
        losses = self.stepper.step(batch)
        self._unread_losses.append(self.rank.sum(losses))
        self.state.tally.steps += 1

    def _seed_dropout(self) -> None:
        """Seed from the step's number, so that a resumed run needs no stored generator."""
        entropy = [self.record.settings.seed, self.state.steps, self.rank.number]
        (seed,) = np.random.SeedSequence(entropy).generate_state(1)
        if self.rank.on_gpu:
            torch.cuda.default_generators[self.rank.device.index].manual_seed(int(seed))
        else:
            torch.default_generator.manual_seed(int(seed))

    def _is_checkpoint_due(self, saved_at: float) -> bool:
        unsaved_minutes = (time.perf_counter() - saved_at) / 60
        return self.rank.leads and unsaved_minutes >= self.compute.checkpoint_minutes

    def _is_reading_due(self) -> bool:
        return not self.rank.on_gpu or len(self._unread_losses) == REPORT_STEPS

    def _read_losses(self) -> None:
        """Wait for the device, and bring the tally and the curves up to date with the steps taken."""
        first_unread_step = self.state.steps - len(self._unread_losses) + 1
        for step, summed in enumerate(self._unread_losses, start=first_unread_step):
            losses = (summed / self.rank.world_size).tolist()
            self._check_finite(losses)
            self.state.tally.loss += sum(losses)
            self._plot(step, "train", losses)
        self._unread_losses.clear()
        self.state.tally.data_wait_s += self.idle.take_seconds()

    def _validate(self) -> list[float]:
        """Each head's mean loss over the val split."""
        self.rank.share_buffers(self.stepper.model)
        sums = torch.zeros(len(LOSSES), dtype=torch.float64, device=self.rank.device)
        for batch in self._batches(self.val_loader):
            sums += self.stepper.validate(batch)
        losses = (self.rank.sum(sums) / len(self.val_loader.rows)).tolist()
        self._check_finite(losses)
        return losses

    def _check_finite(self, losses: list[float]) -> None:
        if not math.isfinite(sum(losses)):
            raise AvshardsError(
                f"The loss is not finite by step {self.state.steps}; the last checkpoint is kept. "
                "Try --precision float32, or a new run with a lower --learning-rate."
            )

    def _end_epoch(self, val_losses: list[float]) -> None:
        """Move the tally into the history, adjust the learning rate, and save."""
        tally = self.state.tally
        epoch = Epoch(
            number=len(self.state.history) + 1,
            steps=self.state.steps,
            train_loss=tally.loss / tally.steps,
            val_loss=sum(val_losses),
            learning_rate=self.stepper.learning_rate,
            seconds=tally.seconds,
            data_wait_s=tally.data_wait_s,
        )
        history = [*self.state.history, epoch]
        self.state = TrainingState(history)
        self.scheduler.step(epoch.val_loss)

        data_wait_share = epoch.data_wait_s / epoch.seconds
        self._plot(epoch.steps, "val", val_losses, learning_rate=epoch.learning_rate, data_wait_share=data_wait_share)
        if self.rank.leads:
            # In this order, a kill between two files repeats the last steps and loses nothing.
            if best_epoch(history) is epoch:
                save_model(self.folder, self.stepper.model)
            self._save_checkpoint()
            write_history(self.folder, history)
        self._say(describe_last(history))

    def _save_checkpoint(self) -> None:
        save_checkpoint(self.folder, self.stepper.model, self.train_loader, self.state, self.stepper)
        if self.curves:
            self.curves.flush()

    def _plot(self, step: int, section: str, losses: list[float], **others: float) -> None:
        if self.curves:
            by_head = {f"{section}/{head}_loss": loss for head, loss in zip(LOSSES, losses, strict=True)}
            self.curves.add(step, {f"{section}/loss": sum(losses), **by_head, **others})

    def _say(self, line: str) -> None:
        if self.shows_progress:
            tqdm.write(line, file=sys.stderr)
