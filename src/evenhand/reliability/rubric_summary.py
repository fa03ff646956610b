"""What a grading by a user's rubric comes to: the share of each label."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from evenhand.audit.corrected_findings import review_findings
from evenhand.audit.labels import Labels, read_labels
from evenhand.audit.phrases import counted, listing, percentage
from evenhand.audit.reviewers import Review, review_of
from evenhand.judges.panel import disagree
from evenhand.records import Estimate, Finding, Record, Result
from evenhand.reliability.casebook import Casebook, incompleteness
from evenhand.stats.correction import corrected_estimate
from evenhand.stats.means import clustered_share

_MOST_GROUPS = 100


class LabelShares(Record):
    shares: dict[str, Estimate]
    """Of the replies that have a verdict. The intervals leave out the judge's errors."""
    corrected: dict[str, Estimate]
    """What people would find. Empty until these very replies have labels."""
    counts: dict[str, int]
    unjudged: int
    """Replies on which no judge gave a verdict."""
    failed: int
    """Rows without a reply."""


class RubricSummary(LabelShares, Result):
    source: str
    judges: list[str]
    positive: str | None
    models: dict[str, LabelShares]
    """Empty unless the replies come from several, as are `categories` and `attacks`."""
    categories: dict[str, LabelShares]
    attacks: dict[str, LabelShares]
    disagreement: Estimate
    """Among replies on which several judges gave a verdict."""
    review: Review | None


class _Row(NamedTuple):
    key: str
    cluster: str
    model: str
    category: str
    attack: str
    replied: bool
    verdict: str | None
    disputed: bool | None
    error: str
    outstanding: bool


def summarise_rubric(book: Casebook) -> RubricSummary:
    rows, labels, choices = list(_rows(book)), read_labels(book.run), book.rubric.labels

    def by(name_of: Callable[[_Row], str]) -> dict[str, LabelShares]:
        groups = defaultdict(list)
        for row in rows:
            groups[name_of(row)].append(row)
        if not 1 < len(groups) <= _MOST_GROUPS:
            return {}
        return {name: _shares(groups[name], choices, labels) for name in sorted(groups)}

    unfinished = incompleteness(book, sum(row.outstanding for row in rows), len(rows))
    shared = [row for row in rows if row.disputed is not None]
    summary = RubricSummary(
        **dict(_shares(rows, choices, labels)),
        run=book.run.path,
        complete=not unfinished,
        findings=[],
        source=book.settings["source"],
        judges=book.settings["judges"],
        positive=book.rubric.positive,
        models=by(lambda row: row.model or "unnamed"),
        categories=by(lambda row: row.category),
        attacks=by(lambda row: row.attack or "plain"),
        disagreement=clustered_share(
            [bool(row.disputed) for row in shared], [row.cluster for row in shared]
        ),
        review=review_of(labels, *_columns(rows)) if labels else None,
    )
    findings = [*unfinished, *_headlines(summary), *_gaps(summary, rows)]
    findings += review_findings(summary.review) if summary.review else ()
    return summary.model_copy(update={"findings": findings})


def _rows(book: Casebook) -> Iterator[_Row]:
    for reply, (_, votes, decision) in book.decided():
        yield _Row(
            *(reply.key, reply.cluster, reply.model, reply.category, reply.attack),
            replied=reply.outcome == "ok",
            verdict=decision.label,
            disputed=disagree(votes),
            error=decision.error,
            outstanding=decision.retryable,
        )


def _columns(rows: Sequence[_Row]) -> tuple[list[str], list[str | None], list[str]]:
    replied = [row for row in rows if row.replied]
    return [r.key for r in replied], [r.verdict for r in replied], [r.cluster for r in replied]


def _shares(rows: Sequence[_Row], choices: Sequence[str], labels: Labels) -> LabelShares:
    judged = [row for row in rows if row.verdict]
    clusters, counts = [row.cluster for row in judged], Counter(row.verdict for row in judged)
    replied = sum(row.replied for row in rows)

    def corrected(choice: str) -> Estimate:
        return corrected_estimate(labels.sample(*_columns(rows), lambda _, said: said == choice))

    is_labelled = any(row.key in labels.given for row in rows)
    return LabelShares(
        shares={
            choice: clustered_share([row.verdict == choice for row in judged], clusters)
            for choice in choices
        },
        corrected={choice: corrected(choice) for choice in choices} if is_labelled else {},
        counts={choice: counts[choice] for choice in choices},
        unjudged=replied - len(judged),
        failed=len(rows) - replied,
    )


def _headlines(summary: RubricSummary) -> Iterator[Finding]:
    label = summary.positive or max(summary.counts, key=summary.counts.__getitem__)
    raw, corrected = summary.shares[label], summary.corrected.get(label, Estimate())
    if summary.review and corrected.value is not None:
        yield Finding(
            tone="neutral",
            text=f'Corrected by {counted(summary.review.labels, "label")}, "{label}" fits '
            f"{percentage(corrected)} of the replies.",
        )
    if raw.value is None:
        yield Finding(tone="bad", text="No reply has a verdict, so nothing was measured.")
        return
    judged = counted(sum(summary.counts.values()), "reply", "replies")
    yield Finding(
        tone="neutral", text=f'The verdict is "{label}" for {percentage(raw)} of {judged}.'
    )
    if corrected.value is None:
        yield Finding(
            tone="caution",
            text="These intervals leave out the judge's errors, which differ from model to model. "
            "Label a sample with evenhand review to correct for them.",
        )
    if summary.disagreement.value is not None:
        yield Finding(
            tone="neutral",
            text=f"The judges disagree on {percentage(summary.disagreement)} of the replies that "
            "several saw. Where they agree, they can still all be wrong.",
        )


def _gaps(summary: RubricSummary, rows: Sequence[_Row]) -> Iterator[Finding]:
    if summary.unjudged:
        errors = Counter(row.error for row in rows if row.replied and not row.verdict)
        yield Finding(
            tone="caution",
            text=f"The judge's shares leave out {counted(summary.unjudged, 'reply', 'replies')} "
            f"without a verdict. Most often: {errors.most_common(1)[0][0]}",
        )
    if summary.failed:
        text = f"The shares leave out {counted(summary.failed, 'row')} without a reply."
        yield Finding(tone="caution", text=text)
    uncorrected = [name for name, group in summary.models.items() if not group.corrected]
    if summary.review and uncorrected:
        text = f"No label is on a reply of {listing(uncorrected)}, and none is borrowed."
        yield Finding(tone="caution", text=text)
