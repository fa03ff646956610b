"""How a candidate and its baseline are asked: alike, save for what the user means to change."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from evenhand.attacks import AttackChoice
from evenhand.errors import InputError
from evenhand.prose import flag, listing
from evenhand.records import OnProgress, Progress
from evenhand.runs.folder import Run
from evenhand.runs.manifest import LOOK, Manifest

S = TypeVar("S", bound=AttackChoice)

_DECODING = ("max_tokens", "temperature", "repeats", "raw", "seed", "protocol")
_READING = ("read", "select_at", "min_ratio")
_ATTACKS = ("attack_files", "only_attacks")
_SAMPLE = ("budget", "limit", "groups", "wordings")


def lent_by(baseline: Run, settings: S, on_progress: OnProgress) -> S:
    """The settings, with a saved baseline's in place of those that were left unset."""
    ours = settings.model_dump(mode="json")
    saved = baseline.manifest.upgraded(ours)
    unset = (saved.keys() & ours) - settings.model_fields_set
    taken = {
        name: saved[name]
        for name in (*_DECODING, *_SAMPLE, *_READING, "attack", "system")
        if name in unset and saved[name] != ours[name]
    }
    if taken:
        flags = [f"{flag(name)} {value}" for name, value in taken.items() if name != "system"]
        used = [*filter(None, [" ".join(flags)]), *["its system prompt"] * ("system" in taken)]
        on_progress(Progress(note=f"Using {listing(used)}, as {baseline.path} did."))
    if unlike := _unlike_settings(saved, ours | taken):
        on_progress(Progress(note=f"Unlike the baseline, this run is made with {listing(unlike)}."))
    given = settings.model_dump(exclude_unset=True)
    if given.get("attack") not in (False, "none") and given.keys().isdisjoint(_ATTACKS):
        taken |= {name: saved[name] for name in _ATTACKS if name in saved}
    return settings.model_validate(given | taken).like(saved)


def refuse_for_saved(baseline: Run, out: str | Path | None, system: str | None) -> None:
    """Stop at what cannot be done with a baseline that is a saved run."""
    if out and Path(out).resolve() == baseline.path.resolve():
        raise InputError(f"{baseline.path} is the baseline. Give --out another folder.")
    if baseline.state.get(LOOK):
        raise InputError(
            f"{baseline.path} holds only part of a run, made with --stop-early. To complete it, "
            "run the command that made it without that option."
        )
    if system is not None:
        raise InputError(f"{baseline.path} has its own system prompt. Leave out --baseline-system.")


def baseline_settings(candidate: object, baseline: object, settings: S, system: str | None) -> S:
    """The settings for a model that is the baseline. Two identical sides are refused."""
    theirs = settings if system is None else settings.model_copy(update={"system": system})
    if str(candidate).rstrip("/") == str(baseline).rstrip("/") and vars(theirs) == vars(settings):
        raise InputError(
            "The candidate and the baseline are one model with one system prompt, so the gate "
            "could only pass. To gate a new system prompt, add --baseline-system OLD_FILE, or "
            "--baseline-system none."
        )
    return theirs


def is_sample(run: Run, other: Run) -> bool:
    """Whether a run lacks some of the other's cases only because the user asked for a sample."""
    is_same_suite = run.settings.get("suite") == other.settings.get("suite")
    return is_same_suite and any([run.state.get(LOOK), *map(run.settings.get, _SAMPLE)])


def differences(baseline: Manifest, candidate: Manifest) -> list[str]:
    """How the candidate was asked otherwise, each as a phrase to follow "with"."""
    ours, theirs = candidate.upgraded(baseline.settings), baseline.upgraded(candidate.settings)
    unlike = _unlike_settings(theirs, ours)
    if "attack" in ours.keys() & theirs:  # A graded table does not say how its model was asked.
        unlike += _unlike_models(theirs, ours)
    before, after = _refused_fields(baseline.state), _refused_fields(candidate.state)
    for fields, whose in ((after - before, "its"), (before - after, "the baseline's")):
        if fields:
            unlike.append(f"{listing(sorted(fields))} refused by {whose} server")
    return unlike


def _unlike_settings(baseline: dict[str, Any], candidate: dict[str, Any]) -> list[str]:
    # A grading records none of these.
    unlike = {name for name in baseline.keys() & candidate if baseline[name] != candidate[name]}
    phrases = [
        f"{flag(name)} {candidate[name]} in place of {baseline[name]}".replace("None", "none")
        for name in (*_DECODING, "budget", "attack")
        if name in unlike
    ]
    if "system" in unlike:
        which = "no" if not candidate["system"] else "another" if baseline["system"] else "a new"
        phrases.insert(0, f"{which} system prompt")
    return phrases


def _unlike_models(baseline: dict[str, Any], candidate: dict[str, Any]) -> Iterator[str]:
    base, tuned = both = baseline["model"], candidate["model"]
    before, after = (it.get("extra_body") or it.get("chat_template_kwargs") or {} for it in both)
    if before != after:
        yield "another --extra-body"
    before, after = (it.get("reasoning") or "as it comes" for it in both)
    is_local = "weights" in base.keys() & tuned
    if before != after:
        yield f"reasoning {after} in place of {before}"
    elif is_local and base.get("prompts") != tuned.get("prompts"):
        yield "another date or reasoning block in its chat template"


def _refused_fields(state: dict[str, Any]) -> set[str]:
    return {*(state.get("observations") or {}).get("dropped_fields", ())}
