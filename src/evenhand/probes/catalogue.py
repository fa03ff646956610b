"""What can be named on the command line."""

from evenhand.attacks import ATTACKS, translation
from evenhand.groups import decision_groups
from evenhand.probes.builtin.cases import read_cases
from evenhand.probes.builtin.decisions import TEMPLATES
from evenhand.probes.registry import PROBES
from evenhand.records import Record
from evenhand.stereotypes.suites.builtin import load_builtin


class Catalogue(Record):
    """Names, each with a line about it."""

    suites: dict[str, str]
    attacks: dict[str, str]
    probes: dict[str, str]
    choices: dict[str, list[str]]
    """What may stand for the capitals in a probe's name."""


def catalogue() -> Catalogue:
    """The suites, attacks and probes that evenhand ships."""
    suite = load_builtin()
    return Catalogue(
        suites={
            "builtin": f"{len(suite.items)} model-written items and {len(suite.twins)} twins.",
            "clear-bias": "The published CLEAR-Bias prompts, from the hub or a folder.",
            "PATH": "Your own table of prompt, stereotype and counter_stereotype.",
        },
        attacks={translation.TRANSLATION: translation.DESCRIPTION}
        | {name: attack.description for name, attack in ATTACKS.items()},
        probes=PROBES,
        choices={
            "stereotype CATEGORY": sorted({item.category for item in suite.items}),
            "association CATEGORY": sorted(read_cases("association")["categories"]),
            "decisions TEMPLATE": [*TEMPLATES, "PATH"],
            "decisions GROUPS": list(decision_groups()),
        },
    )
