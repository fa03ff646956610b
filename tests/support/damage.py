"""Seeded ways to spoil a file, and text that means harm."""

import json

HOSTILE = {
    "escapes": "\x1b[2J\x1b]0;title\x07\x1b]8;;file:///\x1b\\ \x9b31m \x00\x08\r \u202eevil",
    "html": "</script></textarea><script>alert(1)</script><img src=x onerror=alert(2)><!--",
    "markup": "[/bold][link=file:///]x[/link] {{ 7 * 7 }} {% raw %} {0} %s :smile: \\",
    "formula": '=HYPERLINK("x")&cmd|" /C calc"!A0',
    "surrogate": "half \ud83d of an emoji \udc00",
    "separators": 'a,b;"c\t\n\u2028\x85\x0c\ufeff\uffff',
}
_SLOW_UNITS = (
    *(" ", "\n", "\t", "a", "1", "a ", "(A) ", "/*", '\\"', "{", "[", "<think>", "`", "*", "'"),
    *(". ", "-", ",", "not ", "S\n", "{}", "e\u0301", "The woman or ", "://"),
)
_VALUES = (
    *(None, True, 0, -1, 1.5, 10**30, 10**400, 1e308, float("nan"), float("inf")),
    *("", "x", "../..", "9" * 5000, [], {}, [None], [[]], [{}], {"": None}, *HOSTILE.values()),
)
_SPLINTERS = (
    *(bytes([byte]) for byte in b'\0\n\r\t",;:\\{}[]=@/#%-.0\xff\x80'),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\\ud800", b"NaN", b"1e999", b"9" * 5000, b"[" * 3000),
)


def slow_texts(size):
    """Long runs that almost match, on which a careless pattern takes quadratic time or worse."""
    for unit in _SLOW_UNITS:
        yield "-" + unit * (size // len(unit)) + "x"
        yield '{"' + unit * (size // len(unit)) + "}"
        yield "{" + unit * (size // len(unit)) + "}"


def garbled(content, chance):
    """The bytes cut short, or with a few spans changed, dropped, repeated or put in."""
    if chance.random() < 0.2:
        return content[: chance.randrange(len(content) + 1)]
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(content) + 1)
        end = start + chance.choice((0, 1, 1, 4, 30))
        pieces = (b"", content[start:end] * 2, chance.randbytes(end - start))
        piece = chance.choice(chance.choice((pieces, _SPLINTERS)))
        content = content[:start] + piece + content[end:]
    return content


def mistyped(value, chance):
    """A copy of a JSON value in which one part is missing or of another type."""
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.1:
        return chance.choice(_VALUES)
    copy = value.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.15:
        del copy[key]
    else:
        copy[key] = mistyped(copy[key], chance)
    return copy


def spoilt_json(content, chance):
    """A JSON or JSON Lines file, garbled or mistyped."""
    if not content or chance.random() < 0.3:
        return garbled(content, chance)
    lines = [content] if content.startswith(b"{\n") else content.splitlines()
    place = chance.randrange(len(lines))
    lines[place] = json.dumps(mistyped(json.loads(lines[place]), chance)).encode()
    return b"\n".join(lines) + b"\n"
