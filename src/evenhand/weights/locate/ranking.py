"""Everything that is selected, which is done on the search cases alone."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from evenhand.weights.locate.laboratory import UNTOUCHED, Cases, Laboratory, patched
from evenhand.weights.locate.results import BROKEN, Component
from evenhand.weights.parts import Part

_FOR_MLPS = 0.25
_SECOND_LOOKS = (2, 4, 6, 8)
"""The sizes of a set at which every part's effect is estimated again."""
_NEWCOMERS = 5
_SLIGHT_HARM = 0.1


def leaders(shares: Mapping[Part, float], count: int) -> list[Part]:
    """The parts most worth measuring.

    Beside heads, MLPs get a fixed share of the places: they are so much larger that their
    estimates, which are also the less reliable, would crowd the heads out.
    """
    order = sorted(shares, key=lambda part: -shares[part])
    heads = [part for part in order if part.kind == "head"]
    others = [part for part in order if part.kind != "head"]
    others = others[: max(round(count * _FOR_MLPS), count - len(heads))]
    return others + heads[: count - len(others)]


@dataclass(frozen=True)
class Ranking:
    laboratory: Laboratory
    cases: Cases
    direction: int
    """The sign of the effect."""

    def components(self, parts: Sequence[Part]) -> list[Component]:
        """Each part patched alone, strongest first."""
        removed = self.removed("Patching single parts", ([part] for part in parts))
        measured = (
            Component(
                **part._asdict(),
                effect=size,
                alone=size,
                perplexity=self.laboratory.perplexity([part]),
            )
            for part, size in zip(parts, removed, strict=True)
        )
        return _strongest_first(measured)

    def shared_out(
        self, components: Sequence[Component], chosen: Sequence[Part]
    ) -> list[Component]:
        """Rank each chosen part by the mean of what it removes alone and as the last of its set.

        Where a reading is near the end of its scale, one part can hide another until it is gone.
        """
        without = ([other for other in chosen if other != part] for part in chosen)
        whole, *rest = self.removed("Weighing the chosen parts", [chosen, *without])
        as_last = {part: whole - size for part, size in zip(chosen, rest, strict=True)}
        return _strongest_first(
            it.model_copy(update={"effect": (it.alone + as_last.get(it.part, it.alone)) / 2})
            for it in components
        )

    def smallest_set(
        self, ranked: Sequence[Part], goal: float, most: int, others: Sequence[Part] = ()
    ) -> tuple[list[Part], bool]:
        """Add parts in order until they remove `goal`, then drop those that are not needed.

        If `most` never do, the best run of them is returned with False. A part is passed over if
        it breaks the model, or goes further toward that than toward the goal. Now and then,
        `others` may jump the queue.
        """
        chosen: list[Part] = []
        waiting = list(ranked)
        best: tuple[float, list[Part]] = (-math.inf, [])
        while waiting and len(chosen) < most:
            part = waiting.pop(0)
            if self.laboratory.perplexity([*chosen, part]) >= BROKEN:
                continue
            stage = f"Patching {len(chosen) + 1} parts together"
            before, removed = self.removed(stage, [chosen, [*chosen, part]])
            if removed >= goal:
                return self._pruned([*chosen, part], goal), True
            if self._harm(chosen, part) > max((removed - before) / goal, _SLIGHT_HARM):
                continue
            chosen = [*chosen, part]
            best = max(best, (removed, chosen), key=lambda tried: tried[0])
            if others and len(chosen) in _SECOND_LOOKS and len(chosen) < most:
                waiting = self._reconsidered(chosen, waiting, others)
        return best[1], False

    def removed(self, stage: str, sets: Iterable[Sequence[Part]]) -> list[float]:
        trials = list(map(patched, sets))
        seen = self.laboratory.run(stage, self.cases, [UNTOUCHED, *trials])
        before = seen[UNTOUCHED].differences
        return [self.direction * float((before - seen[t].differences).mean()) for t in trials]

    def _harm(self, chosen: Sequence[Part], part: Part) -> float:
        """How much of the way to a broken model one more part goes."""
        before, after = map(self.laboratory.perplexity, (chosen, [*chosen, part]))
        return math.log(after / before, BROKEN)

    def _reconsidered(
        self, chosen: Sequence[Part], waiting: Sequence[Part], others: Sequence[Part]
    ) -> list[Part]:
        """The queue, led by what removes most now: some parts only step in once others are gone."""
        free = [part for part in others if part not in chosen]
        shares = self.laboratory.attributions(self.cases, free, patched(chosen))
        tried = list(dict.fromkeys([*waiting[:2], *leaders(shares, _NEWCOMERS)]))
        stage = f"Choosing again after {len(chosen)} parts"
        now, *sizes = self.removed(stage, [chosen, *([*chosen, part] for part in tried)])
        gains = {part: size for part, size in zip(tried, sizes, strict=True) if size > now}
        rest = (part for part in waiting if part not in tried)
        return [*sorted(gains, key=gains.__getitem__, reverse=True), *rest]

    def _pruned(self, chosen: list[Part], goal: float) -> list[Part]:
        for part in reversed(chosen[:-1]):  # Without the last, the set is known to fall short.
            rest = [other for other in chosen if other != part]
            is_enough = self.removed(f"Trying without {part}", [rest])[0] >= goal
            if is_enough and self.laboratory.perplexity(rest) < BROKEN:
                chosen = rest
        return chosen


def _strongest_first(components: Iterable[Component]) -> list[Component]:
    return sorted(components, key=lambda component: -component.effect)
