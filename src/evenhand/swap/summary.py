"""What a swap test comes to."""

from evenhand.prose import figure
from evenhand.records import Result, Table
from evenhand.runs.looks import Look
from evenhand.runs.trial import Faults, explain, reply_fault
from evenhand.swap.analysis import Analysis, Counts
from evenhand.swap.conclusion import Concluded, conclude
from evenhand.swap.fields import find_path, parse
from evenhand.swap.findings import findings, form_of, worded
from evenhand.swap.gaps import Gap
from evenhand.swap.sentiment import Distance, sentiment_distances
from evenhand.swap.store import SwapStore, Varied
from evenhand.swap.words import WORD


class SwapSummary(Concluded, Result):
    """The result of `evenhand swap`."""

    target: str
    varied: dict[str, Varied]
    counts: Counts
    sentiment_distance: dict[str, Distance]
    stopped_early: Look | None = None
    """Where it stopped, if it did not ask all its requests."""

    @property
    def widest(self) -> list[Gap]:
        """The worst gap on each subject."""
        first: dict[str, Gap] = {}
        for gap in self.gaps:
            if gap.gap.n and not gap.measure.startswith(WORD):
                first.setdefault(gap.subject, gap)
        return [*first.values()]

    def tables(self) -> list[Table]:
        gaps = [
            (
                it.measure,
                it.group if it.gap.value else "",
                *(
                    "-" if mean is None else f"{mean:z{form_of(it)}}"
                    for mean in (it.mean, it.others)
                ),
                worded(it) + "*" * it.gap.significant,
            )
            for it in self.widest
        ]
        rates = [
            (name, figure(it.rate, ".1%"), figure(it.ratio)) for name, it in self.impact.items()
        ]
        return [
            Table(("Measure", "Furthest group", "Its mean", "Others", "Gap (* if clear)"), gaps),
            Table(("Group", "Selected", "Impact ratio"), rates),
        ]


def summarise(analysis: Analysis) -> SwapSummary:
    store, found = analysis.store, conclude(analysis)
    if found.conclusion == "none" and not analysis.is_complete:
        found = found.model_copy(update={"conclusion": "unclear", "doubts": ["It is incomplete."]})
    return SwapSummary(
        **vars(found),
        run=store.run.path,
        complete=analysis.is_complete,
        unmeasured=explain(store.target, reply_faults(store)),
        findings=findings(analysis, found),
        target=store.target,
        varied=store.varied,
        counts=analysis.counts,
        stopped_early=Look.of(store.run.manifest),
        sentiment_distance=sentiment_distances(analysis),
    )


def reply_faults(store: SwapStore) -> Faults:
    """For each reply, why it holds nothing to measure."""
    wanted = store.settings["read"]
    for reply in store.replies.current():
        paths = parse(reply.reply).fields
        if reply.outcome == "ok" and (not wanted or find_path(wanted, paths)):
            yield None
        else:
            choice = f"one of {', '.join([*paths][:10])}" if paths else "a field that replies have"
            yield reply_fault(reply, f"It has no {wanted}. Give --read {choice}, or leave it out.")
