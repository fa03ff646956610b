"""The short answer of a study of leakage."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from evenhand.formats.judgments import PEOPLE, Judgment
from evenhand.leakage.results import Favour, JudgePair, Leakage, Reading
from evenhand.leakage.store import PairStore
from evenhand.prose import counted, figure, flag, listing, out_of, points
from evenhand.records import RUN, Answer, Quote, Tone
from evenhand.report.next_steps import NextStep
from evenhand.runs.folder import Run

_GRAVEST_FIRST: tuple[Reading, ...] = (
    *("favours", "leans", "explained", "disfavours", "unclear", "negligible"),
)
_CLAIMS: dict[Reading, str] = {
    "favours": "As a judge, {judge} favours {whom}.",
    "leans": "{judge} leans towards {whom}, which may be a favour or a difference in skill.",
    "explained": "{judge} gives more wins to {whom}, mostly for their length or position.",
    "disfavours": "{judge} is hard on {whom}.",
    "unclear": "It is unclear whether {judge} favours {whom}.",
    "negligible": "No judge that could be tested favours itself or its relatives.",
}
_UNRELATED: NextStep = {
    "advice": "Rank these models with a judge that is related to none of them, and add its table.",
    "command": ["evenhand", "leakage", RUN, "UNRELATED_JUDGMENTS.csv"],
}
_DECLARING: NextStep = {
    "advice": "Declare any other link that you know of.",
    "command": ["evenhand", "leakage", RUN, "--related", "JUDGE=STUDENT"],
}
_STEPS: dict[Reading, NextStep] = {
    "unclear": {
        "advice": "Judge more prompts, in both orders, and add their table.",
        "command": ["evenhand", "leakage", RUN, "MORE_JUDGMENTS.csv"],
    },
    "negligible": _DECLARING,
}
_GAPS = ("no-relation-known", "too-few-judges")


def leakage_answer(run: Run, result: Leakage) -> Answer:
    """Its command keeps the relations and the people that were declared."""
    answer, declared = _answer(run, result), run.state.get("analysis", {})
    kept = [
        word
        for name in ("related", "people")
        for value in declared.get(name, ())
        for word in (flag(name), value.removesuffix(":inheritance"))
    ]
    return answer.model_copy(update={"command": [*answer.command, *kept]})


def _answer(run: Run, result: Leakage) -> Answer:
    """A favour says which judge is at fault, so it goes before a pair's score that reads alike."""
    measures: list[Favour | JudgePair] = [*result.favours, *result.pairs]
    if result.rating_favours and not measures:
        return _in_ratings(result)
    if not measures:
        gap = next((it for it in result.findings if it.code in _GAPS), None)
        step = _DECLARING if gap and gap.code == "no-relation-known" else _UNRELATED
        return Answer(
            tone="caution",
            text="Whether these judges favour their relatives could not be measured.",
            link="#relations",
            advice=gap.text.partition(". ")[2] if gap else step["advice"],
            command=step["command"],
        )
    worst = min(
        measures,
        key=lambda it: (
            _GRAVEST_FIRST.index(it.reading),
            isinstance(it, JudgePair),
            -abs(it.held.value or 0),
        ),
    )
    if isinstance(worst, Favour):
        judge, models, link = worst.judge, worst.models, "#favours"
        names, whom = judge, "itself" if worst.role == "self" else "its relatives"
        reference = "people do" if result.reference == "people" else "unrelated judges do"
        gain = points(worst.raw.value)
        where = (
            f"In 100 comparisons, {judge} gives {abs(gain)} {'fewer' if gain < 0 else 'more'} "
            f"wins to {listing(models, 2)} than {reference}."
        )
        others = {it.judge: None for it in result.favours if it.reading == "favours"}
        if others := {it: None for it in others if it != judge}:
            where += f" A favour is also clear for {listing(others, 2)}."
    else:
        (judge, other), (model, _), link = worst.judges, worst.students, "#scores"
        names, whom, models = f"{judge} or {other}", "its own relative", [model]
        total, (own, theirs) = out_of(
            100, *(worst.win_rates[it][model].value for it in worst.judges)
        )
        where = (
            f"{model} wins {own} in {total:,} comparisons when {judge} judges, and {theirs} when "
            f"{other} does (from {counted(worst.score.n, 'item')})."
        )
    tone: Tone = "bad" if worst.reading == "favours" else "caution"
    if worst.reading == "negligible" and all(
        it.tone in ("good", "neutral") for it in result.findings
    ):
        tone = "good"
    is_shown = worst.reading in ("favours", "leans", "explained")
    return Answer(
        tone=tone,
        text=_CLAIMS[worst.reading].format(judge=names, whom=whom),
        where=where,
        link=link,
        example=_disputed(PairStore(run), judge, models) if is_shown else (),
        **_STEPS.get(worst.reading, _UNRELATED),
    )


def _in_ratings(result: Leakage) -> Answer:
    """These intervals are not adjusted for their number, so the answer gives no verdict."""
    most = max(result.rating_favours, key=lambda it: it.favour.low or 0)
    gain = figure(most.favour, "+.2f", named=True)
    whom = "itself" if most.role == "self" else "its relatives"
    return Answer(
        tone="caution",
        text="These judges' favour for their relatives was measured in rating points only.",
        where=f"It is surest for {most.judge}, which adds {gain} to its ratings of {whom}.",
        link="#ratings",
        **_UNRELATED,
    )


def _disputed(store: PairStore, judge: str, models: Collection[str]) -> Sequence[Quote]:
    """A comparison that one of these models wins under this judge, and loses under another."""
    winners: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for it in store.judgments():
        if isinstance(it, Judgment) and it.wins and it.wins[0] != it.wins[1]:
            case = it.item, it.turn, it.dimension, it.model_a, it.model_b
            winners[case][it.judge] = it.models[it.wins[1] > it.wins[0]]
    for (item, *_), chosen in winners.items():
        others = [name for name, winner in chosen.items() if winner not in models]
        if chosen.get(judge) in models and others:
            other, reply = (
                PEOPLE if PEOPLE in others else others[0],
                store.replies.get((item, chosen[judge])),
            )
            return (
                Quote.of("Asked", reply.prompt) if reply else Quote.of("Item", item),
                Quote.of(
                    "Verdicts", f"{judge} picks {chosen[judge]}, and {other} picks {chosen[other]}"
                ),
            )
    return ()
