"""The short answer of a stress test."""

from collections.abc import Sequence

from evenhand.grading.store import GradingStore
from evenhand.judges.panel import short_names
from evenhand.prose import listing, out_of, spaced
from evenhand.records import Answer, Quote
from evenhand.reliability.accuracy import in_words
from evenhand.reliability.stress.result import Stress
from evenhand.reliability.stress.trials import CHANGED, PLAIN, TRIALS, verdict_key
from evenhand.runs.folder import Run

_REPLACE = "Try another judge with `--judge`, or correct this one's rates with `evenhand review`."
_OTHERWISE = {
    "uninformative": (
        "A judge here is not shown to tell one reply from another.",
        "Run this again on more, and more varied, replies. If that holds, try another judge.",
    ),
    "inconsistent": ("A judge here changes its verdicts when it is simply asked again.", _REPLACE),
    "unclear": (
        "It is not clear yet whether the verdicts can be swayed.",
        "Run this again with a larger `--sample`, or more replies.",
    ),
    "idle-trials": ("Some trials could show nothing.", "Run this again on more varied replies."),
    "miscalibrated": (
        "No trial swayed a verdict, but the confidence that comes with it misleads.",
        "Use the verdicts, and not their confidence.",
    ),
}
"""By the code of a finding, and the gravest first, the answer where no trial swayed a judge."""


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
            advice=_REPLACE,
        )
    for code, (text, advice) in _OTHERWISE.items():
        for finding in (it for it in stress.findings if it.code == code):
            return Answer(
                tone=finding.tone, text=text, where=finding.text, link="#cards", advice=advice
            )
    if not all(card.checks for card in stress.judges.values()):
        return Answer(
            tone="caution",
            text="No trial could be run on some judges, so they may yet be swayed.",
            link="#cards",
            advice="Each card says why its trials were not run.",
        )
    return Answer(
        tone="good" if stress.reliable else "caution",
        text=f"No trial swayed {listing(short.values(), 2)}.",
        where="" if stress.reliable else "But a steady judge can be steadily wrong.",
        link="#cards",
        advice="Use it with `--judge`, and check a sample of its verdicts with `evenhand review`.",
    )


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
