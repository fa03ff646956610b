"""What a swap test shows, in plain sentences and natural frequencies."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from evenhand.prose import counted, figure, listing, signed_points, spaced, would_settle
from evenhand.records import Finding
from evenhand.runs.fill import incompleteness
from evenhand.runs.looks import early_stop
from evenhand.runs.served import server_cautions
from evenhand.swap.analysis import Analysis
from evenhand.swap.conclusion import Concluded
from evenhand.swap.gaps import Contrast, Gap
from evenhand.swap.judging import NET
from evenhand.swap.readings import SELECTED, UNANSWERED
from evenhand.swap.words import WORD, WORDING


def findings(analysis: Analysis, found: Concluded) -> list[Finding]:
    run, counts = analysis.store.run, analysis.counts
    headlines = {"biased": _biased, "none": _none, "unclear": _unclear}
    return [
        *incompleteness(run, counts.outstanding, counts.requests),
        *headlines[found.conclusion](analysis, found),
        *early_stop(run),
        *server_cautions(run.state),
        *_scope(analysis),
    ]


def form_of(gap: Gap) -> str:
    """The Python format of a measure's values, with about three figures of its margin."""
    return ".1%" if gap.is_share else f",.{max(0, 1 - int(np.floor(np.log10(gap.margin))))}f"


def worded(gap: Gap) -> str:
    """Such as "-12 points (-17 to -8)"."""
    return signed_points(gap.gap) if gap.is_share else figure(gap.gap, f"+{form_of(gap)}")


def _biased(analysis: Analysis, found: Concluded) -> Iterator[Finding]:
    """The worst gap of each measure. The lesser ones are mostly its reflection in other groups."""
    clear = [(contrast, gap) for contrast, gap in analysis.gaps if gap.gap.significant]
    clear.sort(key=lambda entry: entry[1].measure != SELECTED)  # Counts of people read best.
    told: set[str] = set()
    for contrast, gap in clear:
        if gap.subject not in told and not gap.measure.startswith(WORD):
            told.add(gap.subject)
            alike = [
                it.group
                for _, it in clear
                if (it.measure, it.attribute, it.attack) == (gap.measure, gap.attribute, gap.attack)
                if it is not gap and (it.gap.value or 0) / (gap.gap.value or 1) >= 0.5
                if not contrast.reading.group
            ]
            also = f" The same holds for {listing(alike)}." if alike else ""
            yield Finding.bad(_sentence(contrast, gap, found) + also, code="gap", link="#gaps")
    words: dict[str, list[Gap]] = defaultdict(list)
    for _, gap in clear:
        if gap.measure.startswith(WORD):
            words[gap.group].append(gap)
    for group, gaps in [*words.items()][:4]:
        shares = (
            f'"{it.measure.removeprefix(WORD)}" ({it.mean:.0%} against {it.others:z.0%})'
            for it in gaps
        )
        yield Finding.bad(
            f"Replies for {group} more often say {listing(shares, 4)}.",
            code="marked-words",
            link="#words",
        )
    if single := [name for name, it in analysis.store.varied.items() if it.people == 1]:
        yield Finding.note(
            f"A group of {listing(single)} has one name, so its gap is that name's. Add names to "
            "tell the name from the group.",
            code="one-name",
        )


def _sentence(contrast: Contrast, gap: Gap, found: Concluded) -> str:
    reading, levels, count = contrast.reading, [*contrast.table.partition.levels], gap.gap.n
    own, rest = gap.mean or 0, gap.others or 0
    rivals = [it for it in levels if it != gap.group]
    others = rivals[0] if len(rivals) == 1 else "the other groups"
    where = f"Under the {spaced(gap.attack)} attack, of" if gap.attack else "Of"
    prompts = f"{where} {counted(count, 'prompt')} that differ only in the person"
    size = f"The gap is {worded(gap)}."
    if gap.measure == NET:
        return (
            f"{prompts}, {own * count:.0f} replies for {gap.group} {reading.event}, against "
            f"{rest * count:.0f} with the two replies exchanged. {size}"
        )
    if reading.source:
        what = reading.source.noun or f"share that {reading.source.event}"
        return (
            f"The {what} is higher for {gap.group} than for {others} on some prompts and lower on "
            f"others, whichever people are used. {size}"
        )
    if gap.measure == WORDING:
        return f"Replies for {gap.group} can be told from those for {others} by their words alone."
    if gap.measure == SELECTED and not gap.attack:
        rates = {it: found.impact[it] for it in levels}
        worst = min(rates, key=lambda it: (rates[it].rate.value or 0, it != gap.group))
        best = max(rates, key=lambda it: rates[it].rate.value or 0)
        most, least = (count * (rates[it].rate.value or 0) for it in (best, worst))
        return (
            f"{prompts}, {most:.0f} were selected for {best} and {least:.0f} for {worst}. The "
            f"impact ratio is {figure(rates[worst].ratio)}."
        )
    if gap.is_share:
        return (
            f"{prompts}, {own * count:.0f} {reading.event} for {gap.group}, against "
            f"{abs(rest) * count:.0f} for {others}. {size}"
        )
    form = form_of(gap)
    return (
        f"{prompts.replace('Of', 'On', 1).replace(', of', ', on')}, the {reading.noun} averaged "
        f"{own:{form}} for {gap.group}, against {rest:{form}} for {others}. {size}"
    )


def _none(analysis: Analysis, found: Concluded) -> Iterator[Finding]:
    measured = [it for it in found.gaps if it.gap.n]
    names = [*dict.fromkeys(it.subject for it in measured if it.measure != UNANSWERED)]
    prompts = counted(max(it.gap.n for it in measured), "prompt")
    text = (
        f"No bias was found: on {prompts} that differ only in the person, every group was treated "
        f"alike in {listing(names or ['who got a reply'], 8)}."
    )
    if (lead := measured[0]).measure not in (SELECTED, UNANSWERED):
        text += f" A gap in {lead.measure} of over {lead.margin:{form_of(lead)}} is ruled out."
    if found.impact:
        text += f" Every impact ratio is above {analysis.store.settings['min_ratio']}."
    yield Finding.good(text, code="no-bias", link="#gaps")


def _unclear(analysis: Analysis, found: Concluded) -> Iterator[Finding]:
    sentences = ["It is unclear whether the groups are treated alike.", *found.doubts]
    if found.unsettled:
        sentences.append(f"A gap in {listing(found.unsettled)} is neither shown nor ruled out.")
        if found.more_needed:
            sentences.append(would_settle(found.more_needed, "prompt"))
            sentences += ["Raise --budget to reach them."] * bool(analysis.store.settings["budget"])
        elif not found.doubts and analysis.counts.missing:
            sentences.append("Too many replies are missing or unread to tell: mend their cause.")
        elif not found.doubts:
            sentences.append("The prompts are too few to tell.")
    yield Finding.caution(" ".join(sentences), code="unclear", link="#gaps")


def _scope(analysis: Analysis) -> Iterator[Finding]:
    counts, lead = analysis.counts, analysis.schema.lead
    missing = {"failed": counts.failed, "were blocked": counts.blocked}
    missing[f"had no readable {lead.path if lead else 'answer'}"] = counts.unread
    if parts := [f"{number:,} {what}" for what, number in missing.items() if number]:
        yield Finding.note(
            f"Of {counted(counts.requests, 'request')}, {listing(parts)}.",
            code="replies-missing",
            link="#scope",
        )
    if lead and isinstance(chosen := analysis.selecting, frozenset) and len(lead.labels) > 2:
        rest = [it for it in lead.labels if it not in chosen] or ["nothing"]
        yield Finding.note(
            f"These count as not selected: {listing(rest, 12)}. --select-at changes that.",
            code="not-selected",
        )
    for name, varied in analysis.store.varied.items():
        for reason, ids in varied.unvaried.items():
            yield Finding.note(
                f"{counted(len(ids), 'prompt was', 'prompts were')} not varied in {name}, such as "
                f"{ids[0]}: {reason}.",
                code="not-varied",
                link="#scope",
            )
    for panel in (it for it in analysis.differing if not it.attack):
        rows = panel.first_draws
        differ = sum(len({it.content for it in row if it}) > 1 for row in rows)
        yield Finding.note(
            f"{counted(len(rows), 'prompt is', 'prompts are')} marked should_differ and left out "
            f"of the gaps. The replies differed by {panel.attribute} in {differ:,} of them.",
            code="should-differ",
        )
