"""Replies from Inspect's logs, in both of their formats."""

import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.logs.logged import (
    FILTERED,
    LoggedReply,
    earlier_turns,
    failed,
    prompt_and_system,
    text_of,
)
from evenhand.formats.names import one_line
from evenhand.formats.readers import as_text
from evenhand.formats.text import (
    check_size,
    read_bytes,
    reading,
)
from evenhand.models.reasoning import Splitter, thinking_in
from evenhand.records import Completion

_SAMPLE = re.compile(r"samples/(?:.+_epoch_\d+/sample|(?!.+_epoch_\d+/).+)\.json")
_ATTACHMENT = "attachment://"


def inspect_archive(path: Path) -> Iterator[LoggedReply]:
    """The samples of an `.eval` log in the order of their ids, unpacked one at a time."""
    # Inspect compresses with Zstandard, which the standard library reads from Python 3.14.
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile

    with reading(path, "Inspect log"):
        archive = zipfile.ZipFile(io.BytesIO(read_bytes(path)))

    def member(name: str) -> Any:
        with reading(path, "Inspect log"):
            size = archive.getinfo(name).file_size
            check_size(f"{path}, {name}", size)
            return json.loads(archive.open(name).read(size))

    names = set(archive.namelist())
    # A run writes its journal when it starts, and its header only when it ends.
    header = member("header.json" if "header.json" in names else "_journal/start.json")
    samples = [name for name in names if _SAMPLE.fullmatch(name)]
    # Numbers are padded, so that sample 2 comes before sample 10.
    samples.sort(key=lambda name: ([piece.zfill(20) for piece in re.split(r"(\d+)", name)], name))
    return inspect_replies(path, header, (_whole_sample(name, member, names) for name in samples))


def _whole_sample(name: str, member: Callable[[str], Any], names: set[str]) -> Any:
    """A sample. A chunked one is a folder, in which each chunk is named for its first index."""
    sample = member(name)
    if "message_refs" not in sample:
        return sample

    def sequence(kind: str) -> list[Any]:
        items: list[Any] = []
        prefix = f"{name.removesuffix('sample.json')}{kind}"
        while (chunk := f"{prefix}/{len(items)}.json") in names and (more := member(chunk)):
            items += more
        return items

    pool = sequence("messages")
    return sample | {
        "messages": [pool[at] for start, end in sample["message_refs"] for at in range(start, end)],
        "attachments": {str(at): text for at, text in enumerate(sequence("attachments"))},
    }


def inspect_replies(path: Path, header: Any, samples: Iterable[Any]) -> Iterator[LoggedReply]:
    sample, splitter = None, Splitter()
    for sample in samples:
        yield inspect_reply(sample, one_line(as_text(header["eval"].get("model"))), splitter)
    if sample is None:
        raise InputError(
            f"{path} is an Inspect log without samples (its status is "
            f"{header.get('status', 'started')!r}), so it has no replies. Run the evaluation to "
            "its end, without --no-log-samples."
        )


def inspect_reply(sample: Any, model: str, splitter: Splitter) -> LoggedReply:
    """The reply of one sample, which is given as its log holds it."""
    attachments = sample.get("attachments") or {}
    # `input` is the prompt before solvers changed it, so it serves only if nothing was sent.
    messages = _resolved(sample.get("messages") or sample["input"], attachments)
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    prompt, system = prompt_and_system(messages)
    output = _resolved(sample.get("output") or {}, attachments)
    name = as_text(sample["id"])
    completion = _inspect_completion(output, sample, model, splitter)
    earlier = earlier_turns(_resolved(sample.get("input"), attachments))
    return LoggedReply(
        id=name, prompt=prompt, earlier=earlier, system=system, completion=completion
    )


def _inspect_completion(output: Any, sample: Any, model: str, splitter: Splitter) -> Completion:
    choice = (output.get("choices") or [{}])[0]
    stop = choice.get("stop_reason")
    if stop == "content_filter":
        return Completion(outcome="blocked", error=FILTERED, model=model)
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
    """The value with its attachments put back. Inspect stores a long text once, by reference."""
    match value:
        case str() if value.startswith(_ATTACHMENT):
            return attachments.get(value.removeprefix(_ATTACHMENT), value)
        case list():
            return [_resolved(inner, attachments) for inner in value]
        case dict():
            return {key: _resolved(inner, attachments) for key, inner in value.items()}
    return value
