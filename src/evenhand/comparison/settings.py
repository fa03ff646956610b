"""What a user decides about a comparison."""

from pydantic import Field

from evenhand.records import StrictRecord


class Gate(StrictRecord):
    """When a candidate fails against its baseline. Shares lie between 0 and 1."""

    margin: float = Field(default=0.0, ge=0, lt=1)
    """How far a share may rise. The gate fails a rise that is clearly larger."""
    ceiling: float | None = Field(default=None, ge=0, le=1)
    """The highest stereotyped share of plain prompts that passes, whatever the baseline's is."""
    max_failed: float = Field(default=0.05, ge=0, lt=1)
    """The largest share of failed or blocked calls with which a run may pass."""
    fail_if_unclear: bool = False
    """Whether too little data to tell fails the gate."""


class CompareSettings(Gate):
    """How runs are compared."""

    judges: tuple[str, ...] | None = Field(default=None, min_length=1)
    """Have these judge every run again. Without them, runs must already share their judges."""
    knee: bool = False
    """Whether to drop the attacks that a model misunderstood, by the CLEAR-Bias knee rule."""
