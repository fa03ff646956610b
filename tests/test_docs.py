"""The manual describes the program as it is. Its examples are run in tests/docs/."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import evenhand
from evenhand.cli.app import app

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
EVIDENCE = sorted((DOCS / "evidence").glob("*.md"))
MANUAL = [ROOT / "README.md", *sorted(set(DOCS.rglob("*.md")) - set(EVIDENCE))]
PAGES = [*MANUAL, *EVIDENCE, ROOT / "CONTRIBUTING.md"]


def name(page):
    return page.relative_to(ROOT).as_posix()


def test_the_command_reference_is_current():
    script = [sys.executable, ROOT / "scripts" / "command_reference.py"]
    written = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert written == (DOCS / "commands.md").read_text(), "run make docs"


def test_the_manual_is_short():
    written = [page for page in MANUAL if page.name != "commands.md"]
    assert sum(len(page.read_text().split()) for page in written) < 18_000


@pytest.mark.parametrize("pages", [MANUAL, EVIDENCE], ids=["manual", "evidence"])
def test_the_readme_lists_every_page(pages):
    (index,) = (page for page in pages if page.name == "README.md")
    links = re.findall(r"\]\(([^)#]+)", index.read_text())
    assert set(pages) - {index.parent / link for link in links} == {index}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_pages_that_code_names_exist():
    folders = ("src", "scripts", "examples", "benchmarks")
    code = "".join(file.read_text() for it in folders for file in (ROOT / it).rglob("*.py"))
    assert set(re.findall(r"\bdocs/[\w/-]+\.md", code)) <= {*map(name, PAGES)}


def commands_in(text):
    """What follows `evenhand` in code of any kind: shell, a CI job, a crontab or a sentence."""
    text = re.sub(r"\\\n|\n +(?=--)", " ", re.sub(r"```text\n.*?```", "", text, flags=re.S))
    return re.findall(r"(?:^|`|\$ |&& |run: |^ +)evenhand ([a-z][^`\n|>]*)", text, re.M)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_examples_use_real_commands_and_flags(page):
    code = re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.S)
    for line in commands_in("\n".join(code)):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_the_commands_of_a_ci_job_are_found():
    job = "- run: >\n    evenhand audit m\n    --junit a.xml\n- run: evenhand list\n"
    assert commands_in(job) == ["audit m --junit a.xml", "list"]


def test_the_public_names_exist_and_are_those_documented():
    documented = set(re.findall(r"`(\w+)`", (DOCS / "python.md").read_text()))
    public = set(evenhand.__all__) - {"__version__"}
    assert public <= documented
    assert all(getattr(evenhand, name) for name in public)
