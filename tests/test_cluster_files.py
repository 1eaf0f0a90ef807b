"""The files in cluster/ and docker/, as far as they can be checked without the systems that they are for."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.version import Version

ROOT = Path(__file__).parents[1]
LAUNCHER_SETS_TOKENS = Version(importlib.metadata.version("ray")) >= Version("2.61")


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.mark.parametrize("name", ["machines", "aws"])
def test_launcher_files_fit_rays_schema_and_demand_a_token(name):
    import jsonschema
    import ray.autoscaler

    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_text())
    config = load(f"cluster/{name}.yaml")
    assert config["auth_mode"] == "token"
    if not LAUNCHER_SETS_TOKENS:  # it must then refuse the file, not start a cluster that is open to all
        with pytest.raises(jsonschema.ValidationError, match="auth_mode"):
            jsonschema.validate(config, schema)
        del config["auth_mode"]
    jsonschema.validate(config, schema)


def test_the_kuberay_job_names_the_tested_ray():
    version = load("cluster/kuberay.yaml")["spec"]["rayClusterSpec"]["rayVersion"]
    assert f"ray=={version}" in (ROOT / "constraints.txt").read_text().split()


def test_the_images_context_holds_every_package():
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    assert {f"!{folder}" for folder in folders} <= set((ROOT / "docker/Dockerfile.dockerignore").read_text().split())


def test_every_slurm_step_is_given_the_jobs_cores(tmp_path):
    """The script runs with stand-ins for its commands; that for `srun` prints its arguments."""
    for name, body in {"srun": 'echo "$@"', "ray": "true", "avshards": "true"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {
        "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NUM_NODES": "3",
        "SLURM_CPUS_PER_TASK": "16",
        "SLURMD_NODENAME": "localhost",
    }
    output = subprocess.check_output(["bash", ROOT / "cluster/slurm.sh"], env=environment, text=True)
    srun_options = [step.partition(" ray start ")[0].split() for step in output.splitlines()]
    assert len(srun_options) == 2
    assert all("--cpus-per-task=16" in options for options in srun_options)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shell_scripts_pass_shellcheck():
    subprocess.run(["shellcheck", *ROOT.glob("cluster/*.sh")], check=True)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0 or not Path("/usr/sbin/sshd").exists(), reason="needs sshd, rsync and root")
@pytest.mark.skipif(not LAUNCHER_SETS_TOKENS, reason="needs the launcher of Ray 2.61")
def test_ray_submit_and_ray_job_submit_build_a_cache(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    output = subprocess.run([ROOT / "cluster/rehearse.sh"], check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "The cluster built three caches" in output
