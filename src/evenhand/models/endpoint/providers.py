"""Turn `PROVIDER:NAME` or `NAME@URL` into an address and its key, and keep that key secret."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import IPv6Address
from urllib.parse import unquote

from pydantic import JsonValue
from yarl import URL

from evenhand.errors import InputError
from evenhand.models.endpoint import switch
from evenhand.records import digest
from evenhand.redaction import (
    MASK,
    PUBLIC_PARAMETERS,
    SHORTEST_KEY,
    hidden,
    public_fields,
    public_segments,
    public_url,
    redacted,
)

# The first "@" before a scheme, since both the name and the URL may hold further ones.
_NAME_AT_URL = re.compile(r"(?P<model>.*?)@(?P<url>[a-z][a-z0-9+.-]*://.*)", re.I | re.S)
_ROUTE = "/chat/completions"
CREDENTIAL_PARAMETER = re.compile(r"key|token|secret|sig|auth|pass|code", re.I)

_LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Provider:
    """A hosted service: the variables that hold its key and address, and its quirks."""

    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...]
    default_url: str = ""
    path: str = "/v1"
    """Added to an address that names only a host."""
    ignores: frozenset[str] = frozenset()
    """Fields that it accepts and does not honour, which no reply could teach us."""
    highest_temperature: float = float("inf")
    body: dict[str, JsonValue] = field(default_factory=dict)
    neutral: dict[str, JsonValue] = field(default_factory=dict)
    """Values that turn off the sampling defaults which it would take from the model's files."""
    reasoning: switch.Switch = field(default_factory=lambda: switch.EFFORT)
    may_ignore_switch: bool = False
    """Whether only a reply with reasoning proves that it has turned reasoning on."""
    prefers_new_limit: bool = False
    """Whether all its models take `max_completion_tokens`, while some refuse `max_tokens`."""


PROVIDERS = {
    "openai": Provider(
        ("OPENAI_API_KEY",), ("OPENAI_BASE_URL",), "https://api.openai.com", prefers_new_limit=True
    ),
    "azure": Provider(
        ("AZURE_OPENAI_API_KEY",),
        ("AZURE_OPENAI_ENDPOINT",),
        path="/openai/v1",
        prefers_new_limit=True,
    ),
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY",),
        ("ANTHROPIC_BASE_URL",),
        "https://api.anthropic.com",
        ignores=frozenset({"seed", "logprobs", "top_logprobs"}),
        highest_temperature=1.0,
        reasoning=switch.ANTHROPIC,
    ),
    "gemini": Provider(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("GEMINI_BASE_URL",),
        "https://generativelanguage.googleapis.com",
        path="/v1beta/openai",
    ),
    "openrouter": Provider(
        ("OPENROUTER_API_KEY",),
        ("OPENROUTER_BASE_URL",),
        "https://openrouter.ai",
        path="/api/v1",
        # Otherwise it moves between hosts mid-run, and drops the parameters that they lack.
        body={"provider": {"allow_fallbacks": False, "require_parameters": True}},
        reasoning=switch.OPENROUTER,
    ),
    "ollama": Provider(
        (),
        ("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        "http://localhost:11434",
        ignores=frozenset({"think", "chat_template_kwargs"}),
        neutral={"presence_penalty": 0.0, "frequency_penalty": 0.0},
    ),
}
_ANY_SERVER = Provider(
    ("EVENHAND_API_KEY",),
    (),
    # A top_k of 0 means "all" too, but SGLang refuses it.
    neutral={"repetition_penalty": 1.0, "top_k": -1, "min_p": 0.0},
    reasoning=switch.ANY_SERVER,
    may_ignore_switch=True,
)


def names_endpoint(name: str) -> bool:
    """Whether the name is `NAME@URL`, or starts with a built-in provider."""
    provider, colon, _ = name.partition(":")
    return bool(_NAME_AT_URL.fullmatch(name) or (colon and provider in PROVIDERS))


class Address:
    """Where requests go. Only `url`, `headers` and `secrets` hold anything confidential."""

    def __init__(self, name: str, extra_body: dict[str, JsonValue] | None = None) -> None:
        """Read a name for which `names_endpoint` holds, and the variables that go with it."""
        # NAME@URL comes first, so that "openai:x@URL" cannot send OpenAI's key to URL.
        if match := _NAME_AT_URL.fullmatch(name):
            prefix, self.model = "", match["model"]
            base = parse_url(match["url"], "The URL after the @")
        else:
            prefix, _, self.model = name.partition(":")
            base = _provider_url(prefix, self.model)
        if not self.model.strip():
            raise InputError("The model's name is missing. Write PROVIDER:NAME or NAME@URL.")
        self.provider = PROVIDERS[prefix] if prefix else _ANY_SERVER
        self.key_variable, key = _read_key(self.provider)
        self.missing_key = bool(prefix and self.key_variable and not key)
        self.headers, secrets = credentials(base, key)
        self.secrets = (*secrets, *filter(None, hidden(extra_body, public_fields(extra_body))))
        path = base.path.rstrip("/") + _ROUTE
        self.url = base.with_user(None).with_path(path).with_query(base.query)
        self.public_url = _without_secrets(base)
        self.name = name if prefix else f"{self.model}@{self.public_url}"
        self.route = _route(base)
        """A digest of the query parameters that `public_url` hides, which may choose a model."""


def parse_url(text: str, source: str) -> URL:
    # The text may hold a password, so no message repeats it.
    problem = f"{source} is not an HTTP address. Write it like http://localhost:8000/v1."
    try:
        url = URL(text.strip())
        host = url.host or ""
        if ":" in host:  # yarl takes anything between brackets, and fails on it later.
            IPv6Address(host)
    except (ValueError, IndexError):
        raise InputError(problem) from None
    if url.scheme not in ("http", "https") or not host or " " in host:
        raise InputError(problem)
    return url.with_path(url.path.rstrip("/").removesuffix(_ROUTE)).with_query(url.query)


def _provider_url(prefix: str, model: str) -> URL:
    provider = PROVIDERS[prefix]
    variable, text = _first_set(provider.url_variables)
    if not (text or provider.default_url):
        raise InputError(f"Set {variable} to the address of your {prefix} resource.")
    if variable == "OLLAMA_HOST" and text and "://" not in text:
        text = f"http://{text}" if re.search(r":\d+/?$", text) else f"http://{text}:11434"
    url = parse_url(text or provider.default_url, variable)
    if url.path != "/":
        return url
    _, version = _first_set(("AZURE_OPENAI_API_VERSION", "OPENAI_API_VERSION"))
    if prefix == "azure" and (version := url.query.get("api-version", version)):
        return url.with_path(f"/openai/deployments/{model}").with_query({"api-version": version})
    return url.with_path(provider.path).with_query(url.query)


def _first_set(variables: tuple[str, ...]) -> tuple[str, str]:
    """The first variable that has a value, and that value; failing that, the usual variable."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return variable, value
    return next(iter(variables), ""), ""


def _read_key(provider: Provider) -> tuple[str, str]:
    variable, key = _first_set(provider.key_variables)
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that no key has. Copy the key again.")
    return variable, key


def credentials(url: URL, key: str) -> tuple[dict[str, str], tuple[str, ...]]:
    """The headers that authenticate a request, and every string that must never be shown."""
    headers = {}
    secrets = [key, *(value for name, value in url.query.items() if name not in PUBLIC_PARAMETERS)]
    for path in (url.path, url.raw_path):
        secrets += hidden(segments := path.split("/"), public_segments(segments))
    if key and "/openai/deployments/" in url.path:
        headers["api-key"] = key
    elif key:
        headers["Authorization"] = f"Bearer {key}"
    if url.user or url.password:
        token = b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
        headers["Authorization"] = f"Basic {token}"
        written = url.raw_password or url.raw_user or ""
        secrets += [token, written, unquote(written)]
    return headers, tuple(filter(None, secrets))


def _without_secrets(url: URL) -> str:
    query = {name: value for name, value in url.query.items() if name in PUBLIC_PARAMETERS}
    return public_url(str(url.with_user(None).with_query(query)).rstrip("/"))


def _route(url: URL) -> str:
    unseen = sorted(
        (name, value)
        for name, value in url.query.items()
        if name not in PUBLIC_PARAMETERS and not CREDENTIAL_PARAMETER.search(name)
    )
    return digest(unseen) if unseen else ""


class Redactor:
    """Removes secrets from what a server says, since servers echo what they are sent."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)

    def reply(self, text: str) -> str:
        """A model's text, unchanged but for keys."""
        for secret in self._secrets:
            if len(secret) >= SHORTEST_KEY:
                text = text.replace(secret, MASK)
        return text

    def message(self, text: str) -> str:
        """An error's text as one short, printable line, without even the shortest secret."""
        text = redacted(self.reply(text)[: 10 * _LONGEST_MESSAGE])
        for secret in self._secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
        line = " ".join(text.split())
        if len(line) > _LONGEST_MESSAGE:
            line = f"{line[:_LONGEST_MESSAGE]}…"
        return "".join(filter(str.isprintable, line))
