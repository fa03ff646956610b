"""Join a Ray cluster, and decide how many replicas it can hold."""

import logging
import os
from dataclasses import dataclass

import ray

from evenhand.errors import InputError
from evenhand.models.interface import ModelOptions


@dataclass(frozen=True)
class Placement:
    replicas: int
    cpus: float
    gpus: float


def connect(address: str) -> None:
    """Join a running cluster. One that Ray started for us would report on its use."""
    if ray.is_initialized():
        return
    fix = "Start one with `ray start --head`, and give --ray its HOST:PORT, or auto."
    if address == "local":
        raise InputError(f"evenhand does not start a Ray cluster. {fix}")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"Cannot join a Ray cluster at {address} ({cause}). {fix}") from error


def place(options: ModelOptions) -> Placement:
    """By default a replica on each GPU, or on each node where there are none."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    gpus = options.gpus_per_replica
    if gpus is None:
        gpus = float(any(node.get("GPU") for node in nodes))
    if gpus:
        room = sum(int(node.get("GPU", 0) / gpus) for node in nodes)
        if not room:
            raise InputError(
                f"No node of the cluster has {gpus:g} GPUs. Lower --gpus-per-replica, or add one."
            )
        return Placement(options.replicas or room, cpus=1, gpus=gpus)
    cpus = [node["CPU"] for node in nodes if node.get("CPU")]
    if not cpus:
        raise InputError("The Ray cluster has no worker with CPUs. Add a node to it.")
    replicas = options.replicas or len(cpus)
    share = min(cpus) / -(-replicas // len(cpus))
    # Ray takes fractions of a CPU only below one.
    return Placement(replicas, cpus=int(share) or int(share * 100) / 100, gpus=0)
