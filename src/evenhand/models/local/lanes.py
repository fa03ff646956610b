"""Run the two halves of a step at once, each on half of a CPU's cores.

Cores that share one forward pass wait for each other after every operation, and all but one idle
while Python runs. With a pass each, they do not.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch

_FEWEST_TOKENS_A_CORE = 40
"""Each lane reads all of the weights, which costs a smaller step more than it saves."""
_MOST_CORES_COUNTED = 8

_Result = TypeVar("_Result")


def is_worth_lanes(tokens: int, device: torch.device) -> bool:
    cores = torch.get_num_threads()
    fewest = _FEWEST_TOKENS_A_CORE * min(cores, _MOST_CORES_COUNTED)
    return device.type == "cpu" and cores > 1 and tokens >= fewest


class Lanes:
    """Two threads, which end when this is dropped."""

    def __init__(self) -> None:
        cores = torch.get_num_threads()
        self._threads = [ThreadPoolExecutor(1, "evenhand-lane") for _ in range(2)]
        for thread, share in zip(self._threads, (cores // 2, cores - cores // 2), strict=True):
            thread.submit(_take_cores, share).result()
        torch.set_num_threads(cores)  # Threads that start later would inherit a lane's share.

    def run(self, tasks: Sequence[Callable[[], _Result]]) -> list[_Result]:
        """The results of two tasks. Both have ended on return, whatever is raised."""
        futures = [thread.submit(it) for thread, it in zip(self._threads, tasks, strict=True)]
        try:
            return [future.result() for future in futures]
        finally:
            wait(futures)


def _take_cores(share: int) -> None:
    torch.get_num_threads()  # A thread's first call sets its count to that of the whole process.
    torch.set_num_threads(share)
