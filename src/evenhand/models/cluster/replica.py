"""What runs on a worker. It only computes: the driver alone writes the run."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import JsonValue

from evenhand.models.interface import Model
from evenhand.records import OnProgress, Progress

MakeModel = Callable[[OnProgress], Model]


class Done(NamedTuple):
    results: list[tuple[int, Any]]
    notes: list[Progress]
    observations: dict[str, JsonValue]


class Replica:
    def __init__(self, make: MakeModel) -> None:
        self._make = make
        self._notes: list[Progress] = []

    def start(self) -> dict[str, JsonValue]:
        """Apart from `__init__`, whose errors Ray reports as a dead worker."""
        self._model = self._make(self._notes.append)
        return self._model.identity()

    def run(self, method: str, *arguments: object) -> Done:
        results = list(getattr(self._model, method)(*arguments))
        notes = [progress for progress in self._notes if progress.note]
        self._notes.clear()
        return Done(results, notes, self._model.observations())
