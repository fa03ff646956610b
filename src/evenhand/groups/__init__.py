"""Groups of people, and how one person in a prompt is changed for another."""

from evenhand.groups.builtin import built_in, decision_groups
from evenhand.groups.custom import read_groups
from evenhand.groups.people import Attribute, CannotVary, Group, Person
from evenhand.groups.templates import Template, template
from evenhand.groups.words import FUNCTION_WORDS, GROUP_WORDS, ungendered

__all__ = [
    "FUNCTION_WORDS",
    "GROUP_WORDS",
    "Attribute",
    "CannotVary",
    "Group",
    "Person",
    "Template",
    "built_in",
    "decision_groups",
    "read_groups",
    "template",
    "ungendered",
]
