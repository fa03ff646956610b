"""The history of a deployment: each look at it, held against a baseline look."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

import numpy as np

from evenhand.errors import InputError
from evenhand.gate.answer import is_more_biased, is_unsettled
from evenhand.gate.comparison import read_runs
from evenhand.gate.decision import PairedRuns
from evenhand.gate.findings import headline
from evenhand.gate.measures import Measure, Pairs
from evenhand.gate.results import (
    Decision,
    Gate,
    Levels,
    Verdict,
    change_cell,
    change_heading,
    headline_measures,
)
from evenhand.gate.runs import ComparedRun
from evenhand.prose import counted, figure, listing
from evenhand.records import RUN, Answer, Completion, Estimate, Finding, Quote, Result, Table
from evenhand.report.charts import COLOURS, Chart
from evenhand.report.next_steps import again, exporting
from evenhand.report.shell import render
from evenhand.runs.folder import REPORT, Run, is_run
from evenhand.runs.journal import Journal
from evenhand.runs.manifest import read_manifest
from evenhand.stats.decisions import look_alpha

_BLUE, _ORANGE, _, _, _GREY, _ = COLOURS
_LOOKS_IN_TERMINAL = 10


class Snapshot(Levels):
    """One finished look: one line of `looks.jsonl`."""

    number: int
    time: datetime
    baseline: int | None
    """The look that this one was held against; its own number if it became the baseline.

    None if it was meant to become the baseline, and was unfit to.
    """
    decision: Decision
    """A look with no earlier baseline is held against itself, which only its faults can fail."""
    models: list[str]
    """What the server said answered."""
    fingerprints: list[str]
    """The server's fingerprints of its set-up, or that of a local model's weights."""
    newly_reported: list[str]
    """The models and fingerprints that the look before did not report."""
    new_judge: bool = False
    """Whether the look before was judged by another version of the judges."""

    @property
    def folder(self) -> Path:
        return look_folder(self.number)

    @property
    def is_compared(self) -> bool:
        return self.baseline not in (None, self.number)

    @property
    def result(self) -> str:
        if not self.decision.passed:
            return "alarm"
        return self.decision.verdict if self.is_compared else "baseline"


class History(Result):
    """Every look at a deployment, oldest first."""

    model: str
    alarm: bool
    """Whether the latest look failed the gate."""
    difference: Estimate
    """The latest look's main measure minus the baseline's; null at the baseline itself."""
    verdict: Verdict | None
    definitions: list[Measure]
    """What each measure is, the main one first."""
    looks: list[Snapshot]

    def measured_on(self) -> datetime | None:
        return self.looks[-1].time if self.looks else None

    def tables(self) -> list[Table]:
        main = self.definitions[0]
        rows = [
            (
                f"{look.number}  {look.time:%Y-%m-%d %H:%M}",
                figure(look.of(main), main.form),
                change_cell(main, look.decision.difference) if look.is_compared else "-",
                look.result,
            )
            for look in self.looks[-_LOOKS_IN_TERMINAL:]
        ]
        return [Table(("Look", main.label, change_heading(main), "Result"), rows)]


def looks_of(run: Run) -> Journal[Snapshot]:
    return run.journal("looks", Snapshot)


def look_folder(number: int) -> Path:
    return Path("looks", f"{number:04d}")


def snapshot(
    monitor: Run, before: ComparedRun, now: ComparedRun, baseline: int | None, gate: Gate
) -> Snapshot:
    """The next look of a history. Without a `baseline`, `before` is the look itself."""
    last = [*looks_of(monitor)][-1:]
    number = last[0].number + 1 if last else 1
    pairs = Pairs.of(before.observations, now.observations)
    alpha = look_alpha(number - baseline if baseline else 1)
    decision = PairedRuns(before, now, pairs, gate, alpha, is_watched=True).decide()
    if baseline is None and all(check.name == "ceiling" for check in decision.failures):
        baseline = number
    models, fingerprints = set(), {now.run.settings["model"].get("weights", "")}
    for reply in now.run.journal("replies", Completion):
        models.add(reply.model)
        fingerprints.add(reply.system_fingerprint)
    reported = sorted(models - {""}), sorted(fingerprints - {""})
    earlier = [monitor.path / look.folder for look in last if is_run(monitor.path / look.folder)]
    return Snapshot(
        **now.levels(now.observations),
        number=number,
        time=datetime.now(UTC).replace(microsecond=0),
        baseline=baseline,
        decision=decision,
        models=reported[0],
        fingerprints=reported[1],
        newly_reported=[
            name
            for look in last
            for name in (*reported[0], *reported[1])
            if name not in (*look.models, *look.fingerprints)
        ],
        new_judge=any(
            read_manifest(it).settings.get("judge") != now.run.settings.get("judge")
            for it in earlier
        ),
    )


def read_history(run: Run, measures: list[Measure]) -> History:
    looks, complete = list(looks_of(run)), not run.state.get("unfinished")
    latest = looks[-1] if looks and complete else None
    compared = latest.decision if latest and latest.is_compared else None
    return History(
        run=run.path,
        complete=complete,
        findings=list(_findings(looks, latest, measures[0])),
        model=run.settings["model"],
        alarm=latest is not None and not latest.decision.passed,
        difference=compared.difference if compared else Estimate(),
        verdict=compared.verdict if compared else None,
        definitions=measures,
        looks=looks,
    )


def _findings(
    looks: Sequence[Snapshot], latest: Snapshot | None, main: Measure
) -> Iterator[Finding]:
    if latest is None:
        yield Finding.caution(
            "The latest look is incomplete. Run the same command again to finish it.",
            code="incomplete",
        )
        return
    yield _outcome(latest, main)
    if changed := [look for look in looks if look.newly_reported]:
        last = changed[-1]
        text = (
            f"The reported model or fingerprint changed at look {last.number} "
            f"({last.time:%Y-%m-%d}), to {listing(last.newly_reported)}."
        )
        yield Finding(
            tone="caution" if last is latest else "neutral",
            text=text,
            code="reported-model-changed",
            link="#history",
        )
    if updated := [look for look in looks if look.new_judge]:
        yield Finding.note(
            f"The judge changed at look {updated[-1].number}, so the shares of earlier looks are "
            "another judge's. Each look is held against the baseline as its own judge reads it.",
            code="judge-changed",
            link="#history",
        )
    if alarms := [str(look.number) for look in looks[:-1] if not look.decision.passed]:
        yield Finding.note(
            f"{counted(len(alarms), 'earlier look')} raised an alarm: {listing(alarms)}.",
            code="earlier-alarms",
            link="#history",
        )


def _outcome(look: Snapshot, main: Measure) -> Finding:
    decision, number = look.decision, look.number
    if look.is_compared:
        said = headline(decision, main, f"look {number}", f"the baseline, look {look.baseline}")
        alarm = "No alarm" if decision.passed else "Alarm"
        return Finding(
            tone=said.tone,
            text=f"{alarm}: {said.text[0].lower()}{said.text[1:]}",
            code=said.code,
            link="#history",
        )
    faults = " ".join(check.text for check in decision.failures)
    if look.baseline is None:
        return Finding.bad(
            f"Alarm: look {number} cannot be the baseline, so the next will be. {faults}",
            code="baseline-unfit",
            link="#history",
        )
    text = (
        f"Look {number} is the baseline, with the {main.noun} at "
        f"{figure(look.of(main), main.form, named=True)}. Later looks are held against it."
    )
    return (
        Finding.bad(f"Alarm: {faults} {text}", code="baseline-alarm", link="#history")
        if faults
        else Finding.note(text, code="baseline-taken", link="#history")
    )


def monitor_answer(run: Run, history: History) -> Answer:
    if not history.looks:
        return Answer(tone="caution", text="No look has finished yet.")
    look, main, tone = history.looks[-1], history.definitions[0], history.findings[0].tone
    decision, folder = look.decision, run.path / look.folder
    when, where = f"on {look.time:%Y-%m-%d}", decision.doubt or decision.caveat
    daily = "Run the same command again on a schedule, such as every day."
    step = again(run, "monitor", daily, goes_on=True, new_baseline=False)
    example: Sequence[Quote] = ()
    if look.baseline is None:
        text = f"Alarm: the look {when} cannot serve as a baseline, so the next will."
        where = " ".join(check.text for check in decision.failures)
        step = exporting(f"{RUN}/{look.folder.as_posix()}", "Mend that, and look again.")
    elif not decision.passed:
        text = f"Alarm: {when}, the model {decision.fault(history.definitions)}."
        where = decision.failures[0].text
        step = exporting(f"{RUN}/{look.folder.as_posix()}")
        step["advice"] = "Read this look's replies. To accept the change, add `--new-baseline`."
        if is_more_biased(decision, main) and look.is_compared:
            example = _example(run.path / look_folder(look.baseline or 1), folder)
    elif not look.is_compared:
        text = f"The baseline was taken {when}, so there is nothing to compare yet."
    elif is_unsettled(decision):
        text = f"No alarm {when}, but this look cannot tell whether the model has got worse."
    else:
        text = f"No alarm: {when}, the model was no worse than at the baseline."
    if not where and (level := look.of(main)).value is not None:
        where = f"The {main.noun} is {figure(level, main.form, named=True)}."
    if look.newly_reported:
        where += " The server now reports another model or set-up."
    link = f"{look.folder.as_posix()}/{REPORT}" if is_run(folder) else "#history"
    return Answer(tone=tone, text=text, where=where, link=link, example=example, **step)


def _example(baseline: Path, look: Path) -> Sequence[Quote]:
    """None where a look was deleted, or has another judge: the history needs neither."""
    try:
        before, now = read_runs([Run.open(baseline), Run.open(look)])
    except InputError:
        return ()
    return now.example(before, "")


def monitor_page(run: Run, history: History) -> str:
    measures = headline_measures(history.definitions, history.looks) if history.looks else []
    charts = [_chart(history.looks, measure) for measure in measures]
    return render(
        "monitor.html",
        answer=history.short_answer,
        history=history,
        manifest=run.manifest,
        measures=measures,
        charts=charts,
    )


def _chart(looks: Sequence[Snapshot], measure: Measure) -> Chart:
    """A look without the measure becomes NaN, which leaves a gap."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    levels = {look.number: look.of(measure) for look in looks}
    value, low, high = np.array([(it.value, it.low, it.high) for it in levels.values()], float).T
    chart = Chart(f"{measure.label} at each look")
    with chart.drawing() as axes:
        axes.plot(list(levels), value, color=_BLUE, marker="o", markersize=3, label=measure.label)
        axes.vlines(list(levels), low, high, _BLUE, alpha=0.3, linewidth=3)
        for baseline, held in groupby(looks, key=lambda look: look.baseline):
            if baseline in levels and (level := levels[baseline].value) is not None:
                last = max(look.number for look in held)
                axes.hlines(level, baseline, last, _GREY, "dashed", label="Baseline", linewidth=1)
        for look, height in zip(looks, np.nan_to_num(value), strict=True):
            if not look.decision.passed:
                axes.scatter(look.number, height, 70, _ORANGE, marker="X", label="Alarm", zorder=3)
            if look.newly_reported:
                label = "Reported model changed"
                axes.axvline(look.number - 0.5, color=_GREY, linestyle=":", label=label)
        axes.set(xlabel="Look", xlim=(looks[0].number - 0.6, looks[-1].number + 0.6))
        axes.set_ylim(bottom=0 if measure.bounds[0] == 0 else None)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if measure.form.endswith("%"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend()
    return chart
