"""Who labelled, and how well they agree with each other and with the judge."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from evenhand.grading.labels import Labels
from evenhand.grading.records import Graded
from evenhand.prose import counted, percentage
from evenhand.records import Estimate, Finding, Record
from evenhand.stats.agreement import cohen_kappa
from evenhand.stats.correction import corrected_estimate
from evenhand.stats.means import clustered_share

FEW_LABELS = 30


def few_labels(subject: str) -> str:
    return (
        f"There are fewer than {FEW_LABELS} labels for {subject}, too few to correct much: go by "
        "the interval, not the value. Aim for 100."
    )


class ReviewerPair(Record):
    first: str
    second: str
    agreement: Estimate
    """On the replies that both labelled, which `n` counts."""
    kappa: Estimate


class Review(Record):
    """What the labels of a run rest on."""

    labels: int
    """Replies with at least one label."""
    skipped: int
    """Replies that were drawn and have none. The intervals allow for any label there."""
    reviewers: dict[str, int]
    reviewer_agreement: Estimate
    """Pooled over pairs of reviewers, on the sample as it was drawn."""
    reviewer_pairs: list[ReviewerPair]
    judge_agreement: Estimate
    """The share of all judged replies on which a reviewer would give the judge's label."""


def review_of(labels: Labels, rows: Sequence[Graded]) -> Review:
    given = {
        name: {key: label for key, label in answers.items() if label is not None}
        for name, answers in sorted(labels.answers.items())
    }
    pooled, pairs = reviewer_agreement(given)
    matches = labels.sample(rows, lambda row, said: said == row.verdict)
    return Review(
        labels=len(labels.given),
        skipped=len(labels.skipped),
        reviewers={name: len(own) for name, own in given.items() if own},
        reviewer_agreement=pooled,
        reviewer_pairs=pairs,
        judge_agreement=corrected_estimate(matches[matches.verdict == 1]),
    )


def reviewer_agreement(
    given: Mapping[str, Mapping[str, str]],
) -> tuple[Estimate, list[ReviewerPair]]:
    """From each reviewer's label for each reply: the pooled agreement, and that of each pair."""
    pairs, matches, replies = [], [], []
    for (first, ours), (second, theirs) in combinations(given.items(), 2):
        if not (shared := sorted(ours.keys() & theirs.keys())):
            continue
        same = [ours[key] == theirs[key] for key in shared]
        kappa = cohen_kappa([ours[key] for key in shared], [theirs[key] for key in shared], shared)
        agreement = clustered_share(same, shared)
        pairs.append(ReviewerPair(first=first, second=second, agreement=agreement, kappa=kappa))
        matches += same
        replies += shared
    return clustered_share(matches, replies), pairs


def review_findings(review: Review) -> Iterator[Finding]:
    """What holds for labels on any kind of run."""
    if review.skipped:
        yield Finding.caution(
            f"{counted(review.skipped, 'reply', 'replies')} drawn for review had no label. Hard "
            "ones are skipped most, so the corrected intervals allow for any label there. "
            "Labelling them narrows the intervals.",
            code="labels-skipped",
        )
    if review.judge_agreement.value is not None:
        text = f"The judge agrees with people on {percentage(review.judge_agreement)} of replies."
        yield Finding.note(text, code="judge-agreement")
    if (agreement := review.reviewer_agreement).value is not None:
        yield Finding.note(
            f"Reviewers agree with each other on {percentage(agreement)} of the "
            f"{counted(agreement.n, 'reply', 'replies')} that several labelled.",
            code="reviewer-agreement",
        )
