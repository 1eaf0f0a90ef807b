"""What the driver asks of the cluster's nodes."""

import importlib.metadata
import logging
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...core.errors import AvshardsError
from ...core.storage import Location
from ..cluster.connection import cluster_address
from .settings import JobSettings
from .tasks import node_problem

_PROBE_TIMEOUT_S = 60

logger = logging.getLogger(__name__)


def run_on(node: str, function: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
    """A task that needs no free core, and fails if the node has gone."""
    here = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(function).options(num_cpus=0, max_retries=0, scheduling_strategy=here).remote(*arguments)


def count_slots(job: JobSettings) -> int:
    """How many videos can be processed at once now; nodes come and go."""
    slots = 0
    for node in live_nodes():
        cores, gpus = (node["Resources"].get(name, 0) for name in ("CPU", "GPU"))
        slots += int(min(cores, gpus * int(1 / job.gpu_share)) if job.device == "cuda" else cores)
    return slots


def check_nodes(lease: Location, video: Location, job: JobSettings) -> None:
    """Raise unless every working node has this avshards, and sees the driver's lease and a video."""
    if not count_slots(job):
        wanted = "a GPU" if job.device == "cuda" else "a core"
        if not cluster_address(job.address):
            raise AvshardsError("device is 'cuda', but Ray finds no GPU on this machine; use --device cpu.")
        logger.warning("No node of the cluster has %s yet; waiting for one to join.", wanted)
    try:
        video.exists()
    except PermissionError:  # that costs the video alone, and says nothing about the nodes
        video = video.parent
    version = importlib.metadata.version("avshards")
    probes = {
        run_on(node["NodeID"], node_problem, lease, video, version): node["NodeManagerAddress"]
        for node in live_nodes()
        if node["Resources"].get("CPU")
    }
    answered, _ = ray.wait(list(probes), num_returns=len(probes), timeout=_PROBE_TIMEOUT_S)
    for probe in answered:
        try:
            problem = ray.get(probe)
        except RayTaskError as error:
            problem = f"cannot run avshards ({describe(error)}); install it on every node"
        except RayError:
            continue  # a node that has just been lost
        if problem:
            raise AvshardsError(f"The node {probes[probe]} {problem}.")


def describe(error: BaseException) -> str:
    """One line, without the traceback that Ray attaches."""
    if isinstance(error, RayTaskError):
        return str(error.cause).strip().rpartition("\n")[2]
    return str(error).strip().partition("\n")[0]


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
