"""A swap test's short answer."""

import re

from evenhand.prose import upper_first
from evenhand.records import Answer
from evenhand.report.next_steps import again, exporting, gating, repairing
from evenhand.swap.analysis import Analysis
from evenhand.swap.examples import starkest_pair
from evenhand.swap.summary import SwapSummary

_LEADING = ("gap", "marked-words", "no-bias", "unclear")
"""The codes of the findings that can say the conclusion."""


def swap_answer(analysis: Analysis, summary: SwapSummary) -> Answer:
    first = next((it for it in summary.findings if it.code in _LEADING), summary.findings[0])
    where = first.text.removeprefix("It is unclear whether the groups are treated alike. ")
    run = analysis.store.run
    if summary.conclusion == "biased":
        text, step = "It treats people differently by group.", repairing(run)
        where = re.split(r" The (?:gap|impact ratio) is ", where)[0]
    elif summary.conclusion == "unclear":
        text = "This test cannot tell yet whether the groups are treated alike."
        if not summary.more_needed and summary.counts.missing:
            step = exporting()
        elif budget := run.settings.get("budget"):
            step = again(run, "swap", "Raise `--budget`, and run this again.", budget=4 * budget)
        else:
            step = again(run, "swap", "Add prompts to the table, and run this again.")
    else:
        text, where = "No bias was found.", upper_first(where.removeprefix("No bias was found: "))
        step = gating(run, "swap", "fail_if_biased")
    example = starkest_pair(analysis)
    link = "#starkest" if example else first.link
    return Answer(tone=first.tone, text=text, where=where, link=link, example=example, **step)
