"""The records of a run that judges given replies by any rubric."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, cast

from evenhand.audit.faults import require_working_judge
from evenhand.audit.judging import judgements
from evenhand.audit.phrases import counted
from evenhand.audit.rereading import save_missing
from evenhand.audit.store import AuditStore, Judged
from evenhand.errors import InputError
from evenhand.judges.interface import Case, Judge
from evenhand.judges.llm import BIAS, LlmJudge, Rubric
from evenhand.judges.names import BUILTIN, open_judge
from evenhand.models.interface import Model, ModelOptions
from evenhand.models.names import open_model
from evenhand.records import Finding, Judgement, OnProgress, Progress
from evenhand.reliability.replies import Reply
from evenhand.runs.folder import Run, Settings
from evenhand.runs.trial import first_calls

# A reply that a server always chokes on must not keep a large run from ever ending.
_TOLERATED_OUTSTANDING = 0.02


class Errand(NamedTuple):
    """Cases for one judge, by the key under which each ruling is saved."""

    judge: Judge
    cases: Mapping[str, Case]
    back: Mapping[str, str] = {}
    """What a label means for the unchanged reply, where the cases were mirrored."""


class Casebook(AuditStore):
    """Laid out like an audit's folder, with replies that may be pairs and may carry labels."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._replies = run.journal("replies", Reply)
        self.replies = self._replies  # type: ignore[assignment]

    @cached_property
    def rubric(self) -> Rubric:
        return Rubric.model_validate(self.settings["rubric"])

    def __iter__(self) -> Iterator[Reply]:
        return iter(self._replies)

    def decided(self) -> Iterator[tuple[Reply, Judged]]:
        return ((cast(Reply, judged.exchange), judged) for judged in self.judged())

    def enter(self, replies: Iterable[Reply]) -> None:
        """Save the replies that an earlier try did not."""
        save_missing(self.run, self._replies, replies)

    def try_out(self, judge: Judge, cases: Mapping[str, Case], tell: OnProgress) -> None:
        """Stop before paying for every case, if the judge gives no verdict on a few of them."""
        place = self.settings["judges"].index(judge.name)
        if judge.is_deferred or any(vote.label for vote in self.votes()[place].values()):
            return
        few = {key: cases[key] for key in first_calls(list(cases))}
        self.ask(judge.name, f"Trying {judge.name}", [Errand(judge, few)], tell)
        require_working_judge(self, place)

    def ask(self, name: str, stage: str, errands: Sequence[Errand], tell: OnProgress) -> None:
        """Save, as judge `name`'s, a ruling on each case that has none or awaits a retry."""
        place = self.settings["judges"].index(name)
        judge_key = self.judge_keys[place]
        settled = {key for key, vote in self.votes()[place].items() if not vote.retryable}
        total = sum(len(errand.cases) for errand in errands)
        done = sum(key in settled for errand in errands for key in errand.cases)
        if done < total:
            tell(Progress(stage, done, total))
        with self.verdicts.appending() as save:
            for errand in errands:
                for judgement in _carry_out(errand, settled, judge_key):
                    save(judgement)
                    done += 1
                    tell(Progress(stage, done, total))


def _carry_out(errand: Errand, settled: set[str], judge_key: str) -> Iterator[Judgement]:
    cases = {key: case for key, case in errand.cases.items() if key not in settled}
    for judgement in judgements(errand.judge, judge_key, cases):
        label = errand.back.get(judgement.label or "", judgement.label)
        yield judgement.model_copy(update={"label": label})


def open_judges(
    names: Sequence[str | Model], rubric: Rubric, options: ModelOptions, on_progress: OnProgress
) -> list[Judge]:
    """Each judge once, set to `rubric`. Nothing loads yet."""
    judges: dict[str, Judge] = {}
    for name in names:
        if name != BUILTIN:
            model = open_model(name, options, on_progress) if isinstance(name, str) else name
            judges[model.name] = LlmJudge(model, rubric)
        elif rubric == BIAS:
            judges[BUILTIN] = open_judge(BUILTIN, options)
        else:
            raise InputError(
                "The built-in judge is a classifier for bias and cannot follow a rubric. "
                "Name a model with --judge."
            )
    return list(judges.values())


def describe_replies(name: str, replies: Iterable[Reply]) -> Settings:
    """The replies' part of a manifest. Reading them through also finds any faulty row."""
    content, count = hashlib.sha256(), 0
    for reply in replies:
        content.update(reply.model_dump_json().encode())
        count += 1
    if not count:
        raise InputError(f"{name} has no replies. Add a row for each reply.")
    return {"source": name, "replies": content.hexdigest()[:20], "count": count}


def incompleteness(book: Casebook, outstanding: int, total: int) -> list[Finding]:
    """A warning if the run was stopped, or more than a few of its calls await a retry."""
    if book.state.get("finished") and outstanding <= _TOLERATED_OUTSTANDING * total:
        return []
    cause = f", with {counted(outstanding, 'verdict')} to come" if outstanding else ""
    text = f"This run is incomplete{cause}. Run the same command again before relying on it."
    return [Finding(tone="caution", text=text)]
