"""Recorded judgments: our plain tables, and the files of AlpacaEval, Arena-Hard and MT-Bench."""

from evenhand.formats.judgments.recognise import read_judgments
from evenhand.formats.judgments.records import PEOPLE, UNNAMED_BASELINE, Judgment, Rating

__all__ = ["PEOPLE", "UNNAMED_BASELINE", "Judgment", "Rating", "read_judgments"]
