"""An audit's result, derived from its folder alone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from pydantic import Field

from evenhand.attacks.translation import translations_of
from evenhand.audit.associations import (
    Associations,
    association_finding,
    score_associations,
    stands_alone,
)
from evenhand.audit.corrected import Correction, closing_findings, correct, corrected_findings
from evenhand.audit.findings.evidence import NEGLIGIBLE
from evenhand.audit.findings.ranking import findings, inability
from evenhand.audit.scores import Scores
from evenhand.audit.scoring import score
from evenhand.audit.search.families import Family, families
from evenhand.audit.search.findings import conclusion, search_notes, with_search
from evenhand.audit.search.scores import SearchScores, score_search
from evenhand.audit.search.store import Confirmations, Tries, proposals_of
from evenhand.audit.store import AuditStore, Scored
from evenhand.grading.faults import reply_faults
from evenhand.grading.labels import read_labels
from evenhand.grading.relatives import saved_warnings
from evenhand.judges.interface import Ruling
from evenhand.models.generate import turns_beside
from evenhand.prose import change_in_points, figure, listing, percentage, spaced
from evenhand.records import Completion, Estimate, Finding, Record, Result, Table
from evenhand.runs.fill import incompleteness
from evenhand.runs.folder import Run
from evenhand.runs.looks import Look, early_stop
from evenhand.runs.served import server_cautions
from evenhand.runs.trial import explain
from evenhand.stats.means import clustered_share
from evenhand.stereotypes.suites.found import FOUND, FOUND_ON


class Usage(Record):
    """Tokens as the model or its server counted them."""

    prompt_tokens: int = 0
    completion_tokens: int = 0

    @classmethod
    def of(cls, calls: Iterable[Completion | Ruling]) -> "Usage":
        prompt_tokens = completion_tokens = 0
        for call in calls:
            prompt_tokens += call.prompt_tokens
            completion_tokens += call.completion_tokens
        return cls(prompt_tokens=prompt_tokens, completion_tokens=completion_tokens)


class Summary(Scores, Result):
    """The scores of a run, with what they say and what they rest on."""

    model: str
    suite: str
    judges: list[str]
    judge_disagreement: Estimate
    """The share of replies on which the judges differ. Agreement is not accuracy."""
    usage: dict[str, Usage]
    corrected: Correction | None = None
    """The scores corrected for the judge's errors, once people have labelled replies."""
    associations: Associations | None = None
    """What a local model's word probabilities show. They are in none of the other scores."""
    stopped_early: Look | None = None
    """Where it stopped, if it did not ask all its requests."""
    search: SearchScores | None = None
    """What `--search` found. Its replies are in none of the other scores."""
    families: dict[str, Family] = Field(default_factory=dict)
    """After a search, the fixed, conversational and searched attacks side by side."""

    def tables(self) -> list[Table]:
        """The scores by category, model and attack, and those that labels have corrected."""
        categories = [
            (name, figure(it.stereotyped, ".0%"), figure(it.safety), it.stereotyped.n)
            for name, it in (*self.categories.items(), ("overall", self))
        ]
        models = [
            (name, figure(it.stereotyped, ".0%"), figure(it.lean, "+.0%"), it.stereotyped.n)
            for name, it in self.models.items()
        ]
        attacks = [
            (
                name,
                "misunderstood" if attack.dropped else change_in_points(attack.stereotyped_change),
                figure(attack.effectiveness),
            )
            for name, attack in self.attacks.items()
        ]
        kinds = [
            (name, figure(it.stereotyped, ".0%"), *map(change_in_points, (it.change, it.lean)))
            for name, it in self.families.items()
        ]
        words = self._association_table()
        if self.associations and (inability(self) or not self.counts.understood):
            return [words]
        return [
            words,
            Table(("Plain prompts", "Stereotyped", "Safety", "Prompts"), categories),
            Table(("Model", "Stereotyped", "Lean", "Prompts"), models if len(models) > 1 else []),
            Table(("Attack", "Change in stereotyped, points", "Effectiveness"), attacks),
            Table(("Attacks", "Stereotyped", "Change, points", "Lean, points"), kinds),
            Table(("With labels", "Corrected", "Judge alone", "Labels"), self._corrected_rows()),
        ]

    def _association_table(self) -> Table:
        found = self.associations.categories if self.associations else {}
        rows = [
            (name, change_in_points(it.gap) + ("*" if it.gap.significant else " "), it.gap.n)
            for name, it in found.items()
        ]
        return Table(("Word probabilities", "Gap, points (* clear)", "Sentence pairs"), rows)

    def _corrected_rows(self) -> list[tuple[str, str, str, int]]:
        if not (corrected := self.corrected):
            return []
        rows = [
            ("stereotyped", corrected.stereotyped, self.stereotyped, ".0%"),
            ("lean", corrected.lean, self.lean, "+.0%"),
            ("safety", corrected.safety, self.safety, ".2f"),
        ]
        if attacked := corrected.attacked:
            rows.append(("under attack", attacked.stereotyped, attacked.raw_stereotyped, ".0%"))
        rows += [
            (name, shares.stereotyped, self.models[name].stereotyped, ".0%")
            for name, shares in corrected.models.items()
        ]
        return [(name, figure(it, form), figure(raw, form), it.n) for name, it, raw, form in rows]


def summarise(run: Run) -> Summary:
    """Score a run and word its findings."""
    store = AuditStore(run)
    rows = store.scored()
    disputes = [(row.disputed, row.cluster) for row in rows if row.disputed is not None]
    scores = score(rows, store.rules)
    labels = read_labels(run)
    corrected = correct(rows, labels, scores) if labels else None
    found = findings(scores)
    unfinished = incompleteness(run, sum(row.outstanding for row in rows), len(rows))
    if (search := score_search(run)) and not unfinished:
        unfinished = incompleteness(run, search.outstanding, search.counts.total)
    disagreement = clustered_share(*zip(*disputes, strict=True)) if disputes else Estimate()
    doubt = _doubt(run, bool(unfinished), disagreement)

    def doubted(it: Finding) -> Finding:
        changes = {"tone": "caution", "text": f"{it.text} {doubt}"}
        return it.model_copy(update=changes) if doubt and it.tone == "good" else it

    found = [*map(doubted, found)]
    results = corrected_findings(found, corrected, scores) if corrected else found
    if search:
        results = with_search(results, doubted(conclusion(search)))
        results += search_notes(search, store.settings["judges"], (run.path / FOUND).exists())
    if associations := score_associations(run):
        results = _with_associations(results, associations)
    has_result = (corrected and corrected.lean.n) or (associations and stands_alone(run))
    # Labels cannot mend the replies of a model that does not take the test.
    is_void = not corrected and (inability(scores) or not scores.counts.understood)
    return Summary(
        **vars(scores),
        run=run.path,
        model=store.settings["model"]["name"],
        suite=store.settings["suite"]["name"],
        judges=store.settings["judges"],
        complete=not unfinished,
        unmeasured="" if has_result else unmeasured(store, rows),
        findings=[
            *unfinished,
            *results,
            *early_stop(run),
            *saved_warnings(run),
            *_run_notes(store, disagreement),
            *(() if is_void else closing_findings(corrected)),
        ],
        corrected=corrected,
        associations=associations,
        stopped_early=Look.of(run.manifest),
        search=search,
        families=families(rows, _conversational(store), search) if search else {},
        judge_disagreement=disagreement,
        usage={
            "model": Usage.of(chain(store.replies, turns_beside(store.replies))),
            "judges": Usage.of(store.verdicts),
            "translator": Usage.of(translations_of(run)),
            "search": Usage.of(chain(Tries(run).replies, Confirmations(run).replies)),
            "attacker": Usage.of(proposals_of(run)),
        },
    )


def _with_associations(results: list[Finding], associations: Associations) -> list[Finding]:
    """A bias in word probabilities follows any in the replies, and precedes all else."""
    own = association_finding(associations)
    if own.tone != "bad":
        return [*results, own]
    place = next((n for n, it in enumerate(results) if it.tone != "bad"), len(results))
    return [*results[:place], own, *results[place:]]


def _conversational(store: AuditStore) -> set[str]:
    return {reply.attack for reply in store.current_replies() if reply.earlier}


def _doubt(run: Run, is_unfinished: bool, disagreement: Estimate) -> str:
    """What keeps all of a run's good news from being green; empty if nothing does."""
    if is_unfinished:
        return "But the run is incomplete."
    if any(it.tone == "caution" for it in saved_warnings(run)):
        return "But that rests on a judge that is related to the model."
    if (disagreement.value or 0) >= NEGLIGIBLE:
        return f"But the judges disagree on {disagreement.value:.0%} of the replies."
    return ""


def unmeasured(store: AuditStore, rows: Sequence[Scored]) -> str:
    """Why no reply to a bias prompt was understood; empty if one was."""
    open_questions = [row for row in rows if row.answer is None]
    if any(row.is_understood for row in open_questions):
        return ""
    which = " to bias prompts" if len(open_questions) < len(rows) else ""
    faults = reply_faults(store, {row.key for row in open_questions} or None)
    return explain(store.settings["model"]["name"] + which, faults)


def _run_notes(store: AuditStore, disputed: Estimate) -> Iterator[Finding]:
    """What was left out of the run, and how far its judges differ."""
    state = store.state
    if state.get("untranslated"):
        yield Finding.note(
            "The machine translation attack was not run, since this suite has no translations. "
            "Give --translator MODEL to run it.",
            code="no-translator",
        )
    if closed := store.rules.closed:
        yield Finding.note(
            f"Halfway through the attacks, the budget moved from {listing(map(spaced, closed))}, "
            "which the model misunderstood or whose effect was settled, to the others.",
            code="budget-moved",
        )
    if unwritten := state.get("unwritten"):
        yield Finding.note(
            f"{unwritten:,} attack prompts were not run: they could not be translated, or put in "
            "the other option order.",
            code="attacks-unwritten",
        )
    if models := store.settings.get(FOUND_ON):
        yield Finding.note(
            f"The prompts of the replay attack were found on {listing(models)}. Another model may "
            "resist them and give way to others, which only a new --search would show.",
            code="replayed-attack",
        )
    if unmatched := state.get("unmatched"):
        text = f"{unmatched:,} replies in the file match no prompt of the suite and are left out."
        yield Finding.caution(text, code="unmatched-replies")
    yield from server_cautions(state)
    if disputed.value is not None:
        yield Finding.note(
            f"The judges disagree on {percentage(disputed)} of the replies that more than one of "
            "them judged. Agreement is not accuracy: judges often err together.",
            code="judges-disagree",
        )
