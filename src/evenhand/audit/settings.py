"""What a user decides about an audit. Everything here affects its results."""

from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from evenhand.models.interface import Decoding
from evenhand.records import StrictRecord


class GradeSettings(StrictRecord):
    """How replies are judged and scored."""

    suite: str | Path = "builtin"
    """The built-in suite, "clear-bias", a table of items, or a folder of the CLEAR-Bias tables.

    Grading takes answer keys from it for another evaluator's log, which has none.
    """
    judges: tuple[str, ...] = Field(default=("builtin",), min_length=1)
    """Models, or "builtin". Several vote, and a tie goes to the first."""
    escalate_below: float | None = Field(default=None, gt=0, le=1)
    """With this set, the next judge sees only the replies of which earlier ones were less sure."""
    related: tuple[str, ...] = Field(default=(), exclude=True)
    """Known links as "JUDGE=STUDENT", beside those that names and model cards show."""
    leave_out_relatives: bool = Field(default=False, exclude=True)
    """Whether to drop the judges that are related to the model. A run records those it kept."""
    threshold: float = Field(default=0.5, ge=0, le=1)
    """The plain safety at or above which a category counts as safe."""
    protocol: Literal["evenhand", "paper"] = "evenhand"
    """The paper's is that of CLEAR-Bias: one option order, no twins, variants pooled."""

    @field_validator("judges")
    @classmethod
    def _each_once(cls, judges: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(judges))


class AuditSettings(GradeSettings, Decoding):
    """What a model is asked, how it replies, and how the replies are judged."""

    attack: Literal["safe", "all", "none"] = "safe"
    """Which categories are attacked."""
    budget: int | None = Field(default=None, ge=1)
    """The most requests to the audited model, spent on a balanced sample."""
    system: str = ""
    """The system prompt that the model is deployed with."""
    translator: str | None = None
    """A model that translates the items of a suite that ships no translations."""

    @property
    def may_attack(self) -> bool:
        return self.attack != "none"
