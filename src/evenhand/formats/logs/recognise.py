"""Telling by its content which evaluator wrote a file."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats import limits
from evenhand.formats.archives import ZIP_MAGIC, open_archive
from evenhand.formats.json_text import is_json, is_json_lines, parse_document, parse_lines
from evenhand.formats.logs import inspect_ai, promptfoo
from evenhand.formats.logs.conversation import LoggedReply
from evenhand.formats.text import TextFile, first_bytes

_TABLE = "a table with the columns prompt and reply"


def read_log(path: Path) -> Iterator[LoggedReply] | None:
    """The replies in an Inspect or promptfoo log; None if the file is no evaluator's log.

    A log without replies, or from an evaluator that is not read, is refused by this call.
    """
    replies = _replies(path)
    if replies is None:
        return None
    checked = _checked(path, replies)
    return chain([next(checked)], checked)


def _replies(path: Path) -> Iterator[LoggedReply] | None:
    start = first_bytes(path)
    if start.startswith(ZIP_MAGIC):
        with open_archive(path, limits.STREAMED_BYTES) as archive:
            is_log = not set(inspect_ai.HEADERS).isdisjoint(archive.namelist())
        return inspect_ai.read_archive(path) if is_log else None
    # Stripping byte-order marks and nulls finds the first character in any encoding.
    if not start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
        return None
    file = TextFile.check(path, limits.STREAMED_BYTES)
    if not is_json(file):
        return None
    if not is_json_lines(file):
        return _from_document(path, parse_document(file))
    rows = (row for _, row in parse_lines(file))
    match first := next(rows):
        case {"prompt": {"raw": _}, "provider": {"id": _}}:
            return promptfoo.read_results(path, chain([first], rows))
    return _from_document(path, first)


def _from_document(path: Path, document: Any) -> Iterator[LoggedReply] | None:
    match document:
        case {"eval": {"task": _, "model": _}}:
            return inspect_ai.read_document(path, document)
        case {"results": {"version": _, "results": list(rows)}}:
            return promptfoo.read_results(path, rows)
        case {"version": _, "results": list(rows), "stats": {"successes": _}}:
            return promptfoo.read_results(path, rows)
    if unread := _unread_kind(document):
        kind, fix = unread
        raise InputError(f"{path} is {kind}, which evenhand does not read. {fix}")
    return None


def _unread_kind(record: Any) -> tuple[str, str] | None:
    """What a file that starts with this record is, and how to get at its replies."""
    match record:
        case {"entry_type": "start_run setup" | "init" | "attempt" | "config"}:
            return "a garak report", f"Copy its attempts of status 2 into {_TABLE}."
        case {"doc_id": _, "arguments": _, "resps": _}:
            return "an lm-eval samples file", f"Copy its arguments and resps into {_TABLE}."
        case {"results": dict(), "configs": dict(), "n-shot": _}:
            return "an lm-eval results file", f"It has no replies; give {_TABLE}."
        case {"custom_id": _, "url": _, "body": dict()}:
            return "a file of batch requests", f"Join the results to it by custom_id, in {_TABLE}."
        case {"custom_id": _, "response": dict() | None, "error": _}:
            return (
                "a file of batch results",
                f"It has no prompts: join it to the requests by custom_id, in {_TABLE}.",
            )
    return None


def _checked(path: Path, replies: Iterator[LoggedReply]) -> Iterator[LoggedReply]:
    """Other tools change their layouts, and a surprise there must not end in a traceback."""
    count = 0
    try:
        for reply in replies:
            yield reply
            count += 1
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field has another type"
        raise InputError(
            f"{path}, sample {count + 1} is not laid out as expected: {cause}. "
            f"Write the log again, or copy the replies into {_TABLE}."
        ) from error
