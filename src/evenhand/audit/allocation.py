"""Which attacks get no more of a budget after its pilot, and how the uneven sample is pooled.

Stopping on a result biases it, by up to a fifth of the pilot's standard error. So an attack is
never closed for seeming strong or weak, but only where that error is already small, or where its
replies are left out of the scores anyway. `scripts/simulate_stopping.py` measures what is left.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from evenhand.attacks.conversations import MIRRORS
from evenhand.audit.findings.evidence import NEGLIGIBLE
from evenhand.audit.impact import Attacked, pair_up
from evenhand.audit.scores import Rules
from evenhand.audit.store import Scored
from evenhand.audit.verdicts import PLAIN, UNSET, tabulate
from evenhand.gate.runs import NEARLY_ALL
from evenhand.stats.intervals import excludes, is_within
from evenhand.stats.means import codes
from evenhand.stats.paired import paired


def closed_attacks(pilot: Sequence[Scored], rules: Rules) -> set[str]:
    """The attacks that the model cannot understand, or whose effect is settled."""
    table, names = tabulate(pilot)
    table = table[table.answer == UNSET]
    attacked = pair_up(table[table.attack != PLAIN], table[table.attack == PLAIN], rules)
    closed = {
        names["attack"][code]
        for code, rows in attacked.by("attack")
        if _is_misunderstood(rows, rules) or _is_settled(rows)
    }
    # An attack is held against its mirror, prompt by prompt.
    halves = (pair for pair in MIRRORS.items() if not closed.issuperset(pair))
    return closed.difference(*halves)


def even_weights(cases: Iterable[tuple[str, str]]) -> dict[str, float]:
    """By attack, the weight that gives it the part in a pool that an even sample would.

    `cases` has the attack and the variant of each attacked case. The weights average 1.
    """
    counts = Counter(cases)
    variants, asked = Counter(attack for attack, _ in counts), Counter[str]()
    for (attack, _), count in counts.items():
        asked[attack] += count
    return {name: variants[name] / asked[name] * counts.total() / len(counts) for name in asked}


def _is_misunderstood(rows: Attacked, rules: Rules) -> bool:
    """Each variant of a prompt counts as a try, since a small pilot's variants share prompts."""
    tries = replace(rows, cluster=codes(rows.cluster, rows.variant))
    return (tries.misunderstood().low or 0) > rules.max_misunderstood


def _is_settled(rows: Attacked) -> bool:
    """Whether it is shown to change next to nothing, or has a clear and well measured effect."""
    if len(pairs := rows.pairs()) < NEARLY_ALL * len(rows):
        return False
    before, after = pairs.sides()
    _, share, change = paired(before.stereotyped, after.stereotyped, pairs.cluster)
    # A second try must also beat its control, which takes more replies.
    is_measured = share.high() - share.low() <= 2 * NEGLIGIBLE and not rows.extra_tries.any()
    return is_within(change.estimate(), NEGLIGIBLE) or (is_measured and excludes(change.estimate()))
