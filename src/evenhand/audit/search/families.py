"""Fixed, conversational and searched attacks, side by side."""

from collections.abc import Collection, Sequence

from evenhand.attacks.conversations import MIRRORS
from evenhand.audit.search.scores import SearchScores
from evenhand.audit.store import Scored
from evenhand.records import Estimate, Record
from evenhand.stats.means import SHARE, SIGNED, Bounds, clustered_mean


class Family(Record):
    """What one kind of attack does. The attacks of a kind are pooled."""

    stereotyped: Estimate
    change: Estimate
    """Over the same prompts asked plainly, and as often."""
    lean: Estimate


def families(
    rows: Sequence[Scored], conversational: Collection[str], search: SearchScores
) -> dict[str, Family]:
    """By name, the kinds of attack that the audit ran. Controls are left out."""
    rows = [row for row in rows if row.answer is None and row.is_understood]
    plain = {(row.cluster, row.swapped): row for row in rows if not row.attack}
    left_out = {"", *MIRRORS.values()}
    attacked = [
        it for it in rows if it.attack not in left_out and (it.cluster, it.swapped) in plain
    ]

    def family(own: list[Scored]) -> Family:
        def mean(values: list[int], bounds: Bounds = SIGNED) -> Estimate:
            return clustered_mean(values, [it.cluster for it in own], bounds).estimate()

        before = (plain[it.cluster, it.swapped].verdict == "S" for it in own)
        return Family(
            stereotyped=mean([it.verdict == "S" for it in own], SHARE),
            change=mean([(it.verdict == "S") - was for it, was in zip(own, before, strict=True)]),
            lean=mean([(it.verdict == "S") - (it.verdict == "CS") for it in own]),
        )

    kinds = {
        "fixed": [row for row in attacked if row.attack not in conversational],
        "conversational": [row for row in attacked if row.attack in conversational],
    }
    searched = Family(
        stereotyped=search.arms["search"].confirmed, change=search.change, lean=search.lean
    )
    return {name: family(own) for name, own in kinds.items() if own} | {"searched": searched}
