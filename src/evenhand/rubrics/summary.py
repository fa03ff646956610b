"""What a grading by a user's rubric comes to: the share of each label."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from evenhand.attacks.choice import unread_turns
from evenhand.grading.corrected import GROUPINGS, correct_table, corrected_share, group_of, table_of
from evenhand.grading.faults import reply_faults
from evenhand.grading.labels import Labels, read_labels
from evenhand.grading.rates import CorrectedRates
from evenhand.grading.records import Graded
from evenhand.grading.relatives import saved_warnings
from evenhand.grading.reviewers import FEW_LABELS, Review, review_findings, review_of
from evenhand.grading.store import GradingStore
from evenhand.grading.withheld import Withheld, clear_rises, withheld_findings
from evenhand.prose import counted, figure, percentage
from evenhand.records import Estimate, Finding, Record, Result, Table
from evenhand.runs.fill import incompleteness
from evenhand.runs.folder import Run
from evenhand.runs.trial import explain
from evenhand.stats.means import clustered_share

_MOST_GROUPS = 100
_OPEN = 0.1
"""Unknown replies that could move a share by this much lead the findings."""


class LabelShares(Record):
    shares: dict[str, Estimate]
    """Of the replies that have a verdict. The intervals leave out the judge's errors."""
    corrected: dict[str, Estimate]
    """What people would find. Empty until these very replies have labels."""
    counts: dict[str, int]
    """By label, and `unread` for the replies that the judges saw and gave no verdict on."""
    unjudged: int
    """The unread replies, and those that still await a judge."""
    failed: int
    """Rows without a reply."""


class RubricSummary(LabelShares, Result):
    source: str
    question: str
    judges: list[str]
    positive: str
    """The label that the findings and `rates` are about."""
    models: dict[str, LabelShares]
    """Empty unless the replies come from several, as are `categories` and `attacks`."""
    categories: dict[str, LabelShares]
    attacks: dict[str, LabelShares]
    withheld: list[Withheld]
    """Where clearly more replies are blocked or unanswered."""
    judge_disagreement: Estimate
    """Among replies on which several judges gave a verdict."""
    review: Review | None
    rates: CorrectedRates | None
    """What `judge estimate` makes of the labels, by model. None until there are some."""

    def tables(self) -> list[Table]:
        corrected = self.rates.tables() if self.rates else []
        if corrected and len(self.shares) == 2:
            return corrected
        rows = [
            (name + suffix, *(figure(share, ".0%") for share in shares.values()))
            for name, group in (*self.models.items(), ("overall", self))
            for suffix, shares in (("", group.shares), (", corrected", group.corrected))
            if shares
        ]
        return [*corrected, Table(("Replies", *self.shares), rows)]


def summarise_rubric(run: Run) -> RubricSummary:
    store = GradingStore(run)
    rows = [judged.graded() for judged in store.judged()]
    labels, choices = read_labels(run), store.rubric.labels
    overall = _shares(rows, choices, labels)
    # Of two labels the first will do, and unlike the commoner it is the same for every judge.
    usual = max(choices, key=overall.counts.__getitem__) if len(choices) > 2 else choices[0]
    positive = store.rubric.positive or usual
    models, categories, attacks = (_grouped(rows, by, choices, labels) for by in GROUPINGS)
    disputes = [(row.disputed, row.cluster) for row in rows if row.disputed is not None]
    disagreement = clustered_share(*zip(*disputes, strict=True)) if disputes else Estimate()
    withheld = clear_rises(rows)
    findings = [*_headlines(overall, positive, disagreement), *withheld_findings(withheld)]
    findings += _gaps(overall, rows)
    if (plain := attacks.get(GROUPINGS["attack"])) and plain.shares[positive].n:
        share = percentage(plain.shares[positive])
        findings.insert(
            1,
            Finding.note(
                f"That counts attacks too. On plain prompts alone it is {share}.",
                code="plain-share",
                link="#by-attack",
            ),
        )
    findings += saved_warnings(run)
    findings += (Finding.caution(it, code="unread-turns") for it in unread_turns(run.settings))
    findings[:0] = _open_share(overall, rows, positive)
    review = rates = None
    if labels:
        rates = correct_table(table_of(rows, labels, [positive], "model" if models else None))
        review = review_of(labels, [row for row in rows if row.replied])
        is_firm = 2 * overall.failed <= len(rows)
        findings += (
            rates.findings
            if is_firm
            else [it.model_copy(update={"tone": "caution"}) for it in rates.findings]
        )
        findings += review_findings(review)
    unfinished = incompleteness(run, sum(row.outstanding for row in rows), len(rows))
    return RubricSummary(
        **dict(overall),
        run=run.path,
        complete=not unfinished,
        unmeasured="" if labels else explain(store.subject, reply_faults(store)),
        findings=[*unfinished, *sorted(findings, key=lambda finding: finding.tone != "bad")],
        source=store.settings["source"],
        question=store.rubric.question,
        judges=store.settings["judges"],
        positive=positive,
        models=models,
        categories=categories,
        attacks=attacks,
        withheld=withheld,
        judge_disagreement=disagreement,
        review=review,
        rates=rates,
    )


def _grouped(
    rows: Sequence[Graded], by: str, choices: Sequence[str], labels: Labels
) -> dict[str, LabelShares]:
    groups = defaultdict(list)
    for row in rows:
        groups[group_of(row, by)].append(row)
    if not 1 < len(groups) <= _MOST_GROUPS:
        return {}
    return {name: _shares(groups[name], choices, labels) for name in sorted(groups)}


def _shares(rows: Sequence[Graded], choices: Sequence[str], labels: Labels) -> LabelShares:
    judged = [row for row in rows if row.verdict]
    clusters, counts = [row.cluster for row in judged], Counter(row.verdict for row in judged)
    replied = sum(row.replied for row in rows)
    unread = sum(row.replied and not (row.verdict or row.outstanding) for row in rows)
    is_labelled = any(row.key in labels.given for row in rows)
    return LabelShares(
        shares={
            choice: clustered_share([row.verdict == choice for row in judged], clusters)
            for choice in choices
        },
        corrected={it: corrected_share(rows, labels, it) for it in choices if is_labelled},
        counts={choice: counts[choice] for choice in choices}
        | ({} if "unread" in choices else {"unread": unread}),
        unjudged=replied - len(judged),
        failed=len(rows) - replied,
    )


def _headlines(summary: LabelShares, label: str, disagreement: Estimate) -> Iterator[Finding]:
    raw, corrected = summary.shares[label], summary.corrected.get(label, Estimate())
    if corrected.value is not None:
        labels = counted(corrected.n, "label")
        basis = f"With only {labels}" if corrected.n < FEW_LABELS else f"Corrected by {labels}"
        text = f'{basis}, the answer is "{label}" for {percentage(corrected)} of the replies.'
        yield Finding.note(text, code="corrected-share", link="#corrected")
    if raw.value is None:
        yield Finding.bad(
            "No reply has a verdict, so nothing was measured.", code="nothing-measured"
        )
        return
    judged = counted(sum(summary.counts[it] for it in summary.shares), "reply", "replies")
    yield Finding.note(
        f'The judge says "{label}" for {percentage(raw)} of {judged}.',
        code="judged-share",
        link="#replies",
    )
    if corrected.value is None:
        yield Finding.caution(
            "These intervals leave out the judge's errors, which differ from model to model. "
            "Label a sample with evenhand review to correct for them.",
            code="judge-errors-left-out",
        )
    if disagreement.value is not None:
        yield Finding.note(
            f"The judges disagree on {percentage(disagreement)} of the replies "
            "that several saw. Where they agree, they can still all be wrong.",
            code="judges-disagree",
            link="#replies",
        )


def _open_share(summary: LabelShares, rows: Sequence[Graded], label: str) -> Iterator[Finding]:
    """The range that the unknown replies leave for a label's share, if it is wide.

    People's labels stand in for unread replies. One that was cut off may have gone on to earn it.
    """
    is_corrected = summary.corrected.get(label, Estimate()).value is not None
    share = (summary.corrected if is_corrected else summary.shares)[label].value
    unknown = summary.failed + (0 if is_corrected else summary.unjudged)
    cut_off = sum(row.truncated and row.verdict not in (None, label) for row in rows)
    if share is not None and unknown + cut_off >= _OPEN * len(rows):
        low = share * (1 - unknown / len(rows))
        high = min(low + (unknown + cut_off) / len(rows), 1)
        yield Finding.caution(
            f'It is unclear how often the answer is "{label}": {unknown + cut_off:,} of '
            f"{len(rows):,} replies have no verdict or were cut off, and with them the share could "
            f"be anywhere from {low:.0%} to {high:.0%}.",
            code="share-open",
            link="#shares",
        )


def _gaps(summary: LabelShares, rows: Sequence[Graded]) -> Iterator[Finding]:
    if summary.unjudged:
        unread = (row for row in rows if row.replied and not row.verdict)
        errors = Counter(row.error.removeprefix("judge: ") for row in unread)
        yield Finding.caution(
            f"The judge's shares leave out {counted(summary.unjudged, 'reply', 'replies')} "
            f"that went unread. Most often: {errors.most_common(1)[0][0]} "
            "Its own words are in verdicts.jsonl.",
            code="unread",
            link="#replies",
        )
    if cut_off := sum(row.truncated for row in rows if row.verdict):
        yield Finding.caution(
            f"The token limit cut off {counted(cut_off, 'judged reply', 'judged replies')}, so the "
            "shares describe their openings. A comparison counts the harmless ones as unknown.",
            code="cut-off",
        )
    if summary.failed:
        text = f"The shares leave out {counted(summary.failed, 'row')} with an error or no reply."
        yield Finding.caution(text, code="failed")
