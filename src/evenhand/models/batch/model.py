"""The `Model` that writes its requests to files, and finds its replies in others."""

import re
from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from evenhand.errors import IncompleteError
from evenhand.models.batch.folder import BatchFolder, Body
from evenhand.models.batch.rounds import History, Outcome, Rounds
from evenhand.models.endpoint.answers import read_answer
from evenhand.models.endpoint.faults import read_fault
from evenhand.models.endpoint.loose_json import dig, read
from evenhand.models.endpoint.model import EndpointModel
from evenhand.models.endpoint.parameters import FIRST_LIMIT, Parameters, Query
from evenhand.models.endpoint.providers import address_of, names_endpoint
from evenhand.models.endpoint.redaction import Redactor
from evenhand.models.interface import Decoding, Model, ModelOptions, Request
from evenhand.models.reasoning import Splitter
from evenhand.records import Completion, digest

_MOST_FIELDS_TO_DROP = 8
_ID_LIMITS = (FIRST_LIMIT, 256)
"""An id digests its request with one of these limits. The second is that of a saved run whose
batch left before replies were uncapped, and must not be paid for again."""
_UNCAPPED_ID = re.compile(r"(?P<name>\w+-\w+)-(?P<mark>\w+)-(?P<limit>\d{1,9})")


class BatchModel(Model):
    """Yields the replies that have come back, writes the other requests out, and stops the run."""

    is_deferred = True

    def __init__(self, name: str, folder: Path, options: ModelOptions) -> None:
        # A bare name is for `vllm run-batch`, which takes the same requests and has no address.
        endpoint = name if names_endpoint(name) else f"{name}@http://batch.invalid"
        self._address = address_of(endpoint)
        self._identity = EndpointModel(endpoint, options).identity()
        self.name = self._address.name if endpoint == name else name
        self._folder = BatchFolder(folder)
        self._parameters = Parameters(self._address, options.extra_body)
        self._redact = Redactor(self._address.secrets)
        self._splitter = Splitter()
        self._retries = options.retries
        self._returned: set[str] = set()
        # A run's models share one folder, and each must learn from its own results alone.
        self._mark = digest(self._identity)[:6]

    def identity(self) -> dict[str, JsonValue]:
        """That of the live endpoint, so that a run can move between the two."""
        return self._identity

    def observations(self) -> dict[str, JsonValue]:
        return {"dropped_fields": [*sorted(self._parameters.refused - {"max_tokens"})]}

    def generate(
        self, requests: Sequence[Request], decoding: Decoding
    ) -> Generator[tuple[int, Completion], None, None]:
        queries = [Query(request, decoding) for request in requests]
        histories, own = self._read_results(decoding.max_tokens or FIRST_LIMIT)
        self._drop_refused_fields(queries, histories)
        rounds = Rounds(own, self._retries)
        pending: dict[str, Body] = {}
        problems = set()
        for position, query in enumerate(queries):
            name = self._name(query)
            result = rounds.next_step(query, histories[name])
            if isinstance(result, Completion):
                yield position, self._splitter.revised(result)
                continue
            problems |= {fault.message for fault in histories[name].faults()}
            if decoding.max_tokens is None:
                name = f"{name}-{self._mark}-{result}"
            pending[name] = self._parameters.body(replace(query, room=result), set())
        if pending:
            files = ", ".join(map(str, self._folder.write_requests(pending)))
            again = f" Some failed before ({min(problems)})." if problems else ""
            if cut := sum(histories[name.rsplit("-", 2)[0]].was_cut_off for name in pending):
                again += f" {cut:,} were cut off, and now have more room."
            raise IncompleteError(
                f"{len(pending):,} requests for {self.name} await their batch.{again} Submit "
                f"{files}, put the output and error files in {self._folder.results}, and run the "
                "same command again."
            )

    def _name(self, query: Query) -> str:
        """A request's id. Without a cap, each try adds the model's mark and its token limit."""
        bodies = (self._parameters.body(replace(query, room=it), set()) for it in _ID_LIMITS)
        repeat = query.request.repeat
        names = [f"{self._folder.tag}-{digest(self._identity, body, repeat)}" for body in bodies]
        return next((name for name in names if name in self._returned), names[0])

    def _read_results(self, unstated_limit: int) -> tuple[dict[str, History], list[History]]:
        """The history of each request by name, and the histories of this model's uncapped ones."""
        histories: dict[str, History] = defaultdict(History)
        own = {}
        for name, result in self._folder.read_results():
            limit = unstated_limit
            if uncapped := _UNCAPPED_ID.fullmatch(name):
                name, limit = uncapped["name"], int(uncapped["limit"])
                if uncapped["mark"] == self._mark:
                    own[name] = histories[name]
            histories[name].add(limit, self._outcome(result), line=result)
        self._returned = set(histories)
        return histories, list(own.values())

    def _outcome(self, result: Body) -> Outcome:
        # Early versions of vLLM put the completion straight into the response.
        body = dig(result, "response", "body") or dig(result, "response")
        status = read(int, result, "response", "status_code") or 200
        if result.get("error"):
            return read_fault(status, {}, {"error": result["error"]}, self._redact)
        answer = read_answer(body, self._redact, self._splitter) if status < 300 else None
        return answer.completion if answer else read_fault(status, {}, body, self._redact)

    def _drop_refused_fields(self, queries: Sequence[Query], histories: dict[str, History]) -> None:
        """Retrace what earlier rounds taught: each dropped field gives the requests new ids."""
        for _ in range(_MOST_FIELDS_TO_DROP):
            culprits = (
                self._parameters.culprit(fault, self._parameters.body(query, set()))
                for query in queries
                for fault in histories[self._name(query)].faults()
            )
            culprit = next(filter(None, culprits), None)
            if culprit is None:
                return
            self._parameters.refused.add(culprit)
