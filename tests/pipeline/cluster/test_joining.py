"""The command joining a real cluster, which may say that it runs other versions."""

import json
import os
import platform
import sys

import pytest

from avshards.pipeline.cluster.connection import ray_session
from support.builds import Build

# Where a head records its versions, for whoever joins.
METADATA_KEY = b"CLUSTER_METADATA"
METADATA_NAMESPACE = b"cluster"


@pytest.fixture(scope="module")
def ray():
    with ray_session(workers=1):
        yield sys.modules["ray"]


@pytest.fixture
def pose_as(ray):
    """Changes the versions that the head has on record."""
    from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_put

    true_record = _internal_kv_get(METADATA_KEY, namespace=METADATA_NAMESPACE)

    def pose(**versions):
        record = json.loads(true_record) | versions
        _internal_kv_put(METADATA_KEY, json.dumps(record), namespace=METADATA_NAMESPACE)

    yield pose
    _internal_kv_put(METADATA_KEY, true_record, namespace=METADATA_NAMESPACE)


@pytest.fixture
def build(tmp_path):
    build = Build(tmp_path)
    build.add("video")
    return build


def start_on(address, build):
    session_settings = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    return build.start("--address", address, **session_settings)


def test_a_build_on_a_cluster_shows_only_its_progress(ray, build):
    job = start_on(ray.get_runtime_context().gcs_address, build)
    output, errors = job.communicate(timeout=90)
    assert job.returncode == 0
    assert output.startswith("Processed 1 video")
    assert [line for line in errors.splitlines() if line and "%|" not in line] == []


@pytest.mark.parametrize("differing", ["ray", "python"])
def test_a_mismatch_names_both_versions_in_one_line(ray, pose_as, build, differing):
    our_python = platform.python_version()
    other_patch_level = our_python.rpartition(".")[0] + ".99"
    cluster_ray = "2.0.1" if differing == "ray" else ray.__version__
    cluster_python = other_patch_level if differing == "python" else our_python
    pose_as(ray_version=cluster_ray, python_version=cluster_python)
    address = ray.get_runtime_context().gcs_address

    job = start_on(address, build)
    _, errors = job.communicate(timeout=90)

    assert job.returncode == 2
    assert errors.splitlines() == [
        f"Error: Cannot join the Ray cluster at {address}: it has Ray {cluster_ray} on Python {cluster_python}, and "
        f"this command has Ray {ray.__version__} on Python {our_python}. Run it where both are the same as the "
        "cluster's, to the last digit."
    ]
    assert not build.calls
