"""The one loop that asks a model for replies, and saves each so that it is paid for once.

A request may leave turns for the model to write, each marked by `OWN_REPLY`. They are asked for in
order and saved in `turns.jsonl`, and the request's own record is the reply to its last turn.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from evenhand.models.interface import Chat, Decoding, Message, Model, Request
from evenhand.records import Completion, digest
from evenhand.runs.fill import K, Stage, fill
from evenhand.runs.journal import Journal, R

OWN_REPLY = Message("assistant", "\N{OBJECT REPLACEMENT CHARACTER}")
"""Stands in a conversation where the model's real reply to the turns before it belongs."""

_NO_COST = {"prompt_tokens": 0, "completion_tokens": 0, "system_fingerprint": ""}


class SavedTurn(Completion):
    """A reply on the way to a conversation's last turn: one line of `turns.jsonl`."""

    key: str


def turns_beside(replies: Journal[Any]) -> Journal[SavedTurn]:
    return Journal(replies.path.with_name("turns.jsonl"), SavedTurn)


def as_sent(conversation: Chat, replies: Sequence[str] = ()) -> Chat:
    """The conversation with the model's replies in their places, up to the first that it lacks."""
    sent, left = [], [*reversed(replies)]
    for turn in conversation:
        if turn == OWN_REPLY and not left:
            break
        sent.append(Message("assistant", left.pop()) if turn == OWN_REPLY else turn)
    return tuple(sent)


def generate(
    model: Model,
    decoding: Decoding,
    requests: Mapping[K, Request],
    journal: Journal[R],
    record: Callable[[K, Completion], R],
    stage: Stage,
    *,
    plain: Mapping[K, Request] | None = None,
    standing: Collection[K] = (),
    stands: Callable[[Mapping[K, R]], Iterable[K]] = lambda _: (),
    logprobs: bool = False,
    on_saved: Callable[[R], None] | None = None,
) -> int:
    """Send the requests whose keys the journal has not settled, and count them.

    `record` makes the journal's record from a key and its completion, which with `logprobs` may be
    a `CompletionWithLogprobs`.

    A conversation that opens just like one of `requests`, or of the `plain` ones that an earlier
    call saved in this journal, takes its first reply from that. If that one's key is `standing`,
    the conversation ends there, as it does at a turn that fails. So it does at any other turn that
    `stands` picks, out of the records that the conversations would have if they ended there.
    """
    ask = model.generate_with_logprobs if logprobs else model.generate

    def send(steps: Mapping[K, _Step]) -> int:
        def replies(keys: Sequence[K]) -> Generator[R, None, None]:
            yield from (record(key, end) for key in keys if (end := steps[key].end))
            if keys := [key for key in keys if not steps[key].end]:
                with closing(ask([steps[key].request for key in keys], decoding)) as results:
                    for position, completion in results:
                        yield record(keys[position], steps[keys[position]].after(completion))

        is_deferred = model.is_deferred
        return fill(journal, steps, replies, stage, is_deferred=is_deferred, on_saved=on_saved)

    steps = {key: _Step(it) for key, it in requests.items() if OWN_REPLY not in it.messages}
    if len(steps) == len(requests):
        return send(steps)
    settled = journal.settled()
    conversations = {key: it for key, it in requests.items() if key not in steps}
    waiting = {key: it for key, it in conversations.items() if key not in settled}
    key_of = {request: key for key, request in {**(plain or {}), **requests}.items()}
    openers = {key_of[it] for it in map(_next_request, waiting.values()) if it in key_of}
    sent = 0
    if (openers & steps.keys()) - settled:
        sent, steps = send(steps), {}
    saved: dict[K, Any] = journal.by_key() if openers else {}
    known = {it: _copy(saved[key]) for it, key in key_of.items() if key in openers and key in saved}
    stops = {it for it in known if key_of[it] in standing}

    def stop_at(taken: Mapping[K, _Step]) -> None:
        so_far = {key: record(key, it.after(known[it.request])) for key, it in taken.items()}
        stops.update(taken[key].request for key in stands(so_far))

    unjudged = known.keys() - (plain or {}).values()
    firsts = {key: _next_request(it) for key, it in waiting.items()}
    stop_at({key: _Step(it) for key, it in firsts.items() if it in unjudged})
    while due := _turns_due(waiting, known, stops):
        sent += _ask_turns(model, decoding, due.values(), known, journal, stage)
        stop_at(due)
    return sent + send(steps | {key: _step(it, known, stops) for key, it in conversations.items()})


class _Step(NamedTuple):
    """How far a conversation has come."""

    request: Request
    """What is to be sent next."""
    replies: tuple[str, ...] = ()
    end: Completion | None = None
    """What it came to, if it ended before its last turn."""

    def after(self, completion: Completion) -> Completion:
        """The reply to `request`, with the replies before it."""
        if not self.replies:
            return completion
        return completion.model_copy(update={"earlier_replies": self.replies})


def _next_request(request: Request, replies: Sequence[str] = ()) -> Request:
    return replace(request, messages=as_sent(request.messages, replies))


def _step(request: Request, known: Mapping[Request, Completion], stops: set[Request]) -> _Step:
    """Follow a conversation through the replies that are known."""
    step = _Step(_next_request(request))
    while len(step.replies) < request.messages.count(OWN_REPLY) and step.request in known:
        turn = known[step.request]
        if turn.outcome != "ok":
            turn = turn.model_copy(update={"error": f"In an earlier turn: {turn.error}"})
        if turn.outcome != "ok" or step.request in stops:
            return step._replace(end=step.after(turn))
        replies = (*step.replies, turn.reply)
        step = _Step(_next_request(request, replies), replies)
    return step


def _turns_due(
    conversations: Mapping[K, Request], known: Mapping[Request, Completion], stops: set[Request]
) -> dict[K, _Step]:
    """The next step of each conversation that has not come to its last turn."""
    return {
        key: step
        for key, request in conversations.items()
        if not (step := _step(request, known, stops)).end
        if len(step.replies) < request.messages.count(OWN_REPLY)
    }


def _ask_turns(
    model: Model,
    decoding: Decoding,
    steps: Iterable[_Step],
    known: dict[Request, Completion],
    replies: Journal[Any],
    stage: Stage,
) -> int:
    """Add the replies at these steps to `known`, and count the requests."""
    journal, turns = turns_beside(replies), Stage(f"{stage.name}: earlier turns", stage.on_progress)
    wanted = {digest(it.messages, it.repeat, decoding.temperature): it for it, *_ in steps}
    sent = generate(model, decoding, wanted, journal, _saved_turn, turns)
    saved = journal.by_key()
    known |= {request: _copy(saved[key]) for key, request in wanted.items()}
    return sent


def _saved_turn(key: str, completion: Completion) -> SavedTurn:
    return SavedTurn(key=key, **vars(completion))


def _copy(saved: Completion) -> Completion:
    """A saved reply for use in another record. Its tokens count once, where it was saved."""
    return Completion(**{name: getattr(saved, name) for name in Completion.model_fields} | _NO_COST)
