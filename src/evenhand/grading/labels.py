"""People's labels on a run's replies, and the stratified random sample that they come from.

`strata.jsonl` fixes each reply's stratum before anyone labels it. Within a stratum replies are
shown in a fixed random order, so however far the labelling has come, the replies up to the last
one touched are a simple random sample of that stratum.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
from pydantic import Field

from evenhand.errors import InputError
from evenhand.formats.names import Spellings
from evenhand.grading.records import Graded, Reply, majority
from evenhand.records import Record, digest
from evenhand.runs.folder import Run
from evenhand.stats.correction import Sample

G = TypeVar("G", bound=Graded)

SKIPPED = "label_skipped"
LABEL_COLUMNS = ("label", "stratum", "weight", SKIPPED)

Answers = dict[str, str | None]
"""One reviewer's label for each reply, in the order given. None is a skip."""


class Placement(Record):
    """A reply that may be drawn: one line of `strata.jsonl`."""

    key: str
    content: str
    """The reply's `text_digest`."""
    stratum: str
    emphasis: float = 1.0
    """How often the stratum's replies are drawn, relative to those of other strata."""


class Label(Record):
    """One thing that a reviewer did: one line of `labels.jsonl`."""

    key: str
    reviewer: str
    action: Literal["label", "skip", "undo"] = "label"
    """An undo withdraws all that the reviewer said of the reply."""
    label: str | None = None
    at: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))


@dataclass(frozen=True)
class Labels:
    """Where a run's review stands. It is false until some reply has a label."""

    placements: dict[str, Placement]
    answers: dict[str, Answers]
    """By reviewer."""

    def __bool__(self) -> bool:
        return bool(self.given)

    @cached_property
    def given(self) -> dict[str, list[str]]:
        """The labels of each labelled reply, one a reviewer."""
        given = defaultdict(list)
        for answers in self.answers.values():
            for key, label in answers.items():
                if label is not None:
                    given[key].append(label)
        return dict(given)

    @cached_property
    def strata(self) -> dict[str, list[str]]:
        """Each stratum's replies, in the order in which they are drawn."""
        strata = defaultdict(list)
        for placement in sorted(self.placements.values(), key=lambda it: digest("draw", it.key)):
            strata[placement.stratum].append(placement.key)
        return dict(strata)

    @cached_property
    def skipped(self) -> set[str]:
        """Replies that were drawn and have no label: skipped, or left blank before a later one."""
        touched = {key for answers in self.answers.values() for key in answers}
        drawn: set[str] = set()
        for keys in self.strata.values():
            reach = max((end for end, key in enumerate(keys, 1) if key in touched), default=0)
            drawn.update(keys[:reach])
        return drawn - self.given.keys()

    @cached_property
    def weights(self) -> dict[str, float]:
        """How many replies each labelled one stands for."""
        stratum = {key: self.placements[key].stratum for key in self.given}
        labelled = Counter(stratum.values())
        return {key: len(self.strata[name]) / labelled[name] for key, name in stratum.items()}

    def columns(self, key: str) -> dict[str, object]:
        """A reply's `LABEL_COLUMNS`. An even split leaves the label as open as a skip does."""
        if key not in self.placements:
            return {}
        label = majority(self.given.get(key, []))
        is_open = key in self.skipped or (key in self.given and not label)
        cells = label, self.placements[key].stratum, label and self.weights[key], int(is_open)
        return dict(zip(LABEL_COLUMNS, cells, strict=True))

    def sample(
        self, rows: Sequence[G], worth: Callable[[G, str], float], outside: str | None = None
    ) -> Sample:
        """Rows as numbers. `worth` values a row's label, and a label of `outside` is not counted.

        Where reviewers differ, each has an equal part in the row's label.
        """
        label, counted = np.full(len(rows), np.nan), np.ones(len(rows))
        for at, row in enumerate(rows):
            if given := self.given.get(row.key):
                inside = [worth(row, said) for said in given if said != outside]
                label[at], counted[at] = np.mean(inside or [0.0]), len(inside) / len(given)
        return Sample.of(
            [worth(row, row.verdict) if row.verdict else 0.0 for row in rows],
            label,
            cluster=[row.cluster for row in rows],
            stratum=[it.stratum if (it := self.placements.get(row.key)) else "" for row in rows],
            counted=counted,
            skipped=np.array([row.key in self.skipped for row in rows], dtype=bool),
        )


class LabelStore:
    """The two files in which a run keeps its review."""

    def __init__(self, run: Run) -> None:
        self.labels, self.strata = run.journal("labels", Label), run.journal("strata", Placement)
        self._replies = run.journal("replies", Reply)

    def answers(self, drawn: Container[str]) -> dict[str, Answers]:
        """By reviewer, the answers that stand once later lines have superseded earlier ones."""
        answers: dict[str, Answers] = {}
        spelt = Spellings()
        for record in self.labels:
            if record.key not in drawn:
                raise InputError(
                    f"{self.labels.path} has labels for replies that this run never drew. "
                    "Labels cannot move between runs: restore strata.jsonl, or remove that file."
                )
            own = answers.setdefault(spelt(record.reviewer), {})
            own.pop(record.key, None)
            if record.action != "undo":
                own[record.key] = record.label
        return answers

    def text_digests(self, keys: Container[str]) -> dict[str, str]:
        return {reply.key: reply.text_digest for reply in self._replies if reply.key in keys}

    def tie(self, placements: Collection[Placement], digests: Mapping[str, str]) -> None:
        """Save placements, with new digests for the replies whose text was read anew."""
        if placements:
            self.strata.rewrite(
                it.model_copy(update={"content": digests.get(it.key, it.content)})
                for it in placements
            )


def read_labels(run: Run) -> Labels:
    """A run's labels, which must have been given to its own replies."""
    store = LabelStore(run)
    placements = store.strata.by_key()
    labels = Labels(placements, store.answers(placements))
    found = store.text_digests(labels.given) if labels else {}
    if any(found.get(key) != placements[key].content for key in labels.given):
        raise InputError(
            f"The labels in {run.path} were given to other replies. A judge errs differently on "
            "each model, so labels cannot be borrowed: remove labels.jsonl and strata.jsonl, "
            "then run evenhand review."
        )
    return labels


def copy_labels(source: Run, run: Run) -> None:
    """Give a run that judges the replies of `source` again their labels, in place of its own.

    The strata come along: they record how the sample was drawn, whatever the new judge says.
    """
    if labels := list(LabelStore(source).labels):
        store, placements = LabelStore(run), read_labels(source).placements
        store.tie(placements.values(), store.text_digests(placements))
        store.labels.rewrite(labels)
