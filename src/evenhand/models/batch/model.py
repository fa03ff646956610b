"""The `Model` that writes its requests to files, and finds its replies in others."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

from pydantic import JsonValue

from evenhand.errors import IncompleteError
from evenhand.models.batch.folder import BatchFolder, Body
from evenhand.models.endpoint.answers import Answer, read_answer
from evenhand.models.endpoint.faults import Cause, Fault, read_fault
from evenhand.models.endpoint.loose_json import dig, read
from evenhand.models.endpoint.model import EndpointModel
from evenhand.models.endpoint.parameters import Parameters, Query
from evenhand.models.endpoint.providers import address_of, names_endpoint
from evenhand.models.endpoint.redaction import Redactor
from evenhand.models.interface import Decoding, Model, ModelOptions, Request
from evenhand.records import Completion, digest

_FINAL = (Cause.BLOCKED, Cause.OVERLONG)
_MOST_FIELDS_TO_DROP = 8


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
        self._retries = options.retries

    def identity(self) -> dict[str, JsonValue]:
        """That of the live endpoint, so that a run can move between the two."""
        return self._identity

    def observations(self) -> dict[str, JsonValue]:
        return {"dropped_fields": [*sorted(self._parameters.refused - {"max_tokens"})]}

    def generate(
        self, requests: Sequence[Request], decoding: Decoding
    ) -> Generator[tuple[int, Completion], None, None]:
        queries = [Query(request, decoding) for request in requests]
        answers, faults = self._read_results()
        self._drop_refused_fields(queries, faults)
        pending: dict[str, Body] = {}
        problems = set()
        for position, query in enumerate(queries):
            name, body = self._request(query)
            if completion := answers.get(name) or self._give_up(faults[name].values()):
                yield position, completion
            else:
                pending[name] = body
                problems |= {fault.message for fault in faults[name].values()}
        if pending:
            files = ", ".join(map(str, self._folder.write_requests(pending)))
            again = f" Some failed before ({min(problems)})." if problems else ""
            raise IncompleteError(
                f"{len(pending):,} requests for {self.name} await their batch.{again} Submit "
                f"{files}, put the output and error files in {self._folder.results}, and run the "
                "same command again."
            )

    def _request(self, query: Query) -> tuple[str, Body]:
        body = self._parameters.body(query, set())
        return f"{self._folder.tag}-{digest(self._identity, body, query.request.repeat)}", body

    def _read_results(self) -> tuple[dict[str, Completion], dict[str, dict[str, Fault]]]:
        """The first answer to each request, and its faults by line, so that copies count once."""
        answers: dict[str, Completion] = {}
        faults: dict[str, dict[str, Fault]] = defaultdict(dict)
        for name, result in self._folder.read_results():
            outcome = self._outcome(result)
            if isinstance(outcome, Answer):
                answers.setdefault(name, outcome.completion)
            else:
                faults[name][digest(result)] = outcome
        return answers, faults

    def _outcome(self, result: Body) -> Answer | Fault:
        # Early versions of vLLM put the completion straight into the response.
        body = dig(result, "response", "body") or dig(result, "response")
        status = read(int, result, "response", "status_code") or 200
        if result.get("error"):
            return read_fault(status, {}, {"error": result["error"]}, self._redact)
        answer = read_answer(body, self._redact) if status < 300 else None
        return answer or read_fault(status, {}, body, self._redact)

    def _drop_refused_fields(
        self, queries: Sequence[Query], faults: dict[str, dict[str, Fault]]
    ) -> None:
        """Retrace what earlier rounds taught: each dropped field gives the requests new ids."""
        for _ in range(_MOST_FIELDS_TO_DROP):
            culprits = (
                self._parameters.culprit(fault, body)
                for name, body in map(self._request, queries)
                for fault in faults[name].values()
            )
            culprit = next(filter(None, culprits), None)
            if culprit is None:
                return
            self._parameters.refused.add(culprit)

    def _give_up(self, faults: Iterable[Fault]) -> Completion | None:
        """The failure to record, once asking again is useless."""
        seen = list(faults)
        final = next((fault for fault in seen if fault.cause in _FINAL), None)
        if final is None and len(seen) <= self._retries:
            return None
        fault = final or seen[-1]
        outcome = "blocked" if fault.cause is Cause.BLOCKED else "failed"
        return Completion.model_validate({"outcome": outcome, "error": fault.message})
