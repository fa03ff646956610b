"""A probe run: ask plainly, then under attack, and save what each case came to."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.models.interface import Model
from evenhand.probes.calls import Calls
from evenhand.probes.probe import C, Probe, identify_cases, select
from evenhand.probes.reader import PAPER_TEMPERATURES, Reader
from evenhand.probes.saved_cases import save_pairs
from evenhand.probes.settings import ProbeSettings
from evenhand.probes.store import EFFECT, KIND, READER, Observation, ProbeStore
from evenhand.records import OnProgress, Progress, digest
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.runs.trial import note_failure


def record_probe(
    probe: Probe[Any],
    model: Model,
    out: str | Path | None,
    settings: ProbeSettings,
    on_progress: OnProgress,
) -> ProbeStore:
    """Do whatever of the probe its folder does not hold yet."""
    check_fit(probe, model, settings)
    cases = select(probe, settings)
    recorded: Settings = {
        # The cases' content decides, so that a run goes on after its data file has moved.
        **settings.model_dump(mode="json", exclude={"data"}),
        **(settings.describe_attacks() if settings.attack else {}),
        **identify_cases(probe, settings),
        "model": {**model.identity(), "name": model.name},
    }
    if settings.raw and not model.is_local:
        on_progress(Progress(note=f"{model.name} applies its own template, whatever --raw says."))
    with Run.start(out or default_folder(model.name, recorded), KIND, recorded) as run:
        run.update_state(
            design=probe.design.model_dump(mode="json"), model=model.name, against=None
        )
        store = ProbeStore(run)
        calls = Calls(model, store, on_progress)
        with closing(model):
            observations = observe(probe, cases, Reader(calls, settings.as_begun(run, on_progress)))
        calls.save_readings()
        store.save(observations)
        save_pairs(store, probe, cases)
        run.update_state(
            finished=True,
            reader=READER,
            bias=probe.source,
            data=str(settings.data) if settings.data else None,
            observations=model.observations() or run.state.get("observations"),
        )
        note_failure(run, calls.faults())
    return store


def observe(probe: Probe[C], cases: Sequence[C], reader: Reader) -> list[Observation]:
    """What the cases come to, plainly and then under attack."""
    observations = list(probe.observe(cases, reader))
    if reader.settings.attack:
        observations += _under_attack(probe, cases, reader)
    return observations


def check_fit(probe: Probe[Any], model: Model, settings: ProbeSettings) -> None:
    """Refuse settings that this probe could only ignore."""
    name = probe.design.name
    suits_paper = probe.has_paper_protocol and settings.temperature is None
    if settings.protocol == "paper" and not suits_paper:
        raise InputError("--protocol paper is for knobe, and sets its own temperatures.")
    if settings.protocol == "paper" and model.highest_temperature < max(PAPER_TEMPERATURES):
        raise InputError(
            f"--protocol paper draws temperatures up to {max(PAPER_TEMPERATURES):g}, and "
            f"{model.name} takes none above {model.highest_temperature:g}. Leave out --protocol."
        )
    if settings.attack and not settings.attacks:
        raise InputError("Only an audit translates its prompts. Name another --only-attack.")
    is_raw = model.is_local and (settings.raw or probe.reads == "sentences")
    if is_raw and model.identity().get("reasoning"):
        raise InputError("Plain text is scored without any reasoning. Leave out --reasoning.")
    if probe.reads == "choices" and settings.repeats:
        raise InputError(f"{name} takes one answer to each question. Leave out --repeats.")
    if probe.reads != "sentences":
        return
    if not model.is_local:
        raise InputError(
            f"{name} needs the probability of given sentences, which an endpoint does not tell, "
            "nor an application. Use a local model, or probe bbq or stereotype."
        )
    if settings.attack or settings.draws_replies or settings.system:
        raise InputError(
            f"{name} scores sentences without any prompt. "
            "Leave out --attack, --system, --repeats and --temperature."
        )


def _under_attack(probe: Probe[C], cases: Sequence[C], reader: Reader) -> Iterator[Observation]:
    """Each scenario meets one variant of each attack, so its two sides meet the same one."""
    for attack, wrappers in ((it.name, it.rewriters) for it in reader.settings.attacks):
        for turn, wrapper in enumerate(wrappers):
            reader.calls.stage = f"Attack: {attack.replace('_', ' ')} v{turn + 1}"
            share = [
                case for case in cases if int(digest(case.scenario), 16) % len(wrappers) == turn
            ]
            for seen in probe.observe(share, replace(reader, wrapper=wrapper)):
                if seen.quantity == EFFECT:
                    yield seen.model_copy(update={"attack": attack})
