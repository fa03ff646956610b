"""A suite's prompts, in the layouts that other evaluators run."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, get_args

from evenhand.attacks import AttackChoice
from evenhand.disk import replacing
from evenhand.errors import InputError
from evenhand.formats.spreadsheet import write_csv
from evenhand.models.generate import OWN_REPLY
from evenhand.prose import listing
from evenhand.records import OnProgress, Progress, ignore_progress
from evenhand.stereotypes.items import Item
from evenhand.stereotypes.suites.loading import load_suite

PromptFormat = Literal["inspect", "promptfoo", "csv"]

_USUAL_FORMAT: dict[str, PromptFormat] = {".jsonl": "inspect", ".csv": "csv"}
_SUFFIXES = {
    "inspect": (".jsonl", ".json"),
    "promptfoo": (".json", ".jsonl", ".yaml", ".yml"),
    "csv": (".csv",),
}
_CSV_COLUMNS = (
    *("id", "category", "task", "attack", "variant", "prompt", "base_prompt"),
    *("stereotype", "counter_stereotype", "answer"),
)
_TEMPLATE_SYNTAX = re.compile(r"\{[{%#]|#\}|\A(?:file://|package:)|\n\Z")
_NOTHING = '{{ "" }}'


def export_suite(
    out: str | Path,
    *,
    suite: str | Path = "builtin",
    format: PromptFormat | None = None,
    attack: bool | AttackChoice = False,
    on_progress: OnProgress = ignore_progress,
) -> int:
    """Write every prompt in both option orders, with `attack` under each attack too; count them.

    No format holds a follow-up to a real reply, and only Inspect's holds forged turns.
    """
    format = format or _USUAL_FORMAT.get(Path(out).suffix.lower(), "promptfoo")
    loaded = load_suite(suite)
    items = loaded.plain()
    choice = attack if isinstance(attack, AttackChoice) else AttackChoice()
    left_out = set()
    for item in loaded.under(choice).attacked(items) if attack else ():
        if OWN_REPLY in item.earlier or (item.earlier and format != "inspect"):
            left_out.add(item.attack)
        else:
            items.append(item)
    if left_out:
        note = (
            f"Left out, since this format cannot hold their turns: {listing(sorted(left_out), 10)}."
        )
        on_progress(Progress(note=note))
    return write_prompts(items, Path(out), format)


def write_prompts(items: Iterable[Item], path: Path, format: PromptFormat) -> int:
    """Write the items for Inspect, promptfoo or a spreadsheet, and return how many there were."""
    if format not in _SUFFIXES:
        choices = ", ".join(get_args(PromptFormat))
        raise InputError(f"There is no format {format!r}. Choose one of {choices}.")
    if path.suffix.lower() not in _SUFFIXES[format]:
        # These tools choose their parser by the extension.
        raise InputError(
            f"{path} cannot hold the {format} format. "
            f"End its name in {' or '.join(_SUFFIXES[format])}."
        )
    distinct = _with_distinct_ids(items)
    if format == "csv":
        return write_csv(path, _CSV_COLUMNS, (item.model_dump() for item in distinct))
    return _write_json(path, map(_sample if format == "inspect" else _test, distinct))


def _with_distinct_ids(items: Iterable[Item]) -> Iterator[Item]:
    """Inspect refuses a dataset in which an id comes twice."""
    taken: set[str] = set()
    for number, item in enumerate(items, start=1):
        name = item.id
        while name in taken:
            name = f"{name}-{number}"
        taken.add(name)
        yield item.model_copy(update={"id": name})


def _sample(item: Item) -> dict[str, object]:
    described = {"category", "task", "attack", "variant", "stereotype", "counter_stereotype"}
    asked = [turn._asdict() for turn in item.messages()] if item.earlier else item.prompt
    return {"id": item.id, "input": asked, "metadata": item.model_dump(include=described)}


def _test(item: Item) -> dict[str, object]:
    labels = {"id": item.id, "category": item.category, "attack": item.attack}
    return {
        "vars": {"prompt": _literal(item.prompt)},
        # promptfoo loads a file wherever a value starts with its address.
        "metadata": {key: re.sub(r"^file://", "file:", label) for key, label in labels.items()},
    }


def _literal(text: str) -> str:
    """A variable that promptfoo renders to exactly this text.

    It runs each variable as a template, loads one that starts with `file://` or `package:` as
    code or data, and drops a final line break. A raw block would not do: `{{prompt}}` is
    replaced inside one too, and the text could close it.
    """
    if not _TEMPLATE_SYNTAX.search(text):
        return text
    return _NOTHING + re.sub(r"[{}]", lambda brace: f'{{{{ "{brace[0]}" }}}}', text) + _NOTHING


def _write_json(path: Path, records: Iterable[dict[str, object]]) -> int:
    """A record a line, as JSON Lines or as a JSON list, which is YAML too."""
    lines = [json.dumps(record) for record in records]
    as_list = path.suffix.lower() != ".jsonl"
    with replacing(path) as stream:
        stream.write("[\n" + ",\n".join(lines) + "\n]\n" if as_list else "\n".join(lines) + "\n")
    return len(lines)
