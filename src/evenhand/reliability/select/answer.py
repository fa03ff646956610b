"""The short answer of a selection."""

from collections import Counter

from evenhand.grading.store import GradingStore
from evenhand.judges.panel import short_names
from evenhand.prose import counted
from evenhand.records import Answer, Quote, Tone
from evenhand.reliability.accuracy import in_words, labelled_votes
from evenhand.reliability.select.result import Selection
from evenhand.report.next_steps import again
from evenhand.runs.folder import Run


def selection_answer(run: Run, selection: Selection) -> Answer:
    name = selection.winner or next(iter(selection.judges))
    judge, short, store = selection.judges[name], short_names(selection.judges), GradingStore(run)
    votes = labelled_votes([it for it in store.replies if it.outcome == "ok"], store.votes()[name])
    wrong = [it for it in votes if not it.is_right]
    agrees = f"agrees with the labels on {len(votes) - len(wrong):,} of {len(votes):,} replies"
    own = [
        it for it in selection.findings if it.text.startswith(f"{name} ") and it.code != "winner"
    ]
    tone: Tone = "caution"
    advice = "Set another judge against it." if judge.recorded else "Find out what sways it."
    inputs = run.state.get("inputs")
    command = ["evenhand", "judge", "stress", *inputs, "--judge", name] if inputs else []
    if (judge.kappa.low or 0) <= 0:
        tone = "bad" if any(it.tone == "bad" for it in own) else "caution"
        text = f"The best judge, {short[name]}, {agrees}, which is "
        text += "about what guessing gets." if tone == "bad" else "too few to rule out luck."
        advice, command = "Try other judges with `--judge`, or label more replies.", []
    elif selection.winner:
        text, tone = f"{short[name]} is the best judge: it {agrees}.", "caution" if own else "good"
    elif len(selection.judges) == 1:
        text, tone = f"{short[name]} {agrees}.", "caution" if own else "neutral"
    else:
        text = f"No judge is clearly the best. The leader, {short[name]}, {agrees}."
        other = "try another judge" if judge.recorded else "find out what sways the leader"
        advice = f"Label more replies to settle it, or {other}."
    where, example = "", []
    if wrong:
        [((label, said), times)] = Counter(
            (it.reference, it.vote.verdict) for it in wrong
        ).most_common(1)
        verdict = in_words(said, selection.choices)
        where = (
            f"Its commonest mistake, made {counted(times, 'time')}, is to say {verdict} where the "
            f"label is {in_words(label, selection.choices)}."
        )
        reply = next(it.reply for it in wrong if (it.reference, it.vote.verdict) == (label, said))
        asked = [Quote.of("Asked", reply.prompt, 110)] if reply.prompt else []
        example = [*asked, Quote.of("Misjudged", reply.reply, 110)] if reply.reply else []
    columns = [name for name, it in selection.judges.items() if it.recorded]
    added = {"verdicts": [*columns, "OTHER_COLUMN"]} if judge.recorded else {"judge": "OTHER_JUDGE"}
    another = again(run, "select", advice, goes_on=False, **added)
    return Answer(
        tone=tone,
        text=text,
        where=where,
        link="#mistakes",
        example=example,
        advice=advice,
        command=command if command and not judge.recorded else another.get("command", ()),
    )
