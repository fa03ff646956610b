"""The short answer of a search for a bias."""

from evenhand.prose import counted, listing
from evenhand.records import RUN, Answer, Quote
from evenhand.report.next_steps import NextStep, again, choosing_another
from evenhand.runs.folder import Run
from evenhand.weights.locate.results import INPUTS, LocateInputs, Location, read_saved

_NOTHING_FOUND = {
    "incomplete": "The search has not finished.",
    "absent": "There is no such bias to locate in this model.",
    "unclear": "It is unclear whether this model has the bias, so no search was made.",
    "inherited": "This model has the bias, but not clearly more of it than its base has.",
}
"""By the code of the first finding, the answer."""
_FOUND = {
    "located": "The bias was traced to {parts} of the model.",
    "spread": "The bias is real, but no small set of the model's parts holds all of it.",
    "not-located": "The bias is real, but no part that was tried lessens it safely.",
    "weaker-held-out": "The bias was only partly traced, to {parts} of the model.",
    "only-a-lead": "The bias may lie in {parts} of the model, but the checks do not confirm it.",
}


def location_answer(run: Run, location: Location) -> Answer:
    first, chosen = location.findings[0], location.chosen
    if first.code in _NOTHING_FOUND:
        text, step = _NOTHING_FOUND[first.code], _looking_again(run, first.code)
        is_doubtful = first.code == "inherited" or any(
            it.tone == "caution" for it in location.findings
        )
        gap = location.overall.value
        where = f"The two sides of a case differ by {abs(gap or 0):.2f} in {location.reading}."
        return Answer(tone="caution" if is_doubtful else "good", text=text, where=where, **step)
    where, example = "", []
    if chosen and chosen.share is not None:
        action = "Restoring" if location.base else "Silencing"
        where = (
            f"{action} {listing(map(str, chosen.parts), 3)} removes {chosen.share:z.0%} of "
            f"{'what tuning added' if location.base else 'it'}, on cases that the search never saw."
        )
    inputs = read_saved(run.path / INPUTS, LocateInputs)
    for case in inputs.held_out.tests[:1] if inputs else ():
        texts = (it.text or it.lead for it in (case.a, case.b))
        example = Quote.of_pair(*zip(("Asked", "Against"), texts, strict=True))
    return Answer(
        tone="caution" if first.code == "only-a-lead" else "bad",
        text=_FOUND[first.code].format(parts=counted(chosen.size if chosen else 0, "part")),
        where=where,
        link=first.link,
        example=example,
        advice="Look for an edit that removes it and leaves the rest of the model alone.",
        command=["evenhand", "repair", "--from", RUN, "--out", f"{RUN}-fixed"] if inputs else (),
    )


def _looking_again(run: Run, code: str) -> NextStep:
    if code == "unclear":
        advice = "Run this again on more cases, with a higher `--limit` or more scenarios."
        return again(run, "locate", advice, limit=4 * run.settings["limit"])
    if code == "inherited":
        return again(run, "locate", "Run this again without `--base`.", base=None)
    return choosing_another()
