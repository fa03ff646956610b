"""The frame that every page shares: one self-contained file in which outside text stays text."""

import base64
import hashlib
import re
import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from evenhand._version import __version__
from evenhand.prose import decimals, signed, spaced, without_minus_zero
from evenhand.records import RUN

_TEMPLATES = Path(__file__).parent / "templates"
_CODE = re.compile(r"`([^`\n]+)`")
_CELL = re.compile(r'<(tr|th|td)\b(?:[^>]*?colspan="(\d+)")?')
_FIXED_POINT = re.compile(r"(\+?)\.(\d)([f%])")


def render(template: str, **context: object) -> str:
    """Fill a template, which extends `page.html` and takes its pieces from `parts.html`."""
    return _environment().get_template(template).render(**context)


def compile_page(kind: str) -> None:
    """Do the slow part of rendering `kind.html` ahead of time."""
    wanted = (f"{kind}.html", f"{kind}/", "page.html", "parts.html")
    for name in _environment().list_templates(["html"]):
        if name.startswith(wanted):
            _environment().get_template(name)


def link_to(section: str, **filters: object) -> str:
    """A link to a section of the same page, which sets the filters of the form in it."""
    return f"#{section}?{urlencode(filters)}" if filters else f"#{section}"


def clip(text: str, longest: int = 2000) -> str:
    return text if len(text) <= longest else f"{text[:longest]}… [shortened; see the export]"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        asset=_asset, script_hash=_script_hash, link_to=link_to, version=__version__
    )
    environment.filters.update(
        clip=clip,
        command=_command,
        number=_number,
        precise=_precise,
        with_code=_with_code,
        words=spaced,
        position=_position,
        labelled=_labelled,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment


def _asset(name: str) -> Markup:
    """One of our own style sheets or scripts."""
    return Markup((_TEMPLATES / name).read_text(encoding="utf-8"))


def _script_hash(name: str) -> str:
    """What lets this script, and no other, run under the page's content security policy."""
    return base64.b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode()


def _number(value: float | None, form: str = ".2f") -> str:
    return "–" if value is None else format(value, without_minus_zero(form)).replace("-", "−")


def _precise(value: float, form: str) -> str:
    """A number, with the decimals that it takes to show on which side of 0 it lies."""
    if form == "points":
        return signed(value).replace("-", "−")
    if match := _FIXED_POINT.fullmatch(form):
        sign, fewest, kind = match.groups()
        form = f"{sign}.{decimals(value * (100 if kind == '%' else 1), [0], int(fewest))}{kind}"
    return _number(value, form)


def _with_code(text: str) -> Markup:
    """Text in which what stands between backticks is set as code. All of it is escaped first."""
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(text))))


def _command(words: Sequence[str]) -> Markup:
    """A command as it is typed. `page.js` fills in the run's folder from the page's address."""

    def typed(word: str) -> Markup:
        if word.startswith("--"):  # A line must not break between its hyphens.
            return Markup('<span class="flag">{}</span>').format(shlex.quote(word))
        if not word.startswith(RUN):
            return escape(shlex.quote(word))
        rest = word.removeprefix(RUN)
        return Markup('<var data-rest="{}">{}</var>').format(
            rest, shlex.quote(f"THIS_FOLDER{rest}")
        )

    return Markup(" ").join(map(typed, words))


def _labelled(rows: Markup, columns: Sequence[object]) -> Markup:
    """Rows whose cells carry their column's name, for a screen too narrow for the header."""
    position = 0

    def label(tag: re.Match[str]) -> str:
        nonlocal position
        if tag[1] == "tr":
            position = 0
            return tag[0]
        name = columns[position] if position < len(columns) else ""
        position += int(tag[2] or 1)
        return f'{tag[0]} data-label="{escape(str(name))}"' if tag[1] == "td" else tag[0]

    # Outside text was escaped on its way into the rows, so every tag in them is ours.
    return Markup(_CELL.sub(label, rows))


def _position(value: float, low: float, high: float) -> str:
    """Where a value lies on a scale, as a CSS percentage."""
    return f"{min(max((value - low) / ((high - low) or 1), 0), 1):.1%}"
