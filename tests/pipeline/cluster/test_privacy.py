"""The Ray that starts here stays on loopback and contacts nothing, and a Ray that would not is refused.

Each test runs in a confined process, so that a guard that has broken reaches nothing.
"""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import ray

from avshards.pipeline.cluster.privacy import TESTED_RAY
from support.confinement import LOOPBACK, OUTWARD_INTERFACE, bare_environment, own_network, watch_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's processes and namespaces")

PATIENCE_S = 120
PRELUDE = """
import json, os, pathlib, subprocess, sys, time
import psutil
from avshards.core.errors import AvshardsError
from avshards.pipeline.cluster.connection import ray_session

def descendants():
    return psutil.Process().children(recursive=True)

def survivors(processes):
    _, alive = psutil.wait_procs(processes, timeout=3)
    return [process.name() for process in alive if process.status() != psutil.STATUS_ZOMBIE]
"""
SESSION = f"""
import ray
from ray._private.accelerators import tpu

# A program may have used Ray before, which then holds on to the settings of that time.
ray._raylet.get_authentication_mode()
# A device that Ray takes for a TPU; its questions about that are noted, not sent.
tpu_questions = []
tpu.TPUAcceleratorManager.get_current_node_num_accelerators = staticmethod(lambda: 1)
tpu._get_tpu_metadata = lambda key: tpu_questions.append(key)

environment = dict(os.environ)
with ray_session(workers=1):
    answer = ray.get(ray.remote(lambda: 42).remote())
    # The head decides whether to ask the metadata addresses after `ray.init` has returned, and then logs this.
    log = pathlib.Path(ray._private.worker._global_node.get_logs_dir_path(), "dashboard.log")
    while "Usage reporting is" not in log.read_text():
        time.sleep(0.1)
    processes = descendants()
    sockets = [socket for process in [psutil.Process(), *processes] for socket in process.net_connections()]

    stranger = "import ray, sys; ray._raylet.GcsClient(address=sys.argv[1])"
    wrong_token = os.environ | {{"RAY_AUTH_TOKEN": "0" * 64}}
    command = [sys.executable, "-c", stranger, ray.get_runtime_context().gcs_address]
    refusal = subprocess.run(command, env=wrong_token, capture_output=True, text=True).stderr

outward = psutil.net_io_counters(pernic=True).get({OUTWARD_INTERFACE!r})
seen = dict(
    answer=answer,
    hosts=[address.ip for socket in sockets for address in (socket.laddr, socket.raddr) if address],
    packets_sent=outward.packets_sent if outward else 0,
    tpu_questions=tpu_questions,
    refusal=refusal,
    survivors=survivors(processes),
    changed_variables=[name for name, value in environment.items() if os.environ.get(name) != value],
    can_join_clusters=ray._private.ray_constants.ENABLE_RAY_CLUSTER,
)
print(json.dumps(seen))
"""
# Rays of the future, each as a change to this one. None may get as far as starting.
BROKEN_GUARDS = """
import ray
from ray._common.usage import usage_lib
from pytest import MonkeyPatch

def always_asks(path):
    usage_lib.get_cloud_from_metadata_requests()

def moves_the_head(patch):
    import importlib.resources
    patch.setattr(importlib.resources, "files", lambda package: pathlib.Path.cwd())

changes = dict(
    constant=lambda patch: patch.delattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER"),
    loader=lambda patch: patch.delattr(ray._raylet, "AuthenticationTokenLoader"),
    address=lambda patch: patch.setattr(ray.util, "get_node_ip_address", lambda: "192.0.2.1"),
    token=lambda patch: patch.setattr(ray._raylet, "get_authentication_mode", lambda: None),
    statistics=lambda patch: patch.setattr(usage_lib, "usage_stats_enabled", lambda: True),
    metadata=lambda patch: patch.setattr(usage_lib, "get_cluster_config_to_report", always_asks),
    head=moves_the_head,
)
ray.init = lambda *_, **__: sys.exit("Ray was started")
usage_lib.get_cloud_from_metadata_requests = lambda: sys.exit("The metadata addresses were asked")
messages = {}
for name, change in changes.items():
    with MonkeyPatch.context() as patch:
        change(patch)
        try:
            with ray_session(workers=1):
                pass
        except AvshardsError as error:
            messages[name] = str(error)
print(json.dumps(messages))
"""
# A Ray with one more process, which listens on HOST. AFTERWARDS runs where `ray.init` would return.
STRAY_SERVER = """
import ray

SERVER = "import socket, time; server = socket.create_server((%r, 0)); print(flush=True); time.sleep(600)"
started = []

def init(*_, _temp_dir, **__):
    server = subprocess.Popen([sys.executable, "-c", SERVER % HOST, _temp_dir], stdout=subprocess.PIPE)
    server.stdout.readline()
    started.append(psutil.Process(server.pid))
    AFTERWARDS

ray.init = init
bystander = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
try:
    with ray_session(workers=1):
        ending = "The session opened."
except (AvshardsError, KeyboardInterrupt) as error:
    ending = repr(error)
print(json.dumps(dict(ending=ending, survivors=survivors(started), bystander_runs=bystander.poll() is None)))
bystander.communicate(b"\\n")
"""


@pytest.fixture
def confined(tmp_path):
    """Runs a program that must attempt no contact, and returns the JSON that it prints."""
    contacts = watch_python(tmp_path)

    def run(program):
        command = [*own_network(), sys.executable, "-c", PRELUDE + program]
        environment = bare_environment(tmp_path)
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=PATIENCE_S
        )
        assert not contacts.exists(), contacts.read_text()
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_ray_listens_on_loopback_behind_a_token_contacts_nothing_and_leaves_nothing(confined):
    seen = confined(SESSION)
    assert seen["answer"] == 42
    assert seen["hosts"] and set(seen["hosts"]) <= LOOPBACK
    assert seen["packets_sent"] == 0
    assert seen["tpu_questions"] == []
    assert "AuthenticationError" in seen["refusal"]
    assert seen["survivors"] == []
    assert seen["changed_variables"] == []
    assert seen["can_join_clusters"]


def test_a_ray_that_breaks_a_guard_is_refused_before_it_starts(confined):
    reasons = {
        "constant": "has no attribute 'ENABLE_RAY_CLUSTER'",
        "loader": "cannot import name 'AuthenticationTokenLoader'",
        "address": "listens on 192.0.2.1, not on loopback alone",
        "token": "would not ask for a token",
        "statistics": "would report usage statistics",
        "metadata": "would ask cloud metadata addresses",
        "head": "new way to learn which cloud it runs on",
    }
    messages = confined(BROKEN_GUARDS)
    assert messages.keys() == reasons.keys()
    for name, message in messages.items():
        assert message.startswith(f"Ray {ray.__version__} cannot be kept private to this machine: ")
        assert message.endswith(f"pip install ray=={TESTED_RAY}")
        assert reasons[name] in message
        assert "\n" not in message


@pytest.mark.parametrize(
    ("host", "afterwards", "ending"),
    [
        pytest.param("0.0.0.0", "pass", "it listens on 0.0.0.0, not on loopback alone", id="open port"),
        pytest.param("127.0.0.1", "raise KeyboardInterrupt", "KeyboardInterrupt", id="interrupted"),
    ],
)
def test_a_start_that_goes_wrong_ends_rays_processes_and_no_others(confined, host, afterwards, ending):
    if host not in LOOPBACK and not own_network():
        pytest.skip("opens a port on all interfaces, so it needs a network of its own")
    seen = confined(STRAY_SERVER.replace("HOST", repr(host)).replace("AFTERWARDS", afterwards))
    assert ending in seen["ending"]
    assert seen["survivors"] == []
    assert seen["bystander_runs"]


def test_the_watcher_refuses_and_notes_a_contact(tmp_path):
    contacts = watch_python(tmp_path)
    with socket.create_server(("127.0.0.2", 0)) as server:  # on this machine, but not among the watcher's addresses
        program = f"import socket; socket.socket().connect({server.getsockname()})"
        done = subprocess.run([sys.executable, "-c", program], env=bare_environment(tmp_path), capture_output=True)
    assert b"OSError: refused" in done.stderr
    assert contacts.read_text() == "socket.connect 127.0.0.2\n"


def test_a_refusal_recommends_the_tested_ray():
    constraints = Path(__file__).parents[3] / "constraints.txt"
    assert f"ray=={TESTED_RAY}" in constraints.read_text().split()
