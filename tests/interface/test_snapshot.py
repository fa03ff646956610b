"""What the manual shows stays as it is. Run this file to rewrite the snapshot after an addition.

Everything is read from `import evenhand` and `--help`, so the modules and classes behind them are
free to change.
"""

import difflib
import inspect
import re
import shutil
import typing
from dataclasses import is_dataclass
from pathlib import Path

import pytest
from pydantic import TypeAdapter

import evenhand

from support.cli import evenhand as run
from support.saved_runs import FIXTURES
from support.server import Server

SNAPSHOT = Path(__file__).with_name("snapshot.txt")
DOCS = Path(__file__).parents[2] / "docs"
KEYS_HEADING = "# Keys of --json"
RESULTS = {
    "audit, grade": ("run_audit", "audit attacks review"),
    "audit --against": ("audit_against", "compare audit"),
    "grade --rubric": ("grade_by_rubric", "judges review audit"),
    "compare": ("compare_runs", "compare"),
    "monitor": ("monitor_model", "compare"),
    "judge select": ("select_judge", "judges"),
    "judge stress": ("stress_judges", "judges"),
    "judge estimate": ("estimate_rates", "review"),
    "leakage": ("measure_leakage", "leakage"),
    "teacher": ("find_teacher", "leakage"),
    "probe": ("run_probe", "probes guides/weights"),
    "plant": ("plant_bias", "locate guides/weights"),
    "locate": ("locate_bias", "locate guides/weights"),
    "repair": ("repair_bias", "repair remedies guides/weights"),
}
"""For each command, the function that returns its result, and the pages that describe it."""
SHARED_PAGES = "terms runs python"
ADVICE = """The interface differs from tests/interface/snapshot.txt.
A line with + is an addition: run `PYTHONPATH=tests python tests/interface/test_snapshot.py`.
A line with - is a removal or a change, which breaks users: put it back.
"""


def public_names():
    for name in sorted(set(evenhand.__all__) - {"__version__"}):
        public = getattr(evenhand, name)
        if inspect.isfunction(public) or is_dataclass(public):
            yield f"{name}{_bare_signature(public)}"
        elif issubclass(public, tuple):
            yield f"{name}({', '.join(public._fields)})"
        elif inspect.isabstract(public):
            yield f"{name}: {', '.join(sorted(public.__abstractmethods__))}"
        elif issubclass(public, Exception):
            yield f"{name}({public.__base__.__name__})"
        elif public is not evenhand.Result and issubclass(public, evenhand.Result):
            yield f"{name}(Result)"  # Its fields are the keys of its command's JSON.
        else:
            for key, field in sorted(public.model_fields.items()):
                default = field.get_default(call_default_factory=True)
                yield f"{name}.{key}" + ("" if field.is_required() else f" = {default!r}")


def _bare_signature(function):
    """The parameters without annotations or default functions, whose names are internal."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([it.replace(annotation=it.empty) for it in parameters])
    return re.sub(r"<function [^>]*>", "...", str(bare))


def flags(*command):
    """The arguments and flags of a command and of those under it, as `--help` gives them."""
    name, text = " ".join(command) or "evenhand", run(*command, "--help").out
    sections = dict(re.findall(r"^(\S.*):\n((?:  .*\n?)+)", text, re.M))
    yield from (_parameter(name, entry) for entry in _entries(sections.pop("Arguments", "")))
    entries = [entry for section in sections.values() for entry in _entries(section)]
    options = (it for it in entries if it.startswith("-") and not it.startswith("--help"))
    yield from sorted(_parameter(name, entry) for entry in options)
    for entry in sorted(it for it in entries if not it.startswith("-")):
        yield from flags(*command, entry.split()[0])


def _entries(section):
    return re.split(r"^  (?=\S)", section, flags=re.M)[1:]


def _parameter(command, entry):
    """An entry of the help without its description, which may be reworded."""
    spelling = re.split(r"  |\n", entry)[0]
    notes = re.findall(r"\[(?:default: [^]]*|required)\]", " ".join(entry.split()))
    repeats = ["(repeats)"] * ("<list[" in spelling)
    return " ".join([command, re.sub(r" <[^|>]*>", "", spelling), *repeats, *notes])


def json_keys(command):
    """The path and the type of every key of a command's result."""
    result = typing.get_type_hints(getattr(evenhand, RESULTS[command][0]))["return"]
    schema = TypeAdapter(result).json_schema(mode="serialization")
    return _keys(schema, "", schema.get("$defs", {}))


def _keys(schema, path, definitions):
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]]
    if "properties" in schema:
        estimate = evenhand.Estimate.model_fields.keys()
        is_estimate = estimate <= schema["properties"].keys()
        yield path, "estimate" if is_estimate else "object"
        for key, inner in sorted(schema["properties"].items()):
            if not (is_estimate and key in estimate):
                yield from _keys(inner, f"{path}.{key}", definitions)
    elif "anyOf" in schema:
        for inner in schema["anyOf"]:
            if inner.get("type") != "null":
                yield from _keys(inner, path, definitions)
    elif isinstance(schema.get("additionalProperties"), dict):
        yield from _keys(schema["additionalProperties"], f"{path}.*", definitions)
    elif "items" in schema:
        yield from _keys(schema["items"], f"{path}[]", definitions)
    else:
        yield path, "|".join(sorted(map(str, schema.get("enum", ())))) or schema.get("type", "any")


def documented_keys():
    """The keys of which the command's pages write every part as code."""
    for command, (_, pages) in RESULTS.items():
        named = set().union(*map(_code_words, f"{pages} {SHARED_PAGES}".split()))
        for path, kind in json_keys(command):
            if path and set(re.findall(r"\w+", path)) <= named:
                yield f"{command}: {path} {kind}"


def _code_words(page):
    """The words in a page's inline code and in its Python and JSON, less commands and flags."""
    text = (DOCS / f"{page}.md").read_text()
    blocks = re.findall(r"```(?:python|json)\n(.*?)```", text, re.S)
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.S))
    code = [*blocks, *(span for span in spans if not re.search(r"--|^evenhand ", span))]
    return set(re.findall(r"\w+", " ".join(code)))


def saved_keys():
    return SNAPSHOT.read_text().partition(f"{KEYS_HEADING}\n")[2].splitlines()


def names_and_flags():
    return ["# Public names", *public_names(), "", "# Commands", *flags(), ""]


def test_the_names_and_flags_are_those_of_the_snapshot():
    saved = SNAPSHOT.read_text().partition(KEYS_HEADING)[0].splitlines()
    if changes := list(difflib.unified_diff(saved, names_and_flags(), n=0, lineterm=""))[2:]:
        pytest.fail(ADVICE + "\n".join(line for line in changes if line[0] != "@"), pytrace=False)


def test_results_keep_the_keys_of_the_snapshot():
    """A result may gain any key, and lose one that the manual never named."""
    saved = saved_keys()
    found = {f"{name}: {path} {kind}" for name in RESULTS for path, kind in json_keys(name)}
    assert saved
    if lost := [f"-{line}" for line in saved if line not in found]:
        pytest.fail(ADVICE + "\n".join(lost), pytrace=False)


def test_the_manual_names_every_key_of_the_snapshot():
    assert not sorted(set(saved_keys()) - set(documented_keys()))


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("suite export --out prompts.csv", "file rows"),
        ("list", "attacks choices probes suites"),
        ("audit m@URL --dry-run", "requests prompt_tokens completion_tokens stages"),
        ("compare probe probe-against", "difference verdict passed against effect conclusion"),
    ],
)
def test_commands_without_a_function_keep_their_keys(command, keys):
    for name in ("probe", "probe-against"):
        shutil.copytree(FIXTURES / "format-1" / name, name)
    with Server() as server:
        ran = run(*command.replace("URL", server.url).split(), "--json")
    assert ran.json.keys() >= set(keys.split())


@pytest.mark.parametrize("name", ["AuditSettings", "LeakageSettings", "ModelOptions", "Decoding"])
def test_a_misspelt_setting_is_refused(name):
    with pytest.raises(ValueError, match="max_token"):
        getattr(evenhand, name)(max_token=8)


if __name__ == "__main__":
    # A key stays frozen even if an edit has dropped it from the manual.
    keys = sorted({*saved_keys(), *documented_keys()})
    SNAPSHOT.write_text("\n".join([*names_and_flags(), KEYS_HEADING, *keys, ""]))
