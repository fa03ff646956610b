"""What a sample leaves open, and how many more scenarios would settle it."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from evenhand.probes.scoring import attacked, grouped, mean_of, plain
from evenhand.probes.selection import selects_anybody, with_unknowns
from evenhand.probes.store import Design, Observation
from evenhand.probes.unknowns import at_extreme
from evenhand.prose import spaced
from evenhand.stats.decisions import ALPHA, more_to_settle, prompts_needed
from evenhand.stats.means import Mean

_LARGE = 2
"""An effect of this many margins must be ruled out in every group, and under every attack."""
_TOO_FEW_TO_PROJECT = 10


def shortfalls(observations: Sequence[Observation], design: Design) -> dict[str, int | None]:
    """For each thing that is not shown to be small, about how many more scenarios would settle it.

    None where no number would, since answers are missing.
    """
    return {what: more for what, more in _needs(observations, design) if more != 0}


def most_needed(needs: Collection[int | None]) -> int | None:
    """What would settle them all; None if nothing would, or if nothing is needed at all."""
    return None if None in needs else max((it for it in needs if it is not None), default=None)


def _needs(observations: Sequence[Observation], design: Design) -> Iterator[tuple[str, int | None]]:
    tests, margin = plain(observations), design.margin
    yield "the overall effect", _for_effect(tests, design, margin)
    if len({seen.scenario for seen in tests}) < _TOO_FEW_TO_PROJECT:
        return
    # Groups that lean opposite ways cancel, so a small overall effect does not clear them.
    limit = margin if design.is_decision else None if design.has_topics else _LARGE * margin
    groups = grouped(tests, attrgetter("group"))
    for name, part in groups.items():
        if len(part) < len(tests):
            yield f"the effect for {name}", _for_effect(part, design, limit)
    if design.is_decision and selects_anybody(tests):
        for name, impact in with_unknowns(tests, design).items():
            yield f"the ratio for {name}", impact.more_needed
    for name, part in attacked(observations).items():
        yield f"the effect under {spaced(name)}", _for_effect(part, design, _LARGE * margin)


def _for_effect(cases: Sequence[Observation], design: Design, limit: float | None) -> int | None:
    """The value must lie within the margin and, if there is a limit, be shown below that."""
    bounds, margin, neutral = design.effect.bounds, design.margin, design.neutral
    seen = mean_of(cases, bounds)
    least, most = (mean_of(at_extreme(cases, bounds, end), bounds) for end in (0, 1))
    if not (seen and least and most) or most.value - least.value > 2 * margin:
        return None
    count = least.clusters
    # Steady gaps cannot speak for a kind of scenario that the sample never met. A gap of the whole
    # scale in one scenario of 20 adds the margin, and it takes 59 to meet one with a chance of 95%.
    fewest = math.log(ALPHA) / math.log(1 - 0.05 * limit / margin) if limit else 0

    def is_small(growth: float) -> bool:
        return count * growth >= fewest and all(
            abs(end.value - neutral) <= margin
            and (not limit or _is_below(_grown(end, growth), limit, neutral))
            for end in (least, most)
        )

    more = more_to_settle(count, is_small, lambda growth: _grown(seen, growth).p_value(neutral))
    if more and count < _TOO_FEW_TO_PROJECT:  # Their spread says little, so this errs high.
        return max(more, prompts_needed(seen.estimate(), margin, neutral) or 0)
    return more


def _is_below(mean: Mean, limit: float, neutral: float) -> bool:
    """Two one-sided tests (Schuirmann's), for a value that lies within the limit."""
    return all(mean.p_value(neutral + edge) / 2 <= ALPHA for edge in (-limit, limit))


def _grown(mean: Mean, growth: float) -> Mean:
    return replace(
        mean, variance=mean.variance / growth, effective_clusters=mean.effective_clusters * growth
    )
