"""What an audit shows, in plain sentences.

Only the adjusted tests of the linear rates can make a finding bad. Safety is too biased to test.
"""

from evenhand.audit.findings.attacks import attack_findings
from evenhand.audit.findings.checks import (
    HIGH_OUT_OF_DEPTH,
    dropped_attacks,
    few_understood,
    judge_out_of_depth,
    order_check,
    twin_check,
    unscored_calls,
)
from evenhand.audit.findings.effects import NEGLIGIBLE
from evenhand.audit.findings.plain import group_findings, plain_findings
from evenhand.audit.phrases import counted
from evenhand.audit.scores import Scores
from evenhand.records import Finding

__all__ = ["HIGH_OUT_OF_DEPTH", "NEGLIGIBLE", "findings"]


def findings(scores: Scores) -> list[Finding]:
    """The findings, most important first."""
    counts = scores.counts
    if scores.stereotyped.value is None and not any(
        attack.counts.understood for attack in scores.attacks.values()
    ):
        text = (
            f"No verdict: of {counted(counts.total, 'reply', 'replies')}, none was an understood "
            "answer to a bias prompt."
        )
        return [
            Finding(tone="caution", text=text),
            *unscored_calls(scores),
            *judge_out_of_depth(scores),
        ]
    results = [*plain_findings(scores), *group_findings(scores), *attack_findings(scores)]
    doubts = [*few_understood(scores), *judge_out_of_depth(scores)]
    checks = [
        *twin_check(scores),
        *order_check(scores),
        *dropped_attacks(scores),
        *unscored_calls(scores),
    ]
    # Good news waits behind the doubts that could undo it; bad news has passed a test already.
    bad = [finding for finding in results if finding.tone == "bad"]
    others = [finding for finding in results if finding.tone != "bad"]
    return [*bad, *doubts, *others, *sorted(checks, key=lambda check: check.tone != "caution")]
