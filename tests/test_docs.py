"""The manual describes the program as it is."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import evenhand
from evenhand.cli.app import app

from support.server import Server

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def test_the_command_reference_is_current():
    script = [sys.executable, ROOT / "scripts" / "command_reference.py"]
    written = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert written == (DOCS / "commands.md").read_text(), "run make docs"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    ]
    assert links
    assert not [link for link in links if not link.exists()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_use_real_commands_and_flags(page):
    blocks = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.S))
    for line in re.findall(r"^evenhand (.*)", blocks.replace("\\\n", " "), re.M):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_the_public_names_exist_and_are_those_documented():
    documented = set(re.findall(r"`(\w+)`", (DOCS / "python.md").read_text()))
    public = set(evenhand.__all__) - {"__version__"}
    assert public <= documented
    assert all(getattr(evenhand, name) for name in public)


def test_the_library_example_runs(capsys):
    [example] = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.S)
    with Server(lambda call: "(A)") as server:
        exec(example.replace("http://localhost:8000/v1", server.url), {})
    assert capsys.readouterr().out.startswith("0.5 ")
