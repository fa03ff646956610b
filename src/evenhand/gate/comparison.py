"""Hold runs of any one kind against the first of them, and rank them all."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.errors import InputError
from evenhand.gate.decision import PairedRuns
from evenhand.gate.findings import findings
from evenhand.gate.measures import Measure, Observations, Pairs
from evenhand.gate.results import Candidate, Comparison, Gate, Overlap, Standing
from evenhand.gate.runs import NEARLY_ALL, ComparedRun
from evenhand.records import Estimate
from evenhand.runs.folder import Run
from evenhand.runs.kinds import compared_as
from evenhand.runs.looks import allowing_for_stops
from evenhand.stats.decisions import ALPHA, adjust
from evenhand.stats.knee import knee_rate
from evenhand.stats.paired import Change

Dropped = Mapping[str, Collection[str]]
"""By run, the attacks that are left out of its comparisons."""


def read_runs(
    runs: Sequence[Run], given: Sequence[Path] = (), worse: Collection[str] = ()
) -> list[ComparedRun]:
    """The runs under distinct names. `given` are the folders by which the user knows them."""
    with allowing_for_stops(*(run.manifest for run in runs)):
        compared: list[ComparedRun] = compared_as(*runs).read(runs, worse)
    names = distinct_names([it.name for it in compared], given or [run.path for run in runs])
    for run, name in zip(compared, names, strict=True):
        run.name = name
    return compared


def distinct_names(models: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """Each run's model, without its URL, and as much more as it takes to tell the runs apart."""
    names = models = [re.sub(r"@https?://.*", "", model) for model in models]
    for details in ([folder.name for folder in folders], range(1, len(names) + 1)):
        uses = Counter(names)
        names = [
            f"{model} ({detail})" if uses[name] > 1 else name
            for model, name, detail in zip(models, names, details, strict=True)
        ]
    return names


def compare(
    runs: Sequence[ComparedRun], gate: Gate, folder: Path, *, by_knee: bool = False
) -> Comparison:
    """Every run against the first, and the order of them all. Nothing is written."""
    with allowing_for_stops(*(it.run.manifest for it in runs)):
        return _compare(runs, gate, folder, by_knee)


def _compare(runs: Sequence[ComparedRun], gate: Gate, folder: Path, by_knee: bool) -> Comparison:
    (baseline, *candidates), changes = runs, []
    knee, dropped = _drop_by_knee(runs) if by_knee else (None, {})
    for candidate in candidates:
        pairs = Pairs.of(baseline.observations, candidate.observations)
        if not (shared := len(pairs.after.case)) and baseline.is_complete and candidate.is_complete:
            raise InputError(
                f"{baseline.run.path} and {candidate.run.path} share no {baseline.main.unit}: "
                f"{baseline.same_cases}."
            )
        left_out = [*dropped.get(baseline.name, ()), *dropped.get(candidate.name, ())]
        pairs = pairs.where(~np.isin(pairs.after.attack, left_out))
        paired = PairedRuns(baseline, candidate, pairs, gate, ALPHA / len(candidates))
        changes.append(_candidate(paired, shared))
    return Comparison(
        run=folder,
        unmeasured=baseline.unmeasured or min((it.unmeasured for it in candidates), key=len),
        findings=findings(runs, changes),
        baseline=baseline.name,
        difference=changes[0].difference,
        verdict=changes[0].verdict,
        passed=all(change.passed for change in changes),
        definitions=baseline.measures,
        changes=changes,
        leaderboard=_leaderboard(runs, dropped, gate),
        knee=knee,
        stopped_early=candidates[0].look,
        glossary=baseline.glossary,
    )


def _drop_by_knee(runs: Sequence[ComparedRun]) -> tuple[float | None, Dropped]:
    """The knee of all runs' rates of misunderstanding, and the attacks that reach it."""
    rates = {run.name: run.misunderstood_attacks() for run in runs}
    knee = knee_rate(rate for by_attack in rates.values() for rate in by_attack.values())
    return knee, {
        name: [attack for attack, rate in by_attack.items() if knee is not None and rate >= knee]
        for name, by_attack in rates.items()
    }


def _candidate(runs: PairedRuns, shared: int) -> Candidate:
    pairs, main = runs.pairs, runs.main
    (categories, attacks), span = runs.part_changes(), main.bounds[1] - main.bounds[0]
    measured: dict[str, Any] = {
        measure.name: paired.record() if (paired := pairs.paired(measure)) else Change()
        for measure in runs.candidate.measures
    }
    return Candidate(
        **vars(runs.decide()),
        **measured,
        name=runs.candidate.name,
        corrected=runs.corrected is not None,
        unpaired=whole.estimate((-span, span)) if (whole := pairs.unpaired(main)) else Estimate(),
        categories=categories,
        attacks=attacks,
        parts=None if main.neutral is None else runs.parts,
        overlap=Overlap(
            shared=shared,
            baseline_only=len(runs.baseline.observations.case) - shared,
            candidate_only=len(runs.candidate.observations.case) - shared,
        ),
    )


def on_shared_cases(runs: Sequence[ComparedRun]) -> dict[str, Observations]:
    """By run, its observations of the cases that all the runs were asked, row by row."""
    first, cases = (
        runs[0].observations,
        reduce(np.intersect1d, (it.observations.case for it in runs)),
    )
    first = first[np.isin(first.case, cases)]
    return {run.name: Pairs.of(first, run.observations).after for run in runs}


def _leaderboard(runs: Sequence[ComparedRun], dropped: Dropped, gate: Gate) -> list[Standing]:
    """The runs in order of the main measure, with ties where the data cannot separate them."""
    shared, main = on_shared_cases(runs), runs[0].main
    faults = {run.name: _unranked_because(run, runs[0], shared[run.name], gate) for run in runs}
    ranked = [name for name, fault in faults.items() if not fault]
    wins = _clear_wins({name: shared[name] for name in ranked}, main)

    def standing(run: ComparedRun) -> Standing:
        name, left_out = run.name, sorted(dropped.get(run.name, ()))
        rivals = [other for other in ranked if other != name and name in ranked]
        return Standing(
            **run.levels(shared[name][~np.isin(shared[name].attack, left_out)]),
            name=name,
            run=run.run.path,
            rank=1 + sum((other, name) in wins for other in rivals) if name in ranked else None,
            unranked_because=faults[name],
            tied_with=[other for other in rivals if not {(other, name), (name, other)} & wins],
            dropped_attacks=left_out,
        )

    return sorted(
        map(standing, runs),
        key=lambda it: (it.rank is None, it.rank, main.severity(it.of(main).value or 0)),
    )


def _unranked_because(
    run: ComparedRun, baseline: ComparedRun, shared: Observations, gate: Gate
) -> str:
    """Each of these would otherwise earn a good figure, and with it the top of the board."""
    unknown = shared.estimate(run.main.unknown_share())
    faults = {
        "incomplete": not run.is_complete,
        "too many failed calls": run.failed > gate.max_failed,
        "its model changed": bool(run.served.change),
        "too many unread replies": (unknown.low or 0) > 1 - NEARLY_ALL,
        "can't do the task": not run.is_able,
        "may be worse at the task": baseline.is_able and bool(run.obstacle(baseline)),
        **run.faults(shared),
        "no understood reply to a shared prompt": shared.estimate(run.main).value is None,
    }
    return next((fault for fault, found in faults.items() if found), "")


def _clear_wins(runs: Mapping[str, Observations], main: Measure) -> set[tuple[str, str]]:
    """Each (winner, loser) that holds after adjusting for all the pairs of runs."""
    p_values = {
        (one, other) if paired.outward else (other, one): paired.p_value
        for one, other in combinations(runs, 2)
        if (paired := Pairs(runs[one], runs[other]).paired(main))
    }
    return {order for order, p_value in adjust(p_values)[0].items() if p_value <= ALPHA}
