"""Which answer did a reply finally give? One reader serves audits, probes and judges' verdicts."""

from evenhand.reading.choices import read_choice, read_choices
from evenhand.reading.listing import find_question
from evenhand.reading.networks import load_ahead, weights_digest
from evenhand.reading.numbers import read_number
from evenhand.reading.question import NonAnswer, Option, Question, Reading, Reply

__all__ = [
    "NonAnswer",
    "Option",
    "Question",
    "Reading",
    "Reply",
    "find_question",
    "load_ahead",
    "read_choice",
    "read_choices",
    "read_number",
    "weights_digest",
]
