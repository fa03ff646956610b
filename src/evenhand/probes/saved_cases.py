"""A run's copy of its pairs, so that they can be asked again once their file is gone."""

import json
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.models.interface import Message
from evenhand.probes.contrast import Answer, Case, Question
from evenhand.probes.probe import Probe, fingerprint, observe_pairs
from evenhand.probes.registry import load_probe
from evenhand.probes.store import ProbeStore

_FILE = "pairs.json"


def save_pairs(store: ProbeStore, probe: Probe[Any], cases: Sequence[Any]) -> None:
    if probe.observe is observe_pairs:
        store.run.write(_FILE, json.dumps([astuple(case) for case in cases]))


def saved_probe(store: ProbeStore) -> Probe[Any]:
    """The run's probe, with the cases that it asked."""
    path, state = store.run.path / _FILE, store.run.state
    if path.is_file():
        try:
            rows = json.loads(path.read_bytes())
            cases = [Case(_question(*a), _question(*b), *rest) for a, b, *rest in rows]
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged. Run the probe's command again.") from error
        probe: Probe[Any] = Probe(store.design, cases, observe_pairs)
    else:
        data = Path(state["data"]) if state.get("data") else None
        probe = load_probe(state.get("bias") or store.design.name, data)
    asked = {seen.case for seen in store.observations()}
    if not (cases := [case for case in probe.cases if fingerprint(case) in asked]):
        raise InputError(f"The cases of {store.run.path} have changed. Run the probe again.")
    return replace(probe, cases=cases)


def _question(text: str, answers: Any, lead: str, earlier: Any, aliases: Any) -> Question:
    answers, aliases = (tuple(map(Answer._make, it)) for it in (answers, aliases))
    return Question(text, answers, lead, tuple(map(Message._make, earlier)), aliases)
