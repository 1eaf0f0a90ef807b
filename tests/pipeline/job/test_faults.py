"""Videos, storage and nodes that fail, on a real Ray cluster of several nodes."""

import errno
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from avshards.core import storage
from avshards.core.errors import AvshardsError
from avshards.core.spool import TemporaryFolderError
from avshards.pipeline import verify
from avshards.pipeline.cluster.connection import ray_session
from avshards.pipeline.cluster.privacy import private_environment, private_head
from support.builds import Build, names

NAMES = names(6)
NOTICE_LOSS_QUICKLY = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}


@pytest.fixture(scope="module")
def cluster():
    """Ray takes the GPU on trust, which is enough to schedule by it."""
    with private_environment() as scratch, private_head(scratch), pytest.MonkeyPatch.context() as patch:
        from ray.cluster_utils import Cluster

        patch.setenv("RAY_TMPDIR", str(scratch))
        head = {"num_cpus": 2, "num_gpus": 1, "include_dashboard": False, "_system_config": NOTICE_LOSS_QUICKLY}
        cluster = Cluster(initialize_head=True, head_node_args=head, shutdown_at_exit=False)
        try:
            with ray_session(cluster.address):
                yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def build(cluster, tmp_path):
    build = Build(tmp_path)
    build.add(*NAMES)
    return build


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(storage, "RETRY_DELAYS_S", (0, 0))


def failures(build):
    errors = build.column("error")
    return {name: (status, errors[name]) for name, status in build.column("status").items() if status != "ok"}


def test_a_video_that_raises_kills_its_worker_or_hangs_costs_that_video_only(build):
    def misbehave(name, _):
        if name == "v01":
            raise ZeroDivisionError("a\nbug")
        if name == "v02":
            os.kill(os.getpid(), signal.SIGKILL)
        if name == "v03":
            sum(range(10**15))  # native code, which no signal handler interrupts

    summary = build.run(misbehave, timeout=2)
    assert failures(build) == {
        "v01": ("crashed", "ZeroDivisionError: a bug"),
        "v02": ("crashed", "it killed its worker twice, by a fault in native code or want of memory"),
        "v03": ("timeout", "it did not finish in 2 s, twice; see --timeout"),
    }
    assert build.stored() == ["v00", "v04", "v05"] and summary.unfinished == 0
    assert [build.calls[name] for name in NAMES] == [1, 1, 2, 2, 1, 1]


def test_a_worker_killed_once_blames_no_video(build):
    build.run(lambda name, attempt: (name, attempt) == ("v02", 1) and os.kill(os.getpid(), signal.SIGKILL))
    assert build.stored() == NAMES


def test_a_failed_read_is_tried_again(build):
    def fail_twice(name, attempt):
        if name == "v02" and attempt <= 2:
            raise OSError(errno.EIO, "Input/output error")

    build.run(fail_twice)
    assert build.stored() == NAMES


def test_a_failed_write_is_tried_again_without_processing_twice(build):
    obstacle = build.cache / "shards"

    def obstruct(name, _):
        obstacle.touch()
        threading.Timer(1, obstacle.unlink).start()

    build.run(obstruct, limit=1)
    assert build.stored() == list(build.calls.elements()) and len(build.calls) == 1


def test_a_read_that_keeps_failing_leaves_the_video_pending(build, impatient):
    def fail(name, _):
        if name == "v02":
            raise OSError(errno.EIO, "Input/output error")

    assert build.run(fail).unfinished == 1
    assert failures(build) == {"v02": ("pending", "storage or the cluster kept failing: [Errno 5] Input/output error")}
    build.run()
    assert build.calls == {"v02": 1} and failures(build) == {}


def test_a_source_that_drops_out_stops_the_job_and_blames_no_video(build, impatient):
    build.add(*names(30))
    source = build.source

    def unmount(*_):
        if source.exists():
            source.replace(source.with_name("away"))

    with pytest.raises(AvshardsError, match=r"Storage or the cluster keeps failing.*No video is blamed"):
        build.run(unmount, workers=1)
    assert set(build.column("status").values()) == {"ok", "pending"} and len(build.stored()) == 1


def test_a_file_deleted_during_the_build_is_missing(build):
    files = [build.source / f"{name}.mp4" for name in NAMES]
    (build.source / "notes.txt").touch()
    build.run(lambda *_: any(file.unlink(missing_ok=True) for file in files), workers=1)
    assert sorted(build.column("status").values()) == ["missing"] * 5 + ["ok"]


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that differs from process to process")
@pytest.mark.parametrize(("part", "what"), [("cache", "cache"), ("source", "video")])
def test_a_path_that_workers_do_not_share_is_caught_at_the_start(build, tmp_path, monkeypatch, part, what):
    monkeypatch.chdir(tmp_path)
    setattr(build, part, Path("/proc/self/cwd", getattr(build, part).name))
    with pytest.raises(AvshardsError, match=f"The node .* does not see the {what} /proc/self/cwd/.*; use s3://"):
        build.run()
    assert build.calls == {}


def test_workers_share_a_gpu(build):
    def hold_a_quarter(*_):
        import ray

        assert ray.get_runtime_context().get_assigned_resources()["GPU"] == 0.25

    assert build.run(hold_a_quarter, device="cuda", gpu_share=0.25).workers == 2
    assert failures(build) == {} and set(build.column("video_codec").values()) == {"cuda"}


def test_a_node_is_lost_with_samples_on_it_and_the_build_finishes(cluster, build, tmp_path):
    build.add(*names(20))
    node, held, lost = cluster.add_node(num_cpus=1), tmp_path / "held.txt", tmp_path / "lost"
    doomed = node.node_id
    held.touch()

    def stall(name, _):
        """The doomed node finishes two videos and is lost during its third; the others wait for that."""
        import ray

        if here := ray.get_runtime_context().get_node_id() == doomed:
            held.write_text(f"{held.read_text()} {name}")
        while not lost.exists() and not (here and len(held.read_text().split()) < 3):
            time.sleep(0.05)

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(build.run, stall, shard_megabytes=100)
        while len(held.read_text().split()) < 3 and not job.done():
            time.sleep(0.05)
        cluster.remove_node(node, allow_graceful=False)
        lost.touch()
        job.result()
    assert failures(build) == {} and build.stored() == names(20) and verify(build.cache).damage == []
    assert {name for name, count in build.calls.items() if count > 1} == set(held.read_text().split())


def test_a_long_video_is_stored_by_its_own_worker_in_a_shard_of_its_own(build):
    build.in_memory_bytes = 2 * build.sample_bytes
    build.add("long", "lengthy", content="x" * build.in_memory_bytes)
    build.run()
    shards = build.column("shard")
    assert list(shards.values()).count(shards["long"]) == list(shards.values()).count(shards["lengthy"]) == 1
    assert [text.split()[0] for text in build.stored()] == ["lengthy", "long", *NAMES]
    checked = verify(build.cache)
    assert (checked.samples, checked.damage, checked.outdated) == (8, [], [])

    (build.cache / "manifest.parquet").unlink()  # its record tells all that the next run needs
    build.run()
    assert not build.calls and build.column("shard") == shards


def test_the_time_to_store_a_long_video_is_not_held_against_it(build):
    build.in_memory_bytes = 2 * build.sample_bytes
    build.run()
    build.add("long", content="x" * build.in_memory_bytes)

    def slow_the_disk(name, attempt):
        import time

        from avshards.pipeline.job import tasks

        commit_shard = tasks.commit_shard

        def commit_slowly_once(*arguments):
            tasks.commit_shard = commit_shard
            time.sleep(3)
            return commit_shard(*arguments)

        tasks.commit_shard = commit_slowly_once

    build.run(slow_the_disk, timeout=2)
    assert (build.column("status")["long"], build.calls) == ("ok", {"long": 1})


def test_a_full_temporary_folder_leaves_that_video_pending_at_once(build):
    def fill_the_folder(name, attempt):
        if name == "v02":
            raise TemporaryFolderError.of(OSError(errno.ENOSPC, "No space left on device"))

    summary = build.run(fill_the_folder)
    assert (summary.unfinished, summary.count("ok"), build.calls["v02"]) == (1, len(NAMES) - 1, 1)
    assert build.column("error")["v02"].startswith("a long video does not fit the temporary folder")


def test_a_long_video_that_cannot_be_stored_stops_the_build_and_is_not_blamed(build):
    build.in_memory_bytes = 0

    def fill_the_disk(name, attempt):
        from avshards.pipeline.job import tasks

        commit_shard = tasks.commit_shard

        def refuse_once(*_):
            tasks.commit_shard = commit_shard  # the worker lives on, for other tests
            raise OSError(errno.ENOSPC, "No space left on device")

        tasks.commit_shard = refuse_once

    with pytest.raises(AvshardsError, match=r"^Cannot write to .*No space left on device. Finished shards are kept"):
        build.run(fill_the_disk, workers=1)
    assert list(build.calls.values()) == [1]
    assert set(build.column("status").values()) == {"pending"}
