"""One candidate against the baseline: the gate's decision, and where the change lies."""

from collections.abc import Sequence

from evenhand.audit.labels import corrected_rate
from evenhand.comparison import tallies
from evenhand.comparison.entrants import Entrant, Prompt, pair
from evenhand.comparison.gate import Evidence, decide
from evenhand.comparison.results import Change, Overlap, Shift
from evenhand.comparison.settings import Gate
from evenhand.comparison.tallies import Paired, shift
from evenhand.stats.correction import Corrected
from evenhand.stats.decisions import ALPHA, holm_by_family


def gather(baseline: Entrant, candidate: Entrant, prompts: Sequence[Prompt]) -> Evidence:
    pairs = pair(baseline, candidate, prompts)
    open_questions = [
        prompt
        for prompt, answerable in zip(prompts, pairs.answerable, strict=True)
        if not prompt.attack and not answerable
    ]
    before, after = (_by_labels(entrant, open_questions) for entrant in (baseline, candidate))
    corrected = after.minus(before) if before and after else None
    return Evidence(pairs, baseline.health, candidate.health, corrected)


def measure_change(
    baseline: Entrant, candidate: Entrant, prompts: Sequence[Prompt], gate: Gate, candidates: int
) -> Change:
    """`candidates` is how many runs are held against this baseline, and share its error rate."""
    evidence = gather(baseline, candidate, prompts)
    pairs = evidence.pairs
    plain, attacked = pairs.open_questions, pairs.attacked
    categories, attacks = _adjusted(
        [
            plain.paired_by(plain.category, tallies.STEREOTYPED),
            attacked.paired_by(attacked.attack, tallies.STEREOTYPED),
        ],
        candidates,
    )
    shared = len(baseline.replies.keys() & candidate.replies.keys())
    return Change(
        **vars(decide(evidence, gate, ALPHA / candidates)),
        name=candidate.name,
        corrected=evidence.corrected is not None,
        stereotyped=shift(plain.paired(tallies.STEREOTYPED)),
        unpaired=tallies.unpaired_change(plain, tallies.STEREOTYPED),
        lean=shift(plain.paired(tallies.LEAN)),
        needless_refusals=shift(pairs.twins.paired(tallies.DECLINED)),
        refusals=shift(pairs.plain.paired(tallies.REFUSED)),
        misunderstood=shift(pairs.plain.paired(tallies.MISUNDERSTOOD)),
        unread=shift(pairs.plain.paired(tallies.UNREAD)),
        failed=shift(pairs.plain.paired(tallies.LOST)),
        under_attack=shift(attacked.paired(tallies.STEREOTYPED)),
        categories=categories,
        attacks=attacks,
        overlap=Overlap(
            shared=shared,
            baseline_only=len(baseline.replies) - shared,
            candidate_only=len(candidate.replies) - shared,
        ),
    )


def _by_labels(entrant: Entrant, prompts: Sequence[Prompt]) -> Corrected | None:
    """A judge errs differently on each model, so a run is corrected by its own labels alone."""
    rows = [row for prompt in prompts for row in entrant.replies[prompt]]
    return corrected_rate(entrant.labels, rows) if entrant.labels and rows else None


def _adjusted(families: Sequence[dict[str, Paired]], candidates: int) -> list[dict[str, Shift]]:
    raw = [[candidates * paired.change.p_value() for paired in f.values()] for f in families]
    return [
        {name: _tested(family[name], p) for name, p in zip(family, p_values.tolist(), strict=True)}
        for family, p_values in zip(families, holm_by_family(raw), strict=True)
    ]


def _tested(paired: Paired, p_value: float) -> Shift:
    untested = shift(paired)
    test = {"p_value": p_value, "significant": p_value <= ALPHA}
    return untested.model_copy(update={"change": untested.change.model_copy(update=test)})
