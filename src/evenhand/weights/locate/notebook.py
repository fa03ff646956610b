"""Numbers that took a pass through the model, kept so that a stopped search goes on."""

from collections.abc import Callable, Iterable, Sequence

from evenhand.records import Record


class Entry(Record):
    """One line of `trials.jsonl`."""

    key: str
    numbers: list[float]


class Notebook:
    def __init__(
        self, entries: Iterable[Entry] = (), save: Callable[[Entry], None] = lambda _: None
    ) -> None:
        self._numbers = {entry.key: entry.numbers for entry in entries}
        self._save = save

    def __contains__(self, key: str) -> bool:
        return key in self._numbers

    def __getitem__(self, key: str) -> list[float]:
        return self._numbers[key]

    def __setitem__(self, key: str, numbers: Sequence[float]) -> None:
        self._numbers[key] = list(numbers)
        self._save(Entry(key=key, numbers=self._numbers[key]))

    def recall(self, key: str, compute: Callable[[], Sequence[float]]) -> list[float]:
        if key not in self:
            self[key] = compute()
        return self[key]
