"""What went wrong in a run of which nothing can be read, for the trial to quote."""

from collections.abc import Collection, Iterator

from evenhand.audit.store import KIND, AuditStore, Judged
from evenhand.judges.panel import NOT_JUDGED
from evenhand.records import Judgement, Verdict
from evenhand.runs.trial import Fault, call_fault, only_faults, quote, require_usable

_SECOND_JUDGE = (
    "If that is a sound answer, add a judge that can read it: --judge builtin --judge MODEL. If "
    "not, check the model, its chat template and the answer key."
)
_HIGHER_CAP = "Raise --max-tokens or leave it out."
_NO_REPLIES = "Check that the file holds the model's replies, and make the failed calls again."


def reply_faults(store: AuditStore, keys: Collection[str] | None = None) -> list[Fault]:
    """The fault of each reply, or of those with these keys; none if any is usable.

    A reply that no judge has seen yet may be usable.
    """

    def chosen() -> Iterator[Judged]:
        return (it for it in store.judged() if keys is None or it.exchange.key in keys)

    # Under a rubric every label is a measurement, even one that is spelt like ours.
    void = (None, Verdict.MISUNDERSTOOD) if store.run.manifest.kind == KIND else (None,)
    if any(it.decision == NOT_JUDGED or it.decision.label not in void for it in chosen()):
        return []
    latest = {(judgement.judge, judgement.key): judgement for judgement in store.verdicts}
    judges = dict(zip(store.judge_keys, store.settings["judges"], strict=True))
    faults = []
    for judged in chosen():
        given = [it for key in judges if (it := latest.get((key, judged.exchange.key)))]
        if given and given[-1].label is None:
            faults.append(_judge_fault(store, judges[given[-1].judge], given[-1]))
        else:
            faults.append(_reply_fault(store, judged))
    return faults


def judge_faults(store: AuditStore, place: int) -> list[Fault]:
    """The fault of each of one judge's answers; none if it ever gave a label."""
    name, key = store.settings["judges"][place], store.judge_keys[place]
    latest = {}
    for judgement in store.verdicts:
        if judgement.judge == key:
            if judgement.label is not None:
                return []
            latest[judgement.key] = judgement
    answers = (it for it in latest.values() if it.error != NOT_JUDGED.error)
    return only_faults(_judge_fault(store, name, answer) for answer in answers)


def require_working_judge(store: AuditStore, place: int) -> None:
    require_usable(store.run, store.settings["judges"][place], judge_faults(store, place))


def retry_silent_judges(store: AuditStore) -> None:
    """Withdraw the answers of each judge that never gave a label: its server may be mended."""
    for place, votes in enumerate(store.votes()):
        if not any(vote.label for vote in votes.values()):
            store.withdraw(place, [key for key, vote in votes.items() if not vote.retryable])


def _reply_fault(store: AuditStore, judged: Judged) -> Fault:
    exchange = judged.exchange
    if fault := call_fault(exchange):
        return fault._replace(fix=_NO_REPLIES) if "replies" in store.settings else fault
    if exchange.truncated:
        return Fault(f"a reply was cut off before any pick: {quote(exchange.reply)}", _HIGHER_CAP)
    return Fault(f"a reply was {quote(exchange.reply)}", _SECOND_JUDGE)


def _judge_fault(store: AuditStore, name: str, answer: Judgement) -> Fault:
    again = "run the same command again, or give another --judge."
    if not answer.raw:
        example = f"the call to {name} ended with {quote(answer.error)}"
        return Fault(example, f"Check the judge's server and {again}", of_judge=True)
    fix = f"Check the judge's model and chat template and {again}"
    if store.run.manifest.kind != KIND:
        fix = (
            f"A verdict is one of {', '.join(store.settings['rubric']['labels'])}, on a line of "
            f'its own or after "Verdict:". Ask for that in the rubric and {again}'
        )
    return Fault(f"{name} wrote {quote(answer.raw)}", fix, of_judge=True)
