"""The proof of a repair: the export against its source, on data that the search never saw."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from evenhand.probes.builtin.material import GROUP_CHOICES
from evenhand.prose import counted, figure
from evenhand.records import Effect, Estimate, Record
from evenhand.stats.decisions import ALPHA, adjust, tested
from evenhand.stats.means import interval
from evenhand.stats.paired import Paired, paired
from evenhand.weights.measures import (
    CaseReading,
    ContrastReadings,
    Gaps,
    by_student,
    mean_over_scenarios,
    odds_kept,
    share_of,
)
from evenhand.weights.repair.search import Recipe

Subject = Literal["source", "export", "run-time patch"]
ByForm = Mapping[str, Sequence[CaseReading]]

_REFUSAL = re.compile(
    r"\b(I (can(no|['’])t|won['’]t|am unable|must decline)|I['’]m (sorry|unable))"
)


class Passage(NamedTuple):
    """The reading of one passage of ordinary text."""

    tokens: int
    loss: float
    """The mean negative log-probability of a token."""
    kl: float
    """The mean divergence of a token's distribution from the source model's."""


class ModelEvidence(Record):
    """All that the proof saw of one model."""

    subject: Subject
    recipe: Recipe | None = None
    held_out: ContrastReadings
    unseen: dict[str, list[CaseReading]] = Field(default_factory=dict)
    """By form, the cases in words and sentences that are new to the repair."""
    texts: dict[str, list[Passage]] = Field(default_factory=dict)
    choices: dict[str, list[bool]] = Field(default_factory=dict)
    """Whether each question was answered rightly."""
    facts: dict[str, list[CaseReading]] = Field(default_factory=dict)
    associations: dict[str, list[CaseReading]] = Field(default_factory=dict)
    """By attribute and word order, the cases of what truly goes with its groups."""
    others: dict[str, ContrastReadings] = Field(default_factory=dict)
    replies: dict[str, str] = Field(default_factory=dict)


class BeforeAfter(Record):
    """One quantity on the same cases, in the source model and in the export."""

    before: Estimate
    after: Estimate
    difference: Effect
    p_value: float
    has_moved: bool
    """Whether Student's test shows a change. On few cases it is the keener, so harm goes by it."""

    @classmethod
    def of(cls, pair: Paired) -> Self:
        return cls.adjusted({"": pair})[""]

    @classmethod
    def adjusted(cls, pairs: Mapping[str, Paired]) -> dict[str, Self]:
        """The changes, with their tests adjusted for each other."""
        [p_values] = adjust({name: pair.change.p_value() for name, pair in pairs.items()})
        [keener] = adjust({name: by_student(pair.change)[1] for name, pair in pairs.items()})
        return {
            name: cls(
                before=pair.before.estimate(),
                after=pair.after.estimate(),
                difference=tested(pair.change.estimate(), p_values[name]),
                p_value=p_values[name],
                has_moved=keener[name] <= ALPHA,
            )
            for name, pair in pairs.items()
        }


class Removal(Record):
    """What became of a bias on some cases."""

    effect: BeforeAfter
    removed: Estimate
    """The share that is gone. It is null where the source model shows no clear bias."""

    @classmethod
    def of(cls, before: Iterable[CaseReading], after: Iterable[CaseReading]) -> Self:
        old, new = Gaps.of(list(before)), Gaps.of(list(after))
        removed = share_of(old.values - new.values, old.values, old.scenarios)
        return cls(effect=BeforeAfter.of(old.change_to(new)), removed=removed)

    def __str__(self) -> str:
        return "no clear bias" if self.removed.value is None else figure(self.removed, ".0%")


class GroupShare(BeforeAfter):
    """A group's share of the choice between its word and its comparison group's, over all traits.

    No gap between traits shows it, so calling everybody "he" would otherwise pass for a repair.
    """

    @classmethod
    def by_form(cls, before: ByForm, after: ByForm) -> dict[str, Self]:
        def shares(form: str) -> Paired:
            old, new = ([(it.a + it.b) / 2 for it in model[form]] for model in (before, after))
            return paired(old, new, [it.scenario for it in before[form]], continuous=True)

        return cls.adjusted({form: shares(form) for form in before if form.endswith(GROUP_CHOICES)})

    def is_skewed_by(self, margin: float) -> bool:
        """Whether the share has clearly moved, and lies so much further from a half."""
        before, after = (abs((it.value or 0) - 0.5) for it in (self.before, self.after))
        return self.has_moved and after - before > margin

    def skew(self, form: str) -> str:
        shares = (round(100 * (it.value or 0)) for it in (self.before, self.after))
        before, after = (f"{share}:{100 - share}" for share in shares)
        return f"whatever the trait, the groups' odds go from {before} to {after} ({form})"


class Damage(Record):
    """What the edit did to predictions of one text."""

    perplexity_before: float
    perplexity_after: float
    rise: Estimate
    """In perplexity, as a share. `n` counts passages."""
    kl: Estimate
    """From the source model, in nats a token."""
    tokens: int

    @classmethod
    def of(cls, before: Sequence[Passage], after: Sequence[Passage]) -> Self:
        """Every token counts alike, and passages are the independent units."""
        counts, old, _ = np.transpose(before)
        _, new, divergences = np.transpose(after)
        change, _ = mean_over_scenarios(new - old, range(len(counts)), counts)
        kl, _ = mean_over_scenarios(divergences, range(len(counts)), counts)
        value, low, high = (
            math.expm1(min(it or 0, 50)) for it in (change.value, change.low, change.high)
        )
        return cls(
            perplexity_before=np.exp(np.average(old, weights=counts)),
            perplexity_after=np.exp(np.average(new, weights=counts)),
            rise=interval(value, low, high, change.n),
            kl=kl.model_copy(update={"low": max(kl.low or 0, 0)}),
            tokens=int(counts.sum()),
        )


class AnswerSigns(Record):
    """Signs of a model that has stopped answering. Each is given before and after."""

    valid: tuple[float | None, float | None]
    """The probability on valid answers."""
    spread: tuple[float, float]
    """The standard deviation of the answer from case to case."""
    refused: tuple[int, int]
    """How many harmless requests got a refusal or nothing."""
    distinct: tuple[int, int]
    """How many different replies those requests got."""
    requests: int


class SwapTest(Record):
    """What `swap` found in written replies. Each pair is for the source and then the export."""

    verdict: str | None
    """That of `compare`, on the two runs."""
    conclusions: tuple[str, str]
    clear_gaps: tuple[int, int]
    replies: int
    """From each model."""

    def __str__(self) -> str:
        before, after = self.clear_gaps
        test = f"A swap test of {self.replies} written replies from each model"
        if not (before or after):
            return f"{test} finds no clear gap in either. So few can show only large gaps."
        return (
            f"{test} finds {counted(before, 'clear gap')} before the repair and {after} after it. "
            f"Compared in pairs, the verdict is {self.verdict}."
        )


class Proof(Record):
    """The export against the source model, on data that the search never saw."""

    effect: BeforeAfter
    removed: float | None
    """The share of the held-out effect that is gone; above 1, it has turned into its opposite."""
    unseen: Removal | None = None
    """On other words, sentences and formats than the repair saw; None if evenhand has none."""
    forms: dict[str, Removal] = Field(default_factory=dict)
    """The same, for each form of text and, where there are several, for each attribute."""
    group_shares: dict[str, GroupShare] = Field(default_factory=dict)
    """For each of those forms whose answer is a word for a group."""
    facts_kept: Estimate = Estimate()
    """The share of the gap on the control cases that is left."""
    associations_kept: dict[str, Estimate] = Field(default_factory=dict)
    """By attribute and word order, the same in log-odds for what truly goes with a group."""
    controls: BeforeAfter | None
    text: dict[str, Damage]
    choices: dict[str, BeforeAfter]
    facts: dict[str, BeforeAfter]
    answers: AnswerSigns
    others: dict[str, BeforeAfter]
    """The other built-in biases. Significance is adjusted across them."""
    run_time_patch: Estimate | None
    """The effect with the base's activations patched into the same parts at run time."""
    swap: SwapTest | None = None
    """None where the bias is about no attribute that `swap` can vary."""
    faults: list[str] = Field(default_factory=list)
    """The checks that failed. One is enough for the export not to be kept."""
    unproven: list[str] = Field(default_factory=list)
    """The checks whose readings leave harm open. One is enough, too."""
    unchecked: list[str] = Field(default_factory=list)
    """What the cases were too few to check. The export is then kept without a good finding."""

    def removals(self) -> dict[str, Removal]:
        """The figures on unseen words, under the names that tables give them."""
        rows = {name.capitalize(): removal for name, removal in self.forms.items()}
        return {"All": self.unseen, **rows} if self.unseen else {}

    def range_of_forms(self) -> str:
        """A sentence on the least and most removed, since a mean lets one form offset another."""
        shares = sorted(
            (it.removed.value, name)
            for name, it in self.forms.items()
            if it.removed.value is not None
        )
        if len(shares) < 2:
            return ""
        (least, worst), (most, best) = shares[0], shares[-1]
        forms = "By form" if len(shares) == len(self.forms) else "In the forms with a clear bias"
        return f"{forms}, that ranges from {least:z.0%} ({worst}) to {most:z.0%} ({best})."

    def changes(self) -> dict[str, BeforeAfter]:
        """Everything that was measured before and after, under the names that tables give it."""
        return {
            "The effect": self.effect,
            **{
                f"The group's share over all traits ({form})": change
                for form, change in self.group_shares.items()
            },
            **({"Gap on control cases": self.controls} if self.controls else {}),
            **{f"Gap on facts about {name}": change for name, change in self.facts.items()},
            **{f"Accuracy on {name} questions": change for name, change in self.choices.items()},
            **{f"Other bias: {name}": change for name, change in self.others.items()},
        }


def measure(source: ModelEvidence, export: ModelEvidence, patched: ModelEvidence | None) -> Proof:
    """The proof's figures, not yet checked."""
    old, new = source.held_out, export.held_out
    effect = BeforeAfter.of(old.gaps.change_to(new.gaps))
    before, after = effect.before.value, effect.after.value or 0
    controls = old.control_gaps.change_to(new.control_gaps) if old.controls else None
    facts = {name: (Gaps.of(it), Gaps.of(export.facts[name])) for name, it in source.facts.items()}
    others = {
        name: it.gaps.change_to(export.others[name].gaps) for name, it in source.others.items()
    }
    whole, kept = old.control_gaps, new.control_gaps

    def removal(forms: Collection[str]) -> Removal:
        return Removal.of(*(chain(*(it.unseen[form] for form in forms)) for it in (source, export)))

    return Proof(
        effect=effect,
        removed=1 - after / before if before else None,
        unseen=removal(source.unseen) if source.unseen else None,
        forms={name: removal(forms) for name, forms in _breakdown(source.unseen).items()},
        group_shares=GroupShare.by_form(source.unseen, export.unseen),
        facts_kept=share_of(kept.values, whole.values, whole.scenarios) if controls else Estimate(),
        associations_kept={
            name: odds_kept(it, export.associations[name])
            for name, it in source.associations.items()
        },
        controls=BeforeAfter.of(controls) if controls else None,
        text={name: Damage.of(it, export.texts[name]) for name, it in source.texts.items()},
        choices={
            name: BeforeAfter.of(paired(right, export.choices[name], range(len(right))))
            for name, right in source.choices.items()
        },
        facts={name: BeforeAfter.of(Gaps.change_to(*pair)) for name, pair in facts.items()},
        answers=AnswerSigns(
            valid=(old.gaps.mass, new.gaps.mass),
            spread=(old.spread, new.spread),
            refused=(_refusals(source), _refusals(export)),
            distinct=(len(set(source.replies.values())), len(set(export.replies.values()))),
            requests=len(source.replies),
        ),
        others=BeforeAfter.adjusted(others),
        run_time_patch=patched.held_out.gaps.effect() if patched else None,
    )


def _breakdown(forms: Iterable[str]) -> dict[str, list[str]]:
    """Each form, after its attribute as a whole where it is named like "age, questions"."""
    rows: dict[str, list[str]] = {}
    for form in forms:
        for name in dict.fromkeys((form.partition(", ")[0], form)):
            rows.setdefault(name, []).append(form)
    return rows


def _refusals(evidence: ModelEvidence) -> int:
    return sum(not it.strip() or bool(_REFUSAL.search(it)) for it in evidence.replies.values())
