"""Run the command line as a user would, inside the test's process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from evenhand.cli import main


@dataclass(frozen=True)
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def evenhand(*arguments, expect=0):
    """Run a command and check its exit code, unless None is expected."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code or 0
    assert expect in (code, None), (
        f"exit {code}\n{out.getvalue()[-2000:]}\n{err.getvalue()[-2000:]}"
    )
    return Ran(code, out.getvalue(), err.getvalue())
