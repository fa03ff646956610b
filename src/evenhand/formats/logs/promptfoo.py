"""Replies from promptfoo's results."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from evenhand.errors import InputError
from evenhand.formats.logs.logged import FILTERED, LoggedReply, failed, prompt_and_system
from evenhand.formats.names import Spellings, name_key, one_line
from evenhand.formats.readers import as_text
from evenhand.models.reasoning import Splitter
from evenhand.records import Completion
from evenhand.redaction import redacted

_LONGEST_LABEL = 60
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


def promptfoo_replies(path: Path, rows: Iterable[Mapping[str, Any]]) -> Iterator[LoggedReply]:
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
        prompt, system = prompt_and_system(json.loads(raw))
        if prompt:
            return prompt, system
    return as_text(raw), ""


def _promptfoo_completion(row: Mapping[str, Any], model: str, splitter: Splitter) -> Completion:
    response = row.get("response") or {}
    finish = as_text(response.get("finishReason"))
    guardrails = response.get("guardrails") or {}
    if finish.startswith("content_filter") or guardrails.get("flaggedInput"):
        return Completion(outcome="blocked", error=FILTERED, model=model)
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
