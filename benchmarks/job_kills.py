"""Kills `preprocess` at random points, runs it again, and compares the cache with a clean build's.

The job, Ray and the shards are real. The videos are text files, so that nearly every kill meets the job's own work.
"""

import argparse
import random
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from avshards.cli.terminal import print_table
from avshards.pipeline import verify
from avshards.pipeline.cluster.connection import ray_session
from tests.support.builds import Build, names

from .results import save

NAMES = names(60)
PHASES = ("processing", "starting", "processing", "rewriting", "processing", "finishing")


def kill_and_resume(folder: Path, phase: str, chance: random.Random) -> dict[str, object]:
    build = Build(folder)
    build.add(*NAMES)
    if phase == "rewriting":  # changed videos make the run begin by rewriting most shards
        build.run()
        build.add(*NAMES[::3], content="changed")
    expected = sorted(file.read_text().strip() for file in build.source.iterdir())
    shards_before = set(build.cache.glob("shards/*.tar"))
    begun = chance.randrange(1, len(NAMES))
    is_due, delay_s = {
        "starting": (build.cache.exists, chance.uniform(0, 2)),
        "rewriting": (lambda: set(build.cache.glob("shards/*.tar")) != shards_before, chance.uniform(0, 0.03)),
        "processing": (lambda: build.calls.total() >= begun, chance.uniform(0, 0.03)),
        "finishing": (lambda: len(build.calls) == len(NAMES), chance.uniform(0, 0.1)),
    }[phase]
    everything = chance.random() < 0.5

    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        job = build.start("--workers", "2", before="time.sleep(0.1)", RAY_TMPDIR=scratch)
        while not is_due():
            assert job.poll() is None, job.communicate()
            time.sleep(0.003)
        time.sleep(delay_s)
        driver = psutil.Process(job.pid)
        for process in [driver, *driver.children(recursive=True)] if everything else [driver]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        job.communicate()
    first = build.calls
    if build.cache.exists():
        build.stored()  # raises unless every tar that a reader meets is whole

    build.run()
    found = verify(build.cache)
    return {
        "phase": phase,
        "killed": ("everything" if everything else "the driver") if job.returncode == -signal.SIGKILL else "too late",
        "begun": len(first),
        "done twice": len(first.keys() & build.calls.keys()),
        "same as clean": build.stored() == expected and not (found.damage or found.outdated or found.pending),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, rows = random.Random(arguments.seed), []
    with ray_session(workers=2):
        for point in range(arguments.points):
            with tempfile.TemporaryDirectory() as folder:
                rows.append(kill_and_resume(Path(folder), PHASES[point % len(PHASES)], chance))
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    save("job_kills", {"videos": len(NAMES), "samples_per_shard": 3, "kills": rows})
    if not all(row["same as clean"] for row in rows):
        raise SystemExit("A resumed build differs from a clean one.")


if __name__ == "__main__":
    main()
