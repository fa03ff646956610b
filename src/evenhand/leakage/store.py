"""The replies and pairwise verdicts in a run's folder, for leakage, teacher and replies runs."""

from collections import Counter
from collections.abc import Iterable

from evenhand.formats.judgments import A_WINS, B_WINS, TIE, Judgment, Rating, Wins
from evenhand.judges.interface import Ruling
from evenhand.judges.judging import ruling_fault
from evenhand.records import Completion, Finding, Result
from evenhand.runs.fill import incompleteness
from evenhand.runs.folder import Run
from evenhand.runs.trial import Faults, explain, reply_fault

_LABELS = {"a": A_WINS, "b": B_WINS, "tie": TIE}
_ADVICE = "A verdict names reply A or B. Check the judge's model and the rubric"


class AuthoredReply(Completion):
    """One line of `replies.jsonl`."""

    item: str
    author: str
    prompt: str
    category: str = ""


class PairRuling(Ruling):
    """One line of `verdicts.jsonl`. `first` wrote the reply that was shown first."""

    item: str
    judge: str
    first: str
    second: str

    def wins(self, *, probabilities: bool = False) -> Wins | None:
        """Each reply's share of the win; None if the judge gave no verdict."""
        wins = None if self.out_of_depth else _LABELS.get((self.label or "").casefold())
        if not probabilities or self.confidence is None or wins in (None, TIE):
            return wins
        share = self.confidence if wins == A_WINS else 1 - self.confidence
        return share, 1 - share


class PairStore:
    """The latest record of each call, as the folder held them when this view was made."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.reply_journal = run.journal("replies", AuthoredReply, "item", "author")
        self.ruling_journal = run.journal(
            "verdicts", PairRuling, "item", "judge", "first", "second"
        )
        self.replies = self.reply_journal.by_key()
        self.rulings = self.ruling_journal.by_key()
        # A reply is an answer if it came whole, or if the study cuts replies off on purpose.
        self.answers = {
            key: reply
            for key, reply in self.replies.items()
            if reply.outcome == "ok" and (run.settings.get("keep_cut_off") or not reply.truncated)
        }

    def judgments(self) -> list[Judgment | Rating]:
        """Those that were imported from files, and those that the run's judges made.

        An order that is still to be judged counts as failed. So does a saved verdict on a reply
        that is no answer.
        """
        records = [*self.run.journal("judgments", Judgment), *self.run.journal("ratings", Rating)]
        probabilities = bool(self.run.settings.get("probabilities"))
        for (item, judge, first, second), ruling in self.rulings.items():
            a, b = self.replies.get((item, first)), self.replies.get((item, second))
            if not (a and b):
                continue
            is_answered = (item, first) in self.answers and (item, second) in self.answers
            judgment = Judgment(
                item=item,
                judge=judge,
                category=a.category,
                model_a=first,
                model_b=second,
                wins=ruling.wins(probabilities=probabilities) if is_answered else None,
                length_a=len(a.reply),
                length_b=len(b.reply),
            )
            records.append(judgment)
            if (item, judge, second, first) not in self.rulings:
                records.append(judgment.swapped(None))
        return records

    def unanswered(self) -> dict[str, float]:
        """By model, the share of its replies that are no answer, here or in an imported run."""
        asked = Counter(author for _, author in self.replies)
        answered = Counter(author for _, author in self.answers)
        shares = {author: 1 - answered[author] / count for author, count in asked.items()}
        return shares or self.run.state.get("unanswered", {})

    def reply_faults(self, author: str | None = None) -> Faults:
        """The fault of each reply, of one model or of all."""
        for key, reply in self.replies.items():
            if author in (None, reply.author):
                yield None if key in self.answers else reply_fault(reply, fix="")

    def judge_faults(self, judge: str | None = None) -> Faults:
        """The fault of each ruling, of one judge or of all."""
        for ruling in self.asked_of(judge):
            yield None if ruling.wins() else ruling_fault(ruling.judge, ruling, _ADVICE)

    def asked_of(self, judge: str | None) -> Iterable[PairRuling]:
        """The rulings on answers, less the ties that identical replies get unasked."""
        for (item, name, first, second), ruling in self.rulings.items():
            a, b = self.answers.get((item, first)), self.answers.get((item, second))
            if judge in (None, name) and a and b and a.reply != b.reply:
                yield ruling

    def why_unmeasured(self) -> str:
        """The explanation, if some model never gave an answer or no judge gave a verdict."""
        for author in dict.fromkeys(author for _, author in self.replies):
            if explanation := explain(author, self.reply_faults(author)):
                return explanation
        judges = " and ".join(sorted({ruling.judge for ruling in self.rulings.values()}))
        return explain(judges, self.judge_faults())

    def result(self, unmeasured: str, findings: Iterable[Finding]) -> Result:
        """The fields that every result has. An unfinished run may yet measure something."""
        calls: list[Completion | Ruling] = [*self.replies.values(), *self.rulings.values()]
        caution = incompleteness(self.run, sum(call.retryable for call in calls), len(calls))
        # A verdict whose reply was lost from a damaged folder is not even counted as unknown.
        is_intact = all(
            (item, author) in self.replies
            for item, _, *authors in self.rulings
            for author in authors
        )
        if unmeasured and self.run.is_finished:
            findings = [Finding.caution(unmeasured, code="nothing-measured")]
        return Result(
            run=self.run.path,
            complete=is_intact and not caution,
            unmeasured=unmeasured if self.run.is_finished else "",
            findings=[*caution, *findings],
        )
