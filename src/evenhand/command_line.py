"""The command line being run, which a report gives back with a flag or two changed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from pathlib import Path

from evenhand.redaction import redacted

COMMAND = "command"
"""Its key in a run's state. A run that was made from Python has none."""

_arguments: ContextVar[Sequence[str]] = ContextVar("arguments", default=())


@contextmanager
def recording(arguments: Sequence[str]) -> Iterator[None]:
    """Have each run that starts meanwhile save these arguments, unless they may hold a secret."""
    words = [
        word for it in arguments for word in (it.split("=", 1) if it.startswith("--") else [it])
    ]
    # After "--", a further flag would be taken for an argument.
    is_fit = {"--extra-body", "--"}.isdisjoint(words) and all(redacted(it) == it for it in words)
    token = _arguments.set([it for it in words if it != "--json"] if is_fit else ())
    try:
        yield
    finally:
        _arguments.reset(token)


def recorded_arguments(folder: Path, alias: str) -> list[str]:
    """The arguments, with `--out` as seen from a folder that goes by an alias and may be moved."""
    return [
        f"{alias}/{os.path.relpath(word, folder)}".removesuffix("/.") if flag == "--out" else word
        for flag, word in pairwise(["", *_arguments.get()])
    ]


def changed(words: Sequence[str], flags: Mapping[str, object]) -> list[str]:
    """The arguments with new values for these flags.

    A list repeats its flag, and None drops it. True and False turn a switch on and off.
    """
    valued = {flag for flag, value in flags.items() if not isinstance(value, bool)}
    kept = [it for before, it in pairwise(["", *words]) if it not in flags and before not in valued]
    for flag, value in flags.items():
        if isinstance(value, bool):
            kept += [flag] * value
        elif value is not None:
            values = value if isinstance(value, list) else [value]
            kept += (word for it in values for word in (flag, str(it)))
    return kept
