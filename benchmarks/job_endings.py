"""Ends `preprocess` at random moments, by SIGTERM or by killing its cluster's head, and checks how it reports that.

The job, Ray and the shards are real, and the videos are text files. One video never finishes, so no try comes too late.
Ray's wait for a lost head is cut from a minute to 5 s.
"""

import argparse
import functools
import os
import random
import signal
import subprocess
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from avshards.cli.terminal import print_table
from tests.support.builds import Build, names
from tests.support.endings import separate_head, terminate_every_process

from .results import save

NAMES = names(40)
PHASES = ("processing", "starting", "processing", "waiting")
WORK = "time.sleep(600 if name == 'v20' else 0.1)"
WORKERS = 2
# About how long it takes, on two cores, from the cache's appearing to the first video.
STARTING_S = 4
JOINING_S = 1
PATIENCE_S = 120


@dataclass(frozen=True)
class Ending:
    cause: str
    phase: str
    status: int
    begun: int  # videos, when the ending came
    kept: int
    seconds: float  # from the cause to the command's end
    is_right: bool


def wait_for_moment(build: Build, job: subprocess.Popen, phase: str, chance: random.Random, start_s: float) -> None:
    videos = chance.randrange(1, len(NAMES))
    is_due, longest_delay_s = {
        "starting": (build.cache.exists, start_s),
        "processing": (lambda: len(build.calls) >= videos, 0.1),
        "waiting": (lambda: len(build.calls) == len(NAMES), 1),
    }[phase]
    while not is_due():
        assert job.poll() is None, job.communicate()
        time.sleep(0.01)
    time.sleep(chance.uniform(0, longest_delay_s))


def terminate(build: Build, phase: str, chance: random.Random, *, every_process: bool) -> Ending:
    job = build.start("--workers", str(WORKERS), before=WORK)
    wait_for_moment(build, job, phase, chance, STARTING_S)
    begun = len(build.calls)
    started = time.monotonic()
    if every_process:
        cause = "SIGTERM to every process"
        terminate_every_process(job)
    else:
        cause = "SIGTERM to the group"
        os.killpg(job.pid, signal.SIGTERM)
    _, errors = job.communicate(timeout=PATIENCE_S)
    seconds = time.monotonic() - started

    kept = len(build.stored())
    finished = begun - WORKERS  # each worker may be in the middle of one
    is_right = job.returncode == 130 and kept >= finished and "Traceback" not in errors
    return Ending(cause, phase, job.returncode, begun, kept, round(seconds, 1), is_right)


def lose_head(build: Build, phase: str, chance: random.Random) -> Ending:
    with separate_head(WORKERS) as head:
        job = build.start("--address", head.address, before=WORK, **head.variables)
        wait_for_moment(build, job, phase, chance, JOINING_S)
        begun = len(build.calls)
        started = time.monotonic()
        if chance.random() < 0.5:
            cause = "the whole head is killed"
            head.kill()
        else:
            cause = "the head's GCS is killed"
            head.kill("gcs_server")
        _, errors = job.communicate(timeout=PATIENCE_S)
    seconds = time.monotonic() - started

    is_right = job.returncode == 2 and errors.splitlines()[-1].startswith("Error: ")
    return Ending(cause, phase, job.returncode, begun, len(build.stored()), round(seconds, 1), is_right)


def main() -> None:
    kinds = {
        "group": functools.partial(terminate, every_process=False),
        "processes": functools.partial(terminate, every_process=True),
        "head": lose_head,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    chance = random.Random(arguments.seed)
    rows = []
    for number in range(arguments.tries):
        with tempfile.TemporaryDirectory() as folder:
            build = Build(Path(folder))
            build.add(*NAMES)
            ending = kinds[arguments.kind](build, PHASES[number % len(PHASES)], chance)
        print(ending, flush=True)
        rows.append(asdict(ending))

    print_table(list(rows[0]), [list(row.values()) for row in rows])
    save(f"job_endings_{arguments.kind}", {"videos": len(NAMES), "endings": rows})
    if wrong := sum(not row["is_right"] for row in rows):
        raise SystemExit(f"{wrong} of {len(rows)} endings were wrong.")


if __name__ == "__main__":
    main()
