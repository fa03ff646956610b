"""The results that `promptfoo eval --output` writes."""

import json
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
from evenhand.models.reasoning import completion_from
from evenhand.records import Completion

_REAL_ERROR = 2
"""The `failureReason` of a call that failed; 1 is a failed assertion."""


def read_results(path: Path, rows: Iterable[Mapping[str, Any]]) -> Iterator[LoggedReply]:
    """A reply for each row. The rows of one file can come from several models."""
    number = 0
    for number, row in enumerate(rows, start=1):
        prompt, system = _prompt_and_system(row["prompt"]["raw"])
        metadata = (row.get("testCase") or {}).get("metadata") or {}
        name = as_text(metadata.get("id", row.get("testIdx", number)))
        yield LoggedReply(id=name, prompt=prompt, system=system, completion=_completion(row))
    if not number:
        raise InputError(f"{path} is a promptfoo file without results. Run the evaluation again.")


def _prompt_and_system(raw: str) -> tuple[str, str]:
    """A chat prompt is logged as its messages in JSON, and any other as plain text."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        prompt, system = prompt_and_system(json.loads(raw))
        if prompt:
            return prompt, system
    return as_text(raw), ""


def _completion(row: Mapping[str, Any]) -> Completion:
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
    return completion_from(
        as_text(output),
        truncated=finish == "length",
        model=model,
        prompt_tokens=usage.get("prompt") or 0,
        completion_tokens=usage.get("completion") or 0,
    )
