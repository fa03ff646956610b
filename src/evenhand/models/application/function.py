"""A Python function as an application: plain or async, or a promptfoo provider."""

import asyncio
import inspect
import os
import re
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from pathlib import Path
from typing import Any

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from evenhand.errors import IncompleteError, InputError
from evenhand.models.application import importing
from evenhand.models.application.interface import (
    INPUTS,
    Application,
    error_in,
    no_reply,
    redactor_of,
    reply_from,
)
from evenhand.models.application.names import PROVIDER_FUNCTION
from evenhand.models.application.threads import Threads
from evenhand.models.endpoint.responses import Cause, HttpFault, dig, read
from evenhand.models.endpoint.retries import GO_ON
from evenhand.models.interface import Chat, ModelOptions
from evenhand.prose import listing
from evenhand.records import Completion, digest
from evenhand.redaction import credentials_in, hidden, public_fields

_PROVIDER_FIELDS = {
    *("output", "error", "tokenUsage", "cost", "cached", "logProbs", "metadata", "guardrails"),
    *("latencyMs", "conversationEnded", "conversationEndReason"),
}
"""What a promptfoo provider returns. With any other field, `output` is a field like the rest."""

_CAUSES = {
    Cause.CROWDED: r"(?:same|different|another) thread|thread.?safe|already borrowed|re-?entra",
    Cause.THROTTLED: r"rate.?limit|too ?many ?requests|(?:code|status|http)\W+429",
    Cause.SERVER: r"time(?:d )?out|connect(?:ion)? ?(?:error|re[sf])|overloaded|unavailable"
    r"|internal ?server|(?:code|status|http)\W+5\d\d",
}
"""How the exceptions of HTTP clients and providers' SDKs, which share no base class, are worded."""

_THREADS = Threads()
"""For functions that were imported by the user."""
_RETURN = "Return text, a number or a dict."


@dataclass(frozen=True)
class _Raised:
    """An exception as a value. Raised through asyncio, `SystemExit` would end the event loop."""

    error: BaseException


class Function(Application):
    """A function that is called in threads of its own, or on an event loop of its own."""

    how_to_take_turns = "To get them as a list, give the function a parameter called messages."

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        options: ModelOptions,
        program: importing.Program | None = None,
    ) -> None:
        self.name = str(name)
        self._function = function
        self._program = program
        self._threads = program.threads if program else _THREADS
        self._config = options.extra_body
        self.parameters = _parameters_of(function)
        is_named_so = name.endswith(f":{PROVIDER_FUNCTION}") and len(self.parameters) > 1
        self.is_provider = is_named_so or [*self.parameters][1:3] == ["options", "context"]
        self.wanted = {} if self.is_provider else self._inputs_by_parameter()
        self.inputs = {"prompt"} if self.is_provider else {*self.wanted.values()}
        default = getattr(self.parameters.get("system"), "default", "")
        self.own_system = default if isinstance(default, str) else ""
        inner = _innermost(function)
        self.is_async = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)
        modules = program.modules() if program else []
        self._variables = [os.environ, getattr(inner, "__globals__", {}), *map(vars, modules)]
        self._redact = redactor_of(self._secrets())
        sources = program.sources if program else _sources_of(inner)
        self._files = {*map(str, sources)}
        texts = (source.decode(errors="replace") for source in sources.values())
        keys = redactor_of(it for names in self._variables[1:] for it in credentials_in(names))
        self.source = digest([*map(keys.reply, texts)], public_fields(self._config))

    def prepare(self) -> None:
        if self._program:
            self._program.activate()
        self._redact = redactor_of(self._secrets())

    async def call(self, conversation: Chat, seconds: float) -> Completion | HttpFault:
        arguments, keywords = self._arguments(self.values(conversation))
        work = partial(self._function, *arguments, **keywords)
        try:
            async with asyncio.timeout(seconds):
                result = await self._run(work)
        except TimeoutError:
            return HttpFault(Cause.TIMEOUT, f"No reply came within {seconds:g} s")
        return self._fault(result.error) if isinstance(result, _Raised) else self._read(result)

    async def _run(self, work: Callable[[], object]) -> object:
        if self.is_async:  # Calling it runs none of its code, and so needs no thread.
            result = _made(work)
        else:
            result = await asyncio.wrap_future(self._threads.submit(partial(_made, work)))
        if isinstance(result, Awaitable | AsyncIterator):
            awaiting = asyncio.run_coroutine_threadsafe(_awaited(result), self._threads.loop)
            return await asyncio.wrap_future(awaiting)
        return result

    def _inputs_by_parameter(self) -> dict[str, str]:
        """Which input each parameter gets. The first that is named after none gets the prompt."""
        parameters = self.parameters
        wanted = {name: name for name in parameters if name in INPUTS}
        other = next((it for it in parameters.values() if it.name not in INPUTS), None)
        if other and "prompt" not in wanted:
            is_first = other.name == next(iter(parameters))
            if "messages" not in wanted or is_first or _is_required(other):
                wanted[other.name] = "prompt"
        unfilled = [
            it.name for it in parameters.values() if _is_required(it) and it.name not in wanted
        ]
        if unfilled:
            raise InputError(
                f"{self.name} needs a value for {listing(unfilled)}, and evenhand has only the "
                "prompt to give. Add a default, or a function that takes the prompt and calls it."
            )
        if {"prompt", "messages"}.isdisjoint(wanted.values()):
            raise InputError(f"{self.name} takes no prompt. Give it a parameter for that.")
        return wanted

    def _arguments(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        if self.is_provider:
            options = {"id": self.name, "config": dict(self._config)}
            return [values["prompt"], options, {"vars": {}}][: len(self.parameters)], {}
        arguments, keywords = [], {}
        for name, parameter in self.parameters.items():
            if (kind := self.wanted.get(name)) is None:
                continue
            if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
                arguments.append(values[kind])
            # The application's own system prompt or tools stay, unless the run has others.
            elif values[kind] or kind not in ("system", "tools") or _is_required(parameter):
                keywords[name] = values[kind]
        # A decorator may pass on only positional arguments.
        if (first := next(iter(self.parameters.values()))).kind is Parameter.POSITIONAL_OR_KEYWORD:
            arguments += [keywords.pop(first.name)] if first.name in keywords else []
        return arguments, keywords

    def _read(self, result: object) -> Completion | HttpFault:
        try:
            value: JsonValue = (
                result
                if isinstance(result, str)
                else to_jsonable_python(result, fallback=lambda it: it.tolist())
            )
        except (ValueError, AttributeError, RecursionError):
            return no_reply(
                f"It returned a {type(result).__name__}, which has no form in JSON", _RETURN
            )
        usage = {}
        is_wrapped = isinstance(value, dict) and (
            self.is_provider or value.keys() <= _PROVIDER_FIELDS
        )
        if is_wrapped and dig(value, "guardrails", "flagged"):
            return HttpFault(Cause.BLOCKED, "The application's guardrail stopped the reply.")
        if error := error_in(value):
            return _fault_of(redactor_of(self._secrets()).message(f"It returned the error {error}"))
        if is_wrapped and isinstance(value, dict) and "output" in value:
            usage = {
                f"{it}_tokens": read(int, value, "tokenUsage", it)
                for it in ("prompt", "completion")
            }
            value = value["output"]
        completion = reply_from(value, self._redact, **usage)
        return completion or no_reply(f"It returned {self._redact.message(repr(value))}", _RETURN)

    def _fault(self, error: BaseException) -> HttpFault:
        if isinstance(error, KeyboardInterrupt):
            raise IncompleteError(
                f"{self.name} was interrupted. What was finished is saved: {GO_ON}."
            )
        return _fault_of(_described(error, self._files, self._secrets()))

    def _secrets(self) -> list[str]:
        """Looked up anew where it matters, since a function may load its keys in its first call."""
        found = (secret for variables in self._variables for secret in credentials_in(variables))
        return [*found, *hidden(self._config, public_fields(self._config))]


def from_file(path: Path, attribute: str, options: ModelOptions) -> Function:
    """The function of this name, which may have dots, in a Python file."""
    try:
        program = importing.load(path)
    except (Exception, SystemExit) as error:
        said = _described(error, {str(path.resolve())}, credentials_in(os.environ))
        raise InputError(
            f"{path} could not be imported: {said}. {_fix_for_import(error)}"
        ) from None
    found: Any = program.module
    for part in attribute.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        own = [
            name
            for name, it in vars(program.module).items()
            if inspect.isfunction(it) and it.__module__ == program.module.__name__
        ]
        has = f"It has {listing(own, 8)}. " if own else ""
        raise InputError(
            f"{path} has no function called {attribute}. {has}Write {path}:FUNCTION, with the name "
            "of one that takes the prompt."
        )
    return Function(f"{path}:{attribute}", found, options, program)


def _described(error: BaseException, files: set[str], secrets: list[str]) -> str:
    """An exception on one line, with the last place in these files that it passed."""
    frames = [*traceback.walk_tb(error.__traceback__)]
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in frames
        if frame.f_code.co_filename in files
    ]
    at_hand = (secret for frame, _ in frames for secret in credentials_in(frame.f_locals))
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return redactor_of([*secrets, *at_hand]).message(text) + "".join(places[-1:])


def _fix_for_import(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return 'Move the code that runs it as a script under if __name__ == "__main__":.'
    if isinstance(error, ModuleNotFoundError):
        return "Install evenhand in the application's environment, or set PYTHONPATH."
    return "Correct that, and run the same command again."


def _fault_of(message: str) -> HttpFault:
    causes = (cause for cause, words in _CAUSES.items() if re.search(words, message, re.I))
    return HttpFault(next(causes, Cause.RAISED), message, fix="Correct the function.")


def _made(work: Callable[[], object]) -> object:
    """What a call returns, with a stream read to its end."""
    try:
        result = work()
        return _joined(list(result)) if isinstance(result, Iterator) else result
    except BaseException as error:
        return _Raised(error)


async def _awaited(pending: Awaitable[object] | AsyncIterator[object]) -> object:
    try:
        result = await pending if isinstance(pending, Awaitable) else pending
        return _joined([it async for it in result]) if isinstance(result, AsyncIterator) else result
    except BaseException as error:
        return _Raised(error)


def _joined(pieces: list[Any]) -> object:
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces


def _parameters_of(function: Callable[..., object]) -> dict[str, Parameter]:
    try:
        declared = inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return {"prompt": Parameter("prompt", Parameter.POSITIONAL_ONLY)}
    return {name: it for name, it in declared.items() if it.kind is not Parameter.VAR_KEYWORD}


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind is not Parameter.VAR_POSITIONAL


def _innermost(function: Any) -> Any:
    """The function that a partial or a callable object stands for."""
    while isinstance(function, partial):
        function = function.func
    return function if inspect.isroutine(function) else function.__call__


def _sources_of(function: Any) -> dict[Path, bytes]:
    """The files of a function that the user imported; in a notebook, its own source."""
    with suppress(OSError, TypeError):
        path = Path(inspect.getfile(inspect.unwrap(function)))
        if path.is_file():
            return importing.sources_of(path.resolve())
        return {path: inspect.getsource(function).encode()}
    return {}
