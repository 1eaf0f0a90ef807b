"""What each of torchrun's two ranks does for `gpu/test_two_ranks.py`. It ends with an error on one of them."""

import functools
import os
import pickle
import sys
from pathlib import Path

import torch

from avshards.training import ComputeSettings, evaluate, train
from avshards.training.ranks import leads_here, run_on_ranks

from .on_ranks import SCORING, fail_on_the_last
from .runs import CLIPS, small
from .steps import take_steps


def share_the_only_gpu():
    """NCCL refuses two ranks on one GPU, unless it takes them for two machines and joins them by sockets."""
    os.environ.update(LOCAL_RANK="0", NCCL_HOSTID=f"rank{os.environ['RANK']}", NCCL_NET="Socket")


def main(device_type, folder):
    if device_type == "cuda" and torch.cuda.device_count() == 1:
        share_the_only_gpu()
    compute = ComputeSettings(gpus=2 if device_type == "cuda" else 0, compile=False)
    results = {
        manner: run_on_ranks(functools.partial(take_steps, precision="float32", compile=compiled), compute)
        for manner, compiled in (("eager", False), ("compiled", True))
    }
    run = train(folder / "cache", folder / "run", settings=small(epochs=8), clips=CLIPS, compute=compute)
    results["scores"] = evaluate(run, settings=SCORING, devices=compute).scores
    if leads_here():
        (folder / "results.pickle").write_bytes(pickle.dumps(results))
    run_on_ranks(lambda rank: rank.gather(None), compute)
    run_on_ranks(fail_on_the_last, compute)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
