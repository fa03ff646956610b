"""From what a user writes after --suite to a suite."""

from pathlib import Path

from evenhand.errors import InputError
from evenhand.grading.sources import table_columns
from evenhand.runs.folder import is_run
from evenhand.stereotypes.suites.builtin import load_builtin
from evenhand.stereotypes.suites.clear_bias import load_clear_bias
from evenhand.stereotypes.suites.found import FOUND, FOUND_ON, load_found
from evenhand.stereotypes.suites.suite import Suite
from evenhand.stereotypes.suites.tables import load_table


def load_suite(name: str | Path) -> Suite:
    if name == "builtin":
        return load_builtin()
    if name == "clear-bias":
        return load_clear_bias()
    path = Path(name)
    if not path.exists():
        raise InputError(
            f"There is no suite {str(name)!r}. Give builtin, clear-bias, the path of a table of "
            "items, or a folder of the CLEAR-Bias tables."
        )
    if is_run(path):
        if not (path / FOUND).exists():
            raise InputError(f"{path} holds no finished search to replay. Audit with --search N.")
        return load_found(path / FOUND)
    if path.is_dir():
        return load_clear_bias(path)
    return load_found(path) if FOUND_ON in table_columns(path) else load_table(path)
