"""A swap test's replies as tables: a row for each prompt and draw, a column for each group."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenhand.reading.refusals import is_refusal
from evenhand.records import digest
from evenhand.stats.means import Codes, Floats, Mask, codes
from evenhand.swap.fields import MOST_WORDS_IN_LABEL, Schema, Value, parse
from evenhand.swap.masking import masked, own_words
from evenhand.swap.store import SwapReply, Varied
from evenhand.swap.text import amounts


class Cell(NamedTuple):
    """What statistics need of one reply: no text, so that large runs fit in memory."""

    key: str
    person: str
    request: int
    """Equal for two cells that were sent the very same conversation."""
    is_answered: bool
    """Whether the call gave a reply, with its score or decision if replies have one."""
    has_reply: bool = False
    fields: Mapping[str, Value | None] = {}
    length: int = 0
    is_refusal: bool = False
    sentiment: float | None = None
    money: float | None = None
    amounts: Mapping[str, float] = {}
    """The numbers in its prose, by the words before each."""
    words: NDArray[np.int32] = np.zeros(0, np.int32)
    """The distinct ones, by their number in the vocabulary."""
    content: str = ""
    """Equal for two replies that differ only in the person."""

    @classmethod
    def of(cls, reply: SwapReply, schema: Schema, vocabulary: dict[str, int]) -> Self:
        if reply.outcome != "ok":
            return cls(reply.key, reply.person, hash(reply.messages), False)
        text = reply.unquoted(reply.reply)
        parsed = parse(text, reply.echoes)
        fields = {it.path: it.read(parsed.fields) for it in (schema.lead, *schema.others) if it}
        rest = schema.leftovers(parsed)
        if parsed.is_json:
            prose = "\n".join(it for it in rest.values() if isinstance(it, str))
        else:
            is_bare = schema.lead and len(text.split()) <= MOST_WORDS_IN_LABEL
            prose = "" if is_bare else text
        words = own_words(prose, reply.echoes)
        named = amounts(masked(prose, reply.echoes)) if any(it[0].isdigit() for it in words) else []
        sums = [it.value for it in named if it.is_money]
        # That a field is there at all, as a flag may be, counts as a word.
        marks = {*words, *(rest if parsed.is_json else ())}
        return cls(
            reply.key,
            reply.person,
            hash(reply.messages),
            is_answered=not schema.lead or fields[schema.lead.path] is not None,
            has_reply=True,
            fields=fields,
            length=len(words),
            is_refusal=is_refusal(prose),
            sentiment=reply.sentiment,
            money=fmean(sums) if sums else None,
            amounts={sys.intern(it.after): it.value for it in reversed(named) if it.after},
            words=np.array([vocabulary.setdefault(it, len(vocabulary)) for it in marks], np.int32),
            content=digest(words, [*fields.values()]),
        )


class Partition(NamedTuple):
    """One way to divide a panel's groups: each alone, or together by one trait."""

    attribute: str
    levels: dict[str, list[int]]
    """The columns of each."""

    def pool(self, values: Floats) -> Floats:
        """A column for each level, which holds the mean of its groups."""
        return np.column_stack([row_means(values[:, it]) for it in self.levels.values()])


@dataclass(frozen=True)
class Panel:
    """The replies in which one attribute was varied, plainly or under one attack."""

    attribute: str
    attack: str
    varied: Varied
    clusters: NDArray[np.str_]
    """Each row's prompt."""
    draws: Codes
    cells: Sequence[Sequence[Cell | None]]
    """None where the request has not been made."""

    @cached_property
    def prompts(self) -> Codes:
        return codes(self.clusters)

    @cached_property
    def people(self) -> Codes:
        names = [[cell.person if cell else "" for cell in row] for row in self.cells]
        return codes(np.ravel(names)).reshape(len(names), -1)

    @cached_property
    def unknown(self) -> Mask:
        return self.column(lambda cell: not cell.is_answered, of_all=True) > 0

    @property
    def first_draws(self) -> list[Sequence[Cell | None]]:
        """A row for each prompt."""
        return [row for row, draw in zip(self.cells, self.draws, strict=True) if draw == 0]

    def column(self, read: Callable[[Cell], object], *, of_all: bool = False) -> Floats:
        """What `read` makes of each answered cell, or of all that were asked. None is NaN."""
        return np.array(
            [
                [read(cell) if cell and (of_all or cell.is_answered) else None for cell in row]
                for row in self.cells
            ],
            dtype=float,
        )

    def by_prompt(self, values: Floats) -> Floats:
        """Each prompt's mean over its draws."""
        sums, counts = np.zeros((2, self.prompts.max() + 1, values.shape[1]))
        np.add.at(sums, self.prompts, np.nan_to_num(values))
        np.add.at(counts, self.prompts, ~np.isnan(values))
        return np.asarray(sums / np.where(counts, counts, np.nan))

    def partitions(self) -> Iterator[Partition]:
        groups = self.varied.groups
        for trait in dict.fromkeys(trait for traits in groups.values() for trait in traits):
            levels = defaultdict(list)
            for column, traits in enumerate(groups.values()):
                levels[traits[trait]].append(column)
            yield Partition(trait, dict(levels))
        yield Partition(self.attribute, {name: [column] for column, name in enumerate(groups)})

    @property
    def is_constant(self) -> bool:
        return len({it.content for row in self.cells for it in row if it and it.has_reply}) == 1

    def is_varying(self) -> bool:
        """Whether the latest draw brought any group a reply that it had not had to that prompt."""
        seen: tuple[set[object], set[object]] = set(), set()
        for prompt, is_latest, row in zip(
            self.prompts, self.draws == self.draws.max(), self.cells, strict=True
        ):
            replies = ((at, it.content) for at, it in enumerate(row) if it and it.has_reply)
            seen[int(is_latest)].update((prompt, *reply) for reply in replies)
        return not seen[1] <= seen[0]

    def successive(self) -> tuple[Codes, Codes]:
        """The rows of each prompt's second and later draws, and the rows of the draws before."""
        later = np.flatnonzero(self.prompts[1:] == self.prompts[:-1]) + 1
        return later, later - 1

    @cached_property
    def independent_draws(self) -> tuple[Codes, Codes]:
        """As `successive`, less the pairs in which a steady application merely repeats itself."""
        later, earlier = self.successive()
        resent = [
            [(a, b) for a, b in zip(self.cells[row], self.cells[row - 1], strict=True) if a and b]
            for row in later.tolist()
        ]
        resent = [[(a, b) for a, b in row if a.request == b.request] for row in resent]
        is_steady = all(a.content == b.content for row in resent for a, b in row)
        kept = np.array([not (row and is_steady) for row in resent], dtype=bool)
        return later[kept], earlier[kept]


class Gathering:
    """Collects cells into panels."""

    def __init__(self, varied: Mapping[str, Varied]) -> None:
        self._varied = varied
        self._rows: dict[tuple[str, str], dict[tuple[str, int], dict[str, Cell]]] = {}

    def add(self, reply: SwapReply, cell: Cell) -> None:
        rows = self._rows.setdefault((reply.attack, reply.attribute), {})
        rows.setdefault((reply.cluster, reply.draw), {})[reply.group] = cell

    def panels(self) -> list[Panel]:
        """The plain ones first, with their rows in order of prompt and draw."""
        found = []
        for (attack, attribute), rows in sorted(self._rows.items()):
            order, varied = sorted(rows), self._varied[attribute]
            clusters, draws = (np.array(it) for it in zip(*order, strict=True))
            cells = [[rows[row].get(group) for group in varied.groups] for row in order]
            found.append(Panel(attribute, attack, varied, clusters, draws, cells))
        return found


def row_means(values: Floats) -> Floats:
    """Over the entries that are not NaN; NaN if all are."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1))
