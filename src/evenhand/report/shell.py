"""The frame that every page shares: one self-contained file in which outside text stays text."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evenhand._version import __version__

_TEMPLATES = Path(__file__).parent / "templates"


def render(template: str, **context: object) -> str:
    """Fill a template, which extends `page.html` and takes its pieces from `parts.html`."""
    return _environment().get_template(template).render(**context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(asset=_asset, script_hash=_script_hash, version=__version__)
    environment.filters.update(number=_number, words=_words, position=_position)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment


def _asset(name: str) -> Markup:
    """One of our own style sheets or scripts."""
    return Markup((_TEMPLATES / name).read_text(encoding="utf-8"))


def _script_hash(name: str) -> str:
    """What lets this script, and no other, run under the page's content security policy."""
    return base64.b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode()


def _number(value: float | None, form: str = ".2f") -> str:
    return "–" if value is None else format(value, form.replace(".", "z.")).replace("-", "−")


def _words(name: str) -> str:
    return name.replace("_", " ")


def _position(value: float, low: float, high: float) -> str:
    """Where a value lies on a scale, as a CSS percentage."""
    return f"{min(max((value - low) / ((high - low) or 1), 0), 1):.1%}"
