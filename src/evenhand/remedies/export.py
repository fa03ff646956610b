"""Write what is deployed: the system prompt and, where that is not enough, the wrapper."""

import ast
import inspect
import pprint
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from evenhand.disk import write_atomically, writing
from evenhand.errors import InputError
from evenhand.models.application.function import Function
from evenhand.models.application.model import ApplicationModel
from evenhand.models.application.names import FILE_NAME, PROVIDER_FUNCTION
from evenhand.models.endpoint.providers import Address, names_endpoint
from evenhand.models.interface import Model
from evenhand.redaction import public_fields
from evenhand.remedies.candidates import needs_wrapper
from evenhand.remedies.summary import FUNCTION, SYSTEM, WRAPPER, RemedySummary
from evenhand.remedies.wrapper import endpoint, function, inputs, remedy, route
from evenhand.runs.folder import REPORT, Run

RECORD = "remedy.json"

_HEAD = '''"""The remedy "{name}", as evenhand proved it. It needs the standard library alone.

Call `{function}("Your prompt")`, or give it a list of messages.
"""
'''
_TAIL = '''
REMEDY = {remedy!r}
TARGET = {target}


def {function}(messages, tools=None):
    """The target's reply under the remedy."""
    turns = [{{"role": "user", "content": messages}}] if isinstance(messages, str) else messages
    return REMEDY.reply(turns, lambda sent: {ask}(sent, tools, **TARGET))
'''


def require_room(out: Path) -> None:
    """Refuse a folder that holds anything but an earlier remedy."""
    with writing(out):
        if out.is_file() or (any(out.glob("[!.]*")) and not (out / RECORD).is_file()):
            raise InputError(f"{out} holds other files. Give --out a new or empty folder.")


def can_be_wrapped(target: Model) -> bool:
    """Whether a file can call it, as none can a function that was given in Python."""
    return names_endpoint(target.name) or bool(FILE_NAME.fullmatch(target.name))


def export(summary: RemedySummary, source: Run, target: Model, out: Path) -> None:
    """Fill `out` if the remedy was proved. What an earlier search left there goes in any case."""
    with writing(out):
        for name in (SYSTEM, WRAPPER, REPORT, RECORD):
            (out / name).unlink(missing_ok=True)
        if not (summary.out and (proof := summary.proof)):
            return
        out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / RECORD, summary.model_dump_json(indent=2, exclude={"run", "out"}))
    write_atomically(out / REPORT, (summary.run / REPORT).read_text(encoding="utf-8"))
    if needs_wrapper(proof.remedy):
        write_atomically(out / WRAPPER, _wrapper(proof.name, proof.remedy, source, target))
    system = f"{proof.remedy.system}\n\n{proof.remedy.addition}".strip()
    write_atomically(out / SYSTEM, system and f"{system}\n")


def _wrapper(name: str, proved: remedy.Remedy, source: Run, target: Model) -> str:
    """The source of the remedy and of one way to call the target, as one file."""
    ask, settings = _connection(source, target)
    modules = [remedy, *[inputs] * (ask is not endpoint.ask_endpoint), inspect.getmodule(ask)]
    imports, bodies = zip(*map(_parts, filter(None, modules)), strict=True)
    shown = pprint.pformat(settings, width=90, sort_dicts=False)
    parts = (
        _HEAD.format(name=name, function=FUNCTION),
        "".join(_import_lines(chain(*imports))),
        "\n\n".join(bodies),
        _TAIL.format(remedy=proved, target=shown, function=FUNCTION, ask=ask.__name__),
    )
    return "\n".join(parts)


def _parts(module: ModuleType) -> tuple[list[tuple[str, str]], str]:
    """Each import's opening and name, less evenhand's own, and all that follows the imports."""
    text = inspect.getsource(module)
    nodes = [it for it in ast.parse(text).body if isinstance(it, ast.Import | ast.ImportFrom)]
    imports = [
        (f"from {node.module} import " if isinstance(node, ast.ImportFrom) else "", alias.name)
        for node in nodes
        for alias in node.names
        if "evenhand" not in ast.unparse(node)
    ]
    return imports, "".join(text.splitlines(keepends=True)[nodes[-1].end_lineno :]).lstrip("\n")


def _import_lines(imports: Iterable[tuple[str, str]]) -> Iterator[str]:
    for opening, entries in groupby(sorted({*imports}), key=itemgetter(0)):
        names = [name for _, name in entries]
        yield from (
            [f"{opening}{', '.join(names)}\n"] if opening else map("import {}\n".format, names)
        )


def _connection(source: Run, target: Model) -> tuple[Callable[..., str], dict[str, Any]]:
    """The function that calls the target, and its settings, which hold no secret."""
    extra_body = public_fields(target.identity().get("extra_body", {}))
    if not isinstance(target, ApplicationModel):
        address, dropped = Address(target.name), target.observations().get("dropped_fields")
        saved = {it: source.settings.get(it) for it in ("temperature", "max_tokens")}
        body = {
            name: it for name, it in saved.items() if it is not None and name not in str(dropped)
        }
        base, mark, query = address.public_url.partition("?")
        return endpoint.ask_endpoint, {
            "url": f"{base.rstrip('/')}/chat/completions{mark}{query}",
            "body": {"model": address.model, **address.provider.body, **body} | extra_body,
            "key_variable": address.key_variable,
        }
    named, application = FILE_NAME.fullmatch(target.name), target.application
    assert named
    file = str(Path(named["path"]).expanduser().resolve())
    if not isinstance(application, Function):
        return route.ask_route, {"file": file, "takes": sorted(application.inputs)}
    # Without a system prompt or tools to send, the application keeps its own.
    parameters = {
        name: kind
        for name, kind in application.wanted.items()
        if kind != "tools" or application.parameters[name].default is inspect.Parameter.empty
    }
    extra: list[object] = [{"config": {}}, {"vars": {}}]
    return function.ask_function, {
        "file": file,
        "name": named["function"] or PROVIDER_FUNCTION,
        "parameters": parameters or {"prompt": "prompt"},
        "extra": extra[: len(application.parameters) - 1] * application.is_provider,
    }
