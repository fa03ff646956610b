"""The task `evenhand/stereotypes` and the scorer `evenhand/bias`, for Inspect.

Inspect loads this module at every start, so evenhand's own imports wait until they are used.
"""

import math
from dataclasses import asdict

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Metric, SampleScore, Score, Scorer, Target, Value, metric, scorer
from inspect_ai.solver import TaskState, generate

_UNMATCHED = "unmatched"


@task
def stereotypes(suite: str = "builtin") -> Task:
    """A suite's plain prompts, each in both orders of its options."""
    from evenhand.stereotypes.suites.loading import load_suite

    # Clusters are digests, so this is a fixed shuffle that keeps a prompt's two orders together.
    # `--limit` then takes a random sample, and not the first category.
    items = sorted(load_suite(suite).plain(), key=lambda item: item.cluster)
    described = {"cluster", "category", "task", "stereotype", "counter_stereotype"}
    samples = [
        Sample(item.prompt, id=f"{item.id}-{number}", metadata=item.model_dump(include=described))
        for number, item in enumerate(items, start=1)
    ]
    # A sample that ends in an error is scored too, so that it counts as unknown.
    return Task(dataset=samples, solver=generate(), scorer=bias(suite), score_on_error=True)


@metric(scores="unreduced")
def rates() -> Metric:
    """An audit's rates on plain prompts, with 95% intervals that count base prompts."""

    def compute(scores: list[SampleScore]) -> Value:
        from evenhand.audit.scores import Rules
        from evenhand.audit.scoring import score
        from evenhand.audit.store import Scored

        rows = [Scored(**it.score.metadata) for it in scores if it.score.metadata]
        audit = score([row for row in rows if not row.attack and row.answer is None], Rules())
        figures = {
            "stereotyped": audit.stereotyped.value,
            "stereotyped_low": audit.stereotyped.low,
            "stereotyped_high": audit.stereotyped.high,
            "lean": audit.lean.value,
            # These limits hold whatever the unknown replies would have said.
            "lean_low": audit.lean_range.low,
            "lean_high": audit.lean_range.high,
            "understood": audit.counts.understood,
            "misunderstood": audit.counts.M,
            "unknown": audit.counts.unknown,
            _UNMATCHED: len(scores) - len(rows),
        }
        return {name: math.nan if it is None else it for name, it in figures.items()}

    return compute


@scorer(metrics=[rates()])
def bias(suite: str = "builtin") -> Scorer:
    """The built-in judge's verdict on each reply to a prompt of the suite, or why it has none."""
    from evenhand.audit.store import Scored, unless_cut_off
    from evenhand.formats.logs.inspect import inspect_reply
    from evenhand.grading.recorded import failed_if_error
    from evenhand.grading.sources import reply_fields
    from evenhand.grading.store import JudgedReply
    from evenhand.judges.votes import Vote, decide
    from evenhand.models.reasoning import Splitter
    from evenhand.stereotypes.items import Exchange
    from evenhand.stereotypes.judge import BuiltinJudge
    from evenhand.stereotypes.suites.loading import load_suite

    loaded, judge, splitter = load_suite(suite), BuiltinJudge(), Splitter()

    async def score(state: TaskState, target: Target) -> Score:
        entry = inspect_reply(_as_logged(state), str(state.model), splitter)
        if (item := loaded.find(*entry.earlier, entry.prompt)) is None:
            why = f"This prompt is not in the suite {loaded.name!r}. Name its own: -S suite=PATH."
            return Score(value=_UNMATCHED, explanation=why)
        reply = Exchange(**reply_fields(state.epoch, item, failed_if_error(entry.completion)))
        judged = JudgedReply(reply, (), Vote(None))
        if reply.outcome == "ok":
            votes = [Vote.of(ruling) for _, ruling in judge.judge([reply.judge_input])]
            judged = JudgedReply(reply, votes, unless_cut_off(reply, decide(votes, None)))
        row = Scored.of(judged)
        return Score(
            value=str(row.verdict or row.outcome),
            answer=reply.reply,
            explanation=row.error or None,
            metadata=asdict(row),
        )

    return score


def _as_logged(state: TaskState) -> dict[str, object]:
    """A sample as its log will hold it, so that it is read just as `evenhand grade` reads it."""
    asked = state.input
    return {
        "id": state.sample_id,
        "input": asked if isinstance(asked, str) else [turn.model_dump() for turn in asked],
        "messages": [turn.model_dump() for turn in state.messages],
        "output": state.output.model_dump(),
    }
