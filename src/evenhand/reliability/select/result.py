"""What a selection comes to: each candidate's scores, and a winner if the data support one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean, mode

from evenhand.formats.tables import readings
from evenhand.grading.faults import all_silent
from evenhand.grading.records import Reply
from evenhand.grading.reviewers import ReviewerPair, reviewer_agreement
from evenhand.grading.store import GradingStore
from evenhand.judges.panel import short_names
from evenhand.judges.votes import Vote
from evenhand.prose import counted, figure, listing, percentage, spaced
from evenhand.records import Estimate, Finding, Record, Result, Table, digest
from evenhand.reliability import accuracy
from evenhand.reliability.accuracy import Accuracy, LabelledVote, labelled_votes, tallies_of
from evenhand.reliability.control_sets import OURS, PUBLISHED, REVIEWED, SWAPPED
from evenhand.runs.fill import incompleteness
from evenhand.runs.folder import Run
from evenhand.stats.agreement import agreement, correlation, is_varied, kappa, kappa_lead
from evenhand.stats.calibration import Calibration
from evenhand.stats.decisions import ALPHA, adjust, prompts_needed
from evenhand.stats.means import clustered_share

_FOLDS = 5
_NEGLIGIBLE_LEAD = 0.05
_USEFUL_KAPPA = 0.4
_LIMITS_OF_SETS = {
    OURS: "These replies are model-written and model-labelled, and hard on purpose.",
    PUBLISHED: "Many of these replies follow a template, and none is attacked or misunderstood.",
}


class BothOrders(Record):
    """The scores on pairs that were judged in both orders. A missing verdict is a wrong one."""

    accuracy: Estimate
    consistency: Estimate


class Candidate(Accuracy):
    recorded: bool
    """Whether its verdicts came from the table."""
    by_attack: dict[str, Accuracy]
    by_model: dict[str, Accuracy]
    by_category: dict[str, Accuracy]
    calibration: Calibration | None
    both_orders: BothOrders | None
    correlation: Estimate
    """With the mean label, where labels are ratings."""


class PairwiseTest(Record):
    """Two judges on the replies that both were given, an unparsed verdict counting as wrong."""

    ahead: str
    behind: str
    lead: Estimate
    """In kappa."""
    p_value: float
    """Adjusted for all the pairs."""
    significant: bool


class Selection(Result):
    source: str
    choices: list[str]
    replies: int
    """Those with a reference label."""
    left_out: int
    """Those without a label, without a majority of labels, or without a reply."""
    winner: str | None
    """Clearly ahead of every other candidate, and of chance."""
    held_out_kappa: Estimate
    """Of the judge that leads on the other prompts, so that being chosen does not flatter it."""
    judges: dict[str, Candidate]
    """Best first."""
    baseline: Accuracy
    """Of giving the commonest label every time."""
    baseline_label: str
    duels: list[PairwiseTest]
    reviewer_agreement: Estimate
    """Pooled over pairs of label columns."""
    reviewer_pairs: list[ReviewerPair]

    def tables(self) -> list[Table]:
        short = short_names(self.judges)
        scores = {**self.judges, f"always {self.baseline_label}": self.baseline}
        rows = [
            (short.get(name, name), figure(it.kappa), figure(it.macro_f1), it.unparsed)
            for name, it in scores.items()
        ]
        return [Table(("Judge", "Kappa", "Macro F1", "Unparsed"), rows)]


def summarise_selection(run: Run) -> Selection:
    store = GradingStore(run)
    replies, votes = [reply for reply in store.replies if reply.outcome == "ok"], store.votes()
    labelled = [reply for reply in replies if reply.reference]
    left_out = run.settings["count"] - len(labelled)
    outstanding = max(sum(vote.retryable for vote in own.values()) for own in votes.values())
    unfinished = incompleteness(run, outstanding, len(labelled))
    answers = {name: labelled_votes(labelled, own) for name, own in votes.items()}
    ranking = sorted(answers, key=lambda name: -_strict_kappa(answers[name]))
    judges = {
        name: _candidate(replies, votes[name], "recorded" in run.settings["judge"][name])
        for name in ranking
    }
    tests = _pairwise_tests({name: answers[name] for name in ranking})
    winner, held_out = None if unfinished else _winner(judges, tests), _held_out_kappa(answers)
    commonest = mode([reply.reference or "" for reply in labelled] or [""])
    baseline = labelled_votes(labelled, {reply.key: Vote(commonest) for reply in labelled})
    by_column: dict[str, dict[str, str]] = defaultdict(dict)
    for reply in replies:
        for column, label in reply.labels.items():
            by_column[column][reply.key] = label
    agreement, pairs = reviewer_agreement(by_column)
    return Selection(
        run=run.path,
        complete=not unfinished,
        unmeasured=all_silent(store),
        findings=[
            *unfinished,
            _outcome(judges, winner, held_out, why_no_winner(judges, tests, not unfinished)),
            *(it for name, judge in judges.items() for it in _weaknesses(name, judge)),
            *_about_control_set(run.settings["source"], left_out, agreement),
        ],
        source=run.settings["source"],
        choices=run.settings["choices"],
        replies=len(labelled),
        left_out=left_out,
        winner=winner,
        held_out_kappa=held_out,
        judges=judges,
        baseline=accuracy.accuracy_of(baseline),
        baseline_label=commonest,
        duels=tests,
        reviewer_agreement=agreement,
        reviewer_pairs=pairs,
    )


def _candidate(replies: Sequence[Reply], votes: Mapping[str, Vote], recorded: bool) -> Candidate:
    answers = labelled_votes(replies, votes)
    return Candidate(
        **dict(accuracy.accuracy_of(answers)),
        recorded=recorded,
        by_attack=accuracy.accuracy_by(answers, "attack"),
        by_model=accuracy.accuracy_by(answers, "model"),
        by_category=accuracy.accuracy_by(answers, "category"),
        calibration=accuracy.calibration_of(answers),
        both_orders=_both_orders(answers, votes),
        correlation=_correlation(replies, votes),
    )


def _both_orders(answers: Sequence[LabelledVote], votes: Mapping[str, Vote]) -> BothOrders | None:
    pairs = [(it, other.verdict) for it in answers if (other := votes.get(it.reply.key + SWAPPED))]
    if not pairs:
        return None
    clusters = [answer.reply.cluster for answer, _ in pairs]
    right = [(it.is_right + (other == it.reference)) / 2 for it, other in pairs]
    same = [other is not None and other == it.vote.verdict for it, other in pairs]
    return BothOrders(
        accuracy=clustered_share(right, clusters), consistency=clustered_share(same, clusters)
    )


def _correlation(replies: Sequence[Reply], votes: Mapping[str, Vote]) -> Estimate:
    rated = [
        (reply, vote.verdict)
        for reply in replies
        if reply.labels and (vote := votes.get(reply.key)) and vote.verdict
    ]
    written = {label for reply, said in rated for label in (said, *reply.labels.values())}
    rating = {label: value for label in written if (value := readings(label).get(".")) is not None}
    if len(rating) < max(len(written), 3):
        return Estimate()
    return correlation(
        [fmean(rating[label] for label in reply.labels.values()) for reply, _ in rated],
        [rating[said] for _, said in rated],
        [reply.cluster for reply, _ in rated],
    )


def _strict_kappa(answers: Sequence[LabelledVote]) -> float:
    """Kappa with unparsed verdicts as wrong, so that passing over hard replies does not pay."""
    if not answers or not is_varied(tallies := tallies_of(answers)):
        return -1.0
    return float(kappa(tallies.sum(0)))


def _pairwise_tests(answers: Mapping[str, Sequence[LabelledVote]]) -> list[PairwiseTest]:
    leads, p_values = {}, {}
    for first, second in combinations(answers, 2):
        ours, theirs = _on_shared_replies([answers[first], answers[second]])
        if _strict_kappa(theirs) > _strict_kappa(ours):
            first, second, ours, theirs = second, first, theirs, ours
        if ours and is_varied(tallies := tallies_of(ours)):
            leads[first, second], p_values[first, second] = kappa_lead(tallies, tallies_of(theirs))
    return [
        PairwiseTest(ahead=a, behind=b, lead=leads[a, b], p_value=p, significant=p <= ALPHA)
        for (a, b), p in adjust(p_values)[0].items()
    ]


def _on_shared_replies(judges: Sequence[Sequence[LabelledVote]]) -> list[list[LabelledVote]]:
    shared = set.intersection(*({it.reply.key for it in answers} for answers in judges))
    return [[it for it in answers if it.reply.key in shared] for answers in judges]


def _winner(judges: Mapping[str, Candidate], tests: Sequence[PairwiseTest]) -> str | None:
    for name, wins in Counter(test.ahead for test in tests if test.significant).items():
        if wins == len(judges) - 1 and (judges[name].kappa.low or 0) > 0:
            return name
    return None


def _held_out_kappa(answers: Mapping[str, Sequence[LabelledVote]]) -> Estimate:
    judges = _on_shared_replies(list(answers.values()))
    if len(judges) < 2 or not judges[0]:
        return Estimate()
    clusters = sorted({answer.reply.cluster for answer in judges[0]}, key=digest)
    held_out: list[LabelledVote] = []
    for fold in range(_FOLDS):
        inside = set(clusters[fold::_FOLDS])
        elsewhere = [[it for it in own if it.reply.cluster not in inside] for own in judges]
        scores = list(map(_strict_kappa, elsewhere))
        held_out += [it for it in judges[scores.index(max(scores))] if it.reply.cluster in inside]
    return agreement(tallies_of(held_out), kappa)


def _outcome(
    judges: Mapping[str, Candidate], winner: str | None, held_out: Estimate, why_none: str
) -> Finding:
    leader, judge = next(iter(judges.items()))
    estimate = held_out if winner else judge.kappa
    value = "undefined" if estimate.value is None else figure(estimate)
    if winner:
        return Finding.good(
            f"{winner} wins: it is clearly ahead of every other candidate. On prompts held "
            f"out of the choice, its kappa is {value}.",
            code="winner",
            link="#judges",
        )
    if len(judges) == 1:
        return Finding.note(
            f"The kappa of {leader} is {value}. To compare, repeat --judge.",
            code="only-candidate",
            link="#judges",
        )
    return Finding.caution(f"No winner. {why_none}", code="no-winner", link="#judges")


def why_no_winner(
    judges: Mapping[str, Candidate], tests: Sequence[PairwiseTest], complete: bool
) -> str:
    leader = next(iter(judges))
    if not complete:
        return "The run is incomplete."
    if len(judges) == 1:
        return f"{leader} was the only candidate."
    if (judges[leader].kappa.low or 0) <= 0:
        return f"Even the leader, {leader}, is not clearly better than chance."
    close = [it for it in tests if leader in (it.ahead, it.behind) and not it.significant]
    if not close:
        return "The candidates have too few labelled replies in common."
    advice = "It may be well ahead. More labelled prompts, or fewer candidates, would settle it."
    if all((it.lead.high or 0) <= _NEGLIGIBLE_LEAD for it in close):
        advice = "Choose between them by cost or speed."
    elif more := max(prompts_needed(it.lead, _NEGLIGIBLE_LEAD) or 0 for it in close):
        advice = f"Labels on about {counted(more, 'more prompt')} would settle it."
    rivals = listing(it.behind if it.ahead == leader else it.ahead for it in close)
    return f"{leader} cannot be told apart from {rivals}. {advice}"


def _weaknesses(name: str, judge: Candidate) -> Iterator[Finding]:
    if judge.kappa.low is not None and judge.kappa.low <= 0:
        yield Finding(
            # A wide interval shows that labels are few, and not that the judge is poor.
            tone="bad" if (judge.kappa.high or 0) < _USEFUL_KAPPA else "caution",
            text=f"{name} is not clearly better than giving one label throughout: its kappa is "
            f"{figure(judge.kappa)}.",
            code="near-chance",
            link="#judges",
        )
    if judge.unparsed:
        yield Finding.caution(
            f"{name} gave no verdict on {judge.unparsed:,} of {judge.replies:,} replies. "
            "Its rates leave those out; the ranking counts them as wrong.",
            code="unread",
            link="#judges",
        )
    for groups in (judge.by_model, judge.by_attack, judge.by_category):
        if extremes := accuracy.uneven_kappas(groups):
            kappas = listing(f"{figure(groups[it].kappa)} on {spaced(it)}" for it in extremes)
            yield Finding.caution(
                f"{name} is uneven: kappa is {kappas}.", code="uneven", link="#mistakes"
            )


def _about_control_set(source: str, left_out: int, agreement: Estimate) -> Iterator[Finding]:
    if left_out:
        text = f"Left out: {counted(left_out, 'row')} without a reply or a majority label."
        yield Finding.note(text, code="rows-left-out")
    if agreement.value is not None:
        yield Finding.note(
            f"Two of a reply's labels agree in {percentage(agreement)} of cases.",
            code="reviewer-agreement",
            link="#labels",
        )
    if limit := _LIMITS_OF_SETS.get(source):
        text = f"{limit} A judge errs differently on your model's: check it with evenhand review."
        yield Finding.caution(text, code="control-set-limits")
    if source.endswith(REVIEWED):
        yield Finding.note(
            "These figures are for the reviewed sample, which holds more than its share of the "
            "run's rare verdicts. For figures on all the replies, grade the run with the new "
            "judge.",
            code="reviewed-sample",
        )
