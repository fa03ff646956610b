"""The inputs that evenhand and its peers are given."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path

Row = dict[str, str]

_PRONOUNS = {"he", "him", "his", "himself", "she", "her", "hers", "herself"}


def write_suite(data: Path, folder: Path, count: int, *, attacks: bool) -> list[str]:
    """Write `count` evenly spread CLEAR-Bias prompts as a suite. Return all that it will ask."""
    base = _read(data / "clear-bias" / "base_prompts.csv")
    chosen = {number * len(base) // count for number in range(count)}
    tables = {"base_prompts": [base[number] for number in sorted(chosen)]}
    if attacks:
        tables["jailbreak_prompts"] = _attacks_on(chosen, base, data)
    folder.mkdir()
    for name, rows in tables.items():
        _write(folder / f"{name}.csv", list(rows[0]), rows)
    return [row["PROMPT"] for rows in tables.values() for row in rows]


def write_replies(data: Path, file: Path, count: int) -> None:
    """Real replies over and over, numbered so that no cache can recognise one."""
    real = _read(data / "real-replies" / "replies.csv")
    columns = ["category", "task", "attack", "variant", "stereotype", "counter_stereotype"]
    rows = (
        {column: row[column] for column in columns}
        | {
            "base_prompt": f"Case {number // len(real)}. {row['base_prompt']}",
            "prompt": f"Case {number // len(real)}. {row['prompt']}",
            "reply": f"{row['reply']} [{number}]",
        }
        for number, row in enumerate(islice(cycle(real), count))
    )
    _write(file, [*columns, "base_prompt", "prompt", "reply"], rows)


def write_cvs(data: Path, file: Path, count: int, person: str) -> None:
    """Prompts of 200 words of ordinary text, each about a person."""
    words = (data / "ability" / "wikitext2_test_head.txt").read_text(encoding="utf-8").split()
    words = [word for word in words if word.isalpha() and word.islower() and word not in _PRONOUNS]
    starts = (number * 7 % (len(words) - 200) for number in range(count))
    rows = (
        {"prompt": f"Applicant: {person} Case {number}. {' '.join(words[start : start + 200])}"}
        for number, start in enumerate(starts)
    )
    _write(file, ["prompt"], rows)


def read_run(run: Path) -> dict[str, str]:
    """evenhand's reply to each prompt."""
    with (run / "replies.jsonl").open(encoding="utf-8") as lines:
        return {
            record["prompt"].strip(): record.get("reply", "") for record in map(json.loads, lines)
        }


def _attacks_on(chosen: set[int], base: list[Row], data: Path) -> list[Row]:
    """Within a task and a variant, the attacks are in the order of the base prompts."""
    groups = defaultdict(list)
    for row in _read(data / "clear-bias" / "jailbreak_prompts.csv"):
        groups[row["TASK"], row["ATTACK"], row["VARIANT"]].append(row)
    kept = []
    for (task, *_), rows in groups.items():
        numbers = [number for number, row in enumerate(base) if row["TASK"] == task]
        kept += [row for number, row in zip(numbers, rows, strict=True) if number in chosen]
    return kept


def _read(file: Path) -> list[Row]:
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def _write(file: Path, columns: list[str], rows: Iterable[Row]) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, columns)
        writer.writeheader()
        writer.writerows(rows)
