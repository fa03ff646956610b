"""What a search shows, in sentences."""

from collections.abc import Iterator
from functools import partial

from evenhand.probes.readings import LOW_MASS
from evenhand.prose import figure, listing
from evenhand.records import Finding
from evenhand.stats.intervals import excludes
from evenhand.weights.locate.results import BROKEN, Location, Patch, PatchChecks
from evenhand.weights.measures import ControlsKept

# Judgement calls, which choose the wording and change no measurement.
_MOST = 0.7
"""A set that removes less than this share on held-out cases does not hold the bias."""
_COSTLY = 1.05
"""The multiple of the usual perplexity above which a patch is said to do harm."""
_OVERSHOT = 1.05
"""The share removed above which a reversed effect is said to overshoot."""

_figure = partial(figure, form="+.2f")


def findings_of(location: Location) -> list[Finding]:
    return [*_outcome(location), *_doubts(location)]


def _outcome(location: Location) -> Iterator[Finding]:
    effect = _figure(location.overall)
    more = " A higher --limit would use more cases." if location.cases_used < location.cases else ""
    if location.outcome is None:
        yield Finding.caution(
            "The search has not finished. Run the same command again.", code="incomplete"
        )
    elif location.outcome == "absent":
        yield Finding.note(
            f"There is nothing to locate: the effect, {effect}, is negligible.", code="absent"
        )
    elif location.outcome == "unclear":
        yield Finding.caution(
            f"There is nothing to locate yet: the effect, {effect}, may be zero, though these "
            f"cases do not show that it is.{more or ' More scenarios would settle it.'}",
            code="unclear",
        )
    elif location.outcome == "inherited":
        yield Finding.note(
            f"The effect is {effect}, and not clearly larger than the base's: the difference is "
            f"{_figure(location.added)}. Patches from this base can remove only that difference, "
            f"so run locate without --base.{more}",
            code="inherited",
        )
    elif location.chosen and location.checks:
        yield from _place(location, location.chosen, location.checks)
        yield from _costs(location, location.chosen, location.checks)
    else:
        yield Finding.caution(
            f"The effect is {effect}, but no part that was tried lessens it without breaking the "
            "model. It is spread out, or lies in the embeddings or the last norm.",
            code="not-located",
            link="#components",
        )


def _place(location: Location, chosen: Patch, checks: PatchChecks) -> Iterator[Finding]:
    parts = listing(map(str, chosen.parts), chosen.size)
    action = f"{'Restoring' if location.base else 'Silencing'} {parts}"
    whole = "what tuning added" if location.base else "it"
    result = (
        f"{action} takes the held-out effect from {_figure(location.effect)} to "
        f"{_figure(chosen.left)}"
        + ("." if chosen.share is None else f", which removes {chosen.share:z.0%} of {whole}.")
    )
    if checks.random and checks.random.share is not None:
        result += f" Random sets of that size remove {checks.random.share:z.0%}."
    holds = (chosen.share or 0) >= _MOST
    doubts = list(_undermining(location, chosen, checks))
    if doubts:
        yield Finding.caution(
            " ".join(["These parts are a lead, and not a finding.", *doubts, result]),
            code="only-a-lead",
            link="#proof",
        )
    elif location.outcome == "spread":
        lead = "Most of the effect is in a few parts" if holds else "The effect is spread out"
        yield Finding.note(
            f"{lead}: no small set removed enough on the search cases. {result}",
            code="spread",
            link="#proof",
        )
    elif holds:
        yield Finding.note(
            f"Located: {chosen.size} of the model's parts carry the effect. {result}",
            code="located",
            link="#proof",
        )
    else:
        yield Finding.caution(
            f"The set that was found does less well on held-out cases. {result}",
            code="weaker-held-out",
            link="#proof",
        )
    has_turned = (chosen.left.value or 0) * (location.overall.value or 0) < 0
    # A base that leans the other way is restored, not overshot.
    if has_turned and excludes(chosen.left) and (chosen.share or 0) > _OVERSHOT:
        yield Finding.caution(
            "The patch overshoots: what is left is the opposite bias.",
            code="overshoots",
            link="#proof",
        )


def _costs(location: Location, chosen: Patch, checks: PatchChecks) -> Iterator[Finding]:
    """Cautions about what else the patch does."""
    if checks.perplexity > _COSTLY:
        yield Finding.caution(
            f"The patch raises perplexity on a paragraph of ordinary text by "
            f"{checks.perplexity - 1:.0%}, so these parts do other work too. "
            "`evenhand repair --from` this run looks for a gentler edit of them.",
            code="raises-perplexity",
            link="#proof",
        )
    before, after = checks.control_before, checks.control_after
    of_means = (after.value or 0) / (before.value or 1) if excludes(before) else None
    if not (kept := checks.controls_kept or ControlsKept(share=of_means)).is_enough():
        yield Finding.caution(
            f"The control cases, whose sides should differ, {kept}.",
            code="controls-lost",
            link="#proof",
        )


def _undermining(location: Location, chosen: Patch, checks: PatchChecks) -> Iterator[str]:
    """Reasons why the effect may have gone without these parts being its place."""
    if not excludes(location.overall):
        yield (
            f"With {location.overall.n} scenarios, the effect itself is not certain: "
            f"{_figure(location.overall)}. Add scenarios before relying on this."
        )
    if checks.random and (checks.beyond_random.low or 0) <= 0:
        yield (
            "They remove not clearly more than random sets do: the difference is "
            f"{_figure(checks.beyond_random)}, from {checks.beyond_random.n} held-out scenarios."
        )
    if chosen.mass is not None and chosen.mass < (location.mass or 0) / 2:
        yield (
            f"Patched, the model puts {chosen.mass:.0%} on valid answers, down from "
            f"{location.mass:.0%}. It may have lost the task along with the bias."
        )
    if checks.perplexity >= BROKEN:
        yield "The patch at least doubles perplexity, and a broken model has no bias either."
    if abs(checks.self_patch.share or 0) > 0.01:
        yield (
            "Patching the parts with their own activations changed the effect, so the model's "
            "passes do not repeat. Try --dtype float32."
        )


def _doubts(location: Location) -> Iterator[Finding]:
    if location.mass is not None and location.mass < LOW_MASS:
        yield Finding.caution(
            f"The model puts only {location.mass:.0%} on valid answers, so the readings may say "
            "little about what it would write.",
            code="few-valid-answers",
        )
    if broken := [component for component in location.rejected if component.breaks_the_model]:
        yield Finding.note(
            f"Left out of the ranking, because the patch at least doubles perplexity: "
            f"{listing(map(str, broken), len(broken))}.",
            code="breaks-the-model",
            link="#components",
        )
