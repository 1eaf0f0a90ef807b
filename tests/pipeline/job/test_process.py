"""The command as a process of its own, with the Ray that it starts: its surroundings, and the ways it can end."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from avshards.core.scratch import scratch_folder
from avshards.pipeline import verify
from avshards.pipeline.cluster.connection import ray_session
from support.builds import Build, names
from support.confinement import LOOPBACK, watch_python
from support.endings import terminate_every_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's processes and namespaces")

NAMES = names(12)
PATIENCE_S = 90
# Well under the minute for which Ray's agents would outlive a job by themselves.
LINGERING_S = 20
STALL = "name == 'v05' and time.sleep(600)"
# In the driver: `ray.init` starts all its processes, and then does not return until told to.
SLOW_START = """
import pathlib, sys, time
if sys.argv[:2] == ["-c", "--workers"]:
    import ray

    def init_and_wait(*arguments, init=ray.init, **options):
        init(*arguments, **options)
        pathlib.Path("starting").touch()
        while not pathlib.Path("go").exists():
            time.sleep(0.05)

    ray.init = init_and_wait
"""
# In the driver: SIGTERM comes when Ray's native code has connected, and its Python code does not know yet.
SIGTERM_WHILE_CONNECTING = """
import signal, sys
if sys.argv[:2] == ["-c", "--workers"]:
    import ray

    def connect_and_signal(*arguments, connect=ray._raylet.CoreWorker):
        connected = connect(*arguments)
        signal.raise_signal(signal.SIGTERM)
        return connected

    ray._raylet.CoreWorker = connect_and_signal
"""


@pytest.fixture(scope="module")
def session():
    with ray_session(workers=1):
        yield


@pytest.fixture
def build(tmp_path):
    build = Build(tmp_path)
    build.add(*NAMES)
    return build


def wait_until(condition, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def descendants(job):
    return psutil.Process(job.pid).children(recursive=True)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_ended(processes):
    wait_until(lambda: not any(map(is_running, processes)), LINGERING_S)


def stall(build, job):
    """Waits until all videos but the stalled one are done and most are in shards. Returns the job's processes."""
    wait_until(lambda: len(build.calls) == len(NAMES) and len(list(build.cache.glob("records/*.json"))) >= 3)
    time.sleep(1)
    return descendants(job)


def test_one_core_a_long_scratch_path_loopback_only_and_no_noise(build, tmp_path, session):
    scratch = tmp_path / ("s" * 100)
    scratch.mkdir()
    contacts = watch_python(tmp_path)
    before = "while not os.path.exists('go'): time.sleep(0.05)\n    name == 'v01' and os.kill(os.getpid(), 9)"
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    job = build.start(before=before, prefix=one_core, TMPDIR=str(scratch))
    wait_until(lambda: build.calls or job.poll())
    sockets = [socket for process in descendants(job) for socket in process.net_connections()]
    (tmp_path / "go").touch()
    output, errors = job.communicate(timeout=PATIENCE_S)

    addresses = {address.ip for socket in sockets for address in (socket.laddr, socket.raddr) if address}
    assert addresses and addresses <= LOOPBACK and not contacts.exists()
    assert job.returncode == 1 and output.startswith("Processed 12 videos in ") and " on 1 worker.\n" in output
    assert [line for line in errors.splitlines() if line and "%|" not in line] == []
    assert "Imported: ['ray']" in output and not (tmp_path / ".ray").exists()
    assert "Imported: []" in build.start().communicate(timeout=PATIENCE_S)[0]


def test_a_killed_driver_leaves_no_process_and_the_next_run_equals_a_clean_build(build, tmp_path, session):
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # which a killed driver cannot remove
        job = build.start("--workers", "2", before=STALL, RAY_TMPDIR=scratch)
        processes = stall(build, job)
        job.kill()
        job.communicate(timeout=PATIENCE_S)
        wait_until_ended(processes)
        assert any(Path(scratch).iterdir())
        with scratch_folder("ray", scratch) as later:
            assert list(later.parent.iterdir()) == [later]
    saved = len(build.stored())

    build.run()
    assert saved >= 3 and build.calls.total() == len(NAMES) - saved
    (tmp_path / "clean").mkdir()
    clean = Build(tmp_path / "clean")
    clean.run(source=build.source)
    assert build.stored() == NAMES and build.column("sample_crc") == clean.column("sample_crc")
    assert verify(build.cache).damage == []


INTERRUPTIONS = {
    "Ctrl-C": lambda job: os.killpg(job.pid, signal.SIGINT),
    "SIGTERM to the group": lambda job: os.killpg(job.pid, signal.SIGTERM),
    "SIGTERM to every process": terminate_every_process,
}


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_an_interruption_saves_the_open_shard(build, interruption):
    job = build.start("--workers", "2", before=STALL)
    processes = stall(build, job)
    INTERRUPTIONS[interruption](job)
    _, errors = job.communicate(timeout=PATIENCE_S)
    assert job.returncode == 130 and errors.endswith("\nInterrupted; run the same command again to go on.\n")
    assert len(build.stored()) == list(build.column("status").values()).count("ok") == 11
    wait_until_ended(processes)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)])
@pytest.mark.slow
def test_an_ending_while_ray_starts_has_its_status_and_leaves_no_process(build, tmp_path, number, status):
    (tmp_path / "sitecustomize.py").write_text(SLOW_START)
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        job = build.start("--workers", "1", RAY_TMPDIR=scratch)
        wait_until((tmp_path / "starting").exists)
        time.sleep(1)  # for the sweeper's next look
        processes = descendants(job)
        job.send_signal(number)
        (tmp_path / "go").touch()
        job.communicate(timeout=PATIENCE_S)
        assert job.returncode == status
        wait_until_ended(processes)


@pytest.mark.slow
def test_sigterm_while_the_driver_connects_does_not_crash_it(build, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SIGTERM_WHILE_CONNECTING)
    job = build.start("--workers", "1", RAY_DISABLE_FAILURE_SIGNAL_HANDLER="1")  # set too late for that early import
    job.communicate(timeout=PATIENCE_S)
    assert job.returncode == 130


@pytest.mark.slow
def test_ray_dying_is_reported_as_not_finished(build):
    job = build.start("--workers", "2", before=STALL)
    processes = stall(build, job)
    (raylet,) = (process for process in processes if process.name() == "raylet")
    raylet.kill()
    _, errors = job.communicate(timeout=PATIENCE_S)
    assert job.returncode == 2 and "Error: " in errors and "Traceback" not in errors
    assert set(build.column("status").values()) == {"ok", "pending"}
    wait_until_ended(processes)


@pytest.mark.slow
def test_a_full_disk_stops_the_job_cleanly(build, session):
    build.cache.mkdir()
    on_small_disk = 'mount -t tmpfs -o size=1m none cache && "$@"; status=$?; cp -a cache kept; exit $status'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", on_small_disk, "sh"]
    if subprocess.run([*prefix, "true"], cwd=build.cache.parent, capture_output=True).returncode:
        pytest.skip("cannot mount a small disk")
    (build.cache.parent / "kept").rmdir()
    job = build.start("--workers", "1", prefix=prefix)
    _, errors = job.communicate(timeout=PATIENCE_S)
    assert job.returncode == 2 and "No space left on device" in errors.splitlines()[-1] and "Traceback" not in errors

    build.cache = build.cache.with_name("kept")
    saved = len(build.stored())
    assert saved >= 3 and not list(build.cache.rglob("*.partial"))
    build.run()
    assert build.stored() == NAMES and build.calls.total() == len(NAMES) - saved
