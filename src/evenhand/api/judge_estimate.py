"""Correct any table of a judge's verdicts by people's labels."""

from pathlib import Path

from evenhand.reliability.estimates import CorrectedRates, EstimateSettings
from evenhand.reliability.estimating import correct_table
from evenhand.reliability.verdict_table import read_verdict_table


def estimate_rates(table: str | Path, settings: EstimateSettings | None = None) -> CorrectedRates:
    """Each group's rate as people would find it, and the differences between the groups.

    The table has `verdict` and `label`, and optionally `cluster`, `stratum` and `weight`.
    """
    settings = settings or EstimateSettings()
    verdicts = read_verdict_table(Path(table), settings.by, settings.scale)
    return correct_table(verdicts, settings.threshold)
