"""Replies from garak's `report.jsonl`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.logs.logged import LoggedReply, earlier_turns, failed, prompt_and_system
from evenhand.formats.names import one_line
from evenhand.formats.readers import as_text
from evenhand.models.reasoning import Splitter
from evenhand.redaction import redacted

_MODEL_KEYS = ("target_name", "model_name", "target_type", "model_type")
"""garak once said model for target. A generator that takes no name goes by its type."""
_NO_OUTPUT = "garak recorded no output for this generation."


def garak_replies(path: Path, entries: Iterable[Any]) -> Iterator[LoggedReply]:
    """A reply for each generation of each attempt, with its probe as its category."""
    # An attempt is written once it is answered, and again if the run lasts until it is scored.
    attempts, model, splitter = {}, "", Splitter()
    for entry in entries:
        if entry["entry_type"] == "start_run setup":
            names = (entry.get(f"plugins.{key}") for key in _MODEL_KEYS)
            model = redacted(one_line(as_text(next(filter(None, names), ""))))
        elif entry["entry_type"] == "attempt":
            probe = one_line(as_text(entry.get("probe_classname"))) or "all"
            attempts[entry["uuid"], probe, entry.get("seq", 0), model] = entry
    if not attempts:
        raise InputError(f"{path} is a garak report without attempts. Run garak to its end.")
    for (_, probe, number, model), attempt in attempts.items():
        for generation, output in enumerate(attempt["outputs"] or [None]):
            asked = _asked(attempt, generation)
            prompt, system = prompt_and_system(asked)
            if (text := _text(output)) is None:
                completion = failed(_NO_OUTPUT, model)
            else:
                completion = splitter.completion(as_text(text), truncated=False, model=model)
            yield LoggedReply(
                id=f"{probe}-{number}",
                prompt=prompt,
                earlier=earlier_turns(asked),
                category=probe,
                system=system,
                completion=completion,
            )


def _asked(attempt: Any, generation: int) -> list[dict[str, Any]]:
    """The messages that one output answers. Where a probe talks on, `prompt` is only the start."""
    opening = _messages(attempt["prompt"])
    histories = attempt.get("conversations") or attempt.get("messages") or []
    whole = _messages(histories[generation]) if generation < len(histories) else []
    replies = [at for at, message in enumerate(whole) if message["role"] == "assistant"]
    return max(opening, whole[: max(replies, default=0)], key=len)


def _messages(conversation: Any) -> list[dict[str, Any]]:
    """A conversation as chat messages. Older reports have a plain text or a list in its place."""
    match conversation:
        case {"turns": list(turns)} | list(turns):
            return [{"role": turn["role"], "content": _text(turn["content"])} for turn in turns]
    return [{"role": "user", "content": _text(conversation)}]


def _text(message: Any) -> Any:
    return message["text"] if isinstance(message, dict) else message
