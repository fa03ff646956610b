"""The `Model` for OpenAI-compatible servers."""

from collections.abc import Sequence

from pydantic import JsonValue

from evenhand.errors import InputError
from evenhand.models.endpoint.client import Client, Server
from evenhand.models.endpoint.dispatch import ConcurrentModel
from evenhand.models.endpoint.parameters import Query
from evenhand.models.endpoint.providers import Address
from evenhand.models.interface import Completions, Decoding, ModelOptions, Request
from evenhand.records import OnProgress, ignore_progress


class EndpointModel(ConcurrentModel[Client]):
    """A model named `PROVIDER:NAME` or `NAME@URL`."""

    def __init__(
        self, name: str, options: ModelOptions, on_progress: OnProgress = ignore_progress
    ) -> None:
        super().__init__(options, on_progress)
        self._server = Server(Address(name, options.extra_body), options)
        self.name = self._server.address.name
        self.highest_temperature = self._server.address.provider.highest_temperature

    def identity(self) -> dict[str, JsonValue]:
        return self._server.parameters.identity()

    def observations(self) -> dict[str, JsonValue]:
        return self._server.observations()

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Completions:
        return self._send([Query(request, decoding) for request in requests])

    def generate_with_logprobs(
        self, requests: Sequence[Request], decoding: Decoding
    ) -> Completions:
        return self._send([Query(request, decoding, logprobs=True) for request in requests])

    def _new_client(self) -> Client:
        # Checked only now, so that a dry run or a finished run needs no key.
        if self._server.address.missing_key:
            raise InputError(f"{self.name} needs a key. Set {self._server.address.key_variable}.")
        return Client(self._server, self._options)
