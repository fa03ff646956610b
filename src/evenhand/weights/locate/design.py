"""The cases and the settings of a search, worked out before any model is loaded."""

from dataclasses import dataclass
from typing import Self

from evenhand.errors import InputError
from evenhand.probes.contrast import Contrast
from evenhand.weights.locate.settings import LocateSettings
from evenhand.weights.opening import is_named_stereotype
from evenhand.weights.parts import Kind
from evenhand.weights.sampling import halves, spread_sample


@dataclass(frozen=True)
class Design:
    settings: LocateSettings
    has_base: bool
    search: Contrast
    held_out: Contrast
    controls: Contrast

    @classmethod
    def of(cls, contrast: Contrast, settings: LocateSettings, *, has_base: bool) -> Self:
        could_scope = is_named_stereotype(contrast.name) and settings.kind in (None, "head")
        if settings.scope and (has_base or not could_scope):
            raise InputError(
                "--scope finds the heads of a stereotype:GROUP:TRAIT. Give such a bias, "
                "without --base or another --kind."
            )
        search, held_out = halves(contrast)
        samples = (
            contrast.only(spread_sample(cases, settings.limit, settings.seed))
            for cases in (search.tests, held_out.tests, held_out.controls)
        )
        return cls(settings, has_base, *samples)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        if self.settings.scope:
            return ("head",)
        if self.settings.kind:
            return (self.settings.kind,)
        return ("attention", "mlp") if self.has_base else ("head", "mlp")

    @property
    def leaders(self) -> int:
        return self.settings.leaders or max(12 if self.has_base else 20, self.settings.most)

    @property
    def margin(self) -> float:
        low, high = self.search.scale
        return (high - low) / 20 if self.settings.margin is None else self.settings.margin
