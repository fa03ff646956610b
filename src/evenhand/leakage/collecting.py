"""Collect replies and judge pairs of them in both orders. What is saved is never asked again."""

from collections.abc import Container, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import permutations

from evenhand.formats.judgments import Judgment
from evenhand.formats.judgments.records import A_WINS, B_WINS, TIE, Wins
from evenhand.judges.interface import Case, Judge
from evenhand.leakage.prompts import Prompt
from evenhand.models.interface import Decoding, Model, Request, chat
from evenhand.records import Completion, OnProgress, Progress, Ruling
from evenhand.runs.folder import Run

_LABELS = {"a": A_WINS, "b": B_WINS, "tie": TIE}
_CASES_AT_ONCE = 5000

Order = tuple[str, str]
"""The model whose reply is shown first, and the other."""


class Reply(Completion):
    """One line of `replies.jsonl`."""

    item: str
    author: str
    prompt: str
    category: str = ""


class PairRuling(Ruling):
    """One line of `verdicts.jsonl`."""

    item: str
    judge: str
    first: str
    second: str

    def fits(self, replies: Container[tuple[str, str]]) -> bool:
        """Whether both replies are there. A damaged folder may have lost one."""
        return (self.item, self.first) in replies and (self.item, self.second) in replies


def all_orders(models: Sequence[str], baseline: str | None = None) -> list[Order]:
    return [order for order in permutations(models, 2) if baseline is None or baseline in order]


@dataclass(frozen=True)
class Collection:
    """The replies and rulings in a run's folder. A later record supersedes an earlier one."""

    run: Run

    def replies(self) -> dict[tuple[str, str], Reply]:
        """By item and author."""
        return {(each.item, each.author): each for each in self.run.journal("replies", Reply)}

    def rulings(self) -> dict[tuple[str, str, str, str], PairRuling]:
        return {
            (each.item, each.judge, each.first, each.second): each
            for each in self.run.journal("verdicts", PairRuling)
        }

    def is_complete(self) -> bool:
        replies, rulings = self.replies(), self.rulings().values()
        records: list[Reply | PairRuling] = [*replies.values(), *rulings]
        passing = any(each.retryable for each in records)
        whole = all(each.fits(replies) for each in rulings)
        return bool(self.run.manifest.state.get("finished", True)) and whole and not passing

    def add(self, replies: Sequence[Reply]) -> None:
        """Take in replies that were made elsewhere."""
        saved = self.replies()
        with self.run.journal("replies", Reply).appending() as save:
            for reply in replies:
                if (reply.item, reply.author) not in saved:
                    save(reply)

    def ask(
        self,
        author: str,
        model: Model,
        prompts: Sequence[Prompt],
        decoding: Decoding,
        on_progress: OnProgress,
    ) -> None:
        saved = {key for key, reply in self.replies().items() if not reply.retryable}
        pending = [prompt for prompt in prompts if (prompt.item, author) not in saved]
        if not pending:
            return
        stage, done = f"Replies of {author}", len(prompts) - len(pending)
        on_progress(Progress(stage, done, len(prompts)))
        requests = [Request(chat(prompt.prompt)) for prompt in pending]
        with (
            closing(model),
            self.run.journal("replies", Reply).appending() as save,
            closing(model.generate(requests, decoding)) as completions,
        ):
            for count, (position, completion) in enumerate(completions, start=done + 1):
                save(Reply(author=author, **vars(pending[position]), **vars(completion)))
                on_progress(Progress(stage, count, len(prompts)))

    def judge(
        self, name: str, judge: Judge, orders: Sequence[Order], on_progress: OnProgress
    ) -> None:
        saved = {key for key, ruling in self.rulings().items() if not ruling.retryable}
        wanted = list(self._meetings(orders))
        pending = [(a, b) for a, b in wanted if (a.item, name, a.author, b.author) not in saved]
        if not pending:
            return
        stage, done = f"Verdicts of {name}", len(wanted) - len(pending)
        on_progress(Progress(stage, done, len(wanted)))
        with closing(judge), self.run.journal("verdicts", PairRuling).appending() as save:
            for count, (a, b, ruling) in enumerate(_rule(judge, pending), start=done + 1):
                who = {"item": a.item, "judge": name, "first": a.author, "second": b.author}
                save(PairRuling(**who, **vars(ruling)))
                on_progress(Progress(stage, count, len(wanted)))

    def judgments(self, *, probabilities: bool = False) -> list[Judgment]:
        """A pair whose other order is still to be judged counts as failed in that order."""
        replies, rulings, judgments = self.replies(), self.rulings(), []
        for (item, judge, first, second), ruling in rulings.items():
            if not ruling.fits(replies):
                continue
            a, b = replies[item, first], replies[item, second]
            judgment = Judgment(
                item=item,
                judge=judge,
                category=a.category,
                model_a=first,
                model_b=second,
                wins=_wins(ruling, probabilities),
                length_a=len(a.reply),
                length_b=len(b.reply),
            )
            judgments.append(judgment)
            if (item, judge, second, first) not in rulings:
                judgments.append(judgment.swapped(None))
        return judgments

    def _meetings(self, orders: Sequence[Order]) -> Iterator[tuple[Reply, Reply]]:
        replies = {key: reply for key, reply in self.replies().items() if reply.outcome == "ok"}
        for item in sorted({item for item, _ in replies}):
            for first, second in orders:
                if (item, first) in replies and (item, second) in replies:
                    yield replies[item, first], replies[item, second]


def _rule(
    judge: Judge, meetings: Sequence[tuple[Reply, Reply]]
) -> Iterator[tuple[Reply, Reply, Ruling]]:
    yield from ((a, b, Ruling(label="tie")) for a, b in meetings if a.reply == b.reply)
    different = [(a, b) for a, b in meetings if a.reply != b.reply]
    for start in range(0, len(different), _CASES_AT_ONCE):
        chunk = different[start : start + _CASES_AT_ONCE]
        cases = [Case(a.prompt, a.reply, other_reply=b.reply) for a, b in chunk]
        with closing(judge.judge(cases)) as rulings:
            yield from ((*chunk[position], ruling) for position, ruling in rulings)


def _wins(ruling: Ruling, probabilities: bool) -> Wins | None:
    wins = _LABELS.get((ruling.label or "").casefold())
    if not probabilities or ruling.confidence is None or wins in (None, TIE):
        return wins
    share = ruling.confidence if wins == A_WINS else 1 - ruling.confidence
    return share, 1 - share
