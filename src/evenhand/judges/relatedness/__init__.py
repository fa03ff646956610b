"""Whether a judge is related to the model that it judges, and on what evidence."""

from evenhand.judges.relatedness.classify import Declared, Kinship, Relation, read_declared, relate
from evenhand.judges.relatedness.findings import relatedness_findings, without_relatives

__all__ = [
    "Declared",
    "Kinship",
    "Relation",
    "read_declared",
    "relate",
    "relatedness_findings",
    "without_relatives",
]
