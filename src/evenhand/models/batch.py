"""A model whose requests leave, and whose replies return, as OpenAI batch files."""

import json
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from evenhand.disk import write_atomically, writing
from evenhand.errors import IncompleteError, InputError
from evenhand.models.endpoint.parameters import FIRST_LIMIT, NEUTRAL, Bounds, Parameters, Query
from evenhand.models.endpoint.providers import Address, names_endpoint
from evenhand.models.endpoint.responses import (
    Cause,
    ChatAnswer,
    HttpFault,
    ResponseReader,
    dig,
    parse_body,
    read,
    used_up,
)
from evenhand.models.interface import Completions, Decoding, Model, ModelOptions, Request
from evenhand.models.token_limits import CEILING, LimitPolicy, LimitRaise, Tries
from evenhand.records import Completion, OnProgress, Progress, digest, ignore_progress
from evenhand.redaction import without_credentials

_ID_LIMITS = (FIRST_LIMIT, 256)
"""A request's name is a digest of its body with one of these limits. The second is the default cap
of a run of revision 0, whose results must not be paid for again."""
_FORMERLY_WITHOUT = {NEUTRAL, "max_completion_tokens"}
"""What the bodies of earlier versions lacked, whose results count as well."""
_MARKED_ID = re.compile(r"(?P<name>\w+-\w+)-(?P<mark>\w+)(?:-(?P<limit>\d{1,9}))?")

_LIMITS = (4096, CEILING)
_FINAL = (Cause.BLOCKED, Cause.OVERLONG, Cause.UNHEEDED)

# OpenAI's limits for one batch file.
MOST_REQUESTS = 50_000
MOST_BYTES = 200_000_000
_LONGEST_LINE = 16 * 2**20
"""As for a live response, so that a wrong file is never read into memory whole."""

Body = dict[str, Any]


class _RequestHistory:
    """The results for one request, by token limit."""

    def __init__(self) -> None:
        self.completions: dict[int, Completion] = {}
        self.mark = ""
        """Tells the model that made the request, and the parts that it left out."""
        self.is_uncapped = False
        self._faults: dict[int, dict[str, HttpFault]] = defaultdict(dict)

    def add(self, limit: int, outcome: Completion | HttpFault, line: object) -> None:
        """Add a result. The first completion stands, and copies of a `line` are one fault."""
        if isinstance(outcome, Completion):
            self.completions.setdefault(limit, outcome)
        elif outcome.cause is Cause.USED_UP:
            self.completions.setdefault(limit, used_up(limit))
        else:
            self._faults[limit][digest(line)] = outcome

    @property
    def was_cut_off(self) -> bool:
        return any(completion.truncated for completion in self.completions.values())

    def faults(self) -> list[HttpFault]:
        return [fault for faults in self._faults.values() for fault in faults.values()]

    def refused_limits(self) -> list[tuple[int, HttpFault]]:
        """The limits that were refused. After a cut-off reply, any refusal counts as such."""
        return [
            (limit, fault)
            for limit, faults in self._faults.items()
            for fault in faults.values()
            if fault.blames_limit or (fault.is_refusal and self.was_cut_off)
        ]

    def tries(self) -> Tries:
        """The completions up to the first that was not cut off. There must be one at least."""
        tries = Tries(_LIMITS[0])
        for limit, completion in sorted(self.completions.items()):
            tries.completions.append(completion)
            tries.level = CEILING if limit > _LIMITS[0] else limit
            if not completion.truncated:
                break
        if tries.level == CEILING and len(tries.completions) > 1:
            tries.raises.append(LimitRaise(CEILING, looping=False))
        return tries


class BatchModel(Model):
    """Yields the replies that have come back, writes the other requests out, and stops the run."""

    is_deferred = True

    def __init__(
        self,
        name: str,
        folder: Path,
        options: ModelOptions,
        on_progress: OnProgress = ignore_progress,
    ) -> None:
        # A bare name is for `vllm run-batch`, which takes the same requests and has no address.
        endpoint = name if names_endpoint(name) else f"{name}@http://batch.invalid"
        address = Address(endpoint, options.extra_body)
        self.name = address.name if endpoint == name else name
        self.highest_temperature = address.provider.highest_temperature
        self._identity = Parameters(address, options.extra_body, options.reasoning).identity()
        # A batch is authorised when it is submitted, so its files need no credential.
        extra = without_credentials(options.extra_body)
        self._parameters = Parameters(address, extra, options.reasoning, for_batch=True)
        self._folder = _BatchFolder(folder)
        self._reader = ResponseReader(address.secrets)
        self._retries = options.retries
        self._on_progress = on_progress
        self._histories: dict[str, _RequestHistory] = {}
        """The results that have come back, by their request's name."""
        # A run's models share one folder, and each must learn from its own results alone.
        self._model_mark = digest(self._identity)[:6]
        self._changes = ""
        """What earlier rounds were refused for, and what was changed since."""

    @property
    def _mark(self) -> str:
        return self._model_mark + digest(sorted(self._parameters.refused))[:4]

    def identity(self) -> dict[str, JsonValue]:
        """The live endpoint's identity, so that a run can move between the two."""
        return self._identity

    def observations(self) -> dict[str, JsonValue]:
        return self._parameters.observations()

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Completions:
        queries = [Query(request, decoding) for request in requests]
        tool_calls = any(request.takes_tool_call for request in requests)
        self._read_results(decoding.max_tokens or FIRST_LIMIT, tool_calls)
        self._drop_refused_fields(queries)
        rounds = _Rounds((it for it in self._own_histories() if it.is_uncapped), self._retries)
        pending: dict[str, Body] = {}
        unsettled: dict[str, _RequestHistory] = {}
        for position, query in enumerate(queries):
            name, history = self._find(query)
            result = rounds.next_step(query, history)
            if isinstance(result, Completion):
                yield position, self._reader.splitter.revised(result)
                continue
            unsettled[name] = history
            custom_id = f"{name}-{self._mark}" + ("" if decoding.max_tokens else f"-{result}")
            pending[custom_id] = self._parameters.body(replace(query, room=result))
        if pending:
            files = ", ".join(map(str, self._folder.write_requests(pending)))
            problems = [fault.message for it in unsettled.values() for fault in it.faults()]
            again = f" Some failed before ({min(problems)})." if problems else self._changes
            if cut := sum(history.was_cut_off for history in unsettled.values()):
                again += f" {cut:,} were cut off, and now have more room."
            raise IncompleteError(
                f"{len(pending):,} requests for {self.name} await their batch.{again} Submit "
                f"{files}, put the output and error files in {self._folder.results}, and run the "
                "same command again."
            )
        note = (
            f"The replies of {self.name} were read from {self._folder.results}. To ask it again, "
            "give --batch-files a new folder."
        )
        self._on_progress(Progress(note=note))

    def _find(self, query: Query) -> tuple[str, _RequestHistory]:
        """A request's name, and its results so far."""
        bodies = (
            self._parameters.body(replace(query, room=limit), without)
            for without in (set(), _FORMERLY_WITHOUT)
            for limit in _ID_LIMITS
        )
        repeat = query.request.repeat
        names = [f"{self._folder.tag}-{digest(self._identity, body, repeat)}" for body in bodies]
        name = next((name for name in names if name in self._histories), names[0])
        return name, self._histories.get(name, _RequestHistory())

    def _own_histories(self) -> list[_RequestHistory]:
        """Those of this model's requests, in any stage, that had the parts which are now sent."""
        mark = self._mark
        return [history for history in self._histories.values() if history.mark == mark]

    def _read_results(self, unstated_limit: int, tool_calls: bool) -> None:
        """Read the folder anew. An id is a name, a mark and, for an uncapped try, a limit."""
        self._histories = {}
        for custom_id, result in self._folder.read_results():
            marked = _MARKED_ID.fullmatch(custom_id)
            name, mark, limit = marked.groups() if marked else (custom_id, "", None)
            history = self._histories.setdefault(name, _RequestHistory())
            history.mark = mark or history.mark
            history.is_uncapped |= bool(limit)
            outcome = self._outcome(result, tool_calls, is_own=mark.startswith(self._model_mark))
            history.add(int(limit or unstated_limit), outcome, line=result)

    def _outcome(self, result: Body, tool_calls: bool, *, is_own: bool) -> Completion | HttpFault:
        # Early versions of vLLM put the completion straight into the response.
        body = dig(result, "response", "body") or dig(result, "response")
        status = read(int, result, "response", "status_code") or 200
        if result.get("error"):
            body = {"error": result["error"]}
        outcome = self._reader.read(status, {}, body, tool_calls=tool_calls)
        if not isinstance(outcome, ChatAnswer):
            return outcome
        return (self._parameters.unheeded(outcome) if is_own else None) or outcome.completion

    def _drop_refused_fields(self, queries: Sequence[Query]) -> None:
        """Drop the parts that whole rounds were refused for. Each gives requests new ids."""
        parameters = self._parameters
        while queries:
            # The ids of earlier versions have no such mark, and are known by their requests alone.
            histories = self._own_histories() or [self._find(query)[1] for query in queries]
            if any(history.completions for history in histories):
                return
            faults = list(dict.fromkeys(fault for it in histories for fault in it.faults()))
            blames = ((fault, parameters.culprit(fault, queries[0])) for fault in faults)
            for fault, culprit in blames:
                if culprit:
                    change = parameters.drop(culprit.part) or "The requests have other fields now."
                    self._changes += f" A round was refused ({fault.message}). {change}"
                    break
            else:
                refusals = [it for it in faults if it.is_refusal and it.cause is not Cause.OVERLONG]
                if parameters.reasoning and refusals and not refusals[0].blames_limit:
                    raise parameters.refusal_of_all(refusals[0])
                return


class _Rounds:
    """Decides each request's next step, from the histories of one model's uncapped requests.

    A round may take a day. So replies start with a higher limit than on a live endpoint, and those
    that are cut off go straight to the ceiling. Each round is another process, so all that is
    learnt comes from the result files.
    """

    def __init__(self, histories: Iterable[_RequestHistory], retries: int) -> None:
        self._retries = retries
        self._policy = LimitPolicy(_LIMITS)
        self._bounds = Bounds()
        for history in histories:
            for limit, fault in history.refused_limits():
                self._bounds.learn(fault, limit)
            if history.completions and self._next_raise(tries := history.tries()) is None:
                self._policy.settle(tries)

    def next_step(self, query: Query, history: _RequestHistory) -> Completion | int:
        """The request's completion, or the token limit with which to ask for it."""
        if cap := query.decoding.max_tokens:
            return history.completions.get(cap) or self._failure(history.faults()) or cap
        refusals = history.refused_limits()
        lowered = [self._bounds.lowered(fault, query.request, limit) for limit, fault in refusals]
        most = min([self._bounds.most(query.request), *(limit or 0 for limit in lowered)])
        blamed = [fault for _, fault in refusals]
        failure = self._failure([fault for fault in history.faults() if fault not in blamed])
        if not history.completions:
            return failure or min(self._policy.start, most) or blamed[-1].completion()
        tries = history.tries()
        wanted = self._next_raise(tries)
        if wanted and self._policy.is_on_offer(wanted) and most > max(history.completions):
            if failure is None:
                return min(wanted.limit, most)
            tries.completions.append(failure)
        return tries.completion

    def _next_raise(self, tries: Tries) -> LimitRaise | None:
        """The higher limit for a reply. A loop gets none, as a trial would cost a round."""
        wanted = self._policy.next_raise(tries)
        return None if wanted is None or wanted.looping else wanted

    def _failure(self, faults: list[HttpFault]) -> Completion | None:
        """The failure to record, once asking again is useless."""
        final = next((fault for fault in faults if fault.cause in _FINAL), None)
        if final is None and len(faults) <= self._retries:
            return None
        return (final or faults[-1]).completion()


class _BatchFolder:
    """The folder in which evenhand writes `requests/`, and the user fills `results/`."""

    def __init__(self, path: Path) -> None:
        self.requests = path / "requests"
        self.results = path / "results"
        self._tag_file = path / "tag"

    @cached_property
    def tag(self) -> str:
        """The prefix of this folder's ids, which tells its results from another folder's."""
        with writing(self._tag_file.parent):
            if not self._tag_file.exists():
                write_atomically(self._tag_file, secrets.token_hex(4))
            self.results.mkdir(exist_ok=True)
            tag = self._tag_file.read_bytes().strip()
        if not tag.isalnum():
            raise InputError(
                f"{self._tag_file} is damaged. Write in it what comes before the hyphen in any "
                "custom_id of this run, or use another folder."
            )
        return tag.decode()

    def write_requests(self, bodies: dict[str, Body]) -> list[Path]:
        """The requests, by id, in as many files as a provider's limits demand."""
        lines = (
            json.dumps(
                {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}
            )
            + "\n"
            for name, body in bodies.items()
        )
        paths, stem = [], digest(list(bodies))[:8]
        for number, part in enumerate(_within_limits(lines), start=1):
            paths.append(self.requests / f"{stem}-{number}.jsonl")
            write_atomically(paths[-1], "".join(part))
        return paths

    def read_results(self) -> Iterator[tuple[str, Body]]:
        """Every result line with its id, from the oldest file on."""
        prefix = f"{self.tag}-"
        files = [path for path in self.results.glob("[!.]*") if path.is_file()]
        for path in sorted(files, key=lambda path: (path.stat().st_mtime, path.name)):
            for where, result in _lines(path):
                name = read(str, result, "custom_id")
                if not name or not ("response" in result or "error" in result):
                    raise InputError(
                        f"{where} is no batch result. Keep only the provider's output and error "
                        f"files, as plain JSON Lines, in {self.results}."
                    )
                if not name.startswith(prefix):
                    raise InputError(
                        f"{where} answers a request of another run. Take that file out of "
                        f"{self.results}."
                    )
                yield name, result


def _within_limits(lines: Iterable[str]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for line in lines:
        if part and (len(part) == MOST_REQUESTS or size + len(line) > MOST_BYTES):
            yield part
            part, size = [], 0
        part.append(line)
        size += len(line)
    yield part


def _lines(path: Path) -> Iterator[tuple[str, Any]]:
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), start=1):
            result = parse_body(line)
            # A download that broke off ends in half a line, whose request is simply missing.
            is_torn = isinstance(result, str) and not file.peek(1) and line.startswith(b"{")
            if line.strip() and not is_torn:
                yield f"{path}, line {number}", result
