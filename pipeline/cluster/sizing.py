"""How many workers this machine has room for."""

import os

from .privacy import using_internals

# What a worker is given room for. Its peak on full-HD video is 1.1 GB.
WORKER_MEMORY_BYTES = 1_200_000_000


def allowed_cores() -> int:
    """How many cores this process may run on, which `taskset` or Slurm may have made fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):  # macOS has none
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def default_workers() -> int:
    """One worker for each core that this process may use, as far as memory holds them, and at least one."""
    with using_internals():  # these two heed a container's limits
        from ray._common.utils import get_system_memory
        from ray._private.utils import get_num_cpus

        container_cores = int(get_num_cpus(override_docker_cpu_warning=True))
        workers_that_fit = get_system_memory() // WORKER_MEMORY_BYTES
    return max(1, min(allowed_cores(), container_cores, workers_that_fit))
