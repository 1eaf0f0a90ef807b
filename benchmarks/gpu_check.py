"""Checks and times all that runs on a GPU, and writes one result file. It downloads nothing, and needs no Ray."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

from avshards.core.errors import AvshardsError
from avshards.training.devices import CPU, describe_device, has_gpu, usable_gpu
from avshards.training.fit.step import compile_obstacle

from . import data_wait, results, training_step

# A clip's activations come to about 1 GB in bfloat16; this leaves room for gradients and cuDNN's trials.
_GPU_BYTES_PER_CLIP = 2.5e9
_BATCH_SIZE = 16


def run_tests(*options: str) -> dict[str, object]:
    command = [sys.executable, "-m", "pytest", "tests/gpu", "-m", "gpu", "-q", "-rs", *options]
    ended = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True)
    print(ended.stdout, flush=True)
    return {"passed": ended.returncode == 0, "summary": ended.stdout.strip().rpartition("\n")[2]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=results.FOLDER, help="the folder for gpu.json")
    parser.add_argument("--rehearse", action="store_true", help="go through it on the CPU, at a tiny size")
    options = parser.parse_args()
    if options.rehearse:
        device = CPU
        size = {"batch_size": 2, "side": 16}
    elif has_gpu():
        device = usable_gpu()
        fitting = int(torch.cuda.get_device_properties(device).total_memory / _GPU_BYTES_PER_CLIP)
        size = {"batch_size": max(2, min(_BATCH_SIZE, fitting)), "side": 224}
    else:
        sys.exit("There is no GPU on this machine, so nothing was checked.")

    started = time.perf_counter()
    # A rehearsal only collects the tests, whose CPU forms run by themselves, and spares itself minutes of compiling.
    tests = run_tests("--collect-only") if options.rehearse else run_tests()
    can_compile = not options.rehearse and compile_obstacle(device) is None
    ways = ["stock", "stock-compiled", "default"] if can_compile else ["stock", "default"]
    figures = {"device": describe_device(device), "torch": torch.__version__, **size, "tests": tests}
    try:
        figures["ways"] = training_step.compare(device, ways, **size)
        epoch = data_wait.measure(device, steps=2 if options.rehearse else 150, **size)
        print(f"In a real epoch: {epoch['step_s']:.4f} s a step, {epoch['wait_share']:.1%} of it waiting for data.")
        figures["epoch"] = epoch
    finally:  # a timing that fails does not cost what was found before it
        figures["check_s"] = time.perf_counter() - started
        print(f"Wrote {results.save('gpu', figures, folder=options.out)}")
    sys.exit(0 if tests["passed"] else "Some tests failed on the GPU; see above.")


if __name__ == "__main__":
    try:
        main()
    except AvshardsError as error:
        sys.exit(str(error))
