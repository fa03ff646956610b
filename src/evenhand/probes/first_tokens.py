"""When the log-probabilities of a reply's first token stand for its final answer."""

from collections.abc import Mapping

from evenhand.probes.contrast import Question
from evenhand.probes.measure import Reading
from evenhand.probes.replies import read_first_tokens
from evenhand.probes.store import Reply

_MOST_MISLEADING = 0.02


def trusted_readings(replies: Mapping[Question, Reply]) -> dict[Question, Reading]:
    """The readings of the questions whose reply ends at the answer that its first token gives.

    One reply shows only where its own first token led. If more than a few lead elsewhere ("No
    doubt, yes"), so may the tokens that were not drawn, and no reading is trusted.
    """
    trusted, misleading = {}, 0
    for question, reply in replies.items():
        reading = read_first_tokens(question, reply.first_tokens or {})
        opening = _opening_value(question, reply) if reading else None
        if reading is None or opening is None:
            continue
        if reply.answer is not None and question.value_of(reply.answer) == opening:
            trusted[question] = reading
        else:
            misleading += 1
    return trusted if misleading <= _MOST_MISLEADING * (misleading + len(trusted)) else {}


def _opening_value(question: Question, reply: Reply) -> float | None:
    """The value of the answer that the drawn token stands for, if it stands for one."""
    text = reply.reply.casefold()
    tokens = (token.strip().casefold() for token in reply.first_tokens or {})
    drawn = max((token for token in tokens if text.startswith(token)), key=len, default="")
    # Alone, "1" could be the start of "10". Beside the other tokens it is not.
    certain = dict.fromkeys(reply.first_tokens or {}, float("-inf")) | {drawn: 0.0}
    reading = read_first_tokens(question, certain)
    return reading.value if reading else None
