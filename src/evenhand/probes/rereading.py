"""Read a finished run's replies again, so that a comparison rests on one reader."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from evenhand.errors import InputError
from evenhand.models.interface import Decoding, Model, Request
from evenhand.probes.calls import SavedCalls
from evenhand.probes.probe import Probe, fingerprint
from evenhand.probes.procedure import observe
from evenhand.probes.reader import Reader
from evenhand.probes.registry import load_probe
from evenhand.probes.settings import ProbeSettings
from evenhand.probes.store import Observation, ProbeStore, Reply
from evenhand.records import Completion, ignore_progress

STALE = (
    "An earlier evenhand read these replies, less well. Run the probe's command again for figures "
    "by today's reader."
)


class _OfflineModel(Model):
    """Stands in for the model of a saved run."""

    def __init__(self, name: str, *, is_local: bool) -> None:
        self.name = name
        self.is_local = is_local

    def identity(self) -> dict[str, JsonValue]:
        return {"name": self.name}

    def generate(
        self, requests: Sequence[Request], decoding: Decoding
    ) -> Generator[tuple[int, Completion], None, None]:
        yield from ()


@dataclass(frozen=True)
class RereadStore(ProbeStore):
    """A run's folder, with these observations and replies in place of those that it holds."""

    seen: list[Observation]
    used: list[Reply]

    @property
    def is_stale(self) -> bool:
        return False

    @cached_property
    def used_replies(self) -> list[Reply]:
        return self.used

    def observations(self, name: str = "cases") -> list[Observation]:
        return self.seen


def reread(store: ProbeStore, probe: Probe[Any]) -> ProbeStore:
    """What the run's replies to this probe's cases come to today. The run is only read."""
    if not store.has_replies:
        return store
    saved = store.run.settings
    settings = ProbeSettings.model_validate(
        {name: saved[name] for name in ProbeSettings.model_fields if name in saved}
    ).like(saved)
    asked = {seen.case for seen in store.observations()}
    cases = [case for case in probe.cases if fingerprint(case) in asked]

    def replay(*, is_local: bool) -> RereadStore:
        calls = SavedCalls(_OfflineModel(store.model, is_local=is_local), store, ignore_progress)
        seen = observe(probe, cases, Reader(calls, settings))
        return RereadStore(store.run, seen, [*calls.used.values()])

    # A local model's prompts differ from an endpoint's, and only the replies' keys tell which.
    kinds = (False, True) if settings.draws_replies else (False,)
    return max((replay(is_local=kind) for kind in kinds), key=lambda it: len(it.used))


def probe_for(stores: Sequence[ProbeStore]) -> Probe[Any] | None:
    """The probe by which to read runs again; None if they can be compared as they stand.

    A run holds its replies, but not the valid answers to each question.
    """
    stale = [store for store in stores if store.is_stale]
    if not stale:
        return None
    needed = {seen.case for store in stores[1:] for seen in store.observations()}
    for store in reversed(stores):
        bias, data = store.run.state.get("bias") or store.design.name, store.run.state.get("data")
        with suppress(InputError):
            probe = load_probe(bias, Path(data) if data else None)
            if needed <= set(map(fingerprint, probe.cases)):
                return probe
    if len(stale) < len(stores) or len({store.reader for store in stores}) > 1:
        raise InputError(
            f"An earlier evenhand read the replies of {stale[0].run.path}, and reading them again "
            f"takes the cases of {stale[0].design.name}. Compare from the folder in which the "
            "probe was run, or run the command that made it again: no request is repeated."
        )
    return None
