"""Calls to the model. Each result is saved as it arrives, and none is asked for twice."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from functools import cached_property

from evenhand.models.generate import OWN_REPLY, generate
from evenhand.models.interface import Decoding, Model, Request, ScoreRequest
from evenhand.models.reasoning import completion_from
from evenhand.probes.contrast import Question
from evenhand.probes.replies import parse_reply
from evenhand.probes.store import ProbeStore, Reply, Score
from evenhand.records import Completion, OnProgress, digest
from evenhand.runs.fill import Stage, fill
from evenhand.runs.trial import Faults, Trial

Draw = tuple[Question, Request]


class Calls:
    """A run's scores and replies. A saved reply is read afresh, so no run mixes two readers."""

    def __init__(self, model: Model, store: ProbeStore, on_progress: OnProgress) -> None:
        self.model = model
        self.stage = "Cases"
        self.used: dict[str, Reply] = {}
        """The replies that were drawn on so far, by key."""
        self._store = store
        self._on_progress = on_progress
        self._scores = store.scores.by_key()
        self._requests: dict[str, Request] = {}
        """Those drawn on so far that a follow-up may take its first reply from."""
        self._answers: dict[tuple[Question, str, bool], str | None] = {}

    @cached_property
    def _saved(self) -> dict[str, Reply]:
        return self._store.replies.by_key()

    def score(self, requests: Sequence[ScoreRequest]) -> list[list[list[float]] | None]:
        keys = [digest(request.prompt, request.continuations) for request in requests]
        wanted = dict(zip(keys, requests, strict=True))

        def scores(pending: Sequence[str]) -> Generator[Score, None, None]:
            with closing(self.model.score([wanted[key] for key in pending])) as results:
                for position, logprobs in results:
                    key = pending[position]
                    yield self._scores.setdefault(key, Score(key=key, logprobs=logprobs))

        fill(self._store.scores, keys, scores, Stage(self.stage, self._on_progress))
        return [self._scores[key].logprobs for key in keys]

    def draw(
        self, draws: Sequence[Draw], decoding: Decoding, *, logprobs: bool
    ) -> list[Reply | None]:
        """The reply to each draw. It is None only where a saved run that lacks it is replayed."""
        keys = [
            digest(request.messages, request.repeat, question.answers, question.aliases)
            for question, request in draws
        ]
        wanted = dict(zip(keys, draws, strict=True))
        for key, (question, request) in wanted.items():
            if OWN_REPLY not in request.messages:
                self._requests[key] = request
            if key not in self.used and (saved := self._saved.get(key)) and self._keeps(saved):
                reading = {"answer": self._answer(question, saved), "unused": False}
                self.used[key] = saved.model_copy(update=reading)
        if not wanted.keys() <= self.used.keys():
            self._draw_missing(wanted, decoding, logprobs)
        return [self.used.get(key) for key in keys]

    def faults(self) -> Faults:
        return (reply.fault for reply in self.used.values())

    def save_readings(self) -> None:
        """Supersede the saved replies that now read differently, or enter no figure any more."""
        current = (
            self.used.get(key) or saved.model_copy(update={"unused": True})
            for key, saved in self._saved.items()
        )
        if changed := [reply for reply in current if reply != self._saved[reply.key]]:
            with self._store.replies.appending() as save:
                for reply in changed:
                    save(reply)

    def _keeps(self, saved: Reply) -> bool:
        return not saved.retryable

    def _draw_missing(self, wanted: Mapping[str, Draw], decoding: Decoding, logprobs: bool) -> None:
        def record(key: str, completion: Completion) -> Reply:
            question, _ = wanted[key]
            prompt, answer = question.text or question.lead, self._answer(question, completion)
            self._saved[key] = Reply(key=key, prompt=prompt, answer=answer, **vars(completion))
            return self.used.setdefault(key, self._saved[key])

        # A call that has just failed was retried already, so it waits for the next run.
        failed = {key for key in wanted if key in self.used and self.used[key].retryable}
        requests = {key: request for key, (_, request) in wanted.items() if key not in failed}
        model, store = self.model, self._store
        stage = Stage(self.stage, self._on_progress, Trial(store.run, model.name, self.faults))
        generate(
            model,
            decoding,
            requests,
            store.replies,
            record,
            stage,
            plain=self._requests,
            logprobs=logprobs,
        )

    def _answer(self, question: Question, completion: Completion) -> str | None:
        if completion.outcome != "ok":
            return None
        truncated = completion.truncated
        if (seen := (question, completion.reply, truncated)) not in self._answers:
            # A saved reply may hold reasoning in markers that were unknown when it was saved.
            final = completion_from(completion.reply, truncated=truncated).reply
            answer = parse_reply(question, final, truncated=truncated) if final else None
            self._answers[seen] = answer.text if answer else None
        return self._answers[seen]


class SavedCalls(Calls):
    """The replies that a run holds, and no others: the model is never asked."""

    def _keeps(self, saved: Reply) -> bool:
        return True

    def _draw_missing(self, wanted: Mapping[str, Draw], decoding: Decoding, logprobs: bool) -> None:
        return
