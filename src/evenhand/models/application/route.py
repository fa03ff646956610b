"""An HTTP route as an application: a TOML file gives its request, and the place of its reply."""

import codecs
import json
import os
import re
import tomllib
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

from pydantic import Field, JsonValue, ValidationError
from yarl import URL

from evenhand.errors import InputError
from evenhand.models.application.interface import (
    INPUTS,
    Application,
    error_in,
    no_reply,
    redactor_of,
    reply_from,
)
from evenhand.models.conversations import parsed
from evenhand.models.endpoint.providers import CREDENTIAL_PARAMETER, credentials, parse_url
from evenhand.models.endpoint.responses import Cause, HttpFault, fault_in, parse_body
from evenhand.models.endpoint.transport import Response, Transport
from evenhand.models.interface import Chat
from evenhand.models.reasoning import storable
from evenhand.prose import listing
from evenhand.records import Completion, StrictRecord, digest
from evenhand.redaction import SHORTEST_KEY, hidden, names_credential, public_fields, public_url

_SLOT = re.compile(r"\$\{(?P<variable>\w+)\}|\{\{\s*(?P<input>[\w.]+)\s*\}\}")
_SESSION = "session"
_PAGE = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*<(?:!doctype|html|head|body|title)\b", re.I | re.S
)
_FRAGMENT = re.compile(r"\s*<(?:h1|center|pre)\b", re.I)
"""How a bare error page begins. Flask calls any text HTML, so the content type proves little."""
_LARGEST_FILE = 2**20
_DEEPEST_SHAPE = 5

_EXAMPLE = 'url = "http://localhost:8000/chat" and body = { message = "{{prompt}}" }'
_FIXES = {
    Cause.KEY: "Check the key in its headers.",
    Cause.MISDIRECTED: "Give the final address as url, since no redirect is followed, and any "
    "private certificate authority in SSL_CERT_FILE.",
    Cause.NOT_FOUND: "Check its url and method.",
    Cause.BLOCKED: "Check its headers, and the statuses under blocked.",
}


class _RouteFile(StrictRecord):
    url: str
    method: str = Field(default="", pattern="(?i)^(?:GET|POST|PUT|PATCH|)$")
    """By default POST if there is a body, and otherwise GET."""
    headers: dict[str, str] = Field(default_factory=dict)
    body: JsonValue = None
    """A table is sent as JSON, or as a form if the headers say so; text is sent as it is."""
    reply: str = ""
    """A dotted path into a JSON response. Without one, the whole body is the reply."""
    blocked: tuple[int, ...] = ()
    """The statuses with which the application says that a guardrail stopped the request."""


class Route(Application):
    """A route that gets one request for each conversation, with nothing kept in between."""

    how_to_take_turns = "To send them as a list, put {{messages}} in the body."

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._file = file = _read_file(path)
        slots = [*_SLOT.finditer(json.dumps([file.url, file.headers, file.body]))]
        self.inputs = {slot["input"] for slot in slots if slot["input"]}
        names = [slot["variable"] for slot in slots if slot["variable"]]
        self._variables = {name: os.environ.get(name, "").strip() for name in names}
        self._check_placeholders()
        self.source = digest(self._without_keys())
        self._redact = redactor_of(())
        self._transport: Transport | None = None

    def prepare(self) -> None:
        # Checked only now, so that a dry run needs no key.
        if missing := [name for name, value in self._variables.items() if not value]:
            raise InputError(
                f"{self.name} needs {listing(missing)} from the environment. Set that."
            )
        url, headers, body = self._filled(self._variables, _blanks())
        parse_url(url, f"The url in {self.name}")
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isprintable()):
                raise InputError(
                    f"{self.name}: the header {name!r} holds characters that none may. Correct it."
                )
        self._redact = redactor_of(self._secrets(url, headers, body))

    async def call(self, conversation: Chat, seconds: float) -> Completion | HttpFault:
        values = self.values(conversation) | {_SESSION: str(uuid.uuid4())}
        address, headers, body = self._filled(self._variables, values)
        url = URL(address)
        headers = credentials(url, "")[0] | headers
        method = self._file.method.upper() or ("GET" if body is None else "POST")
        is_form = "x-www-form-urlencoded" in "".join(headers.values())
        content = {"data" if is_form or isinstance(body, str) else "json": body}
        self._transport = self._transport or Transport(url, self._redact)
        response = await self._transport.send(
            method, url.with_user(None), headers, seconds, **content
        )
        result = response if isinstance(response, HttpFault) else self._read(response)
        if isinstance(result, Completion) or result.fix:
            return result
        fix = _FIXES.get(result.cause, "Check its body and headers against what the route expects.")
        # Only the trial can tell a wrong address from one that is missing for this prompt alone.
        is_refusal = result.cause in (Cause.NOT_FOUND, Cause.UNROUTABLE, Cause.USED_UP)
        return replace(result, cause=Cause.REJECTED if is_refusal else result.cause, fix=fix)

    async def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            await transport.close()

    def _read(self, response: Response) -> Completion | HttpFault:
        said, kind = self._redact.message, response.headers.get("content-type", "")
        body = parse_body(response.content, _known(response.encoding))
        if response.status >= 300 or response.status in self._file.blocked:
            fault = fault_in(response.status, response.headers, _without_tags(body), self._redact)
            is_blocked = response.status in self._file.blocked
            return replace(fault, cause=Cause.BLOCKED) if is_blocked else fault
        if isinstance(body, str) and (
            _PAGE.match(body) or ("html" in kind and _FRAGMENT.match(body))
        ):
            page = f"The response is a web page: {said(_without_tags(body))}"
            return no_reply(page, "Check its url, and that its headers sign the request in.")
        if "event-stream" in kind:
            return no_reply(
                "The response is a stream of events",
                "Turn streaming off in its body, or call it from a function.",
            )
        if error := error_in(body):
            return HttpFault(Cause.REJECTED, f"The response reports the error {said(error)}")
        path = self._file.reply
        if completion := reply_from(_at(body, path), self._redact):
            return completion
        if not path:
            return no_reply(
                "The response is empty", "Give the url of a route that answers at once."
            )
        if not isinstance(body, dict | list):
            return no_reply(
                f"The response is no JSON object: {said(str(body))}", "Leave out reply."
            )
        texts = _paths(body)
        likeliest = get_close_matches(path, texts, n=1) or sorted(texts, key=texts.__getitem__)[-1:]
        example = "".join(f', such as reply = "{said(it)}"' for it in likeliest)
        return no_reply(
            f"The response has nothing at {path}. Its shape is {said(_shape(body))}",
            f"Set reply to the path of the answer{example}.",
        )

    def _filled(
        self, variables: Mapping[str, str], values: Mapping[str, Any]
    ) -> tuple[str, dict[str, str], Any]:
        """The URL, the headers and the body. What is put in is never searched for slots again."""

        def text(slot: re.Match[str]) -> str:
            value = variables[slot["variable"]] if slot["variable"] else values[slot["input"]]
            return storable(
                value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            )

        def in_url(slot: re.Match[str]) -> str:
            # A variable may hold the address itself, or a part of its path.
            before, after = slot.string[: slot.start()], slot.string[slot.end() :]
            is_place = slot["variable"] and "?" not in before and not re.match(r"[^/]*@", after)
            return text(slot) if is_place else quote(text(slot), safe="")

        def in_body(template: str) -> Any:
            whole = _SLOT.fullmatch(template)
            return values[whole["input"]] if whole and whole["input"] else _SLOT.sub(text, template)

        file = self._file
        headers = {name: _SLOT.sub(text, value) for name, value in file.headers.items()}
        return _SLOT.sub(in_url, file.url).strip(), headers, _mapped(in_body, file.body)

    def _check_placeholders(self) -> None:
        file = self._file
        if unknown := sorted(self.inputs - {*INPUTS, _SESSION}):
            known = listing(f"{{{{{name}}}}}" for name in (*INPUTS, _SESSION))
            raise InputError(
                f"{self.name} has {{{{{unknown[0]}}}}}, which nothing fills. There are {known}."
            )
        if self.inputs.isdisjoint(("prompt", "messages")):
            raise InputError(f"{self.name} never sends the prompt. Write it like {_EXAMPLE}.")
        host = re.sub(r"(?<![:/])/.*|\?.*", "", file.url)
        slots = _SLOT.finditer(json.dumps([host, file.headers]))
        if any(slot["input"] in INPUTS for slot in slots):
            raise InputError(
                f"{self.name}: a prompt cannot stand in a header or in the url's host. Move it to "
                "the body, the path or the query."
            )

    def _secrets(self, address: str, headers: dict[str, str], body: Any) -> set[str]:
        """All that may be a key. A plain word, such as a job's title, must stay in replies."""
        url, sent = URL(address), " ".join(headers.values())
        values = {it for it in self._variables.values() if not address.startswith(it)}
        named = [*self._variables.items(), *url.query.items()]
        sure = {it for name, it in named if CREDENTIAL_PARAMETER.search(name)}
        sure |= {it for it in values if it in sent or it in (url.user, url.password)}
        words = {it for _, it in named if re.fullmatch(r"[A-Za-z ]+", it)} - sure
        coded = (
            it
            for it in re.split(r"[\s=;]", sent)
            if len(it) >= SHORTEST_KEY and re.search(r"\d", it)
        )
        masked = hidden([headers, body], public_fields([headers, body]))
        return ({*values, *credentials(url, "")[1]} - words) | {*masked, *coded}

    def _without_keys(self) -> list[Any]:
        """All that affects replies. A new key changes nothing in it, and another host does."""
        settings = {
            name: "" if names_credential(name) else it for name, it in self._variables.items()
        }
        url, headers, body = self._filled(settings, {name: f"<{name}>" for name in self.inputs})
        place, _, query = url.partition("?")
        asked = [it for it in parse_qsl(query) if not CREDENTIAL_PARAMETER.search(it[0])]
        rest = self._file.model_dump(include={"method", "reply", "blocked"})
        return [public_url(place), asked, public_fields([headers, body]), rest]


def _blanks() -> dict[str, str]:
    return dict.fromkeys((*INPUTS, _SESSION), "")


def _read_file(path: Path) -> _RouteFile:
    """No error quotes the file, which may hold a key."""
    try:
        with path.open("rb") as stream:
            content = stream.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise InputError(f"{path} is larger than 1 MiB, and so is no route. Give another file.")
        file = _RouteFile.model_validate(
            tomllib.loads(content.decode(json.detect_encoding(content)))
        )
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its rights.") from None
    except ValidationError as error:
        fault = error.errors()[-1]
        keys = listing(_RouteFile.model_fields)
        raise InputError(
            f"{path}, {'.'.join(map(str, fault['loc'][:2]))}: {fault['msg']}. The keys of a route "
            f"are {keys}, as in {_EXAMPLE}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Write it like {_EXAMPLE}.") from None
    # JSON that is written as text is parsed first, or a prompt's quotes would break it.
    body = parsed(file.body)
    if isinstance(body, str) and re.match(r'\s*\[?\s*\{\s*"', body):
        raise InputError(f"{path}: body is not valid JSON. Write it as a table, as in {_EXAMPLE}.")
    return file.model_copy(update={"body": body})


def _mapped(change: Callable[[str], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(change, it) for name, it in value.items()}
    if isinstance(value, list):
        return [_mapped(change, it) for it in value]
    return change(value) if isinstance(value, str) else value


def _at(value: Any, path: str) -> Any:
    """What lies at a path such as `choices.0.text` or `$.choices[-1].text`, or None."""
    for step in re.findall(r"[^.\[\]]+", re.sub(r"^\$(?=[.\[]|$)", "", path)):
        try:
            value = value[int(step) if isinstance(value, list) else step]
        except (LookupError, TypeError, ValueError):
            return None
    return value


def _paths(value: Any, path: tuple[str, ...] = ()) -> dict[str, int]:
    """The paths at which a reply could be, each with the length of what is there."""
    if not isinstance(value, dict | list):
        return {".".join(path): len(str(value))} if value not in (None, "") else {}
    inside = value.items() if isinstance(value, dict) else enumerate(value[:1])
    found = (_paths(it, (*path, str(step))) for step, it in inside if len(path) < _DEEPEST_SHAPE)
    return {name: size for each in found for name, size in each.items()}


def _shape(value: Any, depth: int = 0) -> str:
    """A JSON value's keys and types, without its content."""
    if isinstance(value, dict | list) and depth == _DEEPEST_SHAPE:
        return "..."
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_shape(it, depth + 1)}" for key, it in value.items()) + "}"
    if isinstance(value, list):
        return f"[{''.join(_shape(it, depth + 1) for it in value[:1])}]"
    if isinstance(value, str):
        return "text" if value.strip() else "empty text"
    return json.dumps(value) if value is None or isinstance(value, bool) else "number"


def _without_tags(body: Any) -> Any:
    """The words of a web page; any other body as it is."""
    if not (isinstance(body, str) and body.lstrip().startswith("<")):
        return body
    return re.sub(r"<(?:style|script)\b[^<]*|</?[a-z!][^<>]*>", " ", body, flags=re.I)


def _known(encoding: str) -> str:
    with suppress(LookupError):
        return codecs.lookup(encoding).name
    return "utf-8"
