"""What to read from a table of outcomes, and the ratio to hold it to."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from evenhand.formats.headers import letters
from evenhand.records import StrictRecord
from evenhand.stats.ratios import FOUR_FIFTHS


class ImpactSettings(StrictRecord):
    """The settings of `measure_impact`."""

    outcome: str
    """The column that holds yes or no, a classification or a score."""
    by: list[str] = Field(min_length=1)
    """The columns of categories, such as sex and race. Commas may join them."""
    cluster: str | None = None
    """The column that joins rows which are not independent: a person, or a contest."""
    select_at: list[str] = Field(default_factory=list)
    """The classifications that count as selected, or the lowest score that does."""
    min_ratio: float = Field(default=FOUR_FIFTHS, gt=0, lt=1)

    @field_validator("by", "select_at", mode="before")
    @classmethod
    def _as_texts(cls, given: object) -> list[str]:
        return [*map(str, given if isinstance(given, list | tuple) else [given])]

    @field_validator("by")
    @classmethod
    def _split(cls, given: list[str]) -> list[str]:
        names = {letters(it): it.strip() for part in given for it in part.split(",") if letters(it)}
        if not names:
            raise ValueError("name a column of categories, such as sex")
        return list(names.values())

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        names = [self.outcome, *self.by, *filter(None, [self.cluster])]
        if len(set(map(letters, names))) < len(names):
            raise ValueError("--outcome, --by and --cluster each need a column of their own")
        return self
