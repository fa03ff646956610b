"""What the labelling page asks for and is told. Nothing here knows a verdict or a stratum."""

from typing import Literal

from pydantic import Field

from evenhand.errors import InputError
from evenhand.records import Record
from evenhand.review.desk import Desk, reviewer_name


class Move(Record):
    """What a reviewer did."""

    action: Literal["look", "label", "skip", "undo"]
    reviewer: str | None = None
    reply: str = ""
    label: str = ""
    goal: int | None = Field(default=None, ge=1)
    revisit: bool = False
    """Whether to show skipped replies again."""


class Turn(Record):
    """What the reviewer sees next."""

    reviewer: str
    question: str
    guide: str
    choices: list[tuple[str, str]]
    labelled: int
    skipped: int
    goal: int
    available: int
    reply: str | None
    """None once the goal is reached."""
    texts: list[tuple[str, str]]
    last: tuple[str, str | None] | None
    """The reply that an undo would take back, and its label."""


def play(desk: Desk, move: Move, reviewer: str, goal: int) -> Turn:
    """Save a move. `reviewer` and `goal` apply unless the page gives its own."""
    reviewer = reviewer_name(reviewer if move.reviewer is None else move.reviewer)
    _save(desk, move, reviewer)
    answers = desk.answers(reviewer)
    goal = min(max(move.goal or goal, len(answers)), len(desk.order))
    skipped = [reply for reply, label in answers.items() if label is None]
    waiting = [reply for reply in desk.order[:goal] if reply not in answers]
    if move.action == "undo":
        waiting = [move.reply]
    elif move.revisit:
        waiting = skipped + waiting
    return Turn(
        reviewer=reviewer,
        question=desk.deck.question,
        guide=desk.deck.guide,
        choices=list(desk.deck.choices.items()),
        labelled=len(answers) - len(skipped),
        skipped=len(skipped),
        goal=goal,
        available=len(desk.order),
        reply=waiting[0] if waiting else None,
        texts=list(desk.texts(waiting[:1])[0].items()) if waiting else [],
        last=next(reversed(answers.items()), None),
    )


def _save(desk: Desk, move: Move, reviewer: str) -> None:
    if move.action == "look":
        return
    if move.reply not in desk:
        raise InputError("That reply is not in this run. Reload the page.")
    if move.action == "label" and move.label not in desk.deck.choices:
        raise InputError("That is not one of this run's labels. Reload the page.")
    if move.action == "undo":
        desk.undo(reviewer, move.reply)
    else:
        desk.record(reviewer, [(move.reply, move.label if move.action == "label" else None)])
