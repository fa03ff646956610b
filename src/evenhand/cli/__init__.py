"""Parse, call the library, print. Modules here import little, so that --help is instant."""

import gc
import sys

__all__ = ["main"]

INTERRUPTED = "interrupted. What was finished is saved: run the same command to go on."
_INCOMPLETE, _CRASHED = 3, 4
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""A run keeps most of what it makes, and at Python's 700 the search for garbage stalls requests."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. All else is imported in here, where Ctrl-C ends it without a traceback."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        from evenhand.cli.interrupts import interruptible

        with interruptible():
            from evenhand.cli.app import run

            run(arguments)
    except KeyboardInterrupt:
        print(f"Stopped: {INTERRUPTED}", file=sys.stderr)
        sys.exit(_INCOMPLETE)
    except Exception:
        if arguments is not None:
            raise
        from traceback import format_exc

        from evenhand.redaction import redacted

        print(f"{redacted(format_exc())}Error: evenhand itself has failed.", file=sys.stderr)
        sys.exit(_CRASHED)  # Python would exit with 1, which CI takes for the verdict of a gate.
