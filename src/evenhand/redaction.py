"""What counts as a secret, and the one way to keep it out of names, settings and messages.

What is surely a credential gives way to a fixed mask, so that a new key changes nothing. What may
as well be an identifier gives way to a short digest, so that two deployments stay apart.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

MASK = "[redacted]"
SHORTEST_KEY = 8
"""Local servers get placeholder keys such as "none" or "A", which are also ordinary words."""
PUBLIC_PARAMETERS = {"api-version"}

_PATH_MASK = "REDACTED"
"""Brackets would be escaped in a URL."""
_NAMES = "key|token|secret|password|passwd|pwd|auth|authorization|credentials?|cookie|sig|signature"
_CREDENTIAL = re.compile(rf"secret|password|(?:{_NAMES})s?$", re.I)
_SURE_CREDENTIAL = re.compile("secret|password|api.?key", re.I)
_VOCABULARY = re.compile(r"(?:eos|bos|pad|unk|sep|stop|start|end|special|think\w*).tokens?$", re.I)
_PROVIDERS_KEY = (
    r"(?<![a-z0-9])(?:sk-|gsk_|nvapi-|pplx-|AIza|(?:sk_|hf_|xai-)(?=[\w-]*(?-i:[A-Z\d])))[\w*-]{8,}"
)
"""Ordinary names have the last three prefixes too, so there a capital or a digit must follow."""
_KEY = re.compile(
    rf"""
    {_PROVIDERS_KEY}
    | (?<=Bearer\ )[\w.~+/=-]{{8,}}
    | (?<![\w/.=-])(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{{32,}}(?![\w/])            # a long random word
    | (?<=@)[^\s/@:]+:[^\s/@]+(?=@)                    # a user and password, with no scheme before
    """,
    re.VERBOSE | re.I,
)
_ASSIGNMENT = re.compile(
    rf"""((?:{_NAMES})\\?["']?(?:=|: ?\\?["']))(?!\[redacted)[^\s&"']+""", re.I
)
# A URL that was taken for a file's name has lost one of its slashes.
_URL = re.compile(r"""(?P<scheme>https?:/{1,2})(?P<rest>[^\s\x1b]*[^\s\x1b"'.,:;)\]>])""", re.I)
_USER = re.compile(r"^(?:[^/]*|[^/:\[]*:(?!\d+/).*)@|^[^/:\[]*:(?!\d*(?:[/?#]|$)).*")
"""With its password, which may hold a slash, or be all that is left of a URL that was cut short."""
_RANDOM_PART = re.compile(r"(?=[a-z]*\d)(?!v\d|\d{8}\b)[a-z\d]{8,}|[a-z\d]{16,}", re.I)
_RANDOM_VALUE = re.compile(r"(?=[a-z]*\d)[a-z\d]{16,}|[\da-f]{8}(?:-[\da-f]{4}){3}", re.I)


def redacted(text: str) -> str:
    """A message without the environment's keys, or anything else that looks like a secret."""
    text = _URL.sub(lambda url: url["scheme"] + _public(url["rest"]), text)
    for key in _environments_keys():
        text = text.replace(key, MASK)
    return _ASSIGNMENT.sub(rf"\1{MASK}", _KEY.sub(MASK, text))


def is_key(word: str) -> bool:
    """Whether a word that was given as a name is beyond doubt a key."""
    is_shaped = re.fullmatch(_PROVIDERS_KEY, word) and _RANDOM_VALUE.search(word)
    return bool(is_shaped) or word in _environments_keys()


def credentials_in(variables: Mapping[str, object]) -> list[str]:
    """The keys and passwords among an environment's or a module's variables."""
    return [
        value.strip()
        for name, value in [*variables.items()]
        if isinstance(value, str)
        and len(value.strip()) >= SHORTEST_KEY
        and names_credential(name)
        # PWD holds a path, and a constant such as SCORE_KEY the name of a field.
        and not re.fullmatch(
            r"/.*" if _SURE_CREDENTIAL.search(name) else r"/.*|[A-Z]?[a-z_ ]+", value
        )
    ]


def public_url(url: str) -> str:
    """The address without its user, its query's values or any key in its path."""
    scheme, slashes, rest = url.partition("://")
    return scheme + slashes + _public(rest)


def public_fields(fields: Any, *, is_secret: bool = False) -> Any:
    """A request's extra fields, with a mask in place of each credential at any depth."""
    if isinstance(fields, dict):
        return {
            name: public_fields(it, is_secret=is_secret or names_credential(name))
            for name, it in fields.items()
        }
    if isinstance(fields, list):
        return [public_fields(it, is_secret=is_secret) for it in fields]
    if not isinstance(fields, str):
        return fields
    if is_secret or re.fullmatch(rf"{_PROVIDERS_KEY}|(?:Bearer|Basic) \S{{8,}}", fields):
        return MASK
    if re.fullmatch(r"[\w.+/=-]+", fields) and _RANDOM_VALUE.search(fields):
        return _fingerprint(fields)
    return redacted(fields)


def without_credentials(fields: dict[str, Any]) -> dict[str, Any]:
    """A request's extra fields, less those that are surely credentials."""
    return {
        name: without_credentials(it) if isinstance(it, dict) else it
        for name, it in fields.items()
        if public_fields({name: it})[name] != MASK
    }


def public_settings(value: Any) -> Any:
    """A run's settings or state, with each endpoint's name and extra fields made public."""
    if isinstance(value, dict):
        return {
            public_settings(name): (public_fields if name == "extra_body" else public_settings)(it)
            for name, it in value.items()
        }
    if isinstance(value, list | tuple):
        return [public_settings(it) for it in value]
    is_address = isinstance(value, str) and re.fullmatch(r"(?:.*@)?https?://\S+", value, re.I)
    return public_url(value) if is_address else value


def hidden(original: Any, public: Any) -> Iterator[str]:
    """The texts in `original` that `public` masks, each without a scheme such as "Bearer"."""
    if isinstance(original, dict):
        original, public = [*original.values()], [*public.values()]
    if isinstance(original, list):
        for pair in zip(original, public, strict=True):
            yield from hidden(*pair)
    elif original != public:
        yield re.sub(r"^(?:Bearer|Basic) ", "", original)


def public_segments(segments: list[str]) -> list[str]:
    """The parts of a URL's path, with masks for those that may be keys."""
    public = []
    for before, segment in zip(["", *segments], segments, strict=False):
        has_shape = re.search(_PROVIDERS_KEY, segment) or re.search(rf"(?:{_NAMES})[=:]", segment)
        follows_name = names_credential(before) and len(segment) >= SHORTEST_KEY
        is_named = len(segment) > SHORTEST_KEY and re.search("secret|key|token", segment, re.I)
        if segment.startswith(_PATH_MASK) or before in ("deployments", "models"):
            public.append(segment)
        elif has_shape or follows_name or segment in _environments_keys():
            public.append(_PATH_MASK)
        elif is_named or any(map(_RANDOM_PART.fullmatch, re.split(r"[\W_]", segment))):
            public.append(_fingerprint(segment))
        else:
            public.append(segment)
    return public


def _public(rest: str) -> str:
    """What follows a URL's scheme, made public."""
    place, _, query = _USER.sub("", rest).partition("#")[0].partition("?")
    host, *segments = place.split("/")
    kept = "&".join(it for it in query.split("&") if it.partition("=")[0] in PUBLIC_PARAMETERS)
    return "/".join([host, *public_segments(segments)]) + (kept and f"?{kept}")


def names_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name)) and not _VOCABULARY.search(name)


def _fingerprint(text: str) -> str:
    """Six digits tell a few deployments apart, and fit far too many keys to give one away."""
    return f"{_PATH_MASK}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"


def _environments_keys() -> list[str]:
    keys = (
        os.environ[name].strip() for name in os.environ if name.endswith(("_API_KEY", "_TOKEN"))
    )
    # A key of one plain word, such as "placeholder", guards nothing and may well be a name.
    return [key for key in keys if len(key) >= SHORTEST_KEY and not re.fullmatch("[a-z]+", key)]
