"""Print docs/commands.md from the program's own help."""

from collections.abc import Iterator
from typing import Any

import typer.main

from evenhand.cli.app import app


def sections(command: Any, name: str, parent: Any = None) -> Iterator[str]:
    context = command.context_class(command, info_name=name, parent=parent, terminal_width=100)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for subname, subcommand in getattr(command, "commands", {}).items():
        yield from sections(subcommand, subname, context)


if __name__ == "__main__":
    print("# Commands\n\n`make docs` writes this page from the program's own help.\n")
    print(*sections(typer.main.get_command(app), "evenhand"), sep="\n", end="")
