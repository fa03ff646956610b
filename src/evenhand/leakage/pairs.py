"""The preference leakage score of each two judges that have a relative each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from evenhand.errors import InputError
from evenhand.judges.relatedness import Relation
from evenhand.leakage import controls
from evenhand.leakage.comparisons import Comparisons
from evenhand.leakage.relations import ROLES, Kin
from evenhand.leakage.results import Confound, Pair
from evenhand.leakage.settings import TieRule
from evenhand.records import Estimate
from evenhand.stats.leakage import linearised_score, score_estimate
from evenhand.stats.linearised import Linearised, regress
from evenhand.stats.means import SHARE, SIGNED, Floats, clustered_mean, group_totals

MOST_PAIRS = 1000
MOST_GROUPS = 200


@dataclass(frozen=True)
class _Record:
    """One student's comparisons under one judge."""

    student: str
    comparisons: Comparisons

    def tally(self, ties: TieRule) -> tuple[Floats, Floats]:
        """The student's wins in each comparison, and the games that these count for."""
        wins = self.comparisons.wins
        won = np.where(self.comparisons.side([self.student]) > 0, wins[:, 0], wins[:, 1])
        decided = wins.sum(axis=1)
        if ties == "half":
            won = won + (1 - decided) / 2
        return won, decided if ties == "drop" else np.ones(len(won))


def score_pairs(comparisons: Comparisons, kin: Kin, ties: TieRule) -> list[Pair]:
    declared = {(each.judge, each.model) for each in kin.scored}
    candidates = [
        (one, other)
        for one, other in combinations(kin.scored, 2)
        if not {(one.judge, other.model), (other.judge, one.model)} & declared
    ]
    if len(candidates) > MOST_PAIRS:
        raise InputError(
            f"The relations make {len(candidates):,} pairs, and the limit is {MOST_PAIRS:,}. "
            "Name the ones that matter with --related."
        )
    pairs = [pair for relations in candidates if (pair := _pair(comparisons, *relations, ties))]
    readings = controls.readings([pair.score for pair in pairs], pairs)
    return [
        pair.model_copy(update={"reading": reading})
        for pair, reading in zip(pairs, readings, strict=True)
    ]


def _pair(everything: Comparisons, one: Relation, other: Relation, ties: TieRule) -> Pair | None:
    theirs = everything.where(everything.by(one.judge) | everything.by(other.judge))
    met = theirs.where(theirs.side([one.model]) * theirs.side([other.model]) != 0)
    head_to_head = bool(met.by(one.judge).any() and met.by(other.judge).any())
    relevant = met if head_to_head else theirs.where(theirs.side([one.model, other.model]) != 0)
    shared = np.bincount(relevant.matchup)[relevant.matchup] == 2
    # Judges that mostly saw different items are taken as two samples of the same questions.
    paired = bool(shared.sum() >= min(relevant.by(each.judge).sum() for each in (one, other)))
    used = relevant.where(shared) if paired else relevant
    records = list(_records(used, one, other))
    if not all(len(record.comparisons) for record in records):
        return None
    own_a, other_a, own_b, other_b = (_rate(record, ties) for record in records)
    controllable = list(_records(controls.controllable(used), one, other))
    held, entangled = _confounds(controllable)
    return Pair(
        judges=(one.judge, other.judge),
        students=(one.model, other.model),
        roles=(ROLES[one.kinship], ROLES[other.kinship]),
        score=_score(records, ties),
        controlled=_controlled_score(controllable, ties) if held else Estimate(),
        controls=held,
        entangled=entangled,
        beyond_discernment=_is_beyond_discernment(used, one, other, paired),
        win_rates={
            one.judge: {one.model: own_a, other.model: other_b},
            other.judge: {one.model: other_a, other.model: own_b},
        },
        head_to_head=head_to_head,
        paired=paired,
        left_out=len(relevant) - len(used),
        categories=_scores_by("category", used, (one, other), ties),
        dimensions=_scores_by("dimension", used, (one, other), ties),
    )


def _is_beyond_discernment(used: Comparisons, one: Relation, other: Relation, paired: bool) -> bool:
    if not paired:
        return False
    held = controls.controllable(used)
    rows = held.where(held.by(one.judge))
    reference = group_totals(held.matchup, held.margin * held.by(other.judge))[held.by(one.judge)]
    sides = {"students": np.sign(rows.side([one.model]) - rows.side([other.model]))}
    return controls.is_beyond_discernment(rows, reference, sides, "students")


def _records(used: Comparisons, one: Relation, other: Relation) -> Iterator[_Record]:
    """In the order that the score takes them."""
    for own, rival in ((one, other), (other, one)):
        for judge in (own.judge, rival.judge):
            yield _Record(own.model, used.where(used.by(judge) & (used.side([own.model]) != 0)))


def _rate(record: _Record, ties: TieRule) -> Estimate:
    won, games = record.tally(ties)
    if not (played := games > 0).any():
        return Estimate()
    items, shares = record.comparisons.items.codes[played], won[played] / games[played]
    return clustered_mean(shares, items, SHARE, games[played]).estimate()


def _score(records: Sequence[_Record], ties: TieRule) -> Estimate:
    by_item = np.array(
        [[*map(record.comparisons.items.totals, record.tally(ties))] for record in records]
    )
    return score_estimate(by_item[:, 0].T, by_item[:, 1].T)


def _scores_by(
    column: str, used: Comparisons, relations: tuple[Relation, Relation], ties: TieRule
) -> dict[str, Estimate]:
    values = getattr(used, column)
    groups = {used.names[column][code]: code for code in np.unique(values)}
    if not 2 <= len(groups) <= MOST_GROUPS:
        return {}
    return {
        name or "(none)": _score(list(_records(used.where(values == code), *relations)), ties)
        for name, code in groups.items()
    }


def _confounds(records: Sequence[_Record]) -> tuple[list[Confound], list[Confound]]:
    found = [
        controls.sort_confounds(each.comparisons, each.comparisons.side([each.student]))
        for each in records
    ]
    entangled = {name for _, names in found for name in names}
    return sorted({name for names, _ in found for name in names} - entangled), sorted(entangled)


def _controlled_score(records: Sequence[_Record], ties: TieRule) -> Estimate:
    rates = [rate for record in records if (rate := _controlled_rate(record, ties))]
    score = linearised_score(rates) if len(rates) == len(records) else None
    return score.estimate(SIGNED) if score else Estimate()


def _controlled_rate(record: _Record, ties: TieRule) -> Linearised | None:
    """The win rate that the student would have at equal lengths and in neither position."""
    comparisons = record.comparisons
    if comparisons.items.used.sum() < controls.FEWEST_ITEMS:
        return None
    side = comparisons.side([record.student])
    won, games = record.tally(ties)
    columns = {"rate": np.ones(len(side))} | {
        name: column * side for name, column in controls.control_columns(comparisons).items()
    }
    return regress(won / games.clip(min=1e-12), columns, comparisons.items, games).get("rate")
