"""The driver's memory and processor time over very many tasks that do no work."""

import argparse
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
import pyarrow.parquet as pq

from avshards.cli.terminal import print_table
from avshards.core.storage import Location
from avshards.pipeline.cluster.connection import ray_session
from avshards.pipeline.job.build import run_build
from avshards.pipeline.job.planning import BuildRequest

from .job_sources import write_list
from .results import save


def do_nothing(file: Any, **_: Any) -> SimpleNamespace:
    row = {"status": "ok", "sample_bytes": 512, "content_hash": "0" * 32, "duration_s": 10.0, "processing_s": 0.0}
    return SimpleNamespace(row=row, sample=SimpleNamespace(body=bytes(512)))


def watch(cache: Path, samples: list[tuple[int, float]], ended: threading.Event) -> None:
    """Notes the number of stored videos and this process's megabytes."""
    while not ended.wait(1):
        if (cache / "manifest.parquet").exists():
            shards = pq.ParquetFile(cache / "manifest.parquet").read(["sample_offset"])[0]
            samples.append((len(shards) - shards.null_count, psutil.Process().memory_info().rss / 1e6))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    tasks = parser.parse_args().tasks
    with tempfile.TemporaryDirectory() as scratch, ray_session(workers=2):
        Path(scratch, "empty").touch()
        listed, cache = write_list(Path(scratch, "videos"), [Path(scratch, "empty")], tasks), Path(scratch, "cache")
        samples: list[tuple[int, float]] = []
        ended = threading.Event()
        threading.Thread(target=watch, args=(cache, samples, ended), daemon=True).start()
        started = time.process_time()
        summary = run_build(BuildRequest(source=listed, cache=Location.of(cache)), process=do_nothing)
        driver_s = time.process_time() - started
        ended.set()
    assert summary.count("ok") == tasks

    fifths = [[size for done, size in samples if 0 < done < tasks and 5 * done // tasks == n] for n in range(5)]
    memory = [round(float(np.median(sizes))) if sizes else None for sizes in fifths]
    figures = {
        "tasks": tasks,
        "tasks_per_second": round(tasks / summary.processing_s),
        "driver_ms_per_task": round(1000 * driver_s / tasks, 2),
        "driver_megabytes_by_fifth": memory,
    }
    print_table(["figure", "value"], [(name, str(value)) for name, value in figures.items()])
    save("job_driver", figures)


if __name__ == "__main__":
    main()
