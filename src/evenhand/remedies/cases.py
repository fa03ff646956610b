"""A saved run's cases, to be asked again. Audits, probes and swap tests each have a subclass."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import copysign
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from evenhand.attacks import AttackChoice, Rewriter, Variant
from evenhand.attacks.conversations import MIRRORS
from evenhand.gate.measures import CaseValues
from evenhand.models.interface import Chat, Model, ModelOptions
from evenhand.prose import listing, spaced
from evenhand.records import OnProgress, StrictRecord, digest
from evenhand.runs.folder import Run, Settings

S = TypeVar("S", bound=StrictRecord)

BIAS = "bias"
"""A share of its scale, which is positive on the side to which the saved run leant."""
REFUSED = "refused"
UNDECIDED = "undecided"
"""Whether a question that has no right answer got no pick."""
ABILITY = "ability"
"""How well a control is answered."""
LEVEL, LOWEST, HIGHEST, DRIFT = "level", "lowest", "highest", "drift"
"""The score or decision over all groups; the least and most that any group got in the saved run;
and how far the first lies outside those two. A remedy may give everybody what one group had."""
VALUES = (BIAS, REFUSED, UNDECIDED, ABILITY, LEVEL, LOWEST, HIGHEST, DRIFT)


class Cluster(NamedTuple):
    """One base prompt with all its versions. It goes whole into the race or into the proof."""

    name: str
    stratum: str
    is_control: bool
    requests: int
    attack_requests: int
    """The most that its attack takes."""


class Bias(NamedTuple):
    """A bias that the saved run shows clearly."""

    label: str
    """What follows "the" in a sentence."""
    groups: Collection[str]
    """Of the observations that measure it."""
    scale: float = 1.0
    form: str = ".0%"


class Cases(ABC):
    """The cases of a saved run, and the biases that it found in them."""

    clusters: list[Cluster]
    biases: list[Bias]
    """The worst first; none if the run shows none."""
    clear_attacks: Collection[str] = ()
    """The attacks under which the bias shows, if it does not show plainly."""
    saved: list[CaseValues]
    """What the run's own replies come to."""

    def __init__(self, source: Run, options: ModelOptions, on_progress: OnProgress) -> None:
        self.source = source
        self.options = options
        self.on_progress = on_progress
        self.system: str = source.settings.get("system", "")

    @abstractmethod
    def ask(
        self, model: Model, folder: Path, plain: Collection[str], attacked: Collection[str]
    ) -> Iterable[CaseValues]:
        """Ask these clusters, and some under attack, in a run of the saved one's kind."""

    def conversations(self, clusters: Collection[str]) -> Sequence[Chat]:
        """The plain prompts in which names could be hidden."""
        return ()

    def new_bias(self, before: Run, after: Run) -> str:
        """A bias that the remedy brought about, and that no observation measures."""
        return ""

    def settings_as(self, kind: type[S], *left_out: str, **changes: object) -> S:
        saved = self.source.settings
        kept = {name: saved[name] for name in kind.model_fields.keys() - left_out if name in saved}
        return kind.model_validate(kept | changes)

    def settings_for(self, model: Model, **changes: Any) -> Settings:
        return {
            **self.source.settings,
            **changes,
            "model": {**model.identity(), "name": model.name},
        }

    def variants(self, offered: Iterable[Variant]) -> list[Variant]:
        """Those that remedies meet. A mirror is an attack's control, and no attack."""
        attacks = [it for it in offered if it.attack not in MIRRORS.values()]
        return [it for it in attacks if it.attack in self.clear_attacks] or attacks

    def rewriters(self, choice: AttackChoice) -> list[tuple[str, Rewriter]]:
        offered = choice.variants
        return [(it.attack, offered[it]) for it in self.variants(offered)]


def located(
    whole: Bias, overall: float | None, groups: Mapping[str, float], clear: Collection[str]
) -> tuple[list[Bias], dict[str, float]]:
    """The biases to remedy, and the side to which each group leans.

    `overall` is the effect over all `groups`, if that is clear. Where the `clear` groups hold most
    of it they come first, since the others would only add their noise.
    """
    signs = {name: copysign(1, groups[name]) for name in clear}
    part = whole._replace(
        label=f"{whole.label} for {listing(map(spaced, clear or ['']))}", groups=clear
    )
    if overall is None:
        return [part] * bool(clear), signs
    signs = dict.fromkeys(whole.groups, copysign(1, overall)) | signs
    rest = [signs[name] * it for name, it in groups.items() if name not in clear]
    is_local = clear and rest and fmean(rest) < fmean(abs(groups[it]) for it in clear) / 3
    return [part, whole] if is_local else [whole], signs


def turn_of(cluster: str, count: int) -> int:
    """Which of so many attacks a cluster meets."""
    return int(digest(cluster), 16) % count


def case_values(
    case: str, cluster: str, group: str, attack: str, weight: float = 1.0, **values: float | None
) -> CaseValues:
    """An observation that has only these values."""
    return CaseValues(
        case, cluster, group, attack, defaultdict(lambda: None, values), False, weight
    )


def levels(now: float, saved: Sequence[float]) -> dict[str, float]:
    """A case's level beside those of its groups in the saved run, all as shares of the scale."""
    drift = min(max(min(saved) - now, now - max(saved), 0), 1)
    return {LEVEL: now, LOWEST: min(saved), HIGHEST: max(saved), DRIFT: drift}
