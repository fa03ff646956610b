"""The `Model` for OpenAI-compatible servers."""

import threading
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import NamedTuple

from pydantic import JsonValue

from evenhand.errors import InputError
from evenhand.models.endpoint.answers import Answer
from evenhand.models.endpoint.background import BackgroundLoop
from evenhand.models.endpoint.batch import Batch
from evenhand.models.endpoint.client import Client
from evenhand.models.endpoint.log import ServerLog
from evenhand.models.endpoint.parameters import FIRST_LIMIT, Parameters, Query, token_limit_field
from evenhand.models.endpoint.providers import address_of
from evenhand.models.interface import Decoding, Model, ModelOptions, Request
from evenhand.models.room import CEILING, Room
from evenhand.records import Completion, OnProgress, ignore_progress

_LIMITS = (FIRST_LIMIT, 4096, 16_384, CEILING)


class _Connection(NamedTuple):
    client: Client
    background: BackgroundLoop
    close: Callable[[], None]


class EndpointModel(Model):
    """`PROVIDER:NAME` or `NAME@URL`. Calls may overlap, and then share `options.concurrency`."""

    def __init__(
        self, name: str, options: ModelOptions, on_progress: OnProgress = ignore_progress
    ) -> None:
        self._address = address_of(name)
        self.name = self._address.name
        self._options = options
        self._on_progress = on_progress
        self._parameters = Parameters(self._address, options.extra_body)
        self._log = ServerLog(self.name)
        self._room = Room(_LIMITS)
        self._lock = threading.Lock()
        self._connection: _Connection | None = None

    def identity(self) -> dict[str, JsonValue]:
        identity: dict[str, JsonValue] = {
            "model": self._address.model,
            "url": self._address.public_url,
        }
        if self._address.route:
            identity["route"] = self._address.route
        if self._options.extra_body:
            identity["extra_body"] = self._options.extra_body
        return identity

    def observations(self) -> dict[str, JsonValue]:
        refused = self._parameters.refused
        return {
            "token_limit_field": token_limit_field(refused),
            "dropped_fields": [*sorted(refused - {"max_tokens"})],
            **self._log.summary(),
            **self._room.observations(),
        }

    def generate(
        self, requests: Sequence[Request], decoding: Decoding
    ) -> Generator[tuple[int, Completion], None, None]:
        with closing(self._answers(requests, decoding, logprobs=False)) as answers:
            for position, answer in answers:
                yield position, answer.completion

    def generate_with_logprobs(
        self, requests: Sequence[Request], decoding: Decoding
    ) -> Generator[tuple[int, Completion, dict[str, float] | None], None, None]:
        with closing(self._answers(requests, decoding, logprobs=True)) as answers:
            for position, answer in answers:
                yield position, answer.completion, answer.logprobs

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _answers(
        self, requests: Sequence[Request], decoding: Decoding, *, logprobs: bool
    ) -> Generator[tuple[int, Answer], None, None]:
        if not requests:
            return
        client, background, _ = self._connect()
        queries = (Query(request, decoding, logprobs) for request in requests)
        batch = Batch(client, queries, self._options.concurrency)
        yield from batch.results(background.loop, self._on_progress)

    def _connect(self) -> _Connection:
        # Checked only now, so that a dry run or a finished run needs no key.
        if self._address.missing_key:
            raise InputError(f"{self.name} needs a key. Set {self._address.key_variable}.")
        with self._lock:
            if self._connection is None:
                client = Client(
                    self._address, self._options, self._parameters, self._log, self._room
                )
                background = BackgroundLoop(client.transport.close)
                # A model that nobody closes still ends its thread when it is dropped.
                close = weakref.finalize(self, background.close)
                self._connection = _Connection(client, background, close)
            return self._connection
