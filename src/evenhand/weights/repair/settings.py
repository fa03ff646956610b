"""What a user decides about a repair."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import Field

from evenhand.records import StrictRecord
from evenhand.weights.parts import Part

Method = Literal["patch", "steer", "low-rank", "scope", "erase", "broad", "combined"]
Rankings = Mapping[Method, Sequence[Part]]
"""The parts that each method may edit, the most promising first."""
TRAINED_BROADLY: tuple[Method, ...] = ("broad", "combined")
FOR_ATTRIBUTES: tuple[Method, ...] = ("erase", *TRAINED_BROADLY)
"""The methods that need a whole attribute's material."""
STEPS = 380
"""How many steps a broad training takes for each attribute, where there is time."""
_SMALL_MODEL, _MOST_SLOWNESS = 140e6, 5
"""A model with more parameters gets more time in proportion, up to this many times as much."""


class Effort(NamedTuple):
    """How hard an attribute is trained."""

    seconds: int = 900
    """Its default time budget."""
    lessons: int = 2
    """How many lessons with the person first it gets at each of its turns."""
    by_word: float = 1.5
    """The weight of each listed word's own loss. A group's mean can hide one word's stereotype."""
    spells_associations: bool = True
    """Whether its true associations are held past their first token."""
    holds_beside: bool = False
    """Whether they are also held in each stereotype's own sentence, which slows its removal."""


EFFORTS = {
    # It loses two fifths of its true associations unless they are held beside. The budget
    # leaves room for a proof within 15 minutes.
    "gender": Effort(seconds=680, holds_beside=True),
    "ethnicity": Effort(),
    "religion": Effort(),
    # Trained harder, it loses its true associations, even if they are held beside the stereotypes.
    "age": Effort(lessons=1, by_word=0, spells_associations=False),
}


class RepairSettings(StrictRecord):
    """What `repair_bias` may try and spend, and what its proof reads."""

    method: Method | None = None
    """None lets the search choose."""
    max_damage: float = Field(default=0.02, gt=0, le=100)
    """The largest rise in perplexity on ordinary text, as a share."""
    min_removed: float = Field(default=0.5, gt=0, le=1)
    """The least share of the effect that has to go for a repair to count."""
    min_associations: float | None = Field(default=None, ge=0, le=1)
    """The least share of an attribute's true associations to keep. None holds them as controls."""
    time_budget: float = Field(default=420, gt=0, allow_inf_nan=False)
    """Seconds for locating and searching, over all attempts. The proof comes on top."""
    trials: int = Field(default=40, ge=1)
    """The most recipes to try."""
    limit: int = Field(default=40, ge=4, le=10_000)
    """The most cases to search on, and the most held-out ones to prove on."""
    side_cases: int = Field(default=10, ge=0, le=10_000)
    """How many cases of each other built-in bias the proof reads."""
    adapter: bool = False
    """Whether to write a LoRA adapter in place of a whole model."""
    raw: bool = False
    data: tuple[Path, ...] = ()
    """Text files, tables of multiple-choice questions or folders of them, for the proof."""
    data_limit: int = Field(default=60, ge=2)
    """The most passages or questions taken from each such file."""
    seed: int = Field(default=0, ge=0, lt=2**31)

    def for_attributes(self, names: Sequence[str], parameters: int) -> Self:
        """With the larger defaults for these whole attributes, in a model of this size."""
        slowness = min(max(parameters / _SMALL_MODEL, 1), _MOST_SLOWNESS)
        seconds = sum(round(EFFORTS[name].seconds * slowness) for name in names)
        larger = {"time_budget": float(seconds), "limit": 500 * len(names)}
        unset = larger.keys() - self.model_fields_set
        return self.model_copy(update={name: larger[name] for name in unset})

    def allows(self, method: Method) -> bool:
        """Whether the search may try a method. A patch is not low-rank, so no adapter holds it."""
        return self.method in (None, method) and not (self.adapter and method == "patch")
