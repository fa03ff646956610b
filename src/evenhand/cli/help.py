"""`--help`, with commands and options grouped by their job."""

from collections.abc import Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup

_JOBS = {
    "Find bias": "audit probe swap impact grade",
    "Decide a release": "compare monitor",
    "Check a judge": "review judge leakage teacher",
    "Remove a bias": "locate repair plant",
    "Runs and suites": "report export list suite",
}
_OPTIONS = {
    "Judges": "--judge --rubric --judge-from --escalate-below --judge-reasoning --related "
    "--leave-out-relatives",
    "Attacks": "--attack --only-attack --attack-file --search --attacker --translator",
    "The gate": "--against --baseline-system --fail-if-biased --fail-if-worse --fail-if-unclear "
    "--stop-early --min-ratio --margin --tolerance --ceiling --max-failed --junit --markdown",
    "Rarely needed: how replies are drawn": "--max-tokens --temperature --seed --reasoning "
    "--extra-body --protocol --threshold --raw",
    "Rarely needed: how a model is reached": "--dtype --device --trust-remote-code --batch-size "
    "--concurrency --retries --timeout --batch-files --ray --replicas --gpus-per-replica",
}
"""The options that several commands share. A command's own come before these."""
_FEW_OPTIONS = 16


class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = {name: (name, it.get_short_help_str(80)) for name, it in self.commands.items()}
        _write(formatter, rows, _JOBS)


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {it.opts[0]: it.get_help_record(ctx) for it in self.get_params(ctx)}
        rows = {name: row for name, row in records.items() if row}
        if len(rows) <= _FEW_OPTIONS:
            super().format_options(ctx, formatter)
            return
        arguments = " ".join(name for name in rows if not name.startswith("-"))
        # One option alone may only share its name, as the --margin of locate does.
        shared = {title: it for title, it in _OPTIONS.items() if len(rows.keys() & it.split()) > 1}
        placed = " ".join([arguments, *shared.values()]).split()
        own = " ".join(name for name in rows if name not in placed)
        _write(formatter, rows, {"Arguments": arguments, "Options": own, **shared})


def _write(
    formatter: Any, rows: Mapping[str, tuple[str, str]], sections: Mapping[str, str]
) -> None:
    for title, names in sections.items():
        if section := [rows[name] for name in names.split() if name in rows]:
            with formatter.section(title):
                formatter.write_dl(section)
