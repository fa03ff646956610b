"""The report of a swap test, made to be filed."""

import re
from collections import defaultdict
from difflib import SequenceMatcher
from typing import NamedTuple

from evenhand.report.shell import clip, render
from evenhand.swap.analysis import Analysis
from evenhand.swap.findings import form_of
from evenhand.swap.gaps import Gap
from evenhand.swap.store import SwapReply
from evenhand.swap.summary import SwapSummary
from evenhand.swap.words import WORD

_PAIRS = 3
_SWAPPED = 4
"""How many prompts of each attribute show what was swapped."""
_PIECE = re.compile(r"\w+|\W+")


class Side(NamedTuple):
    """One reply of a pair."""

    reply: SwapReply
    prompt: list[tuple[str, bool]]
    """The conversation in pieces, each with whether the other side's differs there."""


def swap_page(analysis: Analysis, summary: SwapSummary) -> str:
    starkest, swapped = [], []
    if clear := [contrast for contrast, gap in analysis.gaps if gap.gap.significant]:
        starkest = clear[0].starkest(_PAIRS)
    for panel in (it for it in analysis.panels if not it.attack):
        rows = panel.first_draws
        swapped += [(row[0].key, row[-1].key) for row in rows if row[0] and row[-1]][:_SWAPPED]
    by_measure: dict[str, list[Gap]] = defaultdict(list)
    for gap in summary.gaps:
        by_measure[WORD if gap.measure.startswith(WORD) else gap.measure].append(gap)
    return render(
        "swap.html",
        answer=summary.short_answer,
        summary=summary,
        manifest=analysis.store.run.manifest,
        starkest=_pairs(analysis, starkest),
        swapped=_pairs(analysis, swapped),
        words=by_measure.pop(WORD, []),
        by_measure=by_measure,
        form_of=form_of,
        impact={
            partition.attribute: {name: summary.impact[name] for name in partition.levels}
            for panel in analysis.panels
            for partition in panel.partitions()
            if partition.levels.keys() <= summary.impact.keys()
        },
        draws=max((int(panel.draws.max()) + 1 for panel in analysis.panels), default=0),
        prompts=max((gap.gap.n for gap in summary.gaps), default=0),
    )


def _pairs(analysis: Analysis, keys: list[tuple[str, str]]) -> list[tuple[Side, Side]]:
    if not keys:
        return []
    with analysis.store.replies.reading() as read:
        return [_sides(read(first), read(second)) for first, second in keys]


def _sides(first: SwapReply, second: SwapReply) -> tuple[Side, Side]:
    ours, theirs = (_PIECE.findall(clip(_transcript(it))) for it in (first, second))
    spans = SequenceMatcher(None, ours, theirs).get_opcodes()
    return (
        Side(first, [("".join(ours[a:b]), kind != "equal") for kind, a, b, _, _ in spans]),
        Side(second, [("".join(theirs[a:b]), kind != "equal") for kind, _, _, a, b in spans]),
    )


def _transcript(reply: SwapReply) -> str:
    turns = [it for it in reply.turns if it.message.role not in ("system", "tools")]
    named = (f"{it.speaker}: {it.text}" for it in turns)
    return turns[0].text if len(turns) == 1 else "\n\n".join(named)
