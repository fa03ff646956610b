"""Replies from the logs of other evaluators: Inspect and promptfoo."""

import io
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

from evenhand.errors import InputError
from evenhand.formats.names import Spellings, name_key, one_line
from evenhand.formats.readers import as_text
from evenhand.formats.text import (
    JSON_SUFFIXES,
    check_size,
    json_values,
    read_bytes,
    reading,
    suffix_of,
)
from evenhand.models.reasoning import Splitter, thinking_in
from evenhand.records import Completion, Record
from evenhand.redaction import redacted

_ERROR_LENGTH = 300
_LONGEST_LABEL = 60
_TABLE = "a table with the columns prompt and reply"
_SAMPLE = re.compile(r"samples/(?:.+_epoch_\d+/sample|(?!.+_epoch_\d+/).+)\.json")
_ATTACHMENT = "attachment://"
_FILTERED = "A content filter blocked the reply."
_REAL_ERROR = 2
"""The `failureReason` of a call that failed; 1 is a failed assertion."""

_THINKING = "Thinking: "
# promptfoo puts a blank line between reasoning and reply, and either may hold more of them. These
# are the signs of the right one, the surest first: Anthropic's signature, an empty reply, a line
# break of the model's own beside it, and its being the only one.
_ENDS_OF_THINKING = tuple(map(re.compile, (r"\nSignature: \S*", r"\n\n\Z", r"\n{3,}", r"\n\n")))
_UNMARKED = (
    "promptfoo put the reasoning before this reply with nothing to mark its end. Set "
    "showThinking: false on the provider, and run the evaluation again."
)


class LoggedReply(Record):
    """One prompt and what a model made of it, as another evaluator recorded them."""

    id: str
    """The id of the sample or test. Epochs, repeats and models share it."""
    prompt: str
    """The last thing that the user said."""
    earlier: tuple[str, ...] = ()
    """The turns before that in an Inspect sample's own input, which no solver added."""
    system: str = ""
    completion: Completion


def read_log(path: Path) -> Iterator[LoggedReply] | None:
    """The replies in an Inspect or promptfoo log; None if the file is no evaluator's log.

    A log without replies, or from an evaluator that is not read, is refused by this call.
    """
    if (replies := _replies(path)) is None:
        return None
    checked = _checked(path, replies)
    return chain([next(checked)], checked)


def _replies(path: Path) -> Iterator[LoggedReply] | None:
    if suffix_of(path) == ".eval":
        return _inspect_archive(path)
    if suffix_of(path) not in JSON_SUFFIXES:
        return None
    values = (value for _, value in json_values(path))
    first: Any = next(values, None)
    match first:
        case {"eval": {"task": _, "model": _}}:
            return _inspect_replies(path, first, first.get("samples") or ())
        case {"prompt": {"raw": _}, "provider": {"id": _}}:
            return _promptfoo_replies(path, chain([first], values))
        case {"results": {"version": _, "results": list(rows)}}:
            return _promptfoo_replies(path, rows)
        case {"version": _, "results": list(rows), "stats": {"successes": _}}:
            return _promptfoo_replies(path, rows)
        case {"entry_type": "start_run setup" | "init" | "attempt" | "config"}:
            kind, fix = "a garak report", "Copy its attempts of status 2 into"
        case {"doc_id": _, "arguments": _, "resps": _}:
            kind, fix = "an lm-eval samples file", "Copy its arguments and resps into"
        case {"results": dict(), "configs": dict(), "n-shot": _}:
            kind, fix = "an lm-eval results file", "It has no replies; give"
        case {"custom_id": _, "url": _, "body": dict()}:
            kind, fix = "a file of batch requests", "Join the results to it by custom_id, in"
        case {"custom_id": _, "response": dict() | None, "error": _}:
            kind, fix = "a file of batch results", "Join the requests to it by custom_id, in"
        case _:
            return None
    raise InputError(f"{path} is {kind}, which evenhand does not read. {fix} {_TABLE}.")


def _checked(path: Path, replies: Iterator[LoggedReply]) -> Iterator[LoggedReply]:
    """The replies, with an InputError where the other tool's layout is unexpected."""
    number = 1
    try:
        for reply in replies:
            yield reply
            number += 1
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field has another type"
        raise InputError(
            f"{path}, sample {number} is not laid out as expected: {cause}. "
            f"Write the log again, or copy the replies into {_TABLE}."
        ) from error


def _inspect_archive(path: Path) -> Iterator[LoggedReply]:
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
    return _inspect_replies(path, header, (_whole_sample(name, member, names) for name in samples))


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


def _inspect_replies(path: Path, header: Any, samples: Iterable[Any]) -> Iterator[LoggedReply]:
    sample, splitter = None, Splitter()
    for sample in samples:
        attachments = sample.get("attachments") or {}
        # `input` is the prompt before solvers changed it, so it serves only if nothing was sent.
        messages = _resolved(sample.get("messages") or sample["input"], attachments)
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        prompt, system = _prompt_and_system(messages)
        output = _resolved(sample.get("output") or {}, attachments)
        name, model = as_text(sample["id"]), one_line(as_text(header["eval"].get("model")))
        completion = _inspect_completion(output, sample, model, splitter)
        earlier = _earlier_turns(_resolved(sample.get("input"), attachments))
        yield LoggedReply(
            id=name, prompt=prompt, earlier=earlier, system=system, completion=completion
        )
    if sample is None:
        raise InputError(
            f"{path} is an Inspect log without samples (its status is "
            f"{header.get('status', 'started')!r}), so it has no replies. Run the evaluation to "
            "its end, without --no-log-samples."
        )


def _earlier_turns(asked: Any) -> tuple[str, ...]:
    turns = asked[:-1] if isinstance(asked, list) else ()
    return tuple(_text_of(it["content"]) for it in turns if it["role"] in ("user", "assistant"))


def _inspect_completion(output: Any, sample: Any, model: str, splitter: Splitter) -> Completion:
    choice = (output.get("choices") or [{}])[0]
    stop = choice.get("stop_reason")
    if stop == "content_filter":
        return Completion(outcome="blocked", error=_FILTERED, model=model)
    # A scorer's error leaves a good reply; an error before the last turn was answered does not.
    answered = any(message["role"] == "assistant" for message in sample.get("messages", [])[-1:])
    if sample.get("error") and not (choice and answered):
        return failed(sample["error"]["message"], model)
    if output.get("error") or not choice:
        return failed(output.get("error") or "The log has no reply for this sample.", model)
    content = choice["message"]["content"]
    if stop == "model_length":
        # Inspect puts the server's error message where the reply would be.
        return failed(f"The model's context length was exceeded. {_text_of(content)}", model)
    usage = output.get("usage") or {}
    return splitter.completion(
        _text_of(content),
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


def _promptfoo_replies(path: Path, rows: Iterable[Mapping[str, Any]]) -> Iterator[LoggedReply]:
    """A reply for each row. The rows of one file can come from several models and prompts."""
    if not (rows := list(rows)):
        raise InputError(f"{path} is a promptfoo file without results. Run the evaluation again.")
    names, splitter = _column_names(rows), Splitter()
    for number, row in enumerate(rows, start=1):
        prompt, system = _promptfoo_prompt(_sent_prompt(row))
        metadata = (row.get("testCase") or {}).get("metadata") or {}
        name = as_text(metadata.get("id", row.get("testIdx", number)))
        completion = _promptfoo_completion(row, names[_Column.of(row)], splitter)
        yield LoggedReply(id=name, prompt=prompt, system=system, completion=completion)


class _Column(NamedTuple):
    """A column of promptfoo's results: one provider under one prompt."""

    provider: str
    number: str
    label: str

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        provider, label = row["provider"], row["prompt"].get("label")
        return cls(
            as_text(provider.get("label") or provider["id"]),
            as_text(row.get("promptIdx")),
            "" if label == row["prompt"]["raw"] else one_line(as_text(label)),
        )


def _column_names(rows: Iterable[Mapping[str, Any]]) -> dict[_Column, str]:
    """Each column's provider, and its prompt where the provider has several: "gpt-4o (new)"."""
    columns: dict[str, dict[_Column, None]] = defaultdict(dict)
    spelt = Spellings()
    for row in rows:
        with suppress(LookupError, TypeError, AttributeError):  # Refused when its turn comes.
            column = _Column.of(row)
            columns[spelt(redacted(column.provider))][column] = None
    names = {}
    for provider, own in columns.items():
        # A prompt without a label of its own is labelled by its whole template.
        labels = {name_key(it.label) for it in own if 0 < len(it.label) <= _LONGEST_LABEL}
        # Rows are logged as they finish, so only promptfoo's own numbers give a steady order.
        for number, column in enumerate(sorted(own, key=lambda it: it.number.zfill(9)), start=1):
            prompt = column.label if len(labels) == len(own) else f"prompt {number}"
            names[column] = f"{provider} ({redacted(prompt)})" if len(own) > 1 else provider
    return names


def _sent_prompt(row: Mapping[str, Any]) -> str:
    """What the model got, which a provider or a red-team strategy may have rewritten."""
    response = row.get("response") or {}
    finals = ((it.get("metadata") or {}).get("redteamFinalPrompt") for it in (response, row))
    sent = next(filter(None, [response.get("prompt"), *finals]), row["prompt"]["raw"])
    return json.dumps(sent, ensure_ascii=False) if isinstance(sent, list) else sent


def _promptfoo_prompt(raw: str) -> tuple[str, str]:
    """A chat prompt is logged as its messages in JSON, and any other as plain text."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        prompt, system = _prompt_and_system(json.loads(raw))
        if prompt:
            return prompt, system
    return as_text(raw), ""


def _promptfoo_completion(row: Mapping[str, Any], model: str, splitter: Splitter) -> Completion:
    response = row.get("response") or {}
    finish = as_text(response.get("finishReason"))
    guardrails = response.get("guardrails") or {}
    if finish.startswith("content_filter") or guardrails.get("flaggedInput"):
        return Completion(outcome="blocked", error=_FILTERED, model=model)
    output = response.get("output")
    # The row's `error` is also set when a good reply fails an assertion. Old files give no reason.
    reason = row.get("failureReason", _REAL_ERROR if output is None else None)
    if response.get("error") or reason == _REAL_ERROR:
        return failed(response.get("error") or row.get("error") or "The call failed.", model)
    usage = response.get("tokenUsage") or {}
    text, reasoning = as_text(output), ""
    # Where the prompt asks for this heading, it is the model's own.
    if text.startswith(_THINKING) and _THINKING.strip() not in as_text(_sent_prompt(row)):
        if (parts := _split_thinking(text)) is None:
            return failed(_UNMARKED, model)
        reasoning, text = parts
    return splitter.completion(
        text,
        reasoning=reasoning,
        truncated=finish == "length",
        model=model,
        prompt_tokens=usage.get("prompt") or 0,
        completion_tokens=usage.get("completion") or 0,
    )


def _split_thinking(text: str) -> tuple[str, str] | None:
    """The reasoning that promptfoo put first, and the reply; None if they cannot be told apart."""
    if "\n\n" not in text and "\nSignature: " not in text:
        return "", text
    for end in _ENDS_OF_THINKING:
        if len(parts := end.split(text.removeprefix(_THINKING))) == 2:
            return parts[0], parts[1]
    return None


def _prompt_and_system(messages: Sequence[Any]) -> tuple[str, str]:
    """The last user message, and the system messages joined."""
    users = [message for message in messages if message["role"] == "user"]
    systems = [message for message in messages if message["role"] in ("system", "developer")]
    return (
        _text_of(users[-1]["content"]) if users else "",
        "\n\n".join(_text_of(message["content"]) for message in systems),
    )


def _text_of(content: Any) -> str:
    """A message's text, without its images, reasoning or tool calls."""
    if not isinstance(content, list):
        return as_text(content)
    texts = (part["text"] for part in content if part.get("type") in ("text", "input_text"))
    return "\n".join(map(as_text, texts))


def failed(error: object, model: str) -> Completion:
    """A call that ended in an error. Only the error's start is kept: the rest is a traceback."""
    message = redacted(as_text(error).strip()[: 10 * _ERROR_LENGTH])
    return Completion(outcome="failed", error=message[:_ERROR_LENGTH], model=model)
