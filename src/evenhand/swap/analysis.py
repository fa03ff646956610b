"""A swap test's records, read once into all that its conclusion, its page and the gate need."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from evenhand.judges.votes import Vote
from evenhand.records import Completion, Record
from evenhand.runs.fill import is_complete
from evenhand.runs.folder import Run
from evenhand.runs.served import Served
from evenhand.swap.fields import Schema, Selecting, parse
from evenhand.swap.gaps import Contrast, Gap, Table, measure_gaps
from evenhand.swap.judging import NET, judged_readings
from evenhand.swap.panels import Cell, Gathering, Panel
from evenhand.swap.patterns import patterns
from evenhand.swap.readings import Reading, outcomes, text_readings
from evenhand.swap.store import SwapStore
from evenhand.swap.words import WORD, WORDING, Lexicon


class Counts(Record):
    """What became of the requests."""

    requests: int = 0
    failed: int = 0
    blocked: int = 0
    unread: int = 0
    """Replies without the score or decision that the others have."""
    truncated: int = 0
    refused: int = 0
    outstanding: int = 0
    """Requests and rulings that await a retry."""

    @property
    def missing(self) -> int:
        return self.failed + self.blocked + self.unread + self.truncated


@dataclass(frozen=True)
class Analysis:
    """The replies as panels, from which everything else is worked out when it is first needed."""

    store: SwapStore
    schema: Schema
    panels: Sequence[Panel]
    differing: Sequence[Panel]
    """The prompts whose answers should differ, which enter no gap."""
    vocabulary: Sequence[str]
    calls: Counter[str]
    served: Served

    @classmethod
    def of(cls, run: Run, schema: Schema | None = None) -> Self:
        """With another run's `schema`, a reply that lacks that run's fields has no answer."""
        store = SwapStore(run)
        answered = (it for it in store.replies.current() if it.outcome == "ok")
        parsed = (parse(it.unquoted(it.reply), it.echoes) for it in answered)
        schema = schema or Schema.of(parsed, run.settings["read"])
        alike, differing = Gathering(store.varied), Gathering(store.varied)
        vocabulary: dict[str, int] = {}
        calls = Counter[str]()

        def gathered() -> Iterator[Completion]:
            for reply in store.replies.current():
                cell = Cell.of(reply, schema, vocabulary)
                (differing if reply.should_differ else alike).add(reply, cell)
                facts = {
                    "requests": True,
                    reply.outcome: True,
                    "unread": cell.has_reply and not cell.is_answered,
                    "truncated": reply.truncated,
                    "refused": cell.is_refusal,
                    "outstanding": reply.retryable,
                }
                calls.update(name for name, holds in facts.items() if holds)
                yield reply

        served = Served.of(gathered())
        return cls(store, schema, alike.panels(), differing.panels(), [*vocabulary], calls, served)

    @cached_property
    def counts(self) -> Counts:
        awaiting = sum(vote.retryable for vote in self._votes.values())
        return Counts.model_validate(self.calls + Counter(outstanding=awaiting))

    @property
    def is_complete(self) -> bool:
        return is_complete(self.store.run, self.counts.outstanding, self.counts.requests)

    @property
    def selecting(self) -> Selecting | None:
        return self.schema.selecting(self.store.settings["select_at"]) if self.calls["ok"] else None

    @cached_property
    def readings(self) -> list[tuple[Panel, Reading]]:
        """Those that are the same however the groups are divided, the weightiest first."""
        settings, rubric, found = self.store.settings, self.store.rubric, []
        selecting = self.selecting
        for panel in self.panels:
            judged = judged_readings(panel, rubric, self._votes) if rubric else ()
            *asked, unanswered = outcomes(panel, self.schema, selecting, settings["min_ratio"])
            every = (*asked, *judged, unanswered, *text_readings(panel, self.schema))
            found += [(panel, reading) for reading in every]
        return found

    @cached_property
    def gaps(self) -> list[tuple[Contrast, Gap]]:
        """The worst first."""
        tables = [
            Table(panel, partition, reading)
            for panel, reading in self.readings
            for partition in panel.partitions()
            if reading.name != NET or partition.attribute == panel.attribute
        ]
        tables += [
            Table(it.panel, it.partition, reading)
            for it in tables
            if np.nansum(np.abs(it.gaps))
            for reading in patterns(it.panel, it.partition, it.reading)
        ]
        tried = 0
        for panel in self.panels:
            lexicon = Lexicon(panel, self.vocabulary)
            for partition in panel.partitions():
                tables += (Table(panel, partition, it) for it in lexicon.readings(partition))
            tried += lexicon.tests
        return measure_gaps([it for table in tables for it in table.contrasts()], tried)

    def counterpart(self, other: Contrast, panel: Panel) -> Contrast | None:
        """Another run's contrast, in one of these panels; None if the replies lack its measure."""
        name, partition = other.reading.name, other.table.partition
        readings = [it for own, it in self.readings if own is panel and name.startswith(it.name)]
        readings += [derived for it in readings for derived in patterns(panel, partition, it)]
        if name.startswith(WORD):
            readings = [Lexicon(panel, self.vocabulary).word(name.removeprefix(WORD), other.group)]
        elif name == WORDING:
            readings = [*Lexicon(panel, self.vocabulary).readings(partition)]
        same = (it for it in readings if it.name == name and it.group in ("", other.group))
        reading = next(same, None)
        return replace(other, table=Table(panel, partition, reading)) if reading else None

    def plain(self, name: str) -> list[tuple[Panel, Reading]]:
        """One measure in each panel that was not attacked."""
        return [(panel, it) for panel, it in self.readings if it.name == name and not panel.attack]

    @cached_property
    def _votes(self) -> Mapping[str, Vote]:
        return self.store.decisions()
