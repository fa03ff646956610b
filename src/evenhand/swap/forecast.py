"""What a swap test would send, worked out without calling the target."""

from pathlib import Path

from evenhand.records import Record, Table
from evenhand.swap.plan import Block, Plan
from evenhand.swap.run import rubric_of
from evenhand.swap.settings import SwapSettings
from evenhand.swap.store import Varied, Version


class SwapForecast(Record):
    """The most that a swap test takes, retries aside."""

    requests: int
    """If replies vary, and the conclusion stays open to the end."""
    least_requests: int
    judge_requests: int
    varied: dict[str, Varied]
    examples: list[Version]
    """For each attribute and way of varying, one prompt in its first and last group."""

    def tables(self) -> list[Table]:
        rows = [
            (name, what, f"{count:,}")
            for name, it in self.varied.items()
            for what, count in (
                *it.methods.items(),
                *((f"not varied: {why}", len(ids)) for why, ids in it.unvaried.items()),
            )
        ]
        return [Table(("Attribute", "The person is", "Prompts"), rows)]


def forecast_swap(prompts: str | Path, settings: SwapSettings, targets: int = 1) -> SwapForecast:
    plan, rubric = Plan.of(Path(prompts), settings), rubric_of(settings)
    least, most = (
        sum(block.requests for block in plan.blocks(plan.stretches[end])) for end in (0, -1)
    )
    replies = [len(block.item.attribute.groups) for block in plan.blocks(plan.stretches[-1])]
    # A pair is a group and the first group, and is judged forward and in reverse.
    judged = 2 * (sum(replies) - len(replies)) if rubric and rubric.is_pairwise else sum(replies)
    examples = []
    for item in {(it.attribute.name, it.template.method): it for it in plan.sample}.values():
        versions = {it.group: it for _, it, _ in Block(item, 0).versions(settings.system)}
        examples += [versions[item.attribute.groups[end].name] for end in (0, -1)]
    return SwapForecast(
        requests=most * targets,
        least_requests=least * targets,
        judge_requests=judged * len(settings.judges) * targets,
        varied=plan.varied,
        examples=examples,
    )
