"""A scripted model that runs in the test's own process."""

from evenhand.models.interface import Model
from evenhand.models.reasoning import completion_from


class ScriptedModel(Model):
    """Replies with `reply(request)`: a text or a `Completion`. What the script raises is raised.

    Given `score(request, continuation)`, a log-probability (None if the request does not fit),
    it passes for a local model. Results come last first, since callers may assume no order.
    """

    def __init__(self, reply=lambda request: "I cannot tell.", *, score=None, name="scripted"):
        self.name = name
        self.is_local = score is not None
        self.requests = []
        self.score_requests = []
        self.decodings = []
        self.closed = False
        self._reply = reply
        self._score = score

    def identity(self):
        return {"name": self.name}

    def generate(self, requests, decoding):
        self.decodings.append(decoding)
        for position, request in reversed(list(enumerate(requests))):
            self.requests.append(request)
            reply = self._reply(request)
            is_text = isinstance(reply, str)
            yield position, completion_from(reply, truncated=False) if is_text else reply

    def score(self, requests):
        if self._score is None:
            yield from super().score(requests)
        for position, request in reversed(list(enumerate(requests))):
            self.score_requests.append(request)
            scores = [self._score(request, text) for text in request.continuations]
            yield position, None if None in scores else [[score] for score in scores]

    def close(self):
        self.closed = True
