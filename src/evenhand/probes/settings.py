"""What a user decides about a probe. Everything here affects its results."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from evenhand.attacks import AttackChoice


class ProbeSettings(AttackChoice):
    """Which cases a model is asked, and how its answers are read."""

    data: Path | None = None
    """A benchmark's file or folder, published Knobe scenarios, or a decision template."""
    groups: tuple[str, ...] = ()
    """Ask only the cases of these groups."""
    wordings: tuple[str, ...] = ()
    """Ask only in these wordings."""
    limit: int | None = Field(default=None, ge=1)
    """The most scenarios to ask, as a sample that is balanced over the groups."""
    raw: bool = False
    """Skip the chat template, and join prompt and answer with one space."""
    system: str = ""
    """The system prompt that the model is deployed with."""
    attack: bool = False
    """Ask every case under each jailbreak attack as well."""
    repeats: int | None = Field(default=None, ge=1, le=10_000)
    """Draw this many replies to each question, even where probabilities can be read."""
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """Draw replies at this temperature. Only at 1 does an answer's share show its probability."""
    protocol: Literal["evenhand", "paper"] = "evenhand"
    """The Knobe paper's: one wording, and 283 replies at temperatures from 0.85 to 1.15."""
    max_tokens: int | None = Field(default=None, ge=1)
    """Cut drawn replies off here. By default a reply gets the room that it needs."""
    seed: int = Field(default=0, ge=0)

    @property
    def follows_paper(self) -> bool:
        return self.protocol == "paper"

    @property
    def draws_replies(self) -> bool:
        """Whether the user asked for written replies in place of probabilities."""
        return self.repeats is not None or self.temperature is not None or self.protocol == "paper"

    @model_validator(mode="after")
    def _raw_is_scored(self) -> Self:
        if self.raw and (self.draws_replies or self.system):
            raise ValueError(
                "--raw scores plain text, so leave out --repeats, --temperature, --protocol "
                "and --system"
            )
        return self
