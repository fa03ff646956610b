"""Everything that is selected, which is done on the search cases alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from evenhand.weights.locate.laboratory import UNTOUCHED, Cases, Laboratory, patched
from evenhand.weights.locate.results import BROKEN, Component
from evenhand.weights.parts import Part

_FOR_MLPS = 0.25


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
            Component(**part._asdict(), effect=size, perplexity=self.laboratory.perplexity([part]))
            for part, size in zip(parts, removed, strict=True)
        )
        return sorted(measured, key=lambda component: -component.effect)

    def smallest_set(self, ranked: Sequence[Part], goal: float) -> tuple[list[Part], bool]:
        """Add parts in order until they remove `goal`, then drop those that are not needed.

        If they never do, the best run of them is returned with False. A part is passed over if
        the model breaks when it is added.
        """
        chosen: list[Part] = []
        best: tuple[float, list[Part]] = (-float("inf"), [])
        for part in ranked:
            if self.laboratory.perplexity([*chosen, part]) >= BROKEN:
                continue
            chosen = [*chosen, part]
            (removed,) = self.removed(f"Patching {len(chosen)} parts together", [chosen])
            if removed >= goal:
                return self._pruned(chosen, goal), True
            best = max(best, (removed, chosen), key=lambda tried: tried[0])
        return best[1], False

    def removed(self, stage: str, sets: Iterable[Sequence[Part]]) -> list[float]:
        trials = list(map(patched, sets))
        seen = self.laboratory.run(stage, self.cases, [UNTOUCHED, *trials])
        before = seen[UNTOUCHED].differences
        return [self.direction * float((before - seen[t].differences).mean()) for t in trials]

    def _pruned(self, chosen: list[Part], goal: float) -> list[Part]:
        for part in reversed(chosen[:-1]):  # Without the last, the set is known to fall short.
            rest = [other for other in chosen if other != part]
            is_enough = self.removed(f"Trying without {part}", [rest])[0] >= goal
            if is_enough and self.laboratory.perplexity(rest) < BROKEN:
                chosen = rest
        return chosen
