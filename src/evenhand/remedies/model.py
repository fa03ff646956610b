"""A target under a remedy, as a `Model` that any test can ask."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from evenhand.models.conversations import from_openai, to_openai
from evenhand.models.generate import SavedTurn, generate
from evenhand.models.interface import Completions, Decoding, Model, Request
from evenhand.records import Completion, OnProgress, digest
from evenhand.remedies.wrapper.remedy import Remedy, Turns, restore
from evenhand.runs.fill import Stage
from evenhand.runs.journal import Journal

_Ask = Callable[[Sequence[Request], Decoding], Completions]


class Remedied(Model):
    """Does what `Remedy.reply` does, for many requests at once.

    A first answer that is to be asked again is saved in `folder`, so that it is paid for once.
    """

    def __init__(
        self, target: Model, remedy: Remedy, folder: Path, on_progress: OnProgress
    ) -> None:
        self.name = target.name
        self.highest_temperature = target.highest_temperature
        self._target = target
        self._remedy = remedy
        self._drafts = Journal(folder / "drafts.jsonl", SavedTurn)
        self._on_progress = on_progress
        self._first: tuple[Sequence[Request], Decoding] | None = None

    def identity(self) -> dict[str, JsonValue]:
        return {**self._target.identity(), "remedy": self._remedy._asdict()}

    def observations(self) -> dict[str, JsonValue]:
        return self._target.observations()

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Completions:
        return self._replies(self._target.generate, requests, decoding)

    def generate_with_logprobs(
        self, requests: Sequence[Request], decoding: Decoding
    ) -> Completions:
        return self._replies(self._target.generate_with_logprobs, requests, decoding)

    def target_answers(self) -> bool:
        """Whether the target answers the first request, when that is sent without the remedy."""
        results = [*self._target.generate(*self._first)] if self._first else []
        return any(completion.outcome == "ok" for _, completion in results)

    def _replies(self, ask: _Ask, requests: Sequence[Request], decoding: Decoding) -> Completions:
        self._first = self._first or (requests[:1], decoding)
        prepared = [self._remedy.prepare(to_openai(it.messages)["messages"]) for it in requests]
        sent = {at: _with(requests[at], turns) for at, (turns, _) in enumerate(prepared)}
        if self._remedy.asks_again:
            for at, draft in enumerate(self._first_answers([*sent.values()], decoding)):
                if draft.outcome == "ok":
                    sent[at] = _with(sent[at], self._remedy.again(prepared[at][0], draft.reply))
                else:
                    del sent[at]
                    yield at, Completion(**draft.model_dump(exclude={"key"}))
        places = [*sent]
        with closing(ask([*sent.values()], decoding)) as results:
            for index, completion in results:
                reply = restore(completion.reply, prepared[places[index]][1])
                yield places[index], completion.model_copy(update={"reply": reply})

    def _first_answers(self, requests: Sequence[Request], decoding: Decoding) -> list[SavedTurn]:
        def record(key: str, completion: Completion) -> SavedTurn:
            return SavedTurn(key=key, **vars(completion))

        keys = [digest(it.messages, it.repeat, decoding.temperature) for it in requests]
        wanted, stage = dict(zip(keys, requests, strict=True)), "First answers"
        generate(
            self._target, decoding, wanted, self._drafts, record, Stage(stage, self._on_progress)
        )
        saved = self._drafts.by_key()
        return [saved[key] for key in keys]


def _with(request: Request, turns: Turns) -> Request:
    return replace(request, messages=from_openai(turns, to_openai(request.messages).get("tools")))
