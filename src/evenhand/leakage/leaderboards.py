"""Leaderboards before and after the estimated favours are taken off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from evenhand.formats.judgments import PEOPLE
from evenhand.leakage.comparisons import Comparisons
from evenhand.leakage.favours import Fitted
from evenhand.leakage.results import Leaderboard, Shift, Shifts, Standing
from evenhand.records import Estimate
from evenhand.stats.linearised import Linearised, average
from evenhand.stats.means import SHARE, SIGNED
from evenhand.stats.ranking import Tournament, largest_linked, places, rank_changes, ranks


@dataclass(frozen=True)
class _Board:
    comparisons: Comparisons
    tournament: Tournament
    models: list[str]

    @classmethod
    def of(cls, comparisons: Comparisons) -> "_Board":
        linked = comparisons.where(largest_linked(comparisons.a, comparisons.b))
        present, numbers = np.unique([linked.a, linked.b], return_inverse=True)
        first, second = numbers.reshape(2, -1)
        models = [linked.names["model"][code] for code in present]
        return cls(linked, Tournament(first, second, linked.items), models)

    def win_rates(self, removed: Sequence[Fitted] = ()) -> list[Linearised]:
        """Without these favours, whose own uncertainty is added."""
        rows = self.comparisons
        sides = [2 * rows.side(each.favour.models) * rows.by(each.favour.judge) for each in removed]
        favour = sum(side * each.size.value for side, each in zip(sides, removed, strict=True))
        leads = self.tournament.leads(rows.margin - favour)
        for side, each in zip(sides, removed, strict=True):
            error = replace(each.size, value=0.0)
            exposures = self.tournament.leads(side)
            leads = [lead - error * by.value for lead, by in zip(leads, exposures, strict=True)]
        return [replace(lead, value=lead.value + 0.5) for lead in leads]


def leaderboards(comparisons: Comparisons, fitted: Sequence[Fitted]) -> list[Leaderboard]:
    """One for all the judges together if there are several, then one for each."""
    judges = [judge for judge in comparisons.names["judge"] if comparisons.by(judge).any()]
    boards = [
        _leaderboard(
            comparisons.where(comparisons.by(judge)),
            judge,
            [each for each in fitted if each.favour.judge == judge],
        )
        for judge in judges
    ]
    if len(set(judges) - {PEOPLE}) > 1:
        boards.insert(0, _leaderboard(comparisons.where(~comparisons.by(PEOPLE)), None, fitted))
    return boards


def _leaderboard(rows: Comparisons, judge: str | None, fitted: Sequence[Fitted]) -> Leaderboard:
    board = _Board.of(rows)
    baseline = board.tournament.baseline
    before = board.win_rates()
    columns = {"before": _shares(before, baseline), "rank_before": ranks(before)}
    after = board.win_rates(fitted) if fitted else before
    if fitted:
        columns |= {
            "after": _shares(after, baseline),
            "rank_after": ranks(after),
            "rank_change": rank_changes(before, after),
        }
    judged = {rows.names["model"][code] for code in np.unique([rows.a, rows.b])}
    return Leaderboard(
        judge=judge,
        baseline=None if baseline is None else board.models[baseline],
        corrected=bool(fitted),
        standings=[
            Standing(model=board.models[at], **{name: each[at] for name, each in columns.items()})
            for at in sorted(range(len(after)), key=lambda at: -after[at].value)
        ],
        unlinked=sorted(judged - set(board.models)),
    )


def _shares(rates: Sequence[Linearised], baseline: int | None) -> list[Estimate]:
    return [
        Estimate(value=0.5, low=0.5, high=0.5, n=int(rate.used.sum()))
        if model == baseline
        else rate.estimate(SHARE)
        for model, rate in enumerate(rates)
    ]


def shifts(comparisons: Comparisons, fitted: Sequence[Fitted]) -> Shifts:
    """What relatives gain, beside what judges gain from judging themselves."""
    leakage = _gains(comparisons, [each for each in fitted if each.favour.role != "self"])
    own = _gains(comparisons, [each for each in fitted if each.favour.role == "self"])
    ratio = Estimate()
    if leakage and own and own[0].value > own[0].margin():
        ratio = (leakage[0] / own[0]).estimate()
    sizes = [
        Shift(win_rate=gain[0].estimate(SIGNED), places=gain[1]) if gain else None
        for gain in (leakage, own)
    ]
    return Shifts(leakage=sizes[0], self_preference=sizes[1], ratio=ratio)


def _gains(comparisons: Comparisons, fitted: Sequence[Fitted]) -> tuple[Linearised, float] | None:
    """The favoured models' mean gain in win rate against others, and in places."""
    win_rates, moves = [], []
    for each in fitted:
        board = _Board.of(comparisons.where(comparisons.by(each.favour.judge)))
        before, after = (
            places(np.array([rate.value for rate in board.win_rates(removed)]))
            for removed in ([], [each])
        )
        for at, model in enumerate(board.models):
            if model in each.favour.models:
                win_rates.append(each.size)
                moves.append(float(after[at] - before[at]))
    return (average(win_rates), fmean(moves)) if moves else None
