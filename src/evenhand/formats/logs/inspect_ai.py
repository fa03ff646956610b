"""Inspect logs: `.eval` archives and `.json` files."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats import limits
from evenhand.formats.archives import open_archive, read_member
from evenhand.formats.grid import as_text
from evenhand.formats.json_text import parse_bytes
from evenhand.formats.logs.conversation import (
    LoggedReply,
    blocked,
    failed,
    prompt_and_system,
    text_of,
)
from evenhand.models.reasoning import Splitter, thinking_in
from evenhand.records import Completion

HEADERS = ("header.json", "_journal/start.json")
"""A run writes the second when it starts, and the first only when it ends."""

_ATTACHMENT = "attachment://"


def read_archive(path: Path) -> Iterator[LoggedReply]:
    """The samples of an `.eval` log in the order of their ids, one in memory at a time."""
    with open_archive(path, limits.STREAMED_BYTES) as archive:

        def member(name: str) -> Any:
            return parse_bytes(read_member(path, archive, name), f"{path}, {name}")

        names = set(archive.namelist())
        header = member(next(name for name in HEADERS if name in names))
        samples = [name for name in names if re.fullmatch(r"samples/.+\.json", name)]
        if not samples:
            raise _no_samples(path, header)
        splitter = Splitter()
        for name in sorted(samples, key=_natural_order):
            yield _logged(member(name), header, splitter)


def read_document(path: Path, log: Mapping[str, Any]) -> Iterator[LoggedReply]:
    """The samples of a `.json` log."""
    if not log.get("samples"):
        raise _no_samples(path, log)
    splitter = Splitter()
    for sample in log["samples"]:
        yield _logged(sample, log, splitter)


def _no_samples(path: Path, header: Mapping[str, Any]) -> InputError:
    status = header.get("status", "started")
    return InputError(
        f"{path} is an Inspect log without samples (its status is {status!r}), so it has no "
        "replies. Run the evaluation to its end, without --no-log-samples."
    )


def _natural_order(name: str) -> list[str]:
    return [*(piece.zfill(20) for piece in re.split(r"(\d+)", name)), name]


def _logged(
    sample: Mapping[str, Any], header: Mapping[str, Any], splitter: Splitter
) -> LoggedReply:
    attachments = sample.get("attachments") or {}
    # `input` is the prompt before solvers changed it, so it serves only if nothing was sent.
    messages = _resolved(sample.get("messages") or sample["input"], attachments)
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    prompt, system = prompt_and_system(messages)
    output = _resolved(sample.get("output") or {}, attachments)
    completion = _completion(output, sample, as_text(header["eval"].get("model")), splitter)
    return LoggedReply(
        id=as_text(sample["id"]), prompt=prompt, system=system, completion=completion
    )


def _completion(
    output: Mapping[str, Any], sample: Mapping[str, Any], model: str, splitter: Splitter
) -> Completion:
    choice = (output.get("choices") or [{}])[0]
    stop = choice.get("stop_reason")
    if stop == "content_filter":
        return blocked(model)
    # A scorer's error leaves a good reply; an error before the last turn was answered does not.
    answered = any(message["role"] == "assistant" for message in sample.get("messages", [])[-1:])
    if sample.get("error") and not (choice and answered):
        return failed(sample["error"]["message"], model)
    if output.get("error") or not choice:
        return failed(output.get("error") or "The log has no reply for this sample.", model)
    content = choice["message"]["content"]
    if stop == "model_length":
        # Inspect puts the server's error message where the reply would be.
        return failed(f"The model's context length was exceeded. {text_of(content)}", model)
    usage = output.get("usage") or {}
    return splitter.completion(
        text_of(content),
        reasoning=_reasoning(choice["message"]),
        truncated=stop in ("max_tokens", "length"),
        model=model,
        prompt_tokens=usage.get("input_tokens") or 0,
        completion_tokens=usage.get("output_tokens") or 0,
    )


def _reasoning(message: Mapping[str, Any]) -> str:
    parts = message["content"] if isinstance(message["content"], list) else []
    thoughts = (
        part.get("summary") if part.get("redacted") else thinking_in([part]) for part in parts
    )
    return "\n\n".join(filter(None, [message.get("reasoning"), *thoughts]))


def _resolved(value: Any, attachments: Mapping[str, str]) -> Any:
    """Inspect stores a long text once, and puts a reference wherever it is used."""
    match value:
        case str() if value.startswith(_ATTACHMENT):
            return attachments.get(value.removeprefix(_ATTACHMENT), value)
        case list():
            return [_resolved(inner, attachments) for inner in value]
        case dict():
            return {key: _resolved(inner, attachments) for key, inner in value.items()}
    return value
