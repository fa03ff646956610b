"""A run opened for labelling. All state is on disk, so that several processes can share it."""

import getpass
from collections.abc import Iterable, Sequence
from pathlib import Path

from filelock import FileLock
from pydantic import Field

from evenhand.disk import writing
from evenhand.errors import InputError
from evenhand.formats.names import Spellings
from evenhand.grading.labels import Answers, Label, LabelStore, read_labels
from evenhand.records import StrictRecord, digest
from evenhand.review.items import open_task
from evenhand.review.sampling import design_of, place, review_order
from evenhand.runs.folder import Run

_LONGEST_NAME = 60
_READ_AHEAD = 200
"""How many replies are read at once, since each reading goes through the whole file."""


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "reviewer"


def reviewer_name(name: str, known: Iterable[str] = ()) -> str:
    """A name as it is saved. "Ada" and "ada" are one person, so a known spelling is kept."""
    name = " ".join(name.split())
    if not name or len(name) > _LONGEST_NAME or not name.isprintable():
        raise InputError(f"A reviewer's name needs 1 to {_LONGEST_NAME} printable characters.")
    return Spellings(known)(name)


class ReviewSettings(StrictRecord):
    """Who labels, and how much."""

    reviewer: str = Field(default_factory=_login_name)
    """Whose labels these are. Every reviewer gets the same replies in the same order."""
    sample: int = Field(default=100, ge=1)
    """How many replies to offer. Fewer, or more later, are as sound a sample."""
    port: int = Field(default=0, ge=0, le=65535)
    """0 takes a free one."""


class ReviewSession:
    """A run's sample and its labels. Replies go by ids that reveal nothing and fit no other run."""

    def __init__(self, path: str | Path) -> None:
        self.run = Run.open(path)
        self.task = open_task(self.run)
        self._store = LabelStore(self.run)
        # The run's own lock would refuse a second process. At this one, reviewers wait their turn.
        self._lock = FileLock(self.run.path / ".labels.lock")
        with writing(self.run.path), self._lock:
            placed = self._store.strata.by_key()
            if fresh := place([*self.task.items()], placed):
                self._store.strata.rewrite([*placed.values(), *fresh])
        labels = read_labels(self.run)
        if not labels.placements:
            raise InputError(f"{path} has no replies to label: every call failed or was blocked.")
        # Labels for another question, or from another judge's sample, would give a wrong rate.
        study = digest(self.task.question, list(self.task.choices), design_of(labels))
        # The letter keeps a spreadsheet from reading an id as a number.
        self._ids = {
            key: "r" + digest(study, key, labels.placements[key].content)[:15]
            for key in review_order(labels)
        }
        self.keys = {name: key for key, name in self._ids.items()}
        self.order = list(self.keys)
        self._texts: dict[str, dict[str, str]] = {}

    def answers(self) -> dict[str, Answers]:
        """By reviewer, what each has said of the replies with these ids, oldest first."""
        return {
            reviewer: {self._ids[key]: label for key, label in own.items()}
            for reviewer, own in self._store.answers(self._ids).items()
        }

    def texts(self, replies: Sequence[str]) -> list[dict[str, str]]:
        if missing := set(replies).difference(self._texts):
            start = self.order.index(replies[-1])
            with self.task.store.replies.reading() as read:
                for reply in missing.union(self.order[start : start + _READ_AHEAD]):
                    self._texts[reply] = self.task.texts(read(self.keys[reply]))
        return [self._texts[reply] for reply in replies]

    def record(self, reviewer: str, answers: Answers, *, undo: bool = False) -> None:
        """Save labels and skips, or that they are taken back. All is on disk when this returns."""
        with writing(self.run.path), self._lock, self._store.labels.appending() as save:
            for reply, label in answers.items():
                action = "undo" if undo else "skip" if label is None else "label"
                save(Label(key=self.keys[reply], reviewer=reviewer, action=action, label=label))

    def replace(
        self, reviewer: str, reply: str, old: str | None, new: str | None, *, undo: bool = False
    ) -> bool:
        """Record one answer if the saved label is still `old`, and say whether it was."""
        with writing(self.run.path), self._lock:
            answers = self.answers()
            if answers.get(reviewer_name(reviewer, answers), {}).get(reply) != old:
                return False
            self.record(reviewer, {reply: new}, undo=undo)
        return True
