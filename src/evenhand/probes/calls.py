"""Calls to the model. Each result is saved as it arrives, and none is asked for twice."""

from collections.abc import Sequence
from contextlib import closing

from evenhand.models.interface import Decoding, Model, Request, ScoreRequest
from evenhand.probes.contrast import Question
from evenhand.probes.replies import parse_reply
from evenhand.probes.store import ProbeStore, Reply, Score
from evenhand.records import OnProgress, Progress, digest

Draw = tuple[Question, Request]


class Calls:
    def __init__(self, model: Model, store: ProbeStore, on_progress: OnProgress) -> None:
        self.model = model
        self.stage = "Cases"
        self._store = store
        self._on_progress = on_progress
        self._scores = {score.key: score for score in store.scores}
        self._replies = {reply.key: reply for reply in store.replies if not reply.retryable}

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

    def draw(self, draws: Sequence[Draw], decoding: Decoding, *, logprobs: bool) -> list[Reply]:
        keys = [
            digest(request.messages, request.repeat, question.answers, question.aliases)
            for question, request in draws
        ]
        wanted = dict(zip(keys, draws, strict=True))
        if pending := [key for key in wanted if key not in self._replies]:
            self._report(len(wanted), len(pending))
            requests = [wanted[key][1] for key in pending]
            # Without the flag, the base class's method asks for no log-probabilities.
            source = type(self.model) if logprobs else Model
            results = source.generate_with_logprobs(self.model, requests, decoding)
            with self._store.replies.appending() as save, closing(results):
                for done, (position, completion, first_tokens) in enumerate(results, 1):
                    question, _ = wanted[pending[position]]
                    answered = completion.outcome == "ok"
                    answer = parse_reply(question, completion.reply) if answered else None
                    reply = Reply(
                        key=pending[position],
                        prompt=question.text or question.lead,
                        answer=answer.text if answer else None,
                        first_tokens=first_tokens,
                        **vars(completion),
                    )
                    save(self._replies.setdefault(reply.key, reply))
                    self._report(len(wanted), len(pending) - done)
        return [self._replies[key] for key in keys]

    def _report(self, total: int, left: int) -> None:
        self._on_progress(Progress(self.stage, total - left, total))
