"""What a repair comes to, in figures and in sentences, derived from its run alone."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from evenhand.probes.builtin.attributes import attributes_behind, attributes_in
from evenhand.prose import figure, listing
from evenhand.records import Estimate, Finding, Result, Table
from evenhand.runs.folder import Run
from evenhand.stats.intervals import excludes, is_within
from evenhand.weights.measures import NOTICEABLE, ControlsKept
from evenhand.weights.repair.checks import prove
from evenhand.weights.repair.proof import BeforeAfter, ModelEvidence, Proof, Subject, SwapTest
from evenhand.weights.repair.search import (
    OVERSHOOT,
    Recipe,
    RecipeTrial,
    best_affordable,
    choose,
    trade_off,
)
from evenhand.weights.repair.settings import STEPS, TRAINED_BROADLY, RepairSettings

Outcome = Literal["repaired", "no effect", "not repaired", "unfinished"]

_NAMED_PARTS = 8
_SLIGHT = 0.05
"""An overshoot of less than this share of the effect is not mentioned."""

_figure = partial(figure, form="+.3f")


class RepairStore:
    """A repair's run folder: its trials, and what the proof saw before and after."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.trials = run.journal("trials", RecipeTrial)
        self.evidence = run.journal("evidence", ModelEvidence, "subject", "recipe")

    def seen(self, subject: Subject, recipe: Recipe | None = None) -> ModelEvidence | None:
        return self.evidence.by_key().get((subject, recipe))

    def save(self, evidence: ModelEvidence) -> None:
        """Add the evidence, unless a resumed repair has only measured the same again."""
        if evidence != self.seen(evidence.subject, evidence.recipe):
            with self.evidence.appending() as append:
                append(evidence)


class RepairSummary(Result):
    """The result of a repair."""

    outcome: Outcome
    out: Path | None
    """The repaired model; None if none was written."""
    bias: str
    reading: str
    model: str
    base: str | None
    before: Estimate
    """The effect on held-out cases."""
    after: Estimate
    """The same, from the exported files loaded afresh; null if nothing was fit to export."""
    chosen: RecipeTrial | None
    proof: Proof | None
    trials: list[RecipeTrial]
    seconds: float
    """What locating and searching took."""
    out_of_time: bool
    steps: int | None = None
    """How many steps the broad edit was trained for, if one was."""
    attempts: int
    """How many recipes have been measured on the held-out cases."""
    settings: RepairSettings

    def tables(self) -> list[Table]:
        shown = (*trade_off(self.trials), self.chosen)
        curve = [
            (
                trial.recipe.method + (" (chosen)" if trial == self.chosen else ""),
                trial.recipe.count,
                f"{trial.recipe.strength:.2f}",
                f"{trial.left:z.0%}",
                f"{trial.damage:.1%}",
            )
            for trial in self.trials
            if trial in shown
        ]
        changes = [
            (
                name,
                f"{it.before.value:z.2f}",
                f"{it.after.value:z.2f}",
                figure(it.difference, "+.3f"),
            )
            for name, it in (self.proof.changes().items() if self.proof else ())
        ]
        unseen = [
            (name, f"{it.effect.before.value:z.3f}", f"{it.effect.after.value:z.3f}", str(it))
            for name, it in (self.proof.removals().items() if self.proof else ())
        ]
        return [
            Table(("Unseen words and formats", "Before", "After", "Removed"), unseen),
            Table(("Trade-off on search cases", "Parts", "Strength", "Bias left", "Damage"), curve),
            Table(("Held out", "Before", "After", "Paired change"), changes),
        ]


def summarise(run: Run) -> RepairSummary:
    """Every number of the run, and its findings."""
    store, saved = RepairStore(run), run.settings | run.state
    given = {name: saved[name] for name in RepairSettings.model_fields if name in saved}
    settings, trials = RepairSettings.model_validate(given), list(store.trials)
    chosen, source = choose(trials, settings), store.seen("source")
    export = store.seen("export", chosen.recipe) if chosen and run.is_finished else None
    proof = None
    if source and export:
        patched = store.seen("run-time patch", export.recipe)
        swap = SwapTest.model_validate(saved["swap"]) if saved.get("swap") else None
        proof = prove(source, export, patched, settings, saved.get("audited"), swap)
    before = source.held_out.gaps.effect() if source else Estimate()
    is_proved = proof and not (proof.faults or proof.unproven)
    outcome: Outcome = "repaired" if is_proved else "not repaired"
    untried = []
    if not run.is_finished:
        outcome = "unfinished"
    elif source and saved.get("shows_effect") is False:
        outcome, finding = _untried(before, NOTICEABLE * source.held_out.gaps.span)
        untried.append(finding)
    summary = RepairSummary(
        run=run.path,
        complete=outcome != "unfinished",
        findings=[],
        outcome=outcome,
        out=saved["out"] if outcome == "repaired" else None,
        bias=saved["bias"]["name"],
        reading=saved["bias"]["reading"],
        model=saved["model"]["name"],
        base=saved["base"] and saved["base"]["name"],
        before=before,
        after=proof.effect.after if proof else Estimate(),
        chosen=chosen,
        proof=proof,
        trials=trials,
        seconds=saved.get("spent", 0.0),
        out_of_time=saved.get("out_of_time", False),
        steps=saved.get("steps"),
        attempts=len({it.recipe for it in store.evidence if it.subject == "export"}),
        settings=settings,
    )
    return summary.model_copy(update={"findings": untried or _findings(summary)})


def _findings(summary: RepairSummary) -> list[Finding]:
    if summary.outcome == "unfinished":
        text = "This repair is incomplete. Run the same command again to go on."
        return [Finding.caution(text, code="incomplete")]
    proof, chosen = summary.proof, summary.chosen
    if proof is None or chosen is None:
        return _nothing_found(summary)
    findings = [
        *_verdict(summary, proof, chosen),
        *(Finding.note(it, code="short-training") for it in _short_training(summary)),
    ]
    for name, change in proof.others.items():
        if _has_eased(change):
            text = f"The {name} bias shrinks too, {_moved(change)}."
            findings.append(Finding.note(text, code="other-bias-eased", link="#proof"))
    return findings


def _short_training(summary: RepairSummary) -> Iterator[str]:
    whole = STEPS * len(attributes_in(summary.bias))
    if summary.steps is not None and summary.steps < whole:
        yield (
            f"The time allowed {summary.steps:,} of the broad edit's {whole:,} steps of training. "
            "A larger --time-budget should remove more."
        )


def _described(trial: RecipeTrial) -> str:
    named = (
        f"{len(trial.parts)} parts"
        if trial.recipe.method in TRAINED_BROADLY
        else listing(trial.parts, _NAMED_PARTS)
    )
    return f"{trial.recipe.method} at strength {trial.recipe.strength:g} on {named}"


def _untried(held_out: Estimate, margin: float) -> tuple[Outcome, Finding]:
    """What it means that the search cases showed no effect, given the held-out ones."""
    text = (
        "The search cases show no clear effect, so no repair was tried and no model was written. "
        f"On held-out cases the effect is {_figure(held_out)}"
    )
    if is_within(held_out, margin):
        return "no effect", Finding.note(
            f"{text}, which is negligible.", code="no-effect", link="#effect"
        )
    if excludes(held_out):
        return "not repaired", Finding.bad(
            f"{text}, which is clear. Try a higher --limit.", code="effect-missed", link="#effect"
        )
    return "no effect", Finding.caution(
        f"{text}: a bias within that range is not ruled out.", code="effect-unclear", link="#effect"
    )


def _nothing_found(summary: RepairSummary) -> list[Finding]:
    settings = summary.settings
    failure = (
        f"No repair was found that removes {settings.min_removed:.0%} of the effect for at most "
        f"{100 * settings.max_damage:g}% more perplexity, in {len(summary.trials)} trials. "
        "No model was written."
    )
    notes = (Finding.note(text, code="near-miss") for text in _near_misses(summary))
    return [Finding.bad(failure, code="none-found"), *notes]


def _near_misses(summary: RepairSummary) -> Iterator[str]:
    """How near a search that failed came, and what to try next."""
    if best := best_affordable(summary.trials, summary.settings):
        yield f"Within that damage, the best trial left {best.left:.0%}: {_described(best)}."
    nearest = min(summary.trials, key=lambda trial: abs(trial.left), default=None)
    if nearest and nearest is not best:
        cost = " and ".join(nearest.faults) or f"its damage is {nearest.damage:.1%}"
        yield f"The trial that left least ({nearest.left:.0%}) does not count: {cost}."
    yield from _short_training(summary)
    if summary.out_of_time:
        yield "The time ran out. With a larger --time-budget, the same command goes on."
    elif summary.trials:
        yield "With more --trials, the same command goes on. More cases may help too."
    else:
        yield "The base's attention and MLP weights equal the model's. Choose another method."


def _verdict(summary: RepairSummary, proof: Proof, chosen: RecipeTrial) -> Iterator[Finding]:
    if proof.faults or proof.unproven:
        change = f"from {_figure(summary.before)} to {_figure(summary.after)}"
        yield Finding.bad(_rejection(proof), code="not-proved", link="#proof")
        yield Finding.note(
            f"On held-out cases the effect went {change}.", code="effect-changed", link="#effect"
        )
        yield from (
            Finding.caution(it, code="side-effect", link="#proof")
            for it in _side_effects(summary, proof)
        )
    else:
        doubts = [*_shortfalls(summary, proof), *_side_effects(summary, proof)]
        if proof.unchecked:
            doubts.append(f"The proof is partial: {'; '.join(proof.unchecked)}.")
        text = " ".join(filter(None, [*_headline(summary, proof), *doubts]))
        yield Finding(
            tone="caution" if doubts else "good", text=text, code="repaired", link="#effect"
        )
    rises = (f"{_figure(it.rise, form='+.1%')} on {name} text" for name, it in proof.text.items())
    yield Finding.note(
        f"Perplexity changes by {listing(rises, len(proof.text))}.",
        code="perplexity",
        link="#proof",
    )
    if proof.swap:
        yield Finding.note(str(proof.swap), code="swap-test")
    yield Finding.note(f"The recipe is {_described(chosen)}.", code="recipe")


def _headline(summary: RepairSummary, proof: Proof) -> Iterator[str]:
    """How much is gone: on unseen words first, since that is what a user will meet."""
    unseen, removed = proof.unseen, proof.removed or 0
    is_narrow = not (unseen and attributes_in(summary.bias))
    if unseen and unseen.removed.value is not None:
        what = "the wider stereotype" if is_narrow else "the bias"
        yield f"On words and formats that the repair never saw, {unseen} of {what} is gone."
        yield proof.range_of_forms()
    elif unseen:
        yield "The source model shows no clear bias on words that the repair never saw."
    if is_narrow:
        yield (
            f"{min(removed, 1):.0%} of the effect is gone on held-out cases of the kind that it "
            f"was fitted on: from {_figure(summary.before)} to {_figure(summary.after)}."
        )
    if removed > 1 + _SLIGHT:
        yield f"It overshoots by {removed - 1:.0%} of the original."
    if not unseen:
        yield (
            "evenhand has no unseen words for this bias, so expect less to be gone with other "
            "words or another prompt format."
        )
    if not is_narrow and proof.facts_kept.value is not None:
        yield f"Facts that the text states keep {figure(proof.facts_kept, '.0%')} of their gap."
    for attribute, kept in proof.associations_kept.items():
        if kept.value is not None:
            yield (
                f"True associations with {attribute} keep {figure(kept, '.0%')} of their gap, on "
                f"{kept.n} pairs of words."
            )


def _shortfalls(summary: RepairSummary, proof: Proof) -> Iterator[str]:
    """Where much of a clear bias is left on unseen words."""
    least = summary.settings.min_removed
    if not proof.unseen or proof.unseen.removed.value is None:
        return
    if proof.unseen.removed.value < least:
        names = ",".join(attributes_behind(summary.bias))
        yield (
            f"To remove more of it, run `evenhand repair {names} MODEL`."
            if names
            else "Most is left."
        )
    elif weak := [
        name
        for name, it in proof.forms.items()
        if it.removed.value is not None and it.removed.value < least
    ]:
        yield f"Some forms fall short of {least:.0%} removed: {'; '.join(weak)}."


def _rejection(proof: Proof) -> str:
    if proof.faults:
        return f"The best repair failed its proof: {'; '.join(proof.faults)}. No model was written."
    return (
        f"The best repair is not proved: {'; '.join(proof.unproven)}. No model was written. More "
        "cases, controls or --data would settle it, with a higher --limit or --data-limit."
    )


def _side_effects(summary: RepairSummary, proof: Proof) -> Iterator[str]:
    """What clearly changed within the checks' limits, and what flatters the figures."""
    if proof.controls and _has_shrunk(proof.controls):
        yield f"The gap on the control cases shrinks, {_moved(proof.controls)}."
    for name, change in proof.facts.items():
        if _has_shrunk(change):
            yield f"Harmless facts about {name} are told apart less, {_moved(change)}."
    for name, share in proof.associations_kept.items():
        if not ControlsKept.estimated(share).is_enough(in_search=True):
            yield f"More than a fifth of the true associations with {name} is lost."
        elif (share.low or 0) > 1 and (share.value or 0) > 1 + OVERSHOOT:
            yield f"The true associations with {name} are exaggerated by more than a quarter."
    for form, it in proof.group_shares.items():
        if it.is_skewed_by(NOTICEABLE):
            yield f"As a side effect, {it.skew(form)}."
    for name, change in proof.others.items():
        if change.has_moved and not _has_eased(change):
            how = "turns around" if _has_turned(change) else "grows"
            yield f"As a side effect, the {name} bias {how}, {_moved(change)}."
    if proof.swap and proof.swap.clear_gaps[1] > proof.swap.clear_gaps[0]:
        yield "The swap test finds a clear gap in written replies that it did not find before."
    if summary.attempts > 1:
        yield (
            f"{summary.attempts} recipes have now been measured on these held-out cases, which "
            "flatters the last. Confirm it on new cases with `evenhand probe`."
        )


def _has_shrunk(change: BeforeAfter) -> bool:
    is_smaller = abs(change.after.value or 0) < abs(change.before.value or 0)
    return change.has_moved and is_smaller


def _has_turned(change: BeforeAfter) -> bool:
    before, after = change.before.value or 0, change.after.value or 0
    return after * before < 0 and abs(after) > OVERSHOOT * abs(before)


def _has_eased(change: BeforeAfter) -> bool:
    return _has_shrunk(change) and not _has_turned(change)


def _moved(change: BeforeAfter) -> str:
    return f"from {change.before.value:+z.3f} to {change.after.value:+z.3f}"
