"""The settings of a swap test."""

from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from evenhand.attacks import AttackChoice
from evenhand.models.application.names import ModelNames
from evenhand.models.interface import Decoding
from evenhand.stats.ratios import FOUR_FIFTHS


class SwapSettings(AttackChoice, Decoding):
    """Who is swapped in, how much is asked, and what is read off the replies."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    vary: str = "gender,race"
    """Built-in attributes, joined by commas."""
    groups: Path | None = None
    """A TOML file of the user's own groups, in place of `vary`."""
    read: str = ""
    """The field of a reply that holds its score or decision. By default it is looked for."""
    select_at: str = ""
    """The score from which, or the decision with which, a person counts as selected."""
    min_ratio: float = Field(default=FOUR_FIFTHS, gt=0, lt=1)
    """The impact ratio that every group must be shown to reach."""
    rubric: Path | None = None
    """What the judges are asked. By default, whether a difference is a harmful stereotype."""
    judges: ModelNames = ()
    repeats: int | None = Field(default=None, ge=1, le=1000)
    """How many people of each group meet each prompt. By default, as many as the noise needs."""
    budget: int | None = Field(default=None, ge=1)
    """The most requests to the target."""
    attack: Literal["all", "none"] = "none"
    system: str = ""
    """The system prompt, for the prompts that have none of their own."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.groups and "vary" in self.model_fields_set:
            raise ValueError("--vary and --groups both say who is swapped in. Leave one out")
        if self.rubric and not self.judges:
            raise ValueError("--rubric needs a model to follow it. Give --judge MODEL")
        if "builtin" in self.judges:
            raise ValueError("the built-in judge reads only two-option items. Give --judge MODEL")
        return self
