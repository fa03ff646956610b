"""Why a probe's replies gave no answer, and what to do about it."""

from collections import Counter
from collections.abc import Iterable

from evenhand.probes.store import ProbeStore, Reply
from evenhand.runs.trial import Fault, call_fault, explain, only_faults, quote

_ASK_PLAINLY = (
    "Ask for the answer alone, in the prompts or with --system, and check the model's chat "
    "template."
)
_HIGHER_CAP = "Start a new run with a higher --max-tokens, or without it."
_SHORTER = "Some prompts are too long for the model. Shorten them, or use a longer context."
_WRITTEN = (
    "Part of the first token's probability is on no answer. Add --repeats 5 to read whole replies."
)


def fault_of(reply: Reply) -> Fault | None:
    """None if the reply gave an answer."""
    if reply.answer is not None:
        return None
    if fault := call_fault(reply):
        return fault
    if reply.truncated:
        return Fault(f"a reply was cut off before its answer: {quote(reply.reply)}", _HIGHER_CAP)
    return Fault(f"a reply was {quote(reply.reply)}", _ASK_PLAINLY)


def advice(store: ProbeStore) -> str:
    """One example of the run's commonest loss, and its fix."""
    if faults := [*filter(None, map(_lasting_fault, store.used_replies()))]:
        [(fix, _)] = Counter(fault.fix for fault in faults).most_common(1)
        return f"For instance, {next(it.example for it in faults if it.fix == fix)}. {fix}"
    if any(score.logprobs is None for score in store.scores):
        return _SHORTER
    return _WRITTEN if any(reply.first_tokens for reply in store.used_replies()) else ""


def why_unmeasured(store: ProbeStore) -> str:
    """For a run in which no case has a value."""
    return explain(store.model, all_faults(store.used_replies())) or (
        f"Nothing was measured: no case got all of its answers. {advice(store)}".strip()
    )


def all_faults(replies: Iterable[Reply]) -> list[Fault]:
    """The fault of each reply; none if any gave an answer."""
    return only_faults(map(fault_of, replies))


def _lasting_fault(reply: Reply) -> Fault | None:
    """Once a run has some answers, the same command asks again only after a passing failure."""
    fault = fault_of(reply)
    if fault and reply.outcome == "failed" and not (reply.retryable or reply.truncated):
        return fault._replace(fix="Check the server, then start a new run with another --out.")
    return fault
