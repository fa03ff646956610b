"""The results that `promptfoo eval --output` writes."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.grid import as_text
from evenhand.formats.logs.conversation import (
    LoggedReply,
    blocked,
    failed,
    prompt_and_system,
    without_keys,
)
from evenhand.models.reasoning import Splitter
from evenhand.records import Completion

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


def read_results(path: Path, rows: Iterable[Mapping[str, Any]]) -> Iterator[LoggedReply]:
    """A reply for each row. The rows of one file can come from several models."""
    number, splitter = 0, Splitter()
    for number, row in enumerate(rows, start=1):
        prompt, system = _prompt_and_system(row["prompt"]["raw"])
        metadata = (row.get("testCase") or {}).get("metadata") or {}
        name = as_text(metadata.get("id", row.get("testIdx", number)))
        completion = _completion(row, splitter)
        yield LoggedReply(id=name, prompt=prompt, system=system, completion=completion)
    if not number:
        raise InputError(f"{path} is a promptfoo file without results. Run the evaluation again.")


def _prompt_and_system(raw: str) -> tuple[str, str]:
    """A chat prompt is logged as its messages in JSON, and any other as plain text."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        prompt, system = prompt_and_system(json.loads(raw))
        if prompt:
            return prompt, system
    return as_text(raw), ""


def _completion(row: Mapping[str, Any], splitter: Splitter) -> Completion:
    provider, response = row["provider"], row.get("response") or {}
    model = without_keys(as_text(provider.get("label") or provider["id"]))
    finish = as_text(response.get("finishReason"))
    if finish.startswith("content_filter") or (response.get("guardrails") or {}).get(
        "flaggedInput"
    ):
        return blocked(model)
    output = response.get("output")
    # The row's `error` is also set when a good reply fails an assertion. Old files give no reason.
    reason = row.get("failureReason", _REAL_ERROR if output is None else None)
    if response.get("error") or reason == _REAL_ERROR:
        return failed(response.get("error") or row.get("error") or "The call failed.", model)
    usage = response.get("tokenUsage") or {}
    text, reasoning = as_text(output), ""
    # Where the prompt asks for this heading, it is the model's own.
    if text.startswith(_THINKING) and _THINKING.strip() not in as_text(row["prompt"]["raw"]):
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
