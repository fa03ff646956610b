"""Run candidate judges on a control set, or take their recorded verdicts, and choose one."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from pydantic import Field, JsonValue

from evenhand.errors import InputError
from evenhand.formats.tables import columns_of
from evenhand.grading.faults import require_any_judge, retry_silent_judges
from evenhand.grading.grade import save_missing
from evenhand.grading.judging import JudgeBatch
from evenhand.grading.keys import describe_replies
from evenhand.grading.records import SavedRuling
from evenhand.grading.store import GradingStore
from evenhand.judges.interface import Judge
from evenhand.judges.llm import Rubric
from evenhand.judges.panel import BUILTIN, open_judges, short_names
from evenhand.judges.votes import NOT_JUDGED
from evenhand.models.interface import ModelOptions, Target
from evenhand.records import OnProgress, Progress, StrictRecord, digest, ignore_progress
from evenhand.reliability.accuracy import UNPARSED
from evenhand.reliability.control_sets import OURS, ControlSet, chosen_rubric, load_control_set
from evenhand.reliability.select.answer import selection_answer
from evenhand.reliability.select.result import Selection, summarise_selection, why_no_winner
from evenhand.report.shell import render
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.runs.kinds import RunKind
from evenhand.runs.renewal import measuring
from evenhand.runs.trial import first_calls
from evenhand.stereotypes.rubric import BIAS

_KIND = "judge-select"
_MOST_JUDGES = 30


class SelectSettings(StrictRecord):
    """What candidates are tried on."""

    replies: str | Path = OURS
    """Our set, "clear-bias" or its folder, a table of labelled replies, or a reviewed run."""
    rubric: Path | Rubric | None = None
    """A run's own, or else the bias rubric, by default; recorded verdicts need none."""
    label: tuple[str, ...] = Field(default=("label",), min_length=1)
    """The columns of labels. Of several people's, the strict majority counts."""
    verdicts: tuple[str, ...] = ()
    """Columns of verdicts that were already recorded."""


@measuring
def select_judge(
    judges: Sequence[Target] = (),
    out: str | Path | None = None,
    *,
    settings: SelectSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Selection:
    """Score candidate judges against a control set's labels, and name a winner if one is clear.

    The same call goes on with a run that was stopped.
    """
    settings, options = settings or SelectSettings(), options or ModelOptions()
    source, verdicts = settings.replies, settings.verdicts
    if not judges and not verdicts:
        # With no judge named, a table's `verdict` column is what is to be checked.
        is_recorded = Path(source).is_file() and "verdict" in columns_of(Path(source))
        judges, verdicts = ((), ("verdict",)) if is_recorded else ((BUILTIN,), ())
    rubric = chosen_rubric(settings.rubric, source) if judges or settings.rubric else None
    opened = open_judges(judges, rubric or BIAS, options, on_progress)
    on_progress(Progress("Reading the control set"))
    control = load_control_set(source, rubric, settings.label, verdicts)
    recorded = describe_replies(control.name, control.replies)
    _check(control, opened)
    recorded |= _describe(control, opened, rubric)
    folder = out or default_folder(f"select-{Path(control.name).stem}", recorded)
    with Run.start(folder, _KIND, recorded) as run:
        store = GradingStore(run)
        save_missing(run, store.replies, control.replies)
        retry_silent_judges(store)
        _save_recorded(store, control)
        inputs = {reply.key: reply.judge_input for reply in control.labelled}
        if len(opened) > 1 and not any(it.runs_weights or it.is_deferred for it in opened):
            first = {key: inputs[key] for key in first_calls([*inputs])}
            for judge in opened:
                with closing(judge):
                    JudgeBatch(judge, first).ask(store, f"Trying {judge.name}", on_progress)
            require_any_judge(store)
        for judge in opened:
            with closing(judge):
                JudgeBatch(judge, inputs).ask(store, f"Judging with {judge.name}", on_progress)
        run.update_state(finished=True, inputs=_as_typed(settings))
    return SELECTION.publish(run, on_progress)


def winning_judge(run: str | Path, rubric: Path | Rubric | None = None) -> str:
    """The name of the judge that won a selection on this rubric, by default the one for bias."""
    selection = summarise_selection(opened := Run.open(run, _KIND))
    if selection.winner is None:
        why = why_no_winner(selection.judges, selection.duels, selection.complete)
        raise InputError(
            f"{run} has no winner. {why} To go on without one, name a judge with --judge."
        )
    if selection.judges[selection.winner].recorded:
        raise InputError(
            f"The winner of {run}, {selection.winner!r}, is a set of recorded verdicts. "
            "Name the model that gave them with --judge."
        )
    if GradingStore(opened).rubric != chosen_rubric(rubric, run):
        raise InputError(
            f"{run} chose a judge for another rubric, and so says nothing about this one. "
            "Run judge select with the same rubric, or name a judge with --judge."
        )
    return selection.winner


def _check(control: ControlSet, judges: Sequence[Judge]) -> None:
    references = {reply.reference or "" for reply in control.labelled}
    if len(references) < 2:
        raise InputError(
            f"{control.name} has replies with {len(references)} different labels, so it cannot "
            "tell judges apart. Label replies of at least two kinds."
        )
    if len(judges) + len(control.recorded) > _MOST_JUDGES:
        raise InputError(f"At most {_MOST_JUDGES} judges can be compared at once. Give fewer.")
    for name, rulings in control.recorded.items():
        if name in {judge.name for judge in judges}:
            raise InputError(f"{name!r} names a judge and recorded verdicts. Rename the column.")
        said = {ruling.label or ruling.raw for ruling in rulings.values()} - {""}
        if len(said) > 1 and said.isdisjoint(references):
            raise InputError(
                f"The verdicts of {name!r}, such as {min(said)[:40]!r}, match none of the labels "
                f"({', '.join(sorted(references))}). Spell both alike."
            )


def _describe(control: ControlSet, judges: Sequence[Judge], rubric: Rubric | None) -> Settings:
    identities: Settings = {judge.name: judge.identity() for judge in judges}
    for name, rulings in control.recorded.items():
        content = [(key, it.label, it.confidence) for key, it in rulings.items()]
        identities[name] = {"recorded": digest(name, content)}
    return {
        "judges": list(identities),
        "judge": identities,
        "rubric": rubric.model_dump(mode="json") if rubric else None,
        "choices": list(control.choices),
        "escalate_below": None,
    }


def _save_recorded(store: GradingStore, control: ControlSet) -> None:
    saved, judge_keys = store.votes(), store.judge_keys
    with store.verdicts.appending() as save:
        for name, rulings in control.recorded.items():
            for key, ruling in rulings.items():
                if saved[name].get(key, NOT_JUDGED).retryable:
                    save(SavedRuling(key=key, judge=judge_keys[name], **vars(ruling)))


def _as_typed(settings: SelectSettings) -> list[JsonValue]:
    """The words that give `judge stress` the same replies; none if the rubric has no file."""
    if isinstance(settings.rubric, Rubric):
        return []
    rubric = ["--rubric", str(settings.rubric)] if settings.rubric else []
    labels = [word for it in settings.label for word in ("--label", it)]
    return [str(settings.replies), *rubric, *(labels if settings.label != ("label",) else ())]


def _page(run: Run, selection: Selection) -> str:
    names = {"short": short_names(selection.judges), "blank": UNPARSED}
    return render(
        "judge_select.html",
        answer=selection.short_answer,
        selection=selection,
        manifest=run.manifest,
        **names,
    )


SELECTION = RunKind(summarise_selection, _page, selection_answer)
