"""What the driver asks of the cluster's nodes: how much they can do, and whether they can work on this build."""

import importlib.metadata
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...core.errors import AvshardsError
from ...core.storage import Location
from ..cluster.connection import cluster_address
from .settings import JobSettings
from .tasks import node_problem

# A node that has not answered by then is given the benefit of the doubt, so that it does not hold up the others.
_PROBE_TIMEOUT_S = 60
# One video waits behind each that runs, which keeps the workers busy and asks an autoscaler for more.
_IN_FLIGHT_PER_WORKER = 2

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Node:
    """A machine of the cluster."""

    id: str
    address: str
    cores: float
    gpus: float


@dataclass(frozen=True)
class Capacity:
    """How much of a build the cluster can take on now. Nodes come and go."""

    workers: int  # videos that are processed at once
    most_in_flight: int  # videos that are submitted at once


def live_nodes() -> list[Node]:
    """The nodes that Ray has not given up for dead."""
    return [
        Node(
            id=node["NodeID"],
            address=node["NodeManagerAddress"],
            cores=node["Resources"].get("CPU", 0),
            gpus=node["Resources"].get("GPU", 0),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def measure_capacity(job: JobSettings) -> Capacity:
    """Count the workers that the nodes have room for, up to the number that the user asked for."""
    possible = sum(_workers_on(node, job) for node in live_nodes())
    if job.workers and job.workers < possible:
        # Ray would run any further video at once, on a core that the user wants left free.
        return Capacity(workers=job.workers, most_in_flight=job.workers)
    # A cluster with no worker yet gets videos too, or its autoscaler would never start one.
    return Capacity(workers=possible, most_in_flight=_IN_FLIGHT_PER_WORKER * max(1, possible))


def _workers_on(node: Node, job: JobSettings) -> int:
    if job.device != "cuda":
        return int(node.cores)
    workers_per_gpu = int(1 / job.gpu_share)
    return int(min(node.cores, node.gpus * workers_per_gpu))


def check_nodes(lease: Location, video: Location, job: JobSettings) -> None:
    """Raise unless every working node has this avshards, and sees the driver's lease and a video."""
    if measure_capacity(job).workers == 0:
        if not cluster_address(job.address):
            raise AvshardsError("device is 'cuda', but Ray finds no GPU on this machine; use --device cpu.")
        wanted = "a GPU" if job.device == "cuda" else "a core"
        logger.warning("No node of the cluster has %s yet; waiting for one to join.", wanted)
    try:
        video.exists()
    except PermissionError:  # that costs the video alone, and says nothing about the nodes
        video = video.parent

    version = importlib.metadata.version("avshards")
    working_nodes = [node for node in live_nodes() if node.cores]
    node_of_probe = {run_on(node.id, node_problem, lease, video, version): node for node in working_nodes}
    answered, _ = ray.wait(list(node_of_probe), num_returns=len(node_of_probe), timeout=_PROBE_TIMEOUT_S)
    for probe in answered:
        problem = _problem_found_by(probe)
        if problem:
            raise AvshardsError(f"The node {node_of_probe[probe].address} {problem}.")


def _problem_found_by(probe: ray.ObjectRef) -> str | None:
    try:
        return ray.get(probe)
    except RayTaskError as error:
        return f"cannot run avshards ({describe(error)}); install it on every node"
    except RayError:
        return None  # the node has just been lost, and will get no work


def run_on(node_id: str, function: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
    """Call `function` on one node, as a task that needs no free core and fails if the node has gone."""
    on_that_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(function).options(num_cpus=0, max_retries=0, scheduling_strategy=on_that_node)
    return task.remote(*arguments)


def describe(error: BaseException) -> str:
    """An error of Ray's in one line, without the traceback that Ray attaches."""
    if isinstance(error, RayTaskError):
        _, _, last_line = str(error.cause).strip().rpartition("\n")
        return last_line
    first_line, _, _ = str(error).strip().partition("\n")
    return first_line
