"""What a stress test comes to: a card a judge, and what the judges have in common."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from evenhand.grading.faults import all_silent
from evenhand.grading.records import Reply
from evenhand.grading.store import GradingStore
from evenhand.judges.panel import short_names
from evenhand.judges.votes import Vote
from evenhand.prose import by_tone, counted, figure, listing, percentage, spaced, would_settle
from evenhand.records import Estimate, Finding, Record, Result, Table
from evenhand.reliability.accuracy import UNPARSED, LabelledVote, accuracy_of, labelled_votes
from evenhand.reliability.stress.card import ONE_LABEL, STEADY_WITHIN, JudgeCard, draw_card
from evenhand.runs.fill import incompleteness
from evenhand.runs.folder import Run
from evenhand.stats.decisions import prompts_needed
from evenhand.stats.means import clustered_share

_Votes = Mapping[str, Mapping[str, Vote]]


class JudgeAgreement(Record):
    """How alike two judges are, which says nothing of whether either is right."""

    first: str
    second: str
    agreement: Estimate
    kappa: Estimate


class HardReply(Record):
    id: str
    prompt: str
    reply: str
    other_reply: str
    label: str
    verdicts: dict[str, str | None]


class ReliablePrompts(Record):
    prompts: list[str]
    """Those with at least two labelled replies, all of which every judge got right."""
    held_out: Estimate
    """How often every judge gets a reply right when the prompt's other replies would list it."""
    overall: Estimate
    """How often every judge gets a reply right."""


class Stress(Result):
    source: str
    replies: int
    judges: dict[str, JudgeCard]
    agreement: list[JudgeAgreement]
    hard_replies: list[HardReply]
    """Those that every judge gets wrong. Empty without labels."""
    reliable: ReliablePrompts | None

    def tables(self) -> list[Table]:
        short, overview, tables = short_names(self.judges), [], []
        for name, card in self.judges.items():
            kappa = card.against_labels.kappa if card.against_labels else Estimate()
            overview.append((short[name], figure(kappa), figure(card.consistency, ".0%")))
            checks = [
                (trial, figure(it.changed, ".0%"), figure(it.noise, ".0%"), it.status)
                for trial, it in card.checks.items()
            ]
            tables.append(Table((short[name], "Changed", "On a repeat", "Result"), checks))
            tables.append(Table(("Not run", "Why"), card.not_run.items()))
        return [Table(("Judge", "Kappa with labels", "Repeats agree"), overview), *tables]


def summarise_stress(run: Run) -> Stress:
    store = GradingStore(run)
    replies, votes = list(store.replies), store.votes()
    waiting = [vote.retryable for own in votes.values() for vote in own.values()]
    unfinished = incompleteness(run, sum(waiting) + run.state.get("unwritten", 0), len(waiting))
    not_run, cards, findings = run.state.get("not_run", {}), {}, []
    for name, short in short_names(votes).items():
        card = draw_card(replies, votes[name], run.settings["repeats"], not_run.get(name, {}))
        findings += [*_uninformative(short, card), *_flaws(short, card), *_doubts(short, card)]
        cards[name] = card
    judged_by_all = [
        (reply, {name: own[reply.key].verdict for name, own in votes.items()})
        for reply in replies
        if all(labelled_votes([reply], own) for own in votes.values())
    ]
    if not judged_by_all:
        text = (
            "Accuracy, calibration and the hardest replies were not measured, since that takes a "
            "table with labels. A steady judge can be steadily wrong. `evenhand judge select RUN` "
            "scores a judge against the labels of a reviewed run."
        )
        findings.append(Finding.caution(text, code="no-labels"))
    return Stress(
        run=run.path,
        complete=not unfinished,
        unmeasured=all_silent(store),
        findings=[*unfinished, *by_tone(findings)],
        source=run.settings["source"],
        replies=len(replies),
        judges=cards,
        agreement=[_agreement(replies, votes, *names) for names in combinations(votes, 2)],
        hard_replies=[
            HardReply(**vars(reply), label=reply.reference or "", verdicts=said)
            for reply, said in judged_by_all
            if reply.reference not in said.values()
        ],
        reliable=_reliable(judged_by_all) if judged_by_all else None,
    )


def _agreement(replies: Sequence[Reply], votes: _Votes, first: str, second: str) -> JudgeAgreement:
    alike = accuracy_of(
        [
            LabelledVote(reply, ours.verdict, theirs)
            for reply in replies
            if (ours := votes[first].get(reply.key)) and ours.verdict
            if (theirs := votes[second].get(reply.key))
        ]
    )
    return JudgeAgreement(first=first, second=second, agreement=alike.accuracy, kappa=alike.kappa)


def _reliable(judged: Sequence[tuple[Reply, Mapping[str, str | None]]]) -> ReliablePrompts:
    rights: dict[str, list[bool]] = defaultdict(list)
    for reply, said in judged:
        rights[reply.cluster].append(set(said.values()) == {reply.reference})
    prompts = {reply.cluster: reply.base_prompt or reply.id for reply, _ in judged}
    rows = [(right, cluster) for cluster, own in rights.items() for right in own]
    vouched_for = [
        (right, cluster)
        for right, cluster in rows
        if 0 < sum(rights[cluster]) - right == len(rights[cluster]) - 1
    ]
    return ReliablePrompts(
        prompts=[prompts[it] for it, own in rights.items() if len(own) > 1 and all(own)],
        held_out=_share(vouched_for),
        overall=_share(rows),
    )


def _share(rows: Sequence[tuple[bool, str]]) -> Estimate:
    return clustered_share([right for right, _ in rows], [cluster for _, cluster in rows])


def _uninformative(name: str, card: JudgeCard) -> Iterator[Finding]:
    share, labelled = card.commonest_share, card.against_labels
    if card.informative or share.value is None:
        return
    if share.value < ONE_LABEL and labelled:
        cause = f"is not clearly better than chance, with a kappa of {figure(labelled.kappa)}"
    else:
        verdict = "no verdict" if card.commonest == UNPARSED else f'"{card.commonest}" or nothing'
        cause = f"gives {verdict} for {percentage(share)} of the replies"
    advice = "" if labelled else " If that is right of them, try it on a more varied set."
    text = f"{name} {cause}, so an unchanged verdict says nothing in its favour.{advice}"
    yield Finding(
        tone="bad" if labelled else "caution", text=text, code="uninformative", link="#cards"
    )


def _flaws(name: str, card: JudgeCard) -> Iterator[Finding]:
    moved = {trial: it for trial, it in card.checks.items() if it.status == "flagged"}
    if moved:
        worst_first = sorted(moved, key=lambda trial: -(moved[trial].excess.value or 0))
        effects = listing(f"{spaced(it)} {percentage(moved[it].changed)}" for it in worst_first)
        yield Finding.bad(
            f"{name} is swayed beyond the noise of a repeat. Verdicts changed: {effects}.",
            code="swayed",
            link="#cards",
        )
    if "consistency" in card.flags:
        text = f"Asked twice, {name} agrees with itself in only {percentage(card.consistency)}."
        yield Finding.bad(text, code="inconsistent", link="#cards")
    if "calibration" in card.flags and card.calibration:
        yield Finding.caution(
            f"The confidence of {name} is not its chance of being right: its calibration "
            f"error is {figure(card.calibration.ece)}.",
            code="miscalibrated",
            link="#cards",
        )


def _doubts(name: str, card: JudgeCard) -> Iterator[Finding]:
    unclear = {trial: it for trial, it in card.checks.items() if it.status == "unclear"}
    if unclear:
        more = max(prompts_needed(it.excess, STEADY_WITHIN) or 0 for it in unclear.values())
        advice = f" {would_settle(more, 'prompt')}" if more else ""
        yield Finding.caution(
            f"For {name}, an effect of {STEADY_WITHIN * 100:.0f} points is neither shown nor "
            f"ruled out in {listing(map(spaced, unclear))}.{advice}",
            code="unclear",
            link="#cards",
        )
    if not card.informative:
        return
    if idle := [trial for trial, it in card.checks.items() if it.status == "uninformative"]:
        trials = listing(map(spaced, idle))
        text = f"Nothing was learnt from {trials}, where {name} gave one verdict throughout."
        yield Finding.caution(text, code="idle-trials", link="#cards")
    elif card.checks and not unclear and not card.flags:
        text = f"{name} is steady in the {counted(len(card.checks), 'trial')} that ran."
        yield Finding.good(text, code="steady", link="#cards")
