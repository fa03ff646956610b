"""Separate work on separate processor cores.

Cores that share one pass wait for each other after every operation, and all but one idle while
Python runs. With a pass each, they do not.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event
from typing import TypeVar

import torch

_Result = TypeVar("_Result")


def in_lanes(lanes: Sequence[Iterable[_Result]]) -> Iterator[_Result]:
    """Run each lane in a thread, on its share of the cores, and yield results as they come."""
    cores, is_stopped = torch.get_num_threads(), Event()
    arrivals: SimpleQueue[_Result | Future[None]] = SimpleQueue()

    def drive(lane: Iterable[_Result], share: int) -> None:
        torch.set_num_threads(share)
        for result in lane:
            if is_stopped.is_set():
                return
            arrivals.put(result)

    try:
        with ThreadPoolExecutor(len(lanes)) as threads:
            try:
                for number, lane in enumerate(lanes):
                    share = max((cores + number) // len(lanes), 1)
                    threads.submit(drive, lane, share).add_done_callback(arrivals.put)
                for _ in lanes:
                    while not isinstance(arrival := arrivals.get(), Future):
                        yield arrival
                    arrival.result()
            finally:
                is_stopped.set()
    finally:
        torch.set_num_threads(cores)  # Threads that start later would inherit a lane's share.
