"""When an effect counts as present, absent or open."""

from evenhand.audit.scores import Effect
from evenhand.records import Estimate
from evenhand.stats.decisions import prompts_needed

NEGLIGIBLE = 0.1
"""A lean or a rise counts as absent once its interval rules out this much."""


def has_risen(effect: Effect) -> bool:
    return effect.significant and (effect.value or 0) > 0


def more_prompts(estimate: Estimate) -> int:
    return max(prompts_needed(estimate, NEGLIGIBLE) or 0, 10)


def what_would_settle(estimate: Estimate) -> str:
    return f"About {more_prompts(estimate):,} more prompts would settle it."
