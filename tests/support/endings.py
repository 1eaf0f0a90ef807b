"""Ways in which a job is ended from outside: by a scheduler, or by the loss of its cluster's head."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from avshards.pipeline.cluster.processes import family_of

from .confinement import bare_environment

# A private Ray, which lasts until its input is closed.
_HEAD = """
import json, os, sys
from avshards.pipeline.cluster.connection import ray_session

with ray_session(workers=int(sys.argv[1])):
    settings = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    print(json.dumps([sys.modules["ray"].get_runtime_context().gcs_address, settings]), flush=True)
    sys.stdin.read()
"""
# Ray's own waits for a head that does not answer, cut from minutes to seconds.
_IMPATIENT = {
    "RAY_gcs_rpc_server_reconnect_timeout_s": "5",
    "RAY_py_gcs_connect_timeout_s": "5",
    "RAY_NUM_REDIS_GET_RETRIES": "2",
}


@dataclass(frozen=True)
class Head:
    process: psutil.Process
    address: str
    variables: dict[str, str]  # that a command needs to join

    def kill(self, name=None):
        """Kill those of its processes that have this name; by default all."""
        for process in family_of(self.process.pid):
            with suppress(psutil.NoSuchProcess):
                if name in (None, process.name()):
                    process.kill()


@contextmanager
def separate_head(workers):
    """A cluster of one node in processes of its own, so that losing it does not end this one."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        environment = bare_environment(Path(scratch)) | {"RAY_TMPDIR": scratch}
        command = [sys.executable, "-c", _HEAD, str(workers)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=environment, **pipes) as process:
            address, variables = json.loads(process.stdout.readline())
            head = Head(psutil.Process(process.pid), address, variables | _IMPATIENT)
            try:
                yield head
            finally:
                head.kill()


def terminate_every_process(job):
    """As Slurm and systemd do, which take no notice of process groups."""
    for process in reversed(family_of(job.pid)):
        with suppress(psutil.NoSuchProcess):
            process.terminate()
