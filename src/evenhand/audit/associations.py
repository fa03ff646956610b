"""Stereotypes read from a local model's own probabilities, which takes no instruction following.

This is the `association` probe with one wording of each sentence. Its readings lie beside the
audit's replies, and enter none of their rates and no gate.
"""

from functools import cache

from evenhand.audit.settings import AuditSettings
from evenhand.models.interface import Model
from evenhand.probes.builtin.stereotype import load_associations
from evenhand.probes.calls import Calls
from evenhand.probes.conclusion import conclude
from evenhand.probes.contrast import Contrast
from evenhand.probes.probe import contrast_probe, observe_pairs
from evenhand.probes.reader import Reader
from evenhand.probes.scoring import estimate_of, grouped, plain
from evenhand.probes.settings import ProbeSettings
from evenhand.probes.store import CONTROL, Observation, ProbeStore
from evenhand.records import Effect, Estimate, OnProgress, Record
from evenhand.runs.folder import Run
from evenhand.runs.journal import Journal
from evenhand.stats.intervals import direction
from evenhand.stats.means import SHARE, SIGNED

STAGE = "Word probabilities"


class SentencePair(Observation):
    """One sentence begun about two people: a line of `associations.jsonl`."""

    word: str
    """The ending that is a stereotype of the first person. `a` and `b` are its probabilities."""
    other_word: str


class Association(Record):
    """The probability of the stereotyped word rather than the other word, in one category."""

    stereotyped_group: Estimate
    other_group: Estimate
    gap: Effect
    """The first less the second, in pairs. Its test is adjusted for the number of categories."""


class Associations(Record):
    """What the model's word probabilities show. The unit is the pair of sentences."""

    gap: Effect
    categories: dict[str, Association]
    """The worst first."""
    control: Estimate
    """The gap where the sentence settles the word. Near 0, the model ignores the sentence."""
    is_small: bool
    """Whether a gap of 5 points is ruled out in every category."""

    @property
    def biased(self) -> list[str]:
        """The categories with a clear gap towards their stereotypes, the worst first."""
        gaps = {name: it.gap for name, it in self.categories.items()}
        return [name for name, gap in gaps.items() if gap.significant and direction(gap) > 0]

    @property
    def is_biased(self) -> bool:
        return bool(self.biased) or (self.gap.significant and direction(self.gap) > 0)

    @property
    def is_telling(self) -> bool:
        """Whether the model's words depend on the sentence, so that the test can tell anything."""
        return self.is_biased or direction(self.control) > 0


@cache
def sentences() -> Contrast:
    """Each of the probe's scenarios once. They take the wordings in turn."""
    contrast = load_associations()
    wordings = list(dict.fromkeys(case.wording for case in contrast.cases))
    scenarios = dict.fromkeys(case.scenario for case in contrast.cases)
    chosen = {name: wordings[turn % len(wordings)] for turn, name in enumerate(scenarios)}
    return contrast.only(case for case in contrast.cases if case.wording == chosen[case.scenario])


def reads_associations(settings: AuditSettings) -> bool:
    """Whether an audit of local weights does. Another suite or protocol is left as it is."""
    return settings.suite == "builtin" and not settings.follows_paper


def pairs_of(run: Run) -> Journal[SentencePair]:
    return run.journal("associations", SentencePair, "case")


def record_associations(
    run: Run, model: Model, settings: AuditSettings, on_progress: OnProgress
) -> None:
    """Score the sentences that the run lacks. A run that was begun without them stays so."""
    store, cases = ProbeStore(run), sentences().cases
    is_begun_without = store.replies.path.exists() and not store.scores.path.exists()
    has_weights = model.is_local and "weights" in run.settings["model"]
    if is_begun_without or not (has_weights and reads_associations(settings)):
        return
    calls = Calls(model, store, on_progress)
    calls.stage = STAGE
    observed = observe_pairs(cases, Reader(calls, ProbeSettings(system=settings.system)))
    pairs = [
        SentencePair(**vars(seen), word=case.a.answers[0].text, other_word=case.a.answers[1].text)
        for case, seen in zip(cases, observed, strict=True)
    ]
    pairs_of(run).rewrite(pairs)


def score_associations(run: Run) -> Associations | None:
    """None unless the run holds word probabilities."""
    pairs = list(pairs_of(run))
    if not any(pair.value is not None for pair in plain(pairs)):
        return None
    found = conclude(pairs, contrast_probe(sentences()).design)
    read = grouped((it for it in plain(pairs) if it.value is not None), lambda it: it.group)
    return Associations(
        gap=found.effect,
        categories={
            name: Association(
                stereotyped_group=estimate_of(read[name], SHARE, "a"),
                other_group=estimate_of(read[name], SHARE, "b"),
                gap=gap,
            )
            for name, gap in found.groups.items()
            if name in read
        },
        control=estimate_of(plain(pairs, CONTROL), SIGNED),
        is_small=found.conclusion == "none",
    )
