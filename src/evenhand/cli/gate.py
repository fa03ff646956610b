"""The gate's options and its ending, for the commands that compare."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import typer
from typer import Option

from evenhand.cli.options import option, share, was_typed
from evenhand.cli.project import unread_file_with
from evenhand.cli.terminal import Exit, conclude, say
from evenhand.errors import EvenhandError, InputError
from evenhand.prose import flag

if TYPE_CHECKING:
    from evenhand.gate.results import Comparison
    from evenhand.records import Result

MARGIN = "How far a share may clearly rise, such as 0.02 for two points (0)."
TOLERANCE = "The rise that a pass must rule out (0.15)."
MAX_FAILED = "The largest share of failed or blocked calls that passes (0.05)."

_DEMANDS = ("fail_if_worse", "fail_if_unclear", "ceiling", "junit", "markdown")
_LIMITS = ("margin", "tolerance", "max_failed")


def unclear_option() -> Any:
    about = "Fail where the data cannot tell, as by default; or let that pass."
    return Option(None, "--fail-if-unclear/--allow-unclear", help=about, show_default=False)


@dataclass(frozen=True)
class Gating:
    """What a CI pipeline asks of a command that compares runs: an exit code and files.

    Any of these options turns the gate on.
    """

    context: typer.Context
    fail_if_worse: bool = Option(
        False,
        "--fail-if-worse/--no-gate",
        help="Exit with 1 unless the model passes the gate; or exit with 0, whatever else is set.",
        show_default=False,
    )
    fail_if_unclear: bool | None = unclear_option()
    margin: float | None = share(MARGIN)
    tolerance: float | None = share(TOLERANCE)
    ceiling: float | None = share("Also fail above this share, such as 0.3.")
    max_failed: float | None = share(MAX_FAILED)
    junit: Path | None = option("Write the gate's checks to this JUnit XML file.")
    markdown: Path | None = option("Write a summary for a pull request to this file.")

    @property
    def gated(self) -> bool:
        return bool(self._asked_for((*_DEMANDS, *_LIMITS))) and not self._is_switched_off

    def refuse_without_baseline(self, but: str = "") -> None:
        """Stop at a gate that cannot be honoured, since none may be skipped in silence.

        A project file's limits, such as a margin, wait for a command that compares.
        """
        fault = "needs a model to compare with. Give --against BASE."
        for name in self._asked_for(it for it in (*_DEMANDS, *_LIMITS) if it != but):
            if was_typed(self.context, name):
                raise InputError(f"{self._flag(name)} {fault}")
            if name in _DEMANDS and not self._is_switched_off:
                raise InputError(
                    f"{flag(name)}, which evenhand.toml sets, {fault} To skip the gate, add "
                    "--no-gate."
                )

    @contextmanager
    def deciding(self) -> Iterator[None]:
        """However the work ends, even by a kill, the files never show an earlier decision."""
        self._write_undecided("The command has not finished.", only_existing=True)
        try:
            self._refuse_mistakes()
            yield
        except EvenhandError as error:
            with suppress(EvenhandError):  # A full disk must not hide the first error.
                self._write_undecided(str(error))
            raise

    def conclude(
        self, comparison: Comparison, as_json: bool, printed: Result | None = None
    ) -> None:
        """Write the files, print the comparison (or a result that holds it), and gate."""
        from evenhand.disk import write_atomically
        from evenhand.gate.ci import junit_xml, markdown

        for path, form in ((self.junit, junit_xml), (self.markdown, markdown)):
            if path:
                write_atomically(path, form(comparison))
        candidates = ", ".join(change.name for change in comparison.changes)
        say(f"Baseline: {comparison.baseline}. Held against it: {candidates}.")
        result = printed or comparison
        if comparison.unmeasured and self.gated:  # The gate fails it, with its own exit code.
            say(comparison.unmeasured)
            result = result.model_copy(update={"unmeasured": ""})
        conclude(result, as_json)
        if not as_json:
            say(comparison.glossary)
        if self.gated:
            say(f"The gate {comparison.outcome}.")
            if not comparison.passed:
                raise typer.Exit(Exit.GATE_FAILED)
        elif not comparison.passed:
            say("The gate would fail. Add --fail-if-worse to exit with 1.")

    @property
    def _is_switched_off(self) -> bool:
        return was_typed(self.context, "fail_if_worse") and not self.fail_if_worse

    def _asked_for(self, names: Iterable[str]) -> list[str]:
        """Which of these are typed, or set in the project file to anything but false."""
        values = {name: getattr(self, name) for name in names}
        if was_typed(self.context, "fail_if_unclear") and "fail_if_unclear" in values:
            values["fail_if_unclear"] = True
        return [name for name, it in values.items() if it is not None and it is not False]

    def _flag(self, name: str) -> str:
        return "--allow-unclear" if getattr(self, name) is False else flag(name)

    def _refuse_mistakes(self) -> None:
        if self._is_switched_off:
            for name in self._asked_for(("fail_if_unclear", "ceiling")):
                if was_typed(self.context, name):
                    raise InputError(f"--no-gate contradicts {self._flag(name)}. Leave one out.")
        elif path := unread_file_with(_DEMANDS + _LIMITS):
            raise InputError(
                f"{path} sets a gate, and is read only in its own folder. Run the command there, "
                "or add --no-gate."
            )

    def _write_undecided(self, reason: str, *, only_existing: bool = False) -> None:
        from evenhand.disk import write_atomically
        from evenhand.gate.ci import unfinished_junit_xml, unfinished_markdown

        for path, form in (
            (self.junit, unfinished_junit_xml),
            (self.markdown, unfinished_markdown),
        ):
            # A new file inside a new --out would make that folder look like somebody else's.
            if path and (path.exists() or not only_existing):
                write_atomically(path, form(reason))


@dataclass(frozen=True)
class BiasGating:
    """The gate of a command that needs no baseline. Either option turns it on."""

    context: typer.Context
    fail_if_biased: bool = Option(
        False,
        "--fail-if-biased/--no-gate",
        help="Exit with 1 unless the conclusion is none; or exit with 0, whatever else is set.",
        show_default=False,
    )
    fail_if_unclear: bool | None = unclear_option()
    switch: ClassVar[str] = "fail_if_biased"
    """The parameter that --no-gate sets."""

    def refuse_mistakes(self) -> None:
        """Stop at a gate that would otherwise be skipped in silence."""
        if self._is_switched_off:
            if was_typed(self.context, "fail_if_unclear"):
                typed = "--fail-if-unclear" if self.fail_if_unclear else "--allow-unclear"
                raise InputError(f"--no-gate contradicts {typed}. Leave one out.")
        elif path := unread_file_with(("fail_if_biased", "fail_if_unclear")):
            raise InputError(
                f"{path} sets a gate, and is read only in its own folder. Run the command there, "
                "or add --no-gate."
            )

    def conclude(self, result: Result, conclusion: str, as_json: bool) -> None:
        """Print the result, and gate on its conclusion: biased, none or unclear."""
        conclude(result, as_json)
        self.decide(conclusion)

    def decide(self, conclusion: str) -> None:
        is_asked = self.fail_if_unclear or was_typed(self.context, "fail_if_unclear")
        if self._is_switched_off or not (self.fail_if_biased or is_asked):
            say(f"Conclusion: {conclusion}.")
        elif conclusion == "none" or (conclusion == "unclear" and self.fail_if_unclear is False):
            say(f"Conclusion: {conclusion}. The gate passed.")
        else:
            way_out = " --allow-unclear would let it pass." if conclusion == "unclear" else ""
            say(f"Conclusion: {conclusion}. The gate failed.{way_out}")
            raise typer.Exit(Exit.GATE_FAILED)

    @property
    def _is_switched_off(self) -> bool:
        return was_typed(self.context, self.switch) and not self.context.params[self.switch]
