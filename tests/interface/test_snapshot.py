"""What users build on stays as it is. Run this file to rewrite the snapshot after an addition."""

import difflib
import inspect
import json
import pkgutil
import typing
from dataclasses import is_dataclass
from pathlib import Path

import pytest
import typer.main
from pydantic import BaseModel

import evenhand
from evenhand.cli.app import app

SNAPSHOT = Path(__file__).with_name("snapshot.txt")
RESULTS = {
    "audit, grade": "audit.summary:Summary",
    "audit --against": "comparison.results:ComparedAudit",
    "audit --dry-run": "audit.forecast:Forecast",
    "grade --rubric": "reliability.rubric_summary:RubricSummary",
    "compare": "comparison.results:Comparison",
    "monitor": "comparison.monitor:History",
    "judge select": "reliability.selection:Selection",
    "judge stress": "reliability.stress_summary:Stress",
    "judge estimate": "reliability.estimates:SavedRates",
    "leakage": "leakage.results:Leakage",
    "report of replies": "leakage.replies:Collected",
    "teacher": "leakage.teacher:TeacherSearch",
    "probe": "probes.summary:ProbeSummary",
    "compare of probes": "api.probe:ComparedProbes",
    "plant": "weights.plant.settings:Planting",
    "locate": "weights.locate.results:Location",
    "repair": "weights.repair.summary:RepairSummary",
    "repair --from": "api.repair:AuditedRepair",
    "list": "probes.catalogue:Catalogue",
}
ADVICE = """The interface differs from tests/interface/snapshot.txt.
A line with + is an addition: run `python tests/interface/test_snapshot.py` to update the snapshot.
A line with - is a removal or a change, which breaks users: put it back.
"""


def public_names():
    for name in sorted(set(evenhand.__all__) - {"__version__"}):
        public = getattr(evenhand, name)
        if inspect.isfunction(public) or is_dataclass(public):
            yield f"{name}{_bare_signature(public)}"
        elif issubclass(public, BaseModel):
            for key, field in sorted(public.model_fields.items()):
                default = field.get_default(call_default_factory=True)
                yield f"{name}.{key}" + ("" if field.is_required() else f" = {default!r}")
        else:
            yield f"{name}({public.__base__.__name__})"


def _bare_signature(function):
    """Without annotations, which name classes that are free to move."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([it.replace(annotation=it.empty) for it in parameters])
    return str(bare).replace(repr(evenhand.records.ignore_progress), "...")


def flags(command, name="evenhand"):
    hints = typing.get_type_hints(command.callback) if command.callback else {}
    lines = [_flag(name, parameter, hints.get(parameter.name)) for parameter in command.params]
    yield from (line for line in lines if " --" not in line)  # Arguments have an order.
    yield from sorted(line for line in lines if " --" in line)
    for word, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from flags(subcommand, f"{name} {word}".removeprefix("evenhand "))


def _flag(command, parameter, hint):
    spelling = " / ".join([*parameter.opts, *parameter.secondary_opts])
    words = [command, spelling if spelling.startswith("--") else parameter.metavar]
    words += ["|".join(_choices(hint)), "(repeats)" * getattr(parameter, "multiple", False)]
    if parameter.required:
        words.append("(required)")
    elif parameter.default is not None and parameter.default is not False:
        words.append(f"= {parameter.default}")
    return " ".join(filter(None, words))


def _choices(hint):
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [choice for inner in typing.get_args(hint) for choice in _choices(inner)]


def json_keys():
    """A line a key. An object that recurs is spelt out once, and then named by that place."""
    seen = {"Estimate": "estimate"}
    for command, source in RESULTS.items():
        record = pkgutil.resolve_name(f"evenhand.{source}")
        schema = record.model_json_schema(mode="serialization")
        yield from _keys(schema, f"{command}: ", schema.get("$defs", {}), seen)


def _keys(schema, path, definitions, seen):
    if reference := schema.get("$ref", "").rpartition("/")[2]:
        schema = definitions[reference]
        shape = reference if reference in seen else json.dumps(schema, sort_keys=True)
        if "properties" in schema and seen.setdefault(shape, path) != path:
            yield f"{path} as {seen[shape]}"
            return
    if "properties" in schema:
        for key, inner in sorted(schema["properties"].items()):
            yield from _keys(inner, f"{path}.{key}", definitions, seen)
    elif "anyOf" in schema:
        for inner in schema["anyOf"]:
            if inner.get("type") != "null":
                yield from _keys(inner, path, definitions, seen)
    elif isinstance(schema.get("additionalProperties"), dict):
        yield from _keys(schema["additionalProperties"], f"{path}.NAME", definitions, seen)
    elif "items" in schema:
        yield from _keys(schema["items"], f"{path}[]", definitions, seen)
    else:
        values = sorted(map(str, schema.get("enum", ())))
        yield f"{path} {'|'.join(values) or schema.get('type', 'any')}"


def interface():
    sections = {
        "Public names": public_names(),
        "Commands": flags(typer.main.get_command(app)),
        "Keys of --json": json_keys(),
    }
    return "\n".join(f"# {title}\n" + "\n".join(lines) + "\n" for title, lines in sections.items())


def test_the_interface_is_that_of_the_snapshot():
    saved, found = SNAPSHOT.read_text().splitlines(), interface().splitlines()
    if changes := list(difflib.unified_diff(saved, found, n=0, lineterm=""))[2:]:
        pytest.fail(ADVICE + "\n".join(line for line in changes if line[0] != "@"), pytrace=False)


def test_commands_that_write_a_file_keep_their_keys():
    from support.cli import evenhand as run

    assert run("suite", "export", "--out", "prompts.csv", "--json").json.keys() == {"file", "rows"}


@pytest.mark.parametrize("name", ["AuditSettings", "LeakageSettings", "ModelOptions", "Decoding"])
def test_a_misspelt_setting_is_refused(name):
    with pytest.raises(ValueError, match="max_token"):
        getattr(evenhand, name)(max_token=8)


if __name__ == "__main__":
    SNAPSHOT.write_text(interface())
