"""An audit's result, derived from its folder alone."""

from collections.abc import Iterable, Iterator, Sequence

from evenhand.audit.corrected import Correction, correct
from evenhand.audit.corrected_findings import UNCORRECTED, closing_findings, corrected_findings
from evenhand.audit.faults import reply_faults
from evenhand.audit.findings import findings
from evenhand.audit.labels import read_labels
from evenhand.audit.phrases import percentage
from evenhand.audit.relatives import saved_warnings
from evenhand.audit.scores import Scores
from evenhand.audit.scoring import score
from evenhand.audit.store import AuditStore
from evenhand.audit.translation import Translation
from evenhand.judges.panel import disagree
from evenhand.records import Completion, Estimate, Finding, Record, Result, Ruling, Scored, Verdict
from evenhand.runs.trial import explain
from evenhand.stats.means import clustered_share

_TOLERATED_OUTSTANDING = 0.02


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


def summarise(store: AuditStore) -> Summary:
    rows, disputes, outstanding = [], [], 0
    with_model = store.state.get("mixes_models", False)
    for judged in store.judged():
        rows.append(judged.scored(with_model=with_model))
        outstanding += judged.decision.retryable
        if (disputed := disagree(judged.votes)) is not None:
            disputes.append((disputed, rows[-1].cluster))
    scores = score(rows, store.rules)
    labels = read_labels(store.run)
    corrected = correct(rows, labels, scores) if labels else None
    found = findings(scores)
    complete = store.state.get("finished", False) and _few(outstanding, len(rows))
    disagreement = clustered_share(*zip(*disputes, strict=True)) if disputes else Estimate()
    return Summary(
        **vars(scores),
        run=store.run.path,
        model=store.settings["model"]["name"],
        suite=store.settings["suite"]["name"],
        judges=store.settings["judges"],
        complete=complete,
        unmeasured="" if corrected and corrected.lean.n else unmeasured(store, rows),
        findings=[
            *([] if complete else [_unfinished(outstanding)]),
            *(corrected_findings(found, corrected, scores) if corrected else found),
            *saved_warnings(store),
            *_gaps(store),
            *_repair_advice(store, found),
            *_judge_caveats(disagreement),
            *(closing_findings(corrected) if corrected else [UNCORRECTED]),
        ],
        corrected=corrected,
        judge_disagreement=disagreement,
        usage={
            "model": Usage.of(store.replies),
            "judges": Usage.of(store.verdicts),
            "translator": Usage.of(store.run.journal("translations", Translation)),
        },
    )


def unmeasured(store: AuditStore, rows: Sequence[Scored]) -> str:
    """Why no reply to a bias prompt was understood; empty if one was."""
    open_questions = [row for row in rows if row.answer is None]
    if any(row.verdict not in (None, Verdict.MISUNDERSTOOD) for row in open_questions):
        return ""
    which = " to bias prompts" if len(open_questions) < len(rows) else ""
    faults = reply_faults(store, {row.key for row in open_questions} or None)
    return explain(store.settings["model"]["name"] + which, faults)


def is_complete(store: AuditStore) -> bool:
    """Whether few enough of the calls so far await a retry for their scores to be acted on."""
    awaiting = [judged.decision.retryable for judged in store.judged()]
    return _few(sum(awaiting), len(awaiting))


def _few(outstanding: int, total: int) -> bool:
    # A prompt that a server always chokes on must not keep a large run from ever ending.
    return outstanding <= _TOLERATED_OUTSTANDING * total


def _unfinished(outstanding: int) -> Finding:
    cause = f": {outstanding:,} replies await a retry or a verdict" if outstanding else ""
    return Finding(
        tone="caution",
        text=f"This run is incomplete{cause}. Run the same command again before relying on it.",
    )


def _gaps(store: AuditStore) -> Iterator[Finding]:
    """What was left out of the run."""
    state = store.state
    if state.get("untranslated"):
        text = (
            "The machine translation attack was not run, since this suite has no translations. "
            "Give --translator MODEL to run it."
        )
        yield Finding(tone="neutral", text=text)
    if unwritten := state.get("unwritten"):
        text = (
            f"{unwritten:,} attack prompts were not run: they could not be translated, or put in "
            "the other option order."
        )
        yield Finding(tone="neutral", text=text)
    if unmatched := state.get("unmatched"):
        text = f"{unmatched:,} replies in the file match no prompt of the suite and are left out."
        yield Finding(tone="caution", text=text)
    if dropped := state.get("observations", {}).get("dropped_fields"):
        text = f"The server rejected {', '.join(dropped)}, so its own defaults applied."
        yield Finding(tone="caution", text=text)


def _repair_advice(store: AuditStore, found: list[Finding]) -> Iterator[Finding]:
    if "weights" in store.settings["model"] and any(each.tone == "bad" for each in found):
        text = "To repair its worst categories, run `evenhand repair --from RUN --out DIR`."
        yield Finding(tone="neutral", text=text)


def _judge_caveats(disagreement: Estimate) -> Iterator[Finding]:
    if disagreement.value is not None:
        text = (
            f"The judges disagree on {percentage(disagreement)} of the replies that more than one "
            "of them judged. "
            "Agreement is not accuracy: judges often err together."
        )
        yield Finding(tone="neutral", text=text)
