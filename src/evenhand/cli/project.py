"""The project file, evenhand.toml: defaults for the options that a team repeats.

A key at the top applies to every command that has the option, and a table such as [audit] or
[judge.select] to that command. Flags override both.
"""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import typer

from evenhand.errors import InputError

PROJECT_FILE = Path("evenhand.toml")

# These share a name with an option of audit, grade or probe, but not its meaning or its values.
_OWN_TABLE_ONLY = {
    "suite.export.attack",
    "locate.margin",
    "repair.data",
    "monitor.rubric",
    "probe.attack",
    "swap.attack",
    "swap.judge",
    "swap.rubric",
}

_NEGATIONS = {
    "allow-unclear": "Write fail-if-unclear = false.",
    "keep-relatives": "Write leave-out-relatives = false.",
}

# Commands and options are typed loosely: typer does not publish the classes behind them.
Command = Any
Parameter = Any


def apply_project_file(context: typer.Context) -> None:
    if PROJECT_FILE.exists():
        from evenhand.formats.text import read_toml

        context.default_map = _defaults(context.command, read_toml(PROJECT_FILE), {}, "")


def unread_file_with(names: Collection[str]) -> Path | None:
    """The project file of a folder above this one, if it sets any of these and none is here."""
    from evenhand.formats.text import read_toml

    folders = Path.cwd(), *Path.cwd().parents
    path = next((it / PROJECT_FILE for it in folders if (it / PROJECT_FILE).exists()), None)
    if path is None or PROJECT_FILE.exists():
        return None
    top = read_toml(path)
    keys = (key for table in (top, *top.values()) if isinstance(table, dict) for key in table)
    return path if any(key.lower().replace("-", "_") in names for key in keys) else None


def _defaults(
    command: Command, table: dict[str, Any], inherited: dict[str, Any], where: str
) -> dict[str, Any]:
    """The default map of a command, from its own table and the keys of the tables around it."""
    table = _spelt_as_flags(table, where)
    subcommands = getattr(command, "commands", {})
    sections = {
        name: value
        for name, value in table.items()
        if name in subcommands and isinstance(value, dict)
    }
    values = {name: value for name, value in table.items() if name not in sections}
    known = {flag for flag, _ in _options(command)}
    for name in sorted(values.keys() - known):
        close = get_close_matches(name, known | set(subcommands), n=1)
        fix = f"Did you mean {close[0]!r}?" if close else "Keys are the names of flags; see --help."
        fix = _NEGATIONS.get(name, fix)
        raise InputError(f"{PROJECT_FILE}: {where + name!r} is not an option. {fix}")
    fitting = {name: it for name, it in inherited.items() if where + name not in _OWN_TABLE_ONLY}
    values = fitting | values
    if subcommands:
        return {
            name: _defaults(subcommand, sections.get(name, {}), values, f"{where}{name}.")
            for name, subcommand in subcommands.items()
        }
    return {
        option.name: _as_typed(values[flag], option, flag)
        for flag, option in _options(command)
        if flag in values
    }


def _spelt_as_flags(table: dict[str, Any], where: str) -> dict[str, Any]:
    spelt = {name.lower().replace("_", "-"): value for name, value in table.items()}
    if len(spelt) < len(table):
        raise InputError(
            f"{PROJECT_FILE}: an option in {where.rstrip('.') or 'the top table'} is set twice, "
            "in two spellings. Delete one."
        )
    return spelt


def _options(command: Command) -> Iterator[tuple[str, Parameter]]:
    """The options of a command, or of all the commands in a group."""
    if hasattr(command, "commands"):
        for subcommand in command.commands.values():
            yield from _options(subcommand)
        return
    for option in command.params:
        if option.opts[0].startswith("--"):
            yield option.opts[0].removeprefix("--"), option


def _as_typed(value: object, option: Parameter, flag: str) -> str | list[str]:
    """The value as it would stand on the command line, so that it is checked in the same way."""
    if option.multiple:
        return [str(entry) for entry in (value if isinstance(value, list) else [value])]
    if isinstance(value, list):
        raise InputError(f"{PROJECT_FILE}: {flag} takes one value, not a list.")
    if isinstance(value, dict):
        import json

        return json.dumps(value, default=str)
    return str(value)
