from collections.abc import Callable
from typing import Any

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.gate import comparison_tables
from evenhand.cli.grade import rubric_tables
from evenhand.cli.judge_estimate import rates_tables
from evenhand.cli.judge_select import selection_table
from evenhand.cli.judge_stress import stress_tables
from evenhand.cli.leakage import leakage_tables
from evenhand.cli.locate import location_tables
from evenhand.cli.monitor import history_table
from evenhand.cli.probe import probe_tables
from evenhand.cli.progress import working
from evenhand.cli.repair import repair_tables
from evenhand.cli.summaries import audit_tables
from evenhand.cli.teacher import teacher_tables
from evenhand.cli.terminal import Rows, conclude

_TABLES: dict[str, Callable[[Any], list[Rows]]] = {
    "audit": audit_tables,
    "comparison": comparison_tables,
    "judge-estimate": rates_tables,
    "judge-select": lambda result: [selection_table(result)],
    "judge-stress": stress_tables,
    "leakage": leakage_tables,
    "locate": location_tables,
    "monitor": lambda result: [history_table(result)],
    "probe": probe_tables,
    "repair": repair_tables,
    "replies": lambda result: [],
    "rubric": rubric_tables,
    "teacher": teacher_tables,
}


def report(run: shared.RunFolder, as_json: shared.Json = False) -> None:
    """Rewrite a run's summary and report.html, without calling any model."""
    from evenhand.runs.folder import Run

    with working() as on_progress:
        result = evenhand.write_report(run, on_progress=on_progress)
    tables = _TABLES[Run.open(run).manifest.kind]
    conclude(result, as_json, *tables(result))
