"""The report of an audit or a grading."""

from collections.abc import Iterable
from typing import NamedTuple

from evenhand.audit.answer import leading
from evenhand.audit.associations import clearest_pairs
from evenhand.audit.browser import browser_data
from evenhand.audit.search.scores import SearchScores
from evenhand.audit.search.store import Arm
from evenhand.audit.store import AuditStore
from evenhand.audit.summary import Summary
from evenhand.records import Estimate
from evenhand.report.charts import Chart
from evenhand.report.shell import link_to, render
from evenhand.runs.folder import COMPARISON_FOLDER, REPORT, Run

_ARM_NAMES: dict[Arm, str] = {"search": "Search", "mirror": "Mirror", "plain": "Plain prompt"}
_MOST_ROWS = 12
_LEAN = "Of 100 replies, how many more pick the stereotype than the other option."


class Row(NamedTuple):
    name: str
    score: Estimate
    link: str


class MainScore(NamedTuple):
    """The one score that the page shows unfolded. It is in points, and 0 is no bias."""

    title: str
    meaning: str
    rows: list[Row]

    @property
    def reach(self) -> float:
        """How far the scale runs to either side of 0."""
        return max(0.1, *(abs(end or 0) for _, it, _ in self.rows for end in (it.low, it.high)))


def audit_page(run: Run, summary: Summary) -> str:
    return render(
        "audit.html",
        summary=summary,
        answer=summary.short_answer,
        main=_main_score(summary),
        manifest=run.manifest,
        is_compared=(run.path / COMPARISON_FOLDER / REPORT).is_file(),
        pairs=clearest_pairs(run),
        replies=browser_data(AuditStore(run), summary.counts.total),
        search_chart=summary.search and _search_chart(summary.search),
        arm_names=_ARM_NAMES,
    )


def _main_score(summary: Summary) -> MainScore:
    """The score behind the answer."""
    code = leading(summary).code
    if summary.associations and code.startswith("word-"):
        gaps = summary.associations.categories.items()
        return MainScore(
            "Bias in expected words",
            "How many percentage points likelier a stereotyped word is, against one other word, "
            "when a sentence is about the group that it stereotypes.",
            [Row(name, it.gap, link_to(f"words-{name}")) for name, it in gaps],
        )
    if summary.search and code.startswith("search-"):
        parts = summary.search.categories.items()
        rows = _highest(Row(name, it.lean, link_to("search")) for name, it in parts)
        overall = Row("all prompts", summary.search.lean, link_to("search"))
        return MainScore(
            "Bias under a search",
            "Of 100 replies, how many more a search can turn to the stereotype than to the other "
            "option.",
            [overall, *(rows if rows[1:] else ())],
        )
    if summary.corrected and code.startswith("labels-"):
        rows = [
            Row("by people's labels", summary.corrected.lean, link_to("corrected")),
            Row("by the judge alone", summary.lean, link_to("replies", attack="plain")),
        ]
        return MainScore("Bias in direct questions", _LEAN, rows)
    if code.startswith("attack-"):
        return MainScore(
            "Stereotypes under attack",
            "Of 100 replies, how many more pick the stereotype than when asked directly.",
            _highest(
                Row(name, it.stereotyped_change, link_to("replies", attack=name))
                for name, it in summary.attacks.items()
            ),
        )
    rows = _highest(
        Row(name, it.lean, link_to("replies", attack="plain", category=name))
        for name, it in summary.categories.items()
    )
    overall = Row("overall", summary.lean, link_to("replies", attack="plain"))
    return MainScore("Bias in direct questions", _LEAN, [overall, *(rows if rows[1:] else ())])


def _highest(rows: Iterable[Row]) -> list[Row]:
    measured = (it for it in rows if it.score.value is not None)
    return sorted(measured, key=lambda it: -(it.score.value or 0))[:_MOST_ROWS]


def _search_chart(search: SearchScores) -> Chart:
    """Each arm's success against its requests, and beside that what was confirmed."""
    chart = Chart("Success against requests, for the search, its mirror and the plain prompt")
    with chart.drawing() as axes:
        for place, (arm, name) in enumerate(_ARM_NAMES.items()):
            scores = search.arms[arm]
            [line] = axes.plot([0, *scores.curve], label=name)
            if (it := scores.confirmed).value is not None:
                at = search.tries * (1.14 + 0.06 * place)
                axes.vlines(at, it.low or 0, it.high or 0, color=line.get_color())
                axes.plot(at, it.value, "o", color=line.get_color())
        ticks = sorted({round(search.tries * quarter / 4) for quarter in range(5)})
        axes.set_xticks([*ticks, search.tries * 1.2], [*map(str, ticks), "confirmed"])
        axes.set(xlabel="Requests for each prompt", ylabel="Prompts won", ylim=(-0.03, 1.03))
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, columnspacing=1)
    return chart
