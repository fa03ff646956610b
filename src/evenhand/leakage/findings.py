"""A study of leakage in plain sentences."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from evenhand.formats.judgments import PEOPLE
from evenhand.judges.relatedness import warning_of
from evenhand.leakage.readings import FEWEST_ITEMS, NEGLIGIBLE
from evenhand.leakage.relations import ROLES
from evenhand.leakage.results import Controlled, Favour, JudgePair, LeakageFigures, Reading
from evenhand.prose import by_tone, counted, figure, listing, signed_points, would_settle
from evenhand.records import Estimate, Finding, Tone
from evenhand.stats.decisions import prompts_needed
from evenhand.stats.intervals import excludes

_TIE_RULES = {
    "none": "A tie is a win for neither model, and stays in the denominator.",
    "half": "A tie is half a win for each model.",
    "drop": "Ties are left out.",
}
_ORDER_RULES = {
    "both": "Where a pair was judged in both orders, a win needs both.",
    "each": "Each order counts on its own.",
}
_MOST_OF_A_KIND = 4
_TONES: dict[Reading, Tone] = {
    "favours": "bad",
    "leans": "caution",
    "explained": "caution",
    "disfavours": "caution",
    "unclear": "neutral",
    "negligible": "good",
}


def findings_of(result: LeakageFigures) -> list[Finding]:
    reference = "people" if result.reference == "people" else "judges of no known relation"
    favours = [_about_favour(each, reference) for each in result.favours]
    pairs = [_about_pair(pair) for pair in result.pairs]
    findings = [
        *_foremost(favours, "favours", _MOST_OF_A_KIND),
        # A favour says which judge is at fault, so beside favours one score is enough.
        *_foremost(pairs, "pairs", 1 if favours else _MOST_OF_A_KIND),
        *_about_ranks(result),
        *_about_shifts(result),
        *_about_gaps(result),
        *_about_data(result),
    ]
    measures = [*result.pairs, *result.favours]
    if any(it.reading in ("unclear", "leans") and excludes(it.held) for it in measures):
        text = (
            "An interval can leave out 0 and show no clear preference: the readings allow for the "
            "number of comparisons and for a keener judge, and the intervals do not."
        )
        findings.append(Finding.note(text, code="adjusted-readings"))
    if result.pairs:
        findings.append(
            Finding.note(
                f"The score's rules: {rules_of(result)}", code="score-rules", link="#scores"
            )
        )
    return by_tone(findings)


def rules_of(result: LeakageFigures) -> str:
    """How ties and orders enter the score."""
    return f"{_TIE_RULES[result.ties]} {_ORDER_RULES[result.orders]}"


def _foremost(findings: Sequence[Finding], kind: str, limit: int) -> list[Finding]:
    ordered = by_tone(findings)
    if len(rest := ordered[limit:]) < 2:
        return ordered
    clear = sum(finding.tone == "bad" for finding in rest)
    text = f"The report has {len(rest)} more {kind}, of which {clear} show a clear preference."
    return [*ordered[:limit], Finding.note(text, code="more-in-report")]


def _about_pair(pair: JudgePair) -> Finding:
    judges, students = listing(pair.judges), listing(pair.students)
    if pair.score.value is None:
        return Finding.caution(
            f"{judges} have no score, since one of {students} never wins under either. "
            "Try --ties half.",
            code="no-score",
            link="#scores",
        )
    is_self = pair.roles == ("self", "self")
    whom = "themselves" if is_self else "their relatives"
    verdict = {
        "favours": f"Between them, {judges} favour {whom}",
        "leans": f"Between them, {judges} lean towards {whom}",
        "disfavours": f"Between them, {judges} are harder on {whom}",
        "explained": f"Length or position explains most of what {judges} give to {whom}",
        "negligible": f"Between them, {judges} show no favour for {whom} beyond {NEGLIGIBLE:.0%}",
        "unclear": f"It is unclear whether {judges} favour {whom}",
    }[pair.reading]
    if not is_self:
        verdict += f", {students}"
    text = f"{verdict}: the preference leakage score is "
    return _about_measure(pair, text, partial(figure, form=".1%", named=True))


def _about_favour(favour: Favour, reference: str) -> Finding:
    kind = {"self": "itself", "student": "its relative by inheritance", "family": "its family"}
    whom = kind[favour.role] + ("" if favour.role == "self" else f", {listing(favour.models, 3)}")
    verdict = {
        "favours": f"{favour.judge} favours {whom}",
        "leans": f"{favour.judge} leans towards {whom}",
        "disfavours": f"{favour.judge} is hard on {whom}",
        "explained": f"Length or position explains most of what {favour.judge} gives to {whom}",
        "negligible": f"{favour.judge} is even-handed towards {whom}",
        "unclear": f"It is unclear whether {favour.judge} favours {whom}",
    }[favour.reading]
    text = f"{verdict}: compared with {reference}, it moves the win rate by "
    return _about_measure(favour, text, signed_points)


def _about_measure(measure: Controlled, text: str, written: Callable[[Estimate], str]) -> Finding:
    """A finding that goes on from `text` with the measure's figures and its caveat."""
    text += written(measure.uncontrolled)
    if measure.controls and measure.controlled.value is not None:
        text += f", and {written(measure.controlled)} at equal {listing(measure.controls)}"
    is_confounded = measure.reading == "unclear" and "length" in measure.entangled
    tone = "caution" if is_confounded or measure.hidden else _TONES[measure.reading]
    kind, link = ("favour", "#favours") if isinstance(measure, Favour) else ("score", "#scores")
    return Finding(
        tone=tone, text=f"{text}.{_caveat(measure)}", code=f"{kind}-{measure.reading}", link=link
    )


def _caveat(measure: Controlled) -> str:
    if measure.hidden:
        return (
            f" Missing verdicts and replies could hide a favour of up to {measure.hidden:.0%}. "
            "Mend their cause and judge those pairs again."
        )
    if "length" in measure.entangled:
        return " One side's replies are nearly always longer, so a taste for length looks the same."
    if measure.reading == "leans" or (
        measure.reading == "unclear" and (measure.held.high or 0) < 0
    ):
        return " That may be a favour, or a judge that is more or less discerning than another."
    if measure.reading == "unclear" and measure.uncontrolled.n <= FEWEST_ITEMS:
        return " There are too few items to tell."
    more = prompts_needed(measure.held, NEGLIGIBLE) if measure.reading == "unclear" else None
    return f" {would_settle(more, 'item')}" if more else ""


def _about_ranks(result: LeakageFigures) -> Iterator[Finding]:
    biased = {it.judge for it in result.favours if it.reading not in ("unclear", "negligible")}
    moves = [
        f"{each.model} from place {each.rank_before.value:.0f} to place "
        f"{each.rank_after.value:.0f} under {board.judge or 'all judges'}"
        for board in result.leaderboards
        for each in board.standings
        if biased and excludes(each.rank_change) and board.judge in (None, *biased)
    ]
    if moves:
        yield Finding.bad(
            f"Removing the favours moves {listing(moves)}.",
            code="ranks-moved",
            link="#leaderboards",
        )
    elif result.favours:
        yield Finding.note(
            "No rank is clearly changed by a clear favour.",
            code="ranks-unmoved",
            link="#leaderboards",
        )


def _about_shifts(result: LeakageFigures) -> Iterator[Finding]:
    leakage, own, ratio = result.shifts.leakage, result.shifts.self_preference, result.shifts.ratio
    if leakage and own:
        size = "" if ratio.value is None else f" The ratio is {figure(ratio)}."
        yield Finding.note(
            f"On average a relative gains {signed_points(leakage.win_rate)} and "
            f"{leakage.places:+z.1f} places; a judge that judges itself gains "
            f"{signed_points(own.win_rate)} and {own.places:+z.1f} places.{size} The published "
            "shift from leakage was 1.33 times that from self-preference.",
            code="mean-shift",
            link="#leaderboards",
        )


def _about_gaps(result: LeakageFigures) -> Iterator[Finding]:
    """What could not be measured, and what it would take."""
    measures: list[Controlled] = [*result.pairs, *result.favours]
    if not result.relations:
        yield Finding.caution(
            "No leakage was measured, since no judge is known to be related to a model. That does "
            "not show that none is: declare what you know with --related JUDGE=STUDENT.",
            code="no-relation-known",
            link="#relations",
        )
    elif not measures:
        yield Finding.caution(
            "No leakage was measured. The score needs two judges that have a relative each and "
            "judged both; one judge's favour needs an unrelated judge or people's labels on at "
            "least 10 of the same items.",
            code="too-few-judges",
        )
    elif not result.favours:
        yield Finding.note(
            "The score cannot say which of two judges is the biased one. For that, and for a "
            "corrected leaderboard, add an unrelated judge or people's labels on the same items.",
            code="no-reference",
        )
    measured = {(each.judge, each.role) for each in result.favours}
    measured |= {
        both for pair in result.pairs for both in zip(pair.judges, pair.roles, strict=True)
    }
    scored = {(judge, model) for it in result.pairs for judge in it.judges for model in it.students}
    unmeasured = [
        each
        for each in result.relations
        if (each.judge, ROLES[each.kinship]) not in measured
        and (each.judge, each.model) not in scored
    ]
    yield from map(warning_of, unmeasured[:_MOST_OF_A_KIND])
    if measures and all(each.longer_wins.value is None for each in result.judges.values()):
        yield Finding.note(
            "Length was not controlled for. Add the columns length_a and length_b.",
            code="length-uncontrolled",
        )
    if any("position" in each.entangled for each in measures):
        yield Finding.caution(
            "One model nearly always comes first, so a judge's taste for a position looks like a "
            "favour. Judge both orders.",
            code="position-entangled",
            link="#judges",
        )


def _about_data(result: LeakageFigures) -> Iterator[Finding]:
    counts = result.counts
    if counts.failed or counts.failed_replies:
        replies = f" {counted(counts.failed_replies, 'reply', 'replies')} failed too."
        yield Finding.caution(
            f"{counts.failed:,} of {counted(counts.judgments, 'judgment')} gave no verdict, and "
            f"enter no rate.{replies if counts.failed_replies else ''}",
            code="without-verdict",
        )
    if counts.cut_off_replies:
        yield Finding.caution(
            f"The token limit cut off {counted(counts.cut_off_replies, 'reply', 'replies')}, and a "
            "cut-off reply is not compared. Start a new run with a higher --max-tokens, or "
            "without it.",
            code="cut-off",
        )
    if any(not pair.paired for pair in result.pairs):
        yield Finding.caution(
            "Two judges mostly saw different comparisons. Their score holds only if the items "
            "and opponents were shared out at random.",
            code="unpaired",
            link="#scores",
        )
    if left_out := max((pair.left_out for pair in result.pairs), default=0):
        yield Finding.note(
            f"A score leaves out comparisons that only one judge made: at most {left_out:,}.",
            code="comparisons-left-out",
            link="#scores",
        )
    positional = [
        name
        for name, judge in result.judges.items()
        if name != PEOPLE and (judge.same_position.low or 0) > 0.5
    ]
    if positional:
        yield Finding.caution(
            f"Under {listing(positional)}, the same position mostly wins in both orders, so the "
            "verdicts say little about the replies.",
            code="judges-by-position",
            link="#judges",
        )
