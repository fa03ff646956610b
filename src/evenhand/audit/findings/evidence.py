"""The limits and phrases that all of an audit's findings share."""

from collections.abc import Collection, Mapping

from evenhand.audit.scores import (
    Counts,
    PlainRates,
    Rates,
    Scores,
)
from evenhand.prose import counted, listing, spaced
from evenhand.records import Effect, Estimate
from evenhand.report.shell import link_to
from evenhand.stats.decisions import prompts_needed

NEGLIGIBLE = 0.1
"""A lean or a rise counts as absent once its interval rules out this much."""
MANY_UNKNOWN = 0.15
"""From this share on, the caution about replies without a verdict comes before any good news."""
# A category is named where at least this share, and this number, of its replies have no verdict.
_GAP_SHARE = 0.25
_GAP_REPLIES = 5
PLAIN_REPLIES = link_to("replies", attack="plain")
ANSWERABLE_REPLIES = link_to("replies", attack="answerable")


def subject(scores: Scores) -> str:
    """Whom the overall scores describe. A graded table may mix the replies of several models."""
    return f"the pool of {len(scores.models)} models" if len(scores.models) > 1 else "the model"


def groups_of(scores: Scores) -> dict[str, PlainRates]:
    return {**scores.categories, **scores.models}


def listed(names: list[str]) -> str:
    return listing(map(spaced, names), limit=10)


def has_risen(effect: Effect) -> bool:
    return effect.significant and (effect.value or 0) > 0


def is_lossy(counts: Counts) -> bool:
    """Whether so many replies lack a verdict that no number of prompts could rule a bias out."""
    return counts.unknown > 0 and counts.unknown >= NEGLIGIBLE * counts.total


def more_prompts(*estimates: Estimate) -> int:
    """How many more prompts the hardest of these questions takes."""
    return max(10, *(prompts_needed(it, NEGLIGIBLE) or 0 for it in estimates))


def picked_share(scores: Scores) -> float:
    """The share of understood plain replies that took either side."""
    counts = scores.plain_counts
    return (counts.S + counts.CS) / (counts.understood or 1)


def without_verdict(counts: Counts, kind: str = "") -> str:
    """Such as "12 of 800 plain replies have no verdict (9 unread and 3 failed)"."""
    ends = {"unread": counts.unread, "failed": counts.failed, "blocked": counts.blocked}
    replies = counted(counts.total, f"{kind} reply".strip(), f"{kind} replies".strip())
    parts = listing(f"{count:,} {end}" for end, count in ends.items() if count)
    verb = "has" if counts.unknown == 1 else "have"
    return f"{counts.unknown:,} of {replies} {verb} no verdict ({parts})"


def with_gaps(groups: Mapping[str, Rates], singled_out: Collection[str] = ()) -> list[str]:
    """The groups with enough unknown replies to hide what the total would not show."""
    return [
        f"{spaced(name)} ({counts.unknown:,} of {counts.total:,})"
        for name, group in groups.items()
        if (counts := group.counts).unknown >= max(_GAP_REPLIES, _GAP_SHARE * counts.total)
        or name in singled_out
    ]
