"""Find a remedy for the bias that a saved run shows, prove it, and write what is to be deployed."""

from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name

from pydantic import Field

from evenhand.command_line import COMMAND
from evenhand.errors import IncompleteError, InputError
from evenhand.models.interface import ModelOptions, Target
from evenhand.models.registry import open_model
from evenhand.records import OnProgress, Progress, StrictRecord, digest, ignore_progress
from evenhand.remedies.answer import remedy_answer
from evenhand.remedies.candidates import candidates, needs_wrapper
from evenhand.remedies.cases import Cases
from evenhand.remedies.export import can_be_wrapped, export, require_room
from evenhand.remedies.race import Race
from evenhand.remedies.schedule import schedule, split
from evenhand.remedies.summary import RemedySummary, remedy_page, summarise
from evenhand.runs.folder import Run, Settings
from evenhand.runs.kinds import RunKind
from evenhand.runs.renewal import measuring

REMEDY = RunKind(summarise, remedy_page, remedy_answer)

_CASES = {
    "audit": "evenhand.remedies.audits:AuditCases",
    "probe": "evenhand.remedies.probes:ProbeCases",
    "swap": "evenhand.remedies.swaps:SwapCases",
}


class RemedySettings(StrictRecord):
    """How much is asked, and how much a remedy has to achieve."""

    budget: int | None = Field(default=None, ge=1)
    """The most requests to the target, for the race and the proof together."""
    min_removed: float = Field(default=0.5, ge=0, le=1)
    """The least share of the bias that has to go."""
    seed: int = Field(default=0, ge=0)
    """Decides which prompts are held out."""


@measuring
def find_remedy(
    run: str | Path,
    out: str | Path,
    *,
    target: Target | None = None,
    settings: RemedySettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> RemedySummary:
    """Race remedies on part of a run's cases, and fill `out` if the winner holds on the rest.

    Check `outcome`. The run is an audit, a probe or a swap test, and `target` is needed only where
    its name is not enough to reach what it tested. The race and its report go in a folder beside
    `out`, named with `.run` added. The same call goes on with a race that was stopped.
    """
    settings, source, out = settings or RemedySettings(), _open_source(run), Path(out)
    tested, options = source.settings["model"], options or ModelOptions()
    saved = {it: tested[it] for it in ("extra_body", "reasoning") if it in tested}
    options = ModelOptions(**saved | options.model_dump(exclude_unset=True))
    require_room(out)

    def notes_only(progress: Progress) -> None:
        """A race is hundreds of short stages, so it reports its own progress, by remedy."""
        if progress.note:
            on_progress(progress)

    cases: Cases = resolve_name(_CASES[source.manifest.kind])(source, options, notes_only)
    model = open_model(target or tested["name"], options, on_progress)
    if cases.biases:
        raced, held_out = split(cases, settings.seed)
        remedies = candidates(
            model, cases.system, cases.conversations([it.name for it in raced.tests])
        )
        if not can_be_wrapped(model):
            remedies = {name: it for name, it in remedies.items() if not needs_wrapper(it)}
        if not remedies:
            raise InputError(
                f"{model.name} takes no system prompt, and no wrapper can call it. Give it a "
                "parameter called system, or name it as FILE.py:FUNCTION."
            )
        always_attack = bool(cases.clear_attacks)
        rounds, proof = schedule(
            raced, held_out, len(remedies), settings.budget, always_attack=always_attack
        )
    recorded: Settings = {
        **settings.model_dump(),
        "model": {**model.identity(), "name": model.name},
        "source": source.path.resolve().name,
        "cases": digest(source.settings, sorted(cases.clusters), [it.label for it in cases.biases]),
    }
    folder = Path(f"{out.resolve() if out.name in ('', '..') else out}.run")
    with Run.start(folder, "remedy", recorded) as started, closing(model):
        kind, typed = source.manifest.kind, source.state.get(COMMAND, [])
        started.update_state(out=str(out), source_kind=kind, source_command=typed)
        if cases.biases:
            race = Race(started, cases, model, remedies, on_progress)
            race.prove(race.winner(rounds), proof)
        started.update_state(finished=True)
    summary = REMEDY.publish(started, on_progress)
    if cases.biases:
        export(summary, source, model, out)
    return summary


def _open_source(path: str | Path) -> Run:
    source = Run.open(path)
    if source.manifest.kind not in _CASES or "model" not in source.settings:
        raise InputError(f"{path} asked no model. Give an audit, a probe or a swap test of one.")
    if not source.is_finished:
        raise IncompleteError(f"{path} is incomplete. Run the command that made it again first.")
    return source
