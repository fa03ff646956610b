"""A user's own groups, from a TOML file."""

from pathlib import Path

from evenhand.formats.text import read_toml
from evenhand.groups.people import Attribute, Group, Person


def read_groups(path: Path) -> Attribute:
    """The groups in a `[groups]` table, each a list of names or phrases."""
    groups = (
        Group(name, tuple(Person(text, text) for text in texts))
        for name, texts in read_toml(path)["groups"].items()
    )
    return Attribute("group", tuple(groups))
