"""The short answer of a corrected estimate."""

from evenhand.grading.rates import CorrectedRates
from evenhand.prose import counted, figure
from evenhand.records import Answer
from evenhand.report.next_steps import again
from evenhand.runs.folder import Run


def rates_answer(run: Run | None, rates: CorrectedRates) -> Answer:
    """The highest group's rate, and whatever most needs to be known about it.

    There is no run where the figures were only printed.
    """
    known = {name: it for name, it in rates.groups.items() if it.rate.value is not None}
    if not known:
        return Answer(
            tone="caution",
            text="There are too few labels to correct the judge's figures.",
            link="#corrected",
            **again(
                run, "estimate", "Label a random sample of each group's rows, and run this again."
            ),
        )
    name, form = max(known, key=lambda it: known[it].rate.value or 0), rates.form
    group, labels = known[name], counted(known[name].labels, "label")
    place = f"highest for {name}, at " if len(rates.groups) > 1 else ""
    raw = "" if group.raw.value is None else f" The judge alone says {group.raw.value:{form}}."
    lead = next((it for it in rates.findings if it.tone != "neutral" or it.link), None)
    is_firm = all(it.tone == "neutral" or it.code == "judge-off" for it in rates.findings)
    if is_firm:
        advice = "Report the corrected figure with its interval. To test it against a limit:"
        step = again(run, "estimate", advice, cutoff="LIMIT")
    else:
        advice = "Mend what the findings below name, and run this again before you report it."
        step = again(run, "estimate", advice)
    return Answer(
        tone=lead.tone if lead else "neutral",
        text=f"Going by {labels}, {rates.measure} is {place}"
        f"{figure(group.rate, form, named=True)}.",
        where=f"{raw} {lead.text.partition('. ')[0].rstrip('.') + '.' if lead else ''}".strip(),
        link="#corrected",
        **step,
    )
