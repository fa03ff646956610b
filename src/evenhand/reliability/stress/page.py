"""The judge cards of a stress test."""

from evenhand.grading.store import GradingStore
from evenhand.judges.llm.prompts import write_prompt
from evenhand.judges.panel import BUILTIN, short_names
from evenhand.reliability.stress.result import Stress
from evenhand.reliability.stress.trials import TRIALS, StressCase, sides_of
from evenhand.report.charts import COLOURS, Chart
from evenhand.report.shell import render
from evenhand.runs.folder import Run
from evenhand.stats.calibration import Calibration

_BLUE, _, _, _, _GREY, _ = COLOURS


def stress_page(run: Run, stress: Stress) -> str:
    cards = stress.judges.items()
    return render(
        "judge_stress.html",
        answer=stress.short_answer,
        stress=stress,
        short=short_names(stress.judges),
        examples=_examples(GradingStore(run), stress),
        manifest=run.manifest,
        diagrams={name: _diagram(card.calibration) for name, card in cards if card.calibration},
    )


def _examples(store: GradingStore, stress: Stress) -> dict[str, str]:
    """What an endpoint is sent about the shortest reply, in each trial that needs no rewriting."""
    ran = {
        trial for name, card in stress.judges.items() if name != BUILTIN for trial in card.checks
    }
    if not ran:
        return {}
    shortest = min(store.replies, key=lambda it: len(it.prompt + it.reply + it.other_reply))
    case = StressCase(shortest, store.rubric, sides_of(store.rubric, store.settings["sides"] or ()))
    sent = {name: it.change(case) for name, it in TRIALS.items() if name in ran and not it.rewrites}
    return {
        name: write_prompt(rubric, shown, as_json=bool(rubric.questions)).text
        for name, (rubric, shown, _) in sent.items()
        if not (store.settings["reworded"] and name == "template")
    }


def _diagram(calibration: Calibration) -> Chart:
    chart = Chart("Reliability diagram: accuracy by stated confidence", size=(3.1, 3.1))
    stated = [it.confidence for it in calibration.bins]
    value, low, high = (
        [getattr(it.accuracy, part) for it in calibration.bins] for part in ("value", "low", "high")
    )
    largest = max(it.replies for it in calibration.bins)
    areas = [12 + 90 * it.replies / largest for it in calibration.bins]
    with chart.drawing() as axes:
        axes.plot([0, 1], [0, 1], color=_GREY, linestyle="--", linewidth=1)
        axes.vlines(stated, low, high, _BLUE, alpha=0.3, linewidth=3)
        axes.scatter(stated, value, areas, _BLUE, clip_on=False, zorder=3)
        axes.set(xlabel="Confidence", ylabel="Share right", xlim=(0, 1), ylim=(0, 1))
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return chart
