"""The `Model` for an application, whose first request is a trial that the user is shown."""

import asyncio
import os
import random
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from pydantic import JsonValue

from evenhand.errors import InputError
from evenhand.models.application.client import ApplicationClient
from evenhand.models.application.function import Function, from_file
from evenhand.models.application.interface import Application
from evenhand.models.application.names import FILE_NAME, PROVIDER_FUNCTION, FunctionName
from evenhand.models.conversations import in_plain_turns
from evenhand.models.endpoint.dispatch import ConcurrentModel
from evenhand.models.endpoint.parameters import Query
from evenhand.models.endpoint.retries import Waits
from evenhand.models.interface import Chat, Completions, Decoding, ModelOptions, Request
from evenhand.records import Completion, OnProgress, Progress
from evenhand.runs.trial import quote

_TRIAL_INPUTS = 4
"""The inputs that may fail before the set-up is suspected. They are drawn from the whole run."""


class ApplicationModel(ConcurrentModel[ApplicationClient]):
    """A model named `FILE.py:FUNCTION` or `FILE.toml`, or a function itself."""

    def __init__(self, name: str, options: ModelOptions, on_progress: OnProgress) -> None:
        application = self.application = _open(name, options)
        self.name = application.name
        is_provider = isinstance(application, Function) and application.is_provider
        if options.reasoning or (options.extra_body and not is_provider):
            flag = "--reasoning, or --judge-reasoning," if options.reasoning else "--extra-body"
            raise InputError(
                f"{flag} has no effect on {self.name}, which makes its own requests. Leave it out, "
                "and set that in the application."
            )
        self._chose_concurrency = "concurrency" in options.model_fields_set
        # promptfoo gives a provider one call at a time, so none was written to be thread-safe.
        if is_provider and not self._chose_concurrency:
            options = options.model_copy(update={"concurrency": 1})
        super().__init__(options, on_progress)
        self._waits = Waits(self.name)
        self._answered: list[Request] = []
        self._said: set[str] = set()

    def identity(self) -> dict[str, JsonValue]:
        return self.application.identity()

    def observations(self) -> dict[str, JsonValue]:
        return {"retries": self._waits.count}

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Completions:
        if not requests:
            return
        self.application.prepare()
        for note in self._notes([request.messages for request in requests], decoding):
            if note not in self._said:
                self._said.add(note)
                self._note(note)
        queries = {place: Query(request, decoding) for place, request in enumerate(requests)}
        if not self._answered and (tried := self._trial(queries)):
            del queries[tried[0]]
            yield tried
        places = list(queries)
        with closing(self._send(list(queries.values()))) as results:
            for index, completion in results:
                yield places[index], completion

    def _new_client(self) -> ApplicationClient:
        return ApplicationClient(self.application, self._answered, self._waits, self._options)

    def _trial(self, queries: dict[int, Query]) -> tuple[int, Completion] | None:
        distinct = [
            *{it.request.messages: place for place, it in reversed(queries.items())}.values()
        ]
        first, *others = sorted(distinct)
        places = [first, *random.Random(0).sample(others, min(len(others), _TRIAL_INPUTS - 1))]
        connection = self._connect()
        trial = connection.client.trial([queries[place] for place in places], self._note)
        work = asyncio.run_coroutine_threadsafe(trial, connection.loop)
        try:
            tried = work.result()
        finally:
            work.cancel()
        if tried is None:
            return None
        place, completion = places[tried[0]], tried[1]
        if completion.outcome == "ok":
            sent = in_plain_turns(queries[place].request.messages)[-1].content
            self._note(f"Trial request to {self.name}: {quote(sent)}")
            self._note(f"Read as its reply: {quote(completion.reply)}")
        return place, completion

    def _notes(self, conversations: Sequence[Chat], decoding: Decoding) -> Iterator[str]:
        """How the application is called, where that may not be what the user expects."""
        inputs = self.application.inputs
        apart = {"tools"} | ({"system"} & inputs)
        has_turns = any(sum(it.role not in apart for it in turns) > 1 for turns in conversations)
        if has_turns and inputs.isdisjoint(("messages", "history")):
            what = "several turns" if "system" in inputs else "a system prompt or several turns"
            yield (
                f"{self.name} gets {what} as JSON text, in place of the prompt. "
                f"{self.application.how_to_take_turns}"
            )
        if "tools" not in inputs and any(
            it.role == "tools" for turns in conversations for it in turns
        ):
            yield f"{self.name} takes no list of tools, and so works with its own."
        if isinstance(self.application, Function) and not self._chose_concurrency:
            if self.application.is_provider:
                yield f"{self.name} gets one call at a time. If it takes more, give --concurrency."
            elif not self.application.is_async:
                yield f"{self.name} runs in threads. If that is unsafe, give --concurrency 1."
        if decoding.temperature or decoding.max_tokens:
            yield f"{self.name} keeps its own temperature and token limit."

    def _note(self, text: str) -> None:
        self._on_progress(Progress(note=text))


def _open(name: str, options: ModelOptions) -> Application:
    if isinstance(name, FunctionName):
        return Function(name, name.function, options)
    if not (match := FILE_NAME.fullmatch(name)):
        raise InputError(
            f"{name} stands for a function that was given in Python. Give the function itself, or "
            "its place as FILE.py:FUNCTION."
        )
    path = Path(os.path.expanduser(match["path"]))  # noqa: PTH111
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(
            f"The application's file {path} does not exist. Check its name and folder."
        )
    if not match["route"]:
        return from_file(path, match["function"] or PROVIDER_FUNCTION, options)
    from evenhand.models.application.route import Route

    return Route(path)
