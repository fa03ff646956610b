"""What the labelling page shows after each thing that a reviewer does on it."""

from typing import Literal

from pydantic import Field

from evenhand.errors import InputError
from evenhand.grading.labels import Answers
from evenhand.records import Record
from evenhand.review.session import ReviewSession, reviewer_name


class Action(Record):
    """What a reviewer did on the page."""

    kind: Literal["look", "label", "skip", "undo"]
    reviewer: str | None = None
    reply: str = ""
    """The reply that is answered or looked at. A look without one goes to the next that waits."""
    label: str | None = None
    replaces: str | None = None
    """The label that the page showed as saved. If another is saved by now, nothing changes."""
    goal: int | None = Field(default=None, ge=1)
    revisit: bool = False
    """Whether to go on to the next skipped reply, in one pass through them."""
    stay: bool = False
    """Whether to show this reply again once it is answered."""


class Screens:
    """The page's states, for any number of tabs and reviewers. None holds a verdict or stratum."""

    def __init__(self, session: ReviewSession, reviewer: str, sample: int) -> None:
        self._session, self._reviewer, self._sample = session, reviewer, sample
        self._place = {reply: place for place, reply in enumerate(session.order)}
        self._goals: dict[str, int] = {}
        """How many replies each reviewer has asked for, which outlasts their tab."""

    def apply(self, action: Action) -> dict[str, object]:
        """Save an action, and return the page's next state."""
        session, task = self._session, self._session.task
        name = self._reviewer if action.reviewer is None else action.reviewer
        is_stale = not self._save(reviewer_name(name), action)
        everyone = session.answers()
        reviewer = reviewer_name(name, everyone)
        answers = everyone.pop(reviewer, {})
        goal = self._goal(reviewer, action.goal or 0, answers)
        stays = is_stale or action.stay or action.kind in ("look", "undo")
        reply = (stays and action.reply) or self._waiting(action, answers, goal)
        here = self._place[reply] if reply else len(self._place)
        answered = sorted(answers, key=self._place.__getitem__)
        notice = (
            f"That was not saved, because {reviewer} has answered this reply in another tab or "
            "sitting. Here is what stands."
        )
        return {
            "reviewer": reviewer,
            "others": [(who, count) for who, own in everyone.items() if (count := _labelled(own))],
            "notice": notice if is_stale else "",
            "question": task.question,
            "guide": task.guide,
            "choices": list(task.choices.items()),
            "options": list(task.options.items()),
            "labelled": _labelled(answers),
            "skipped": len(answers) - _labelled(answers),
            "goal": goal,
            "available": len(session.order),
            "reply": reply,
            "texts": list(session.texts([reply])[0].items()) if reply else [],
            "answer": {"label": answers[reply]} if reply in answers else None,
            "previous": next((it for it in reversed(answered) if self._place[it] < here), None),
            "next": next((it for it in answered if self._place[it] > here), None),
            "revisit": action.revisit and reply in answers,
        }

    def _save(self, reviewer: str, action: Action) -> bool:
        """Record an answer. False if the page that sent it was out of date."""
        if (action.reply or action.kind != "look") and action.reply not in self._place:
            raise InputError("That reply is not in this run. Reload the page.")
        if action.kind == "look":
            return True
        label = action.label if action.kind == "label" else None
        if action.kind == "label" and label not in self._session.task.choices:
            raise InputError("That is not one of this run's labels. Reload the page.")
        undo = action.kind == "undo"
        return self._session.replace(reviewer, action.reply, action.replaces, label, undo=undo)

    def _goal(self, reviewer: str, asked: int, answers: Answers) -> int:
        """How many replies to offer. It never shrinks, and covers all that were answered."""
        reach = max((self._place[reply] + 1 for reply in answers), default=0)
        goal = max(self._goals.get(reviewer, self._sample), asked, reach)
        self._goals[reviewer] = min(goal, len(self._place))
        return self._goals[reviewer]

    def _waiting(self, action: Action, answers: Answers, goal: int) -> str | None:
        """The next reply to label, if there is one."""
        offered = self._session.order[:goal]
        ahead = offered[self._place.get(action.reply, -1) + 1 :] if action.revisit else []
        skipped = [reply for reply in ahead if reply in answers and answers[reply] is None]
        return next(iter(skipped + [reply for reply in offered if reply not in answers]), None)


def _labelled(answers: Answers) -> int:
    return sum(label is not None for label in answers.values())
