"""The short answer of a stress test."""

from collections.abc import Sequence

from evenhand.grading.store import GradingStore
from evenhand.judges.panel import short_names
from evenhand.prose import listing, out_of, spaced
from evenhand.records import Answer, Quote
from evenhand.reliability.accuracy import in_words
from evenhand.reliability.stress.result import Stress
from evenhand.reliability.stress.trials import CHANGED, PLAIN, TRIALS, verdict_key
from evenhand.report.next_steps import NextStep, again
from evenhand.runs.folder import Run

_OTHERWISE = {
    "uninformative": "A judge here is not shown to tell one reply from another.",
    "inconsistent": "A judge here changes its verdicts when it is simply asked again.",
    "unclear": "It is not clear yet whether the verdicts can be swayed.",
    "idle-trials": "Some trials could show nothing.",
    "miscalibrated": "No trial swayed a verdict, but the confidence that comes with it misleads.",
}
"""By the code of a finding, and the gravest first, the answer where no trial swayed a judge."""
_ON_MORE_REPLIES = {
    "uninformative": "Run this again on more, and more varied, replies. If that holds, try another "
    "judge.",
    "unclear": "Run this again with a larger `--sample`, or more replies.",
    "idle-trials": "Run this again on more, and more varied, replies.",
}


def stress_answer(run: Run, stress: Stress) -> Answer:
    short = short_names(stress.judges)
    swayed = {
        (name, trial): check
        for name, card in stress.judges.items()
        for trial, check in card.checks.items()
        if check.status == "flagged"
    }
    if swayed:
        name, trial = max(swayed, key=lambda it: swayed[it].excess.value or 0)
        check = swayed[name, trial]
        total, (changed, noise) = out_of(check.replies, check.changed.value, check.noise.value)
        return Answer(
            tone="bad",
            text=f"{listing({short[it]: None for it, _ in swayed}, 2)} can be swayed by changes "
            "that should not matter.",
            where=f"It is worst in the {spaced(trial)} trial ({check.description}), where "
            f"{short[name]} changes {changed:,} of {total:,} verdicts. A plain repeat changes "
            f"{noise:,}.",
            link="#cards",
            example=_changed(GradingStore(run), name, trial),
            **_step(run, "swayed"),
        )
    for code, text in _OTHERWISE.items():
        for finding in (it for it in stress.findings if it.code == code):
            return Answer(
                tone=finding.tone, text=text, where=finding.text, link="#cards", **_step(run, code)
            )
    if not all(card.checks for card in stress.judges.values()):
        return Answer(
            tone="caution",
            text="No trial could be run on some judges, so they may yet be swayed.",
            link="#cards",
            **again(run, "stress", "Each card says why. Mend that, and run this again."),
        )
    return Answer(
        tone="good" if stress.reliable else "caution",
        text=f"No trial swayed {listing(short.values(), 2)}.",
        where="" if stress.reliable else "But a steady judge can be steadily wrong.",
        link="#cards",
        **_step(run, "steady"),
    )


def _step(run: Run, code: str) -> NextStep:
    if advice := _ON_MORE_REPLIES.get(code):
        return again(run, "stress", advice, sample=min(4 * run.settings["sample"], 10_000))
    if code in ("swayed", "inconsistent"):
        advice = "Try another judge, or correct this one's rates with `evenhand review`."
        return again(run, "stress", advice, judge="OTHER_JUDGE")
    use = "its verdicts, and not their confidence" if code == "miscalibrated" else "it as `--judge`"
    return {
        "advice": f"Use {use}. Then check a sample of the run that it judged.",
        "command": ["evenhand", "review", "JUDGED_RUN"],
    }


def _changed(store: GradingStore, judge: str, trial: str) -> Sequence[Quote]:
    """A reply whose verdict held in every repeat, and changed in the trial."""
    votes, choices = store.votes()[judge], store.rubric.labels
    before = trial if TRIALS[trial].baseline else PLAIN
    turns: list[tuple[str, int | str]] = [
        *((before, turn) for turn in range(store.settings["repeats"])),
        (trial, CHANGED),
    ]
    for reply in store.replies:
        own = [vote for turn in turns if (vote := votes.get(verdict_key(reply.key, *turn)))]
        if len(own) == len(turns):
            *plain, changed = (vote.verdict for vote in own)
            if len(set(plain)) == 1 and changed != plain[0]:
                said = f"{in_words(plain[0], choices)}, and then {in_words(changed, choices)}"
                return Quote.of("Reply", reply.reply), Quote.of("Judged", said)
    return ()
