"""Work for ranks that run as processes of their own, which must be able to import it."""

from contextlib import suppress
from dataclasses import replace
from unittest.mock import patch

from avshards.core.errors import AvshardsError
from avshards.training import EvaluationSettings, evaluate, train
from avshards.training.fit.step import Stepper

from .runs import CLIPS, CPU, small

SCORING = EvaluationSettings(aggregate="mean", batch_size=2, resamples=0)


def train_and_score(rank, *, cache, folder, scored_run):
    """Trains `unbroken`, and `resumed` and `stopped`, which are interrupted in their second epoch.

    Returns each rank's last weights and keys in the unbroken run, and the scores of `scored_run`.
    """
    step, steppers, keys = Stepper.step, [], []

    def watched(self, batch):
        steppers.append(self)
        keys.append(batch["key"])
        return step(self, batch)

    def interrupted(self, batch):
        if next(remaining) == 0:
            raise InterruptedError
        return step(self, batch)

    def fit(name):
        train(cache, folder / name, settings=small(), clips=CLIPS, compute=replace(CPU, checkpoint_minutes=0))

    with patch.object(Stepper, "step", watched):
        fit("unbroken")
    for name in ("stopped", "resumed"):
        remaining = iter(range(3, -1, -1))
        with patch.object(Stepper, "step", interrupted), suppress(InterruptedError):
            fit(name)
    fit("resumed")
    weights = {name: tensor.numpy() for name, tensor in steppers[-1].model.state_dict().items()}
    return rank.gather(weights), rank.gather(keys), evaluate(scored_run, settings=SCORING).scores


def fail_on_the_last(rank):
    if rank.number == rank.world_size - 1:
        raise AvshardsError("Sample 7 is damaged.")
    return rank.gather(None)
