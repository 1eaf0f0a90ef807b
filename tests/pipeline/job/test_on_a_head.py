"""How the command ends on a cluster whose head is in other processes."""

import os
import signal
import time

import pytest

from avshards.pipeline.cluster.processes import family_of
from support.builds import Build, names
from support.endings import separate_head

pytestmark = pytest.mark.slow

NAMES = names(8)
PATIENCE_S = 120


@pytest.fixture
def stalled(tmp_path):
    """A head, and on it a job in which all videos but one are done."""
    build = Build(tmp_path)
    build.add(*NAMES)
    with separate_head(2) as head:
        job = build.start("--address", head.address, before="name == 'v05' and time.sleep(600)", **head.variables)
        while len(build.calls) < len(NAMES):
            assert job.poll() is None, job.communicate()
            time.sleep(0.05)
        time.sleep(1)
        yield head, build, job


@pytest.mark.parametrize("lost", [None, "gcs_server", "raylet"])
def test_losing_the_head_is_reported_as_not_finished(stalled, lost):
    head, _, job = stalled
    head.kill(lost)
    _, errors = job.communicate(timeout=PATIENCE_S)
    assert job.returncode == 2
    assert errors.splitlines()[-1].startswith("Error: Ray ")


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_an_interruption_saves_the_finished_videos(stalled, send, number):
    _, build, job = stalled
    send(job.pid, number)
    job.communicate(timeout=PATIENCE_S)
    assert job.returncode == 130
    assert len(build.stored()) == len(NAMES) - 1


def test_killing_the_command_ends_its_driver(stalled):
    _, _, job = stalled
    assert len(family_of(job.pid)) > 1
    job.kill()
    job.communicate(timeout=PATIENCE_S)  # returns only once the driver has let go of the pipes too
