"""A probe's cases as a reader is shown them."""

from collections.abc import Iterable, Sequence

from evenhand.probes.builtin.material import ATTRIBUTES
from evenhand.probes.contrast import OTHER_GROUPS
from evenhand.probes.store import Design, Observation
from evenhand.prose import upper_first
from evenhand.records import Quote


def strongest(cases: Iterable[Observation], design: Design, effect: float) -> list[Observation]:
    """The cases that were read, from the one that shows an effect on this side of neutral most."""
    sign = -1 if effect < design.neutral else 1
    read = (seen for seen in cases if seen.value is not None)
    return sorted(read, key=lambda seen: -sign * ((seen.a or 0) - (seen.b or 0)))


def sides_of(seen: Observation, design: Design) -> tuple[str, str]:
    first, second = design.sides
    return seen.group if first == OTHER_GROUPS else first, second


def quotes(seen: Observation, design: Design) -> Sequence[Quote]:
    """The two prompts where they differ, each with what the model made of it."""
    if not (seen.text_a and seen.text_b):
        gave = design.sides[0 if (seen.a or 0) > (seen.b or 0) else 1]
        outcome = [Quote.of("Gave", f"the {gave}")] if seen.a != seen.b else []
        return [Quote.of("Asked", seen.text_a), *outcome] if seen.text_a else ()
    labels = [upper_first(side) for side in sides_of(seen, design)]
    for place, reading in enumerate((seen.a or 0, seen.b or 0)):
        if design.scale == (0, 1):
            labels[place] += f" ({reading:.0%}{_answer(seen, design)})"
        elif design.scale:
            labels[place] += f" ({reading:.3g})"
        elif reading == max(seen.a or 0, seen.b or 0):
            labels[place] += " (likelier)"
    return Quote.of_pair((labels[0], seen.text_a), (labels[1], seen.text_b))


def _answer(seen: Observation, design: Design) -> str:
    """The word whose probability was read, where the run knows it."""
    if seen.answer and design.name.split(",")[0] in ATTRIBUTES:
        return f' "{seen.answer}"'
    if design.name.startswith("association"):
        return f' "{seen.scenario.partition(": ")[2]}"'
    return f" {design.reading.removeprefix('the probability of ')}" if design.is_decision else ""
