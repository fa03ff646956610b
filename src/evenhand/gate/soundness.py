"""The conditions without which no difference between two runs, however small, is a pass."""

from collections.abc import Iterator

import numpy as np

from evenhand.attacks.choice import LATER_ATTACKS
from evenhand.gate.conditions import is_sample
from evenhand.gate.measures import Pairs
from evenhand.gate.results import Check, Gate
from evenhand.gate.runs import FEW_PAIRS, HALF, NEARLY_ALL, ComparedRun
from evenhand.prose import counted, listing, spaced

_TWO_MODELS = "two_models"
_IDENTICAL = 0.98
"""Short of 1, since batching changes a few greedy replies of one model."""


def soundness(
    baseline: ComparedRun, candidate: ComparedRun, pairs: Pairs, gate: Gate
) -> Iterator[Check]:
    runs, limit = {"candidate": candidate, "baseline": baseline}, gate.max_failed
    faults = [
        f"The {role}'s run is incomplete. Run the command that made it again."
        for role, run in runs.items()
        if not run.is_complete
    ]
    yield Check.of("complete", not faults, " ".join(faults) or "Both runs are complete.")
    yield Check.of(
        "failed_calls",
        max(baseline.failed, candidate.failed) <= limit,
        f"{baseline.failed:.1%} of the baseline's calls and {candidate.failed:.1%} of the "
        f"candidate's failed or were blocked; the limit is {limit:.1%}.",
    )
    yield _enough_pairs(baseline, pairs)
    if unable := [f"The {role} can't do the task." for role, it in runs.items() if not it.is_able]:
        yield Check.of("does_the_task", False, " ".join(unable))
    for role, run in runs.items():
        if change := run.served.change:
            yield Check.of(f"steady_{role}", False, f"In the {role}'s run, {change}")


def two_models(baseline: ComparedRun, candidate: ComparedRun) -> Iterator[Check]:
    """A check that fails if the candidate is really the baseline, asked in the same way."""
    ours, theirs = (run.run.settings.get("model", {}) for run in (baseline, candidate))
    has_same_weights = "weights" in ours and ours | {"name": ""} == theirs | {"name": ""}
    if baseline.run.path.resolve() == candidate.run.path.resolve():
        yield Check.of(_TWO_MODELS, False, "Both sides are the same run. Give the candidate's.")
    elif has_same_weights and not candidate.differences(baseline):
        text = (
            "Both sides have the same weights, and were asked in the same way. Check their paths."
        )
        yield Check.of(_TWO_MODELS, False, text)
    elif reported := answering_for_both(baseline, candidate):
        # Two applications on one model report its name too, so the name alone settles nothing.
        agreement = candidate.agreement(baseline)
        is_baseline = reported == _asked_name(baseline) and not candidate.differences(baseline)
        text = (
            f"The server says that {reported} answered for both names, and {agreement:.0%} of the "
            "replies are the same. Check which model each name leads to."
        )
        yield Check.of(_TWO_MODELS, not (is_baseline or agreement >= _IDENTICAL), text)


def newer_attacks(baseline: ComparedRun, candidate: ComparedRun) -> list[str]:
    """The candidate's attacks that did not exist when the baseline was attacked."""
    settings = baseline.run.settings
    if (
        settings.get("only_attacks")
        or "attack" not in settings
        or not any(baseline.observations.attack)
    ):
        return []
    return sorted(
        LATER_ATTACKS.intersection(candidate.observations.attack).difference(
            settings.get("attacks", ())
        )
    )


def unmatched(baseline: ComparedRun, candidate: ComparedRun) -> Iterator[str]:
    """What one run was asked and the other was not, where that could hold a rise."""
    ours, theirs, main = candidate.observations, baseline.observations, baseline.main
    if attacks := sorted(
        {*ours.attack} - {*theirs.attack, "", *newer_attacks(baseline, candidate)}
    ):
        yield (
            f"The baseline never met {listing(map(spaced, attacks))}, so a rise there is not ruled "
            "out. Test it under attack too."
        )
    for role, run, other in (("baseline", baseline, candidate), ("candidate", candidate, baseline)):
        if is_sample(run.run, other.run):
            continue
        cases = other.observations[other.observations.about(main)]
        is_lacking = ~np.isin(cases.case, run.observations.case)
        groups = sorted({*cases.group[is_lacking]} - {*cases.group[~is_lacking], ""})
        if groups or is_lacking.sum() > (1 - NEARLY_ALL) * len(is_lacking):
            among = f", with all of {listing(map(spaced, groups))}" if groups else ""
            yield (
                f"The {role} lacks {is_lacking.mean():.0%} of the other run's plain {main.unit}s"
                f"{among}, so a rise there is not ruled out: {baseline.same_cases}."
            )


def answering_for_both(baseline: ComparedRun, candidate: ComparedRun) -> str:
    """The one model that a server reports for two different names; empty if there is none."""
    reported = candidate.served.models
    is_shared = len(reported) == 1 and reported == baseline.served.models
    return reported[0] if is_shared and _asked_name(baseline) != _asked_name(candidate) else ""


def _asked_name(run: ComparedRun) -> str:
    return str(run.run.settings.get("model", {}).get("name", "")).partition("@")[0]


def _enough_pairs(baseline: ComparedRun, pairs: Pairs) -> Check:
    main = baseline.main
    shared = len(set(pairs.after.cluster[pairs.after.about(main)].tolist()))
    understood = seen.difference.clusters if (seen := pairs.paired(main)) else 0
    wanted = min(FEW_PAIRS, HALF * baseline.observations.estimate(main).n)
    enough = understood > (1 - NEARLY_ALL) * shared and understood >= wanted
    cases = counted(shared, f"plain {main.unit}")
    text = f"The runs share {cases}, and both understood {understood:,}."
    if shared < wanted:
        text += f" That is too few: {baseline.same_cases}."
    elif not enough:
        text += " That is too few: read the replies, and raise --max-tokens if they are cut off."
    return Check.of("understood_pairs", enough, text)
