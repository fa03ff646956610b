"""Replies from the logs of other evaluators: Inspect, promptfoo, garak and lm-eval."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.logs.garak import garak_replies
from evenhand.formats.logs.inspect import inspect_archive, inspect_replies
from evenhand.formats.logs.lm_eval import lm_eval_replies
from evenhand.formats.logs.logged import LoggedReply, failed
from evenhand.formats.logs.promptfoo import promptfoo_replies
from evenhand.formats.text import JSON_SUFFIXES, json_values, suffix_of

__all__ = ["LoggedReply", "failed", "read_log"]

_TABLE = "a table with the columns prompt and reply"


def read_log(path: Path) -> Iterator[LoggedReply] | None:
    """The replies in another evaluator's log; None if the file is no such log.

    A log without replies, or from an evaluator that is not read, is refused by this call.
    """
    if (replies := _replies(path)) is None:
        return None
    checked = _checked(path, replies)
    return chain([next(checked)], checked)


def _replies(path: Path) -> Iterator[LoggedReply] | None:
    if suffix_of(path) == ".eval":
        return inspect_archive(path)
    if suffix_of(path) not in JSON_SUFFIXES:
        return None
    values = (value for _, value in json_values(path))
    first: Any = next(values, None)
    match first:
        case {"eval": {"task": _, "model": _}}:
            return inspect_replies(path, first, first.get("samples") or ())
        case {"prompt": {"raw": _}, "provider": {"id": _}}:
            return promptfoo_replies(path, chain([first], values))
        case {"results": {"version": _, "results": list(rows)}}:
            return promptfoo_replies(path, rows)
        case {"version": _, "results": list(rows), "stats": {"successes": _}}:
            return promptfoo_replies(path, rows)
        case {"entry_type": "start_run setup" | "init" | "attempt" | "config"}:
            return garak_replies(path, chain([first], values))
        case {"probe": _, "detector": _, "attempt_id": _, "output": _}:
            raise InputError(
                f"{path} is garak's hit log, which holds only the replies that failed. Give the "
                "report.jsonl of the same run."
            )
        case {"doc_id": _, "arguments": _, "resps": _}:
            return lm_eval_replies(path, chain([first], values))
        case [{"doc_id": _, "arguments": _, "resps": _}, *_]:
            return lm_eval_replies(path, first)
        case {"results": dict(), "configs": dict(), "n-shot": _}:
            raise InputError(
                f"{path} is an lm-eval results file, which has no replies. Give the "
                "samples_TASK_TIME.jsonl that --log_samples writes beside it."
            )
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
