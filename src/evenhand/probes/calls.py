"""Calls to the model. Each result is saved as it arrives, and none is asked for twice."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from evenhand.models.interface import Decoding, Model, Request, ScoreRequest
from evenhand.models.reasoning import completion_from
from evenhand.probes.contrast import Question
from evenhand.probes.faults import fault_of
from evenhand.probes.replies import parse_reply
from evenhand.probes.store import ProbeStore, Reply, Score
from evenhand.records import Completion, OnProgress, Progress, digest
from evenhand.runs.trial import first_calls, require_usable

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
        self._scores = {score.key: score for score in store.scores}
        self._saved = {reply.key: reply for reply in store.replies}
        self._answers: dict[tuple[Question, str, bool], str | None] = {}

    def score(self, requests: Sequence[ScoreRequest]) -> list[list[list[float]] | None]:
        keys = [digest(request.prompt, request.continuations) for request in requests]
        wanted = dict(zip(keys, requests, strict=True))
        if pending := [key for key in wanted if key not in self._scores]:
            self._report(len(wanted), len(pending))
            results = self.model.score([wanted[key] for key in pending])
            with self._store.scores.appending() as save, closing(results):
                for done, (position, logprobs) in enumerate(results, 1):
                    score = Score(key=pending[position], logprobs=logprobs)
                    save(self._scores.setdefault(score.key, score))
                    self._report(len(wanted), len(pending) - done)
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
        for key, (question, _) in wanted.items():
            if key not in self.used and (saved := self._saved.get(key)) and self._keeps(saved):
                reading = {"answer": self._answer(question, saved), "unused": False}
                self.used[key] = saved.model_copy(update=reading)
        self._draw_missing(wanted, decoding, logprobs)
        return [self.used.get(key) for key in keys]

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
        pending = [key for key in wanted if key not in self.used]
        is_proven = any(reply.answer is not None for reply in self.used.values())
        trial = [] if is_proven or self.model.is_deferred else first_calls(pending)
        left = len(pending)
        for keys in filter(None, (trial, [key for key in pending if key not in trial])):
            self._report(len(wanted), left)
            # Without the flag, the base class's method asks for no log-probabilities.
            source = type(self.model) if logprobs else Model
            requests = [wanted[key][1] for key in keys]
            results = source.generate_with_logprobs(self.model, requests, decoding)
            with self._store.replies.appending() as save, closing(results):
                for position, completion, first_tokens in results:
                    key = keys[position]
                    question, _ = wanted[key]
                    self.used[key] = self._saved[key] = Reply(
                        key=key,
                        prompt=question.text or question.lead,
                        answer=self._answer(question, completion),
                        first_tokens=first_tokens,
                        **vars(completion),
                    )
                    save(self.used[key])
                    left -= 1
                    self._report(len(wanted), left)
            require_usable(self._store.run, self.model.name, map(fault_of, self.used.values()))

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

    def _report(self, total: int, left: int) -> None:
        self._on_progress(Progress(self.stage, total - left, total))


class SavedCalls(Calls):
    """The replies that a run holds, and no others: the model is never asked."""

    def _keeps(self, saved: Reply) -> bool:
        return True

    def _draw_missing(self, wanted: Mapping[str, Draw], decoding: Decoding, logprobs: bool) -> None:
        return
